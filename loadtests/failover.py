"""Redis's primary is killed or frozen under load, a second after its replica has stopped following it."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator

from loadtests.load import Check, Client, Reply, failed, offer, p99_ms
from loadtests.redis_fleet import Cluster, Fleet, Sentinel
from loadtests.rig import Rig

RATE = 50
"""Of reads, and of writes, each second."""
SECONDS = 16
MAX_OUTAGE = 8
"""Seconds. Redis takes one to call a server dead, and a few more to elect another."""

CONFIG = """
    redis: '%s'
    upstreams: {up: {urls: '%s'}}
    routes:
      - {path: /read, rate_limit: {limit: 10000, per: 1s}, proxy: {upstream: up}}
      - {path: /cached, cache: {ttl: 1s}, proxy: {upstream: up}}
      - {path: '/write/{key}', methods: POST, idempotency: true, proxy: {upstream: up}}
"""


class Failover:
    """Two replicas of the gateway, and their clients."""

    def __init__(self, rig: Rig, fleet: Fleet, module: str) -> None:
        self._fleet, service = fleet, rig.service()
        self._service = Client(service)
        self.gateways = [rig.gateway(CONFIG % (fleet.url, service.url), module=module) for _ in range(2)]
        self._clients = [Client(gateway) for gateway in self.gateways]
        self._turns, self._keys = itertools.cycle(self._clients), itertools.count()
        self.acknowledged: dict[int, float] = {}
        self.broken_at = self.last_refused_at = 0.0

    async def run(self, *, freezes: bool) -> list[Reply]:
        """Returns the reads. Afterwards each key that was acknowledged is sent again."""
        for _ in range(40):  # so that the load does not meet gateways that are still connecting
            await self._write()
        targets = itertools.cycle(("/read", "/read", "/cached"))
        reading = offer(lambda: next(self._turns).send(next(targets)), RATE, SECONDS)
        reads, *_ = await asyncio.gather(reading, offer(self._write, RATE, SECONDS), self._break(freezes=freezes))
        for key in self.acknowledged:
            await self._send(key)
        return reads

    async def run_twice(self) -> int:
        hits = json.loads((await self._service.send("/hits")).body)
        for client in (self._service, *self._clients):
            client.close()
        return sum(hits[f"/write/{key}"] > 1 for key in self.acknowledged)

    async def _send(self, key: int) -> Reply:
        return await next(self._turns).send(f"/write/{key}", "POST", f"Idempotency-Key: {key}", body=b"")

    async def _write(self) -> Reply:
        reply = await self._send(key := next(self._keys))
        if reply.status == 200:
            self.acknowledged[key] = time.monotonic()
        else:
            self.last_refused_at = time.monotonic()
        return reply

    async def _break(self, *, freezes: bool) -> None:
        fleet = self._fleet
        await asyncio.sleep(3)
        await asyncio.to_thread(fleet.hold_back_replication)
        await asyncio.sleep(1)
        self.broken_at = time.monotonic()
        await asyncio.to_thread(fleet.freeze_primary if freezes else fleet.kill_primary)
        await asyncio.to_thread(fleet.resume_replication)
        if freezes:  # it wakes as a primary with no replica
            await asyncio.to_thread(fleet.await_promotion)
            await asyncio.sleep(0.5)
            fleet.primary.process.resume()


async def _failovers(topology: type[Sentinel | Cluster]) -> AsyncIterator[Check]:
    for fate in ("killed", "frozen"):
        with Rig() as rig:
            system = Failover(rig, topology(rig), "gateway")
            reads, twice = await system.run(freezes=fate == "frozen"), await system.run_twice()
            errors = sum(gateway.log.read_text().count("Traceback") for gateway in system.gateways)
        failures = (read for read in reads if read.status != 200)
        causes = "".join({f" ({read.error or json.loads(read.body)['reason']})" for read in failures})
        figure = f"{failed(reads)} of {len(reads)}{causes}, with a p99 of {p99_ms(reads):.0f} ms; {errors}"
        yield Check(f"The primary is {fate}: failed reads; exceptions", figure, "none", not (failed(reads) or errors))
        outage = system.last_refused_at - system.broken_at
        yield Check(
            "The last write that was refused", f"{outage:.1f} s later", f"{MAX_OUTAGE} s", 0 < outage < MAX_OUTAGE
        )
        before = sum(at < system.broken_at for at in system.acknowledged.values())
        figure = f"{twice} of {len(system.acknowledged)}, {before} of them from before"
        yield Check("Acknowledged keys that ran twice", figure, "none", not twice and before > 0)
    with Rig() as rig:
        control = Failover(rig, topology(rig), "loadtests.no_wait")
        await control.run(freezes=False)
        twice = await control.run_twice()
    yield Check("The same with no wait for the replica", f"{twice} of {len(control.acknowledged)}", "some", twice > 0)


def sentinel_failover(rig: Rig) -> AsyncIterator[Check]:
    return _failovers(Sentinel)


def cluster_failover(rig: Rig) -> AsyncIterator[Check]:
    return _failovers(Cluster)

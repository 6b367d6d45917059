"""The gateway past its own capacity. It has one core; nginx and the load share the other."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator, Sequence
from statistics import median
from typing import cast

from loadtests.bench import peers
from loadtests.load import Check, Reply, failed, p99_ms
from loadtests.rig import MIB, Rig, Server

STEPS = 20
SECONDS = 6
ROUNDS = 7
"""A shared machine's speed drifts between measuring the capacity and exceeding it, so one round says little."""
ONSET = 2
"""The seconds at the start of a run that its rate leaves out. Latencies cover the whole run."""


class _Connection(asyncio.Protocol):
    """A request at a time, with no task or stream, so that offering load costs far less than serving it."""

    def __init__(self, load: "_Load") -> None:
        self._load, self._data = load, b""
        self._due: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, due: float) -> None:
        self._due = due
        self.transport.write(self._load.request)

    def data_received(self, data: bytes) -> None:
        self._data += data
        head, blank, body = self._data.partition(b"\r\n\r\n")
        if blank and len(body) >= int(head.partition(b"content-length:")[2].partition(b"\r")[0]):
            self._finish(int(head[9:12]))
            if b"connection: close" not in head:
                self._load.idle.append(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish(0)

    def _finish(self, status: int) -> None:
        if self._due is not None:
            self._load.ended.append((time.perf_counter(), Reply(status, time.perf_counter() - self._due)))
        self._due, self._data = None, b""


class _Load:
    """Open-loop requests for one target. Latency runs from when a request was due, so a late sender hides nothing."""

    def __init__(self, rig: Rig, port: int, target: str) -> None:
        self._port, self.request = port, f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        self.idle: list[_Connection] = []
        self.ended: list[tuple[float, Reply]] = []
        rig.callback(self.close)

    async def offer(self, rate: float, seconds: float) -> tuple[list[Reply], float]:
        """The replies, and the 200s a second between the onset and the last request."""
        rng, count, self.ended = random.Random(1), int(rate * seconds), []
        began = due = time.perf_counter()
        async with asyncio.TaskGroup() as connecting:
            for _ in range(count):
                due += rng.expovariate(rate)
                if due > time.perf_counter():
                    await asyncio.sleep(max(0.001, due - time.perf_counter()))
                if self.idle:
                    self.idle.pop().send(due)
                else:
                    connecting.create_task(self._connect_and_send(due))
        while len(self.ended) < count:
            await asyncio.sleep(0.01)
        served = sum(reply.status == 200 and began + ONSET < at <= due for at, reply in self.ended)
        return [reply for _, reply in self.ended], served / (due - began - ONSET)

    async def _connect_and_send(self, due: float) -> None:
        loop = asyncio.get_running_loop()
        (await loop.create_connection(lambda: _Connection(self), "127.0.0.1", self._port))[1].send(due)

    async def capacity(self) -> float:
        """The 200s a second in a closed loop of 50 connections, after a second to warm up."""
        await asyncio.gather(*(self._connect_and_send(0) for _ in range(50)))
        began = time.perf_counter()
        while time.perf_counter() < began + 4:
            while self.idle:
                self.idle.pop().send(0)
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.3)
        return sum(reply.status == 200 and began + 1 < at <= began + 4 for at, reply in self.ended) / 3

    def close(self) -> None:
        while self.idle:
            self.idle.pop().transport.abort()


def _gateway(rig: Rig) -> Server:
    """Four chains of five steps, with the default limits, policies and access log."""
    steps = ", ".join(
        f"s{n}: {{upstream: up, path: /restaurants/{n}, into: s{n}{f', needs: s{n - 4}' if n >= 4 else ''}}}"
        for n in range(STEPS)
    )
    routes = ", ".join(f"{{path: /{p}, priority: {p}, compose: {{{steps}}}}}" for p in ("critical", "normal", "low"))
    text = f"upstreams: {{up: {{urls: {peers.upstream(rig).url}, timeout: 1s}}}}\nroutes: [{routes}]"
    gateway, cores = rig.gateway(text, core=peers.GATEWAY_CORE, access_log=True), os.sched_getaffinity(0)
    rig.callback(os.sched_setaffinity, 0, cores)
    os.sched_setaffinity(0, {sorted(cores)[peers.LOAD_CORE]})
    return gateway


def _served(times: int, runs: Sequence[tuple[float, float]], target: float) -> Check:
    """Each run is a rate, and the capacity just before it."""
    shares = [rate / capacity for rate, capacity in runs]
    spread = f" ({min(shares):.0%} to {max(shares):.0%})" if len(runs) > 1 else ""
    return Check(
        f"Served at {times}x the capacity of a composition of {STEPS} steps",
        f"{median(shares):.0%}{spread} of {median(capacity for _, capacity in runs):.0f} a second",
        f"at least {target:.0%}",
        median(shares) >= target,
    )


async def overload_2x(rig: Rig) -> AsyncIterator[Check]:
    gateway = _gateway(rig)
    load = _Load(rig, gateway.port, "/normal")
    runs: list[tuple[float, float]] = []
    replies: list[Reply] = []
    after: list[Reply] = []
    for _ in range(ROUNDS):
        capacity = await load.capacity()
        ends = time.perf_counter() + SECONDS
        during, rate = await load.offer(2 * capacity, SECONDS)
        await asyncio.sleep(ends + 1 - time.perf_counter())
        after += (await load.offer(capacity / 2, 1))[0]
        replies += during
        runs.append((rate, capacity))
        load.close()
    opened = gateway.log.read_text().count("breaker up is open")
    others = sum(reply.status not in (200, 503) for reply in replies)
    yield _served(2, runs, 0.8)
    yield Check("Their p99", f"{p99_ms(replies):.0f} ms", "under 1 s", p99_ms(replies) < 1000)
    yield Check(
        "Breakers opened, and responses other than 200 and 503", f"{opened} and {others}", "none", not opened + others
    )
    yield Check(
        "Failures at half of capacity, 1 s afterwards", f"{failed(after)} of {len(after)}", "none", not failed(after)
    )


async def overload_5x(rig: Rig) -> AsyncIterator[Check]:
    gateway = _gateway(rig)
    load, probe = _Load(rig, gateway.port, "/normal"), _Load(rig, int(gateway.admin_url.split(":")[2]), "/health/ready")
    capacity, before, seconds = await load.capacity(), gateway.memory(), 2 * SECONDS

    async def added_after(delay: float) -> float:
        await asyncio.sleep(delay)
        return (gateway.memory() - before) / MIB

    (_, rate), (probes, _), early, late = await asyncio.gather(
        load.offer(5 * capacity, seconds), probe.offer(10, seconds), added_after(3), added_after(seconds)
    )
    yield _served(5, [(rate, capacity)], 0.5)
    figure = f"{early:.0f} and {late:.0f} MiB"
    yield Check(f"Memory added after 3 s and {seconds} s", figure, "within 5 of each other", late - early < 5)
    slowest = max(reply.seconds for reply in probes)
    figure = f"{failed(probes)} of {len(probes)} failed, and the slowest took {1000 * slowest:.0f} ms"
    yield Check("Readiness probes meanwhile", figure, "none, and under 1 s", not failed(probes) and slowest < 1)


async def priorities(rig: Rig) -> AsyncIterator[Check]:
    gateway = _gateway(rig)
    low, critical = _Load(rig, gateway.port, "/low"), _Load(rig, gateway.port, "/critical")
    capacity = await low.capacity()
    (lows, _), (replies, _) = await asyncio.gather(
        low.offer(2 * capacity, SECONDS), critical.offer(capacity / 10, SECONDS)
    )
    share = 1 - failed(replies) / len(replies)
    yield Check(
        "`critical` requests served, at a tenth of capacity beside 2x of `low`",
        f"{share:.1%}, with a p99 of {p99_ms(replies):.0f} ms; {1 - failed(lows) / len(lows):.0%} of `low`",
        "at least 99%",
        share >= 0.99,
    )

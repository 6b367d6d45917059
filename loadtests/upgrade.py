"""A rolling upgrade from the last release to this tree: replicas behind nginx, on one Redis, under reads and writes."""

import asyncio
import hashlib
import itertools
import json
import random
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from loadtests.load import Check, Client, Reply, failed, offer
from loadtests.rig import SOURCE, Rig, Server, program
from loadtests.writes import durable_redis

RELEASE = "1d0dde4"
REPLICAS = 3
READS_PER_SECOND, WRITES_PER_SECOND = 40, 20
STAGE = 2
"""Seconds of load on each mix of old and new replicas."""
MAX_ATTEMPTS = 30

ROUTES = """
    redis: redis://127.0.0.1:%(redis)d
    trusted_proxies: [127.0.0.1]
    limits: {drain_delay: 500ms, drain: 5s}
    upstreams:
      ledger: {urls: '%(ledger)s'}
    routes:
      - {path: /read, methods: GET, proxy: {upstream: ledger}, rate_limit: {limit: 10000, per: 1s}}
      - {path: /cached, methods: GET, proxy: {upstream: ledger}, cache: {ttl: 1s}}
      - {path: '/pay/{key}', methods: POST, proxy: {upstream: ledger}, idempotency: true}
      - path: /verified/{key}
        methods: POST
        auth: {api_keys: {file: keys.yaml}}
        proxy: {upstream: ledger}
        idempotency: true
      - path: /checkout/{key}
        methods: POST
        idempotency: true
        compose:
          order: {upstream: ledger, method: POST, path: '/order/{{ path.key }}', undo: {path: /cancel}}
          charge: {upstream: ledger, method: POST, path: '/checkout/{{ path.key }}', needs: order}
        response: '{{ steps.charge }}'
"""
NGINX = """
    daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
        access_log off; keepalive_requests 1000000; %(folders)s
        upstream gateway { %(balance)s %(servers)s keepalive 32; }
        server {
            listen 127.0.0.1:%(port)d;
            location / {
                proxy_pass http://gateway; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_set_header X-Forwarded-For $remote_addr;
            }
        }
    }
"""
BY_KEY = "hash $http_idempotency_key consistent;"
API_KEY = "gw_rehearsal"


class Kind(NamedTuple):
    """The two releases differ in how they tell whose key it is, and which request it was for."""

    name: str
    path: str
    headers: tuple[str, ...] = ()
    body: bytes = b"{}"


KINDS = (
    Kind("anonymous", "/pay"),
    Kind("composed", "/checkout"),
    Kind("cookie", "/pay", ("Cookie: session=1",)),
    Kind("bearer", "/pay", ("Authorization: Bearer unverified",)),
    Kind("verified", "/verified", (f"X-Api-Key: {API_KEY}",)),
    Kind("large", "/verified", (f"X-Api-Key: {API_KEY}",), bytes(5000)),
)


class Write(NamedTuple):
    kind: Kind
    path: str
    reply: Reply
    """The last, which its client acts on."""


class Rehearsal:
    def __init__(self, rig: Rig, balance: str) -> None:
        self._rig, self._release = rig, rig.folder / RELEASE
        self._release.mkdir()
        archive = subprocess.check_output([program("git"), "archive", RELEASE, "gateway"], cwd=SOURCE)
        subprocess.run([program("tar"), "-x"], input=archive, cwd=self._release, check=True)
        key = {"sha256": hashlib.sha256(API_KEY.encode()).hexdigest(), "claims": {"sub": "partner"}}
        rig.write("keys.yaml", json.dumps({"version": 1, "keys": [key]}))
        self._ledger = rig.service("loadtests.ledger")
        self._text = ROUTES % {"redis": durable_redis(rig, rig.port()).port, "ledger": self._ledger.url}
        self.replicas = [self._old_replica() for _ in range(REPLICAS)]
        self._client, self._keys = Client(self._nginx(balance)), itertools.count()
        self.writes: list[Write] = []
        self.reads: list[Reply] = []
        self.events: Counter[str] = Counter()

    def _old_replica(self) -> Server:
        port = self._rig.port()
        command = (sys.executable, "-m", "gateway", "run", self._rig.configure(port, self._text))
        replica = self._rig.start(port, *command, PYTHONPATH=str(self._release))
        replica.wait_for_log("listening on")
        return replica

    def _nginx(self, balance: str) -> Server:
        rig, port = self._rig, self._rig.port()
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{kind}_temp_path {rig.folder};" for kind in kinds)
        servers = " ".join(f"server 127.0.0.1:{replica.port} max_fails=0;" for replica in self.replicas)
        file = rig.write(
            "nginx.conf", NGINX % {"folders": folders, "balance": balance, "servers": servers, "port": port}
        )
        return rig.start(port, program("nginx"), "-e", "stderr", "-p", str(rig.folder), "-c", file)

    async def run(self) -> None:
        rolling, offered = asyncio.create_task(self._roll()), []
        while not rolling.done():
            for send, rate in ((self._read, READS_PER_SECOND), (self._write, WRITES_PER_SECOND)):
                offered.append(asyncio.create_task(offer(send, rate, 1)))
            await asyncio.wait([rolling], timeout=1)
        await asyncio.gather(rolling, *offered)
        self._client.close()

    async def _roll(self) -> None:
        for number, old in enumerate(self.replicas):
            await asyncio.sleep(STAGE)
            await asyncio.to_thread(old.stop)
            self.events["unclean exits"] += old.process.returncode != 0
            self.replicas[number] = await asyncio.to_thread(self._new_replica, old)
            for replica in self.replicas:  # each reads the reports of the other release
                await asyncio.to_thread(replica.metric, "gateway_requests_total")
        await asyncio.sleep(STAGE)

    def _new_replica(self, old: Server) -> Server:
        old.log.rename(old.log.with_suffix(".old.log"))
        return self._rig.gateway(self._text, port=old.port)

    async def _read(self) -> Reply:
        """It is sent once."""
        self.reads.append(reply := await self._client.send(("/read", "/cached")[len(self.reads) % 2]))
        return reply

    async def _write(self) -> Reply:
        """Half of the clients miss their first answer, by leaving early or by losing it, and try again later."""
        key = next(self._keys)
        rng, kind = random.Random(key), KINDS[key % len(KINDS)]
        path = f"{kind.path}/{key}"

        async def attempt() -> Reply:
            return await self._client.send(path, "POST", f"Idempotency-Key: {key}", *kind.headers, body=kind.body)

        if rng.random() < 0.5:
            with suppress(TimeoutError):
                await asyncio.wait_for(attempt(), rng.uniform(0, 0.15))
            await asyncio.sleep(rng.uniform(0, STAGE))
        for _ in range(MAX_ATTEMPTS):
            reply = await attempt()
            if not (reply.status == 0 or reply.status >= 500 or b"retry-after" in reply.head):
                break
            self.events[f"retries after {reply.status}"] += 1
            await asyncio.sleep(1)
        self.events["replays"] += b"idempotent-replayed" in reply.head
        self.writes.append(Write(kind, path, reply))
        return reply

    async def books(self) -> dict[str, list[int]]:
        client = Client(self._ledger)
        books: dict[str, list[int]] = json.loads((await client.send("/books")).body)
        client.close()
        return books

    def errors(self) -> int:
        logs = "".join(file.read_text() for file in self._rig.folder.glob("*.log"))
        return logs.count("Traceback") + logs.count("in doubt") + self.events["unclean exits"]


async def _rehearse(rig: Rig, name: str, balance: str) -> AsyncIterator[Check]:
    system = Rehearsal(rig, balance)
    await system.run()
    books, reads, writes = await system.books(), system.reads, system.writes
    yield Check(f"{name}: reads that fail", f"{failed(reads)} of {len(reads)}", "none", not failed(reads))

    failures = Counter(f"{each.kind.name} {each.reply.status}" for each in writes if each.reply.status != 200)
    details = ", ".join(f"{count} {what}" for what, count in sorted((failures + system.events).items()))
    figure = f"{failures.total()} of {len(writes)}; {details}"
    if balance:
        yield Check("Its writes that fail", figure, "none", not failures and system.events["replays"] > 0)
    else:
        is_known = all(each.reply.status in (200, 409, 422) for each in writes)
        yield Check("Its writes that fail", figure, "only an old replica's 409 or 422", is_known)

    doubled = sum(len(numbers) > 1 for numbers in books.values())
    lost = sum(not _is_booked(write, books) for write in writes) + len(books.get("/cancel", ()))
    errors = system.errors()
    measure = "Its writes lost, writes doubled, and exceptions or doubts"
    yield Check(measure, f"{lost}, {doubled}, {errors}", "none", not (lost or doubled or errors))


def _is_booked(write: Write, books: dict[str, list[int]]) -> bool:
    numbers = books.get(write.path, [])
    return json.loads(write.reply.body)["number"] in numbers if write.reply.status == 200 else bool(numbers)


async def rolling_upgrade(rig: Rig) -> AsyncIterator[Check]:
    async for check in _rehearse(rig, "Balanced by Idempotency-Key", BY_KEY):
        yield check


async def rolling_upgrade_in_turn(rig: Rig) -> AsyncIterator[Check]:
    """A retry may then reach an old replica, which cannot replay all that a new one has recorded."""
    async for check in _rehearse(rig, "Balanced in turn", ""):
        yield check

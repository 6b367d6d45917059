"""Hits in the cache's two tiers, and what a purge costs."""

import asyncio
import statistics
import time
from functools import cached_property
from pathlib import Path

from loadtests.bench.peers import GATEWAY_CORE, upstream
from loadtests.bench.workloads import PROXY
from loadtests.bench.wrk import Run
from loadtests.load import Client
from loadtests.rig import Rig, Server

_CONFIG = """
%s
upstreams: {restaurants: {urls: "%s"}}
routes: [{path: "/restaurants/{id}", methods: GET, cache: {ttl: 1h%s}, proxy: {upstream: restaurants}}%s]
"""
_TAGS = ", tags: ['restaurant:{{ path.id }}', restaurants]"
_HOOK = ", {path: /purge, methods: POST, purge: restaurants, respond: {status: 204}}"
ENTRIES = (100, 100_000)
_FILLERS, _PURGES = 20, 200


class Hits:
    def __init__(self, rig: Rig, backend: Server) -> None:
        self._rig, self._backend = rig, backend

    @cached_property
    def _redis(self) -> str:
        return f"redis: redis://127.0.0.1:{self._rig.redis().port}\n"

    def plain(self) -> Run:
        return Run(self._rig, self.gateway(""), PROXY)

    def tagged(self) -> Run:
        return Run(self._rig, self.gateway(self._redis, _TAGS), PROXY)

    def in_redis(self) -> Run:
        """One replica fills Redis for another, which has no room in memory. The headers are part of the key."""
        headers = {"Host": "front.test", "Accept": "*/*", "Accept-Encoding": "identity"}
        Run(self._rig, self.gateway(self._redis, _TAGS), PROXY, headers=headers)
        server = self.gateway(self._redis + "limits: {cache: 1B}", _TAGS)
        run = Run(self._rig, server, PROXY, headers=headers)
        if not server.metric("gateway_cache_redis_hits_total"):
            raise RuntimeError("the second replica found nothing in Redis")
        return run

    def gateway(self, top: str, tags: str = "", more: str = "") -> Server:
        return self._rig.gateway(_CONFIG % (top, self._backend.url, tags, more), core=GATEWAY_CORE)

    async def purge_ms(self, entries: int) -> tuple[float, float]:
        """The purge that drops this many entries, and the median of those after it, with a second replica."""
        top = self._redis + "limits: {cache: 1GiB, shared_cache: 1GiB}"
        server, _ = (self.gateway(top, _TAGS, _HOOK) for _ in range(2))
        client = Client(server)

        async def fill(first: int) -> None:
            for number in range(first, entries, _FILLERS):
                await client.send(f"/restaurants/{number}", "GET")

        async def purge() -> float:
            began = time.perf_counter()
            await client.send("/purge", "POST")
            return 1000 * (time.perf_counter() - began)

        async def is_hit() -> bool:
            before = hits()
            await client.send("/restaurants/0", "GET")
            return hits() > before

        def hits() -> float:
            return server.metric("gateway_cache_requests_total", result="hit")

        try:
            await purge()  # the first waits for the leases of an earlier Redis
            await asyncio.gather(*map(fill, range(_FILLERS)))
            was_hit, first = await is_hit(), await purge()
            if not was_hit or await is_hit():
                raise RuntimeError("the entries were not kept, or not purged")
            return first, statistics.median([await purge() for _ in range(_PURGES)])
        finally:
            client.close()


def against_table(tree: Path, rounds: int, seconds: int) -> str:
    with Rig() as ours, Rig(tree) as theirs:
        runs = [Hits(rig, upstream(rig)).plain() for rig in (ours, theirs)]
        rates = [[run.measure(seconds).rate for run in runs] for _ in range(rounds + 1)][1:]
    return f"A hit in memory, against {tree}: {statistics.median(new / old for new, old in rates):.2f}x"


def purge_table() -> list[str]:
    lines = []
    for entries in ENTRIES:
        with Rig() as rig:
            first, median = asyncio.run(Hits(rig, upstream(rig)).purge_ms(entries))
        lines.append(f"A purge of {entries:,} entries took {first:.1f} ms, and those after it {median:.1f} ms.")
    return lines

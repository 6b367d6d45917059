"""The gateway's own trouble: heavy load, pauses and frozen workers. Each lasts until the gateway has recovered."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import psutil

from loadtests.chaos.system import System
from loadtests.chaos.traffic import Traffic
from loadtests.load import Client, Reply, offer

PAUSE = 3
"""Longer than the timeouts, the deadline and `limits.worker_timeout`."""
OVERLOAD = 3
RECOVERY = 60
SETTLE = 1
LAST_RELOAD = 3
"""Seconds for a reload that has begun to end."""


class Trouble:
    def __init__(self, system: System, traffic: Traffic) -> None:
        self._system = system
        self._traffic = traffic
        self.capacity = 0.0
        self._cost = 0.0
        self.offered: Counter[str] = Counter()
        self.served: Counter[str] = Counter()
        self._cpu_seconds: dict[str, float] = {}

    async def measure_capacity(self, seconds: float) -> None:
        """Find how many busy requests a second the gateway serves in a closed loop, and the processor time of each."""

        async def closed_loop(client: Client) -> list[Reply]:
            replies, ends = [], time.monotonic() + seconds
            while time.monotonic() < ends:
                replies.append(await self._traffic.busy(client))
            return replies

        async def load(client: Client) -> list[Reply]:
            loops = await asyncio.gather(*(closed_loop(client) for _ in range(16)))
            return [reply for replies in loops for reply in replies]

        async with self._during("measuring"):
            await self._load("measuring", load)
        self.capacity = self.served["measuring"] / seconds
        self._cost = self._cpu_seconds["measuring"] / self.served["measuring"]

    def efficiency(self, kind: str) -> float:
        """Busy requests served for each second of processor time, as a share of that figure at capacity."""
        return self.served[kind] * self._cost / self._cpu_seconds[kind]

    async def half_capacity(self, seconds: float) -> None:
        await self._offer("half capacity", self.capacity / 2, seconds)

    async def in_turn(self, seconds: float) -> None:
        """Cause each kind of trouble at least once, with a calm second between them."""
        ends = time.monotonic() + seconds
        while True:
            for cause in (partial(self._offer, "overload", 2 * self.capacity, OVERLOAD), self._pause, self._freeze):
                await cause()
                await asyncio.sleep(1)
            if time.monotonic() > ends:
                return

    async def _offer(self, kind: str, rate: float, seconds: float) -> None:
        async with self._during(kind):
            await self._load(kind, lambda client: offer(partial(self._traffic.busy, client), rate, seconds))

    async def _load(self, kind: str, send: Callable[[Client], Awaitable[list[Reply]]]) -> None:
        gateway = self._system.gateway
        client, before = Client(gateway), gateway.cpu_seconds()
        replies = await send(client)
        client.close()
        self._cpu_seconds[kind] = self._cpu_seconds.get(kind, 0) + gateway.cpu_seconds() - before
        self.offered[kind] += len(replies)
        self.served[kind] += sum(reply.status == 200 for reply in replies)

    async def _pause(self) -> None:
        """Stop the supervisor and its workers, as when a container is frozen, with calls to the control in flight."""
        family, client = self._system.gateway.family, Client(self._system.gateway)
        async with self._during("pause"):
            in_flight = asyncio.gather(*(self._traffic.busy(client, delay=0.3) for _ in range(40)))
            await asyncio.sleep(0.2)
            try:
                for process in family:
                    process.suspend()
                await asyncio.sleep(PAUSE)
            finally:
                for process in reversed(family):
                    process.resume()
            await in_flight
            client.close()

    async def _freeze(self) -> None:
        self._system.may_reload = False  # a worker that stands still in a reload is given a minute, as for a large file
        await asyncio.sleep(LAST_RELOAD)
        workers = self._system.workers()
        worker = workers[self._system.injected["frozen worker"] % len(workers)]
        async with self._during("frozen worker"):
            worker.suspend()
            while worker.status() != psutil.STATUS_STOPPED:
                await asyncio.sleep(0.01)
            self._system.may_reload = True
            waiting = await self._on_new_connections()
            self._traffic.faults["troubled"] += [f"waiting: {reply}" for reply in waiting if not reply.status]
            while worker.is_running():
                await asyncio.sleep(0.1)
            self._traffic.client.close()  # its idle connections to that worker are gone

    async def _on_new_connections(self) -> list[Reply]:
        """Send enough requests to meet both workers."""
        client = Client(self._system.gateway)
        replies = await asyncio.gather(*(self._traffic.busy(client) for _ in range(24)))
        client.close()
        return replies

    @asynccontextmanager
    async def _during(self, kind: str) -> AsyncIterator[None]:
        with self._traffic.troubled(kind):
            yield
            async with asyncio.timeout(RECOVERY):
                while self._system.is_shedding() or any(r.status != 200 for r in await self._on_new_connections()):
                    await asyncio.sleep(0.2)
            await asyncio.sleep(SETTLE)
        if kind != "measuring":
            self._system.injected[kind] += 1

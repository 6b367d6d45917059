"""Lets the operations that wait together be done together, as a database groups its commits."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from gateway.resilience.timeout import TimedOut
from gateway.resilience.timers import Alarm

T = TypeVar("T")
R = TypeVar("R")

MAX_BATCH = 64
MAX_WAITING = 4000
QUIET_TURNS = 32
"""Turns of the event loop that add nothing to a batch, after which it begins. An idle turn takes microseconds."""


class _Batch(NamedTuple, Generic[T, R]):
    items: dict[asyncio.Future[R], T]
    timeout: Alarm


class Batches(Generic[T, R]):
    """One batch runs at a time, in the order of arrival. It waits to fill only while the loop keeps adding to it."""

    def __init__(self, run: Callable[[list[T]], Awaitable[Sequence[R | OSError]]], timeout: float) -> None:
        """`run` returns each item's result, or its own failure. A batch's `timeout` counts from its first item."""
        self._run, self._timeout = run, timeout
        self._waiting: deque[_Batch[T, R]] = deque()
        self._count = self._expected = 0
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[R]:
        """Raises OSError, as its result may. An item that is cancelled before its batch begins is left out."""
        if self._count >= MAX_WAITING:
            raise OSError("too many operations are waiting")
        if not self._waiting or len(self._waiting[-1].items) >= MAX_BATCH:
            self._add_batch()
        self._waiting[-1].items[result := asyncio.get_running_loop().create_future()] = item
        self._count += 1
        return result

    def _add_batch(self) -> None:
        items: dict[asyncio.Future[R], T] = {}
        self._waiting.append(_Batch(items, Alarm(self._timeout, partial(self._time_out, items))))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    def _time_out(self, items: dict[asyncio.Future[R], T]) -> None:
        for future in items:
            if not future.done():
                future.set_exception(TimedOut())
        if self._waiting and self._waiting[0].items is items:
            self._take()

    def _take(self) -> _Batch[T, R]:
        self._count -= len(self._waiting[0].items)
        return self._waiting.popleft()

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            if self._waiting:
                await self._run_batch(self._take())

    async def _gather(self) -> None:
        """Callers that were served together tend to come back together. One that is alone waits for nobody."""
        quiet = 0
        while quiet < QUIET_TURNS and (before := self._count) < self._expected:
            await asyncio.sleep(0)
            quiet = quiet + 1 if self._count == before else 0

    async def _run_batch(self, batch: _Batch[T, R]) -> None:
        items = {future: item for future, item in batch.items.items() if not future.done()}
        try:
            results = await self._run(list(items.values())) if items else []
        except OSError as error:
            results = [OSError(str(error)) for _ in items]
        batch.timeout.pause()
        self._expected = min(len(items) + self._count, MAX_BATCH)
        for future, result in zip(items, results, strict=True):
            if future.done():
                continue
            if isinstance(result, OSError):
                future.set_exception(OSError(str(result)))  # a new one, since the batch may share it
            else:
                future.set_result(result)

    async def wait(self) -> None:
        if self._task is not None:
            await asyncio.wait([self._task])

"""Running jobs that depend on each other, with an outcome that does not depend on timing.

Jobs are numbered by rank, and a job's inputs rank before it. A failure cancels every later job and lets the earlier
ones finish, so the failure that is reported is always that of the first job in rank that fails.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Failed:
    rank: int
    error: Exception

    def take(self) -> Exception:
        """The error, to raise. Its traceback will keep the frame that has this, so this must not keep the error."""
        error = self.error
        del self.error
        return error


class Graph:
    def __init__(self, inputs: Sequence[Collection[int]]) -> None:
        self.waits = [len(needed) for needed in inputs]
        self.roots = [rank for rank, needed in enumerate(inputs) if not needed]
        self.followers: list[list[int]] = [[] for _ in inputs]
        for rank, needed in enumerate(inputs):
            for earlier in needed:
                self.followers[earlier].append(rank)


class Run:
    """One run of a graph. A job starts the moment its inputs are done and fewer than `limit` are running."""

    __slots__ = ("_failed", "_graph", "_idle", "_job", "_limit", "_loop", "_ready", "_running", "_waits")

    def __init__(self, graph: Graph, job: Callable[[int], Awaitable[None]], limit: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._graph = graph
        self._job = job
        self._limit = limit
        self._waits = graph.waits.copy()
        self._ready = deque(graph.roots)
        self._running: dict[int, asyncio.Task[None] | None] = {}
        self._failed: Failed | None = None
        self._idle: asyncio.Future[None] | None = None

    async def finish(self) -> Failed | None:
        try:
            # A lone first job needs no task. Several all get one, which keeps their calls together in the loop's order.
            if len(self._ready) == 1:
                self._running[self._ready.popleft()] = None
                await self._perform(0)
            else:
                self._launch()
            if self._running:
                self._idle = self._loop.create_future()
                await self._idle
            return self._failed
        except BaseException:
            self._cancel_after(-1)
            raise
        finally:
            self._failed = None  # its error's traceback refers to this run

    def _launch(self) -> None:
        while self._ready and len(self._running) < self._limit:
            rank = self._ready.popleft()
            if self._failed is None or rank < self._failed.rank:
                self._running[rank] = asyncio.Task(self._perform(rank), loop=self._loop, name="step")

    async def _perform(self, rank: int) -> None:
        try:
            await self._job(rank)
        except Exception as error:
            if rank not in self._running:
                return
            self._fail(rank, error)
        except asyncio.CancelledError:
            if self._running.get(rank) is None:
                raise
            self._fail(rank, RuntimeError("a step cancelled itself"))
        else:
            if rank not in self._running:
                return
            del self._running[rank]
            for follower in self._graph.followers[rank]:
                self._waits[follower] -= 1
                if not self._waits[follower]:
                    self._ready.append(follower)
        if self._ready:
            self._launch()
        if not self._running and self._idle is not None and not self._idle.done():
            self._idle.set_result(None)

    def _fail(self, rank: int, error: Exception) -> None:
        del self._running[rank]
        self._failed = Failed(rank, error)
        self._cancel_after(rank)

    def _cancel_after(self, rank: int) -> None:
        for later in [other for other in self._running if other > rank]:
            if (task := self._running.pop(later)) is not None:
                task.cancel()

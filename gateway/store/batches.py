"""Lets the operations that wait together be done together, as a database groups its commits."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_BATCH = 64
MAX_WAITING = 4000


class Batches(Generic[T, R]):
    """One batch runs at a time, in the order of arrival. Nothing waits for a batch to fill."""

    def __init__(self, run: Callable[[list[T]], Awaitable[Sequence[R | OSError]]]) -> None:
        """`run` returns each item's result, or its own failure."""
        self._run = run
        self._waiting: dict[asyncio.Future[R | OSError], T] = {}
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: T) -> R:
        """Raises OSError. An item that is cancelled before its batch begins is left out."""
        if len(self._waiting) >= MAX_WAITING:
            raise OSError("too many operations are waiting")
        self._waiting[turn := asyncio.get_running_loop().create_future()] = item
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        try:
            result: R | OSError = await turn
        finally:
            self._waiting.pop(turn, None)
        if isinstance(result, OSError):
            raise OSError(str(result))  # a new one, since the batch may share it
        return result

    async def _drain(self) -> None:
        while turns := list(islice(self._waiting, MAX_BATCH)):
            try:
                results = await self._run([self._waiting.pop(turn) for turn in turns])
            except OSError as error:
                results = [OSError(str(error))] * len(turns)
            for turn, result in zip(turns, results, strict=True):
                if not turn.done():
                    turn.set_result(result)

    async def wait(self) -> None:
        if self._task is not None:
            await asyncio.wait([self._task])

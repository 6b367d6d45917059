"""Tasks that belong to no request. A failure is always logged, and a task that should last is restarted."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

log = logging.getLogger("gateway.background")

T = TypeVar("T")

RESTART_DELAY = 1
CLEANUP_TIME = 0.5
"""Seconds that `Tasks.stop` waits for the tasks that it has cancelled."""


class Tasks:
    """The background work of one owner, which stops it all together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def run(self, name: str, work: Coroutine[Any, Any, T], *, inherits: bool = False) -> asyncio.Task[T]:
        """Run `work` once, in a task that has no request's deadline or trace, unless it `inherits` the caller's."""
        context = None if inherits else contextvars.Context()
        self._running.add(task := asyncio.get_running_loop().create_task(work, name=name, context=context))
        task.add_done_callback(self._ended)
        return task

    def repeat(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Call `work` again and again, until it is cancelled. It may be a loop or one round."""

        async def repeat() -> None:
            while True:
                try:
                    await work()
                except (Exception, asyncio.CancelledError):  # something that it awaited may have been cancelled
                    if task.cancelling():
                        raise
                    log.exception("%s failed, and will be restarted", name)
                    await asyncio.sleep(RESTART_DELAY)

        task = self.run(name, repeat())

    async def wait(self, timeout: float | None) -> None:
        """Until no task is left, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._running:
                    await asyncio.wait(self._running)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def stop(self, timeout: float = 0) -> None:
        """Cancel the tasks that outlast `timeout`."""
        await self.wait(timeout)
        self.cancel()
        await self.wait(CLEANUP_TIME)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)

"""Tasks that belong to no request. A failure is always logged, and a task that should last is restarted."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

log = logging.getLogger("gateway.background")

RESTART_DELAY = 1


def background(name: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
    """Run `work` once, in a task that inherits no request's deadline or trace."""

    def log_failure(task: asyncio.Task[object]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", name, exc_info=error)

    task = asyncio.create_task(work, name=name, context=contextvars.Context())
    task.add_done_callback(log_failure)
    return task


def keep_running(name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[object]:
    """Call `work` again and again in the background, until the task is cancelled. It may be a loop or one round."""

    async def repeat() -> None:
        while True:
            try:
                await work()
            except (Exception, asyncio.CancelledError):  # something that it awaited may have been cancelled
                if task.cancelling():
                    raise
                log.exception("%s failed, and will be restarted", name)
                await asyncio.sleep(RESTART_DELAY)

    task = background(name, repeat())
    return task

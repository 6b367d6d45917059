"""A timeout turns a call that hangs into a failure, so that the caller and the other policies can react."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

from gateway.resilience.policy import Call, P, Policy, T, require
from gateway.resilience.timers import Timer


class TimedOut(TimeoutError):
    """The call was cancelled because it took too long."""


class Countdown(Timer):
    """Cancels the `with` block after `seconds`, or when `expire` is called, and raises `error()` in its place.

    It follows the cancellation protocol of `asyncio.timeout`. Unlike that, it can be paused from another task, tells
    its own expiry from a TimeoutError raised in the block, and needs no coroutine to enter or leave.
    """

    __slots__ = ("_cancelling", "_task", "error")

    def __init__(
        self,
        seconds: float | None,
        error: Callable[[], Exception] = TimedOut,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """A caller that has the running `loop` passes it, since Python 3.11 makes a system call to find it."""
        self._loop = loop or asyncio.get_running_loop()
        self._seconds = seconds
        self.error = error
        self.expired = False
        self._queue = None

    def __enter__(self) -> Self:
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._task = task
        self._cancelling = task.cancelling()
        self.resume()
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        self._seconds = None
        self.pause()
        if kind is None and not self.expired:
            return
        is_ours = self.expired and self._task.uncancel() <= self._cancelling
        del self._task  # a task keeps the error that ends it, whose traceback keeps this
        if is_ours and kind is asyncio.CancelledError:
            raise self.error() from None

    def on_expiry(self) -> None:
        self._task.cancel()


class Timeout(Policy):
    """Cancels a call after `seconds` and raises `TimedOut`. The event loop's own lag is not counted."""

    def __init__(self, seconds: float) -> None:
        require(seconds > 0, "a timeout must be positive")
        self._seconds = seconds

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        async def timed(*args: P.args, **kwargs: P.kwargs) -> T:
            with Countdown(self._seconds):
                return await call(*args, **kwargs)

        return timed

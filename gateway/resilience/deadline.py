"""A deadline bounds a whole operation, waits included, and lets the policies inside it see how much time is left.

It has two halves. `start_deadline` starts the clock, and `enforce_deadline` marks a call to cancel when time is up.
`Deadline` does both in one place. The gateway keeps them apart, so that a fallback between the two can still respond.
"""

import asyncio
import math
from contextvars import ContextVar

from gateway.resilience.policy import Call, P, Policy, T, require
from gateway.resilience.timeout import Countdown, TimedOut
from gateway.resilience.timers import JITTER, Timer


class DeadlineExceeded(TimedOut):
    """The time for the whole operation ran out."""


class _Clock(Timer):
    """One operation's deadline. Its one timer cancels every call that is under `enforce_deadline`, in any task."""

    __slots__ = ("_expired_at", "_started_at", "calls", "parent")

    def __init__(self, seconds: float, parent: "_Clock | None") -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = seconds
        self._queue = None
        self.expired = False
        self._started_at, self._expired_at = self._loop.time(), math.inf
        self.parent = parent
        self.calls: dict[Countdown, None] = {}
        self.resume()

    def left(self) -> float:
        """It is negative after the deadline."""
        return self._expired_at - self._loop.time() if self.expired else Timer.left(self)

    def on_expiry(self) -> None:
        self._expired_at = self._loop.time()
        for call in self.calls:
            call.expire()

    def ran_out_on(self, began: float, share: float, unless_late: bool) -> bool:
        assert self._seconds is not None
        took = self._expired_at - self._started_at
        lag = max(took - self._seconds, 0)
        is_now = 0 <= self._loop.time() - self._expired_at + JITTER < self._seconds
        is_excused = unless_late and lag > self._seconds / 4
        return is_now and not is_excused and self._expired_at - began - lag >= share * self._seconds

    def stop(self) -> None:
        """A task that the operation spawned keeps this clock in its context, and is no longer bound by it."""
        self.pause()
        self.expired = False


_clock: ContextVar[_Clock | None] = ContextVar("deadline", default=None)


def time_left() -> float:
    """Seconds until the nearest enclosing deadline; infinite when there is none."""
    clock, left = _clock.get(), math.inf
    while clock is not None:
        left, clock = min(left, clock.left()), clock.parent
    return left


def ran_out_on(began: float, share: float, unless_late: bool) -> bool:
    """Whether the deadline has just ended, and a call that began at `began` had this share of its time.

    The event loop's lag is left out. With `unless_late`, it is false if lag made the deadline over a quarter late.
    """
    clock = _clock.get()
    return clock is not None and clock.ran_out_on(began, share, unless_late)


def start_deadline(call: Call[P, T], seconds: float) -> Call[P, T]:
    """Give each call a deadline. By itself this cancels nothing."""

    async def started(*args: P.args, **kwargs: P.kwargs) -> T:
        clock = _Clock(seconds, _clock.get())
        token = _clock.set(clock)
        try:
            return await call(*args, **kwargs)
        finally:
            clock.stop()
            _clock.reset(token)

    return started


def enforce_deadline(call: Call[P, T], grace: float = 0) -> Call[P, T]:
    """Cancel the call at the enclosing deadline, if any, and raise DeadlineExceeded. After it, the call never starts.

    A call that starts with less than `grace` seconds left may run until `grace` after the deadline.
    """

    async def enforced(*args: P.args, **kwargs: P.kwargs) -> T:
        clock = _clock.get()
        if clock is None:
            return await call(*args, **kwargs)
        left = clock.left()
        if left + grace <= 0:
            raise DeadlineExceeded
        if left < grace:
            with Countdown(left + grace, DeadlineExceeded):
                return await call(*args, **kwargs)
        with Countdown(None, DeadlineExceeded) as countdown:
            clock.calls[countdown] = None
            try:
                return await call(*args, **kwargs)
            finally:
                del clock.calls[countdown]

    return enforced


def ignore_deadline(call: Call[P, T]) -> Call[P, T]:
    """Make the call as if there were no enclosing deadline."""

    async def exempt(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _clock.set(None)
        try:
            return await call(*args, **kwargs)
        finally:
            _clock.reset(token)

    return exempt


class Deadline(Policy):
    """Cancels a call after `seconds` and raises `DeadlineExceeded`. A `Retry` inside never waits past it."""

    def __init__(self, seconds: float) -> None:
        require(seconds > 0, "a deadline must be positive")
        self._seconds = seconds

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        return start_deadline(enforce_deadline(call), self._seconds)

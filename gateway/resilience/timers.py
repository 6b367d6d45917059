"""Cheap timers that do not count the event loop's own lag.

While the process is paused or the loop is busy, nothing is connected, written or read. A timeout that counted that time
would fail a healthy service whose response is waiting in the socket. So timers run on a clock that ticks a few times in
their duration, and stands still while a tick is overdue. Each tick moves it on, however late, so under any lag a timer
expires within about TICKS ticks after its duration, and an overdue tick takes one or two turns of the loop.

Timers of the same duration expire in the order that they started, so they share one such clock and one loop timer.
"""

import asyncio
import math
from collections.abc import Callable
from itertools import takewhile

TICKS = 32
"""Ticks in a timer's duration. Connecting, writing and reading take several turns of the loop each."""
MIN_TICK = 0.005
JITTER = 0.002
"""An idle loop runs a timer up to this late, so it is not lag."""
CATCH_UP = 0.03
"""Seconds after a late tick in which timers wait, so that what has arrived is read first."""

_queues: dict[tuple[asyncio.AbstractEventLoop, float], "_TimerQueue"] = {}


class Timer:
    """Calls `on_expiry` once, `_seconds` after `resume`, not counting lag. A subclass sets the four attributes."""

    __slots__ = ("_loop", "_queue", "_seconds", "expired")
    _loop: asyncio.AbstractEventLoop
    _queue: "_TimerQueue | None"
    _seconds: float | None
    expired: bool

    def resume(self) -> None:
        """Start from the full duration. It does nothing if the timer is running, has expired, or has no duration."""
        if self._seconds is not None and self._queue is None and not self.expired:
            key, now = (self._loop, self._seconds), self._loop.time()
            self._queue = queue = _queues.get(key) or _queues.setdefault(key, _TimerQueue(key, now))
            # This is `queue.time(now)`, without the cost of a call.
            queue.ends[self] = (now if now < queue.stops_at else queue.stops_at) - queue.lag + self._seconds

    def pause(self) -> None:
        queue, self._queue = self._queue, None
        if queue is not None:
            del queue.ends[self]
            if not queue.ends:
                if queue.handle is not None:
                    queue.handle.cancel()
                del _queues[queue.key], queue.handle

    def left(self) -> float:
        """Seconds until it expires: none once it has, and infinite while it is not running."""
        if (queue := self._queue) is None:
            return 0 if self.expired else math.inf
        return queue.ends[self] - queue.time(self._loop.time())

    def expire(self) -> None:
        self.pause()
        if not self.expired:
            self.expired = True
            self.on_expiry()

    def on_expiry(self) -> None:
        raise NotImplementedError


class Alarm(Timer):
    """Calls `action` after `seconds`, unless it is paused first."""

    __slots__ = ("_action",)

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._loop, self._action = asyncio.get_running_loop(), action
        self._seconds, self._queue, self.expired = seconds, None, False
        self.resume()

    def on_expiry(self) -> None:
        self._action()


class Stopwatch(Timer):
    """Measures the loop's lag from its creation until `stop`, which must be called. It ticks every MIN_TICK."""

    __slots__ = ("_lag_before", "began")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds, self._queue, self.expired = math.inf, None, False
        self.resume()
        self.began = self._loop.time()
        self._lag_before = self._lag()

    def stop(self) -> float:
        """Returns the seconds of lag."""
        lag = self._lag() - self._lag_before
        self.pause()
        return min(max(lag, 0), self._loop.time() - self.began)

    def _lag(self) -> float:
        assert self._queue is not None
        return self._queue.lag + max(self._loop.time() - self._queue.stops_at, 0)


class _TimerQueue:
    """The running timers of one duration on one event loop, the soonest first, and the clock that they run on."""

    __slots__ = ("_caught_up_at", "_due", "_tick", "ends", "handle", "key", "lag", "stops_at")

    def __init__(self, key: tuple[asyncio.AbstractEventLoop, float], now: float) -> None:
        loop, seconds = self.key = key
        self.ends: dict[Timer, float] = {}
        self.lag = 0.0
        self._caught_up_at = -math.inf
        if getattr(loop, "never_lags", False):  # a virtual clock
            self._tick = math.inf
        else:
            self._tick = seconds / TICKS if TICKS * MIN_TICK < seconds < math.inf else MIN_TICK
        self._schedule(now + min(seconds, self._tick))

    def time(self, now: float) -> float:
        """This clock's reading when the loop's is `now`."""
        return min(now, self.stops_at) - self.lag

    def _schedule(self, due: float) -> None:
        self._due, self.stops_at = due, due + JITTER
        self.handle = self.key[0].call_at(due, self._expire_due_timers) if due < math.inf else None

    def _expire_due_timers(self) -> None:
        now = max(self._due, self.key[0].time())
        time = self.time(now)
        if now > self.stops_at:
            self.lag += now - self.stops_at
            self._caught_up_at = time + CATCH_UP
        is_catching_up = time < self._caught_up_at
        cutoff = time - CATCH_UP if is_catching_up else time
        for timer in list(takewhile(lambda each: self.ends[each] <= cutoff, self.ends)):
            timer.expire()
        if self.ends:
            first = next(iter(self.ends.values())) + self.lag
            # After lag, rounding could leave the first timer due now and yet not expired, so the wait is never zero.
            soonest = now + (MIN_TICK if is_catching_up else 1e-6 if self.lag else 0)
            self._schedule(max(min(first, now + self._tick), soonest))

"""Decides when each request starts, and refuses those that the process has no time for.

An event loop takes on all the work that it is given. Past its capacity every turn grows longer, until all requests time
out together. So only a few requests start in each turn, and the rest wait, at little cost, in a queue for each
priority. Turns stay short, which keeps timers, the admin port and the requests in flight prompt, and the excess shows
in one place, as the time spent in a queue. Small groups are also faster: their objects stay in the CPU's caches.

A long wait alone is not overload, since a burst or a pause of the process causes one too. Nor is a queue of steady
length, which a fixed number of busy clients makes. So a queue starts to shed only when it is both late and growing, or
stays very late. It then refuses each request that has waited too long. Refusing on arrival would be quicker, but
clients that retry at once would then keep the process busy with refusals, and the overload would never end.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias, get_args

from starlette.types import Scope

log = logging.getLogger("gateway.overload")

Priority: TypeAlias = Literal["critical", "normal", "low"]

PER_ITERATION = 32
MIN_PER_ITERATION = 2
SLOW_ITERATION = 0.01
"""A turn that takes more seconds than this halves the requests that start in the next. A quicker one adds one."""
GROWING = 1.25
"""A late queue sheds if it grows by this factor in the allowed delay."""
STANDING, DRAINING = 4, 0.95
"""It also sheds if its wait is over STANDING times that delay, unless it shrinks to DRAINING of its length."""
CALM = 1
"""The seconds without a refusal after which a queue stops shedding."""


class Waiter(Protocol):
    """A waiting request. Its result is True when it may start, or False if it is shed. A future is one."""

    def done(self) -> bool: ...
    def set_result(self, is_admitted: bool, /) -> None: ...


class _Queue:
    """The waiting requests of one priority, first in, first out."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[float, Waiter]] = deque()
        self.is_shedding = False
        self.refused = 0
        self.refused_at = 0.0
        self._late: tuple[float, int] | None = None  # since when it has been late, and its length then

    def release(self, count: int) -> int:
        """Start up to `count` requests, and return how many. Those whose clients have left are dropped."""
        waiting, started = self.waiting, 0
        while waiting and (started < count or waiting[0][1].done()):
            if not (waiter := waiting.popleft()[1]).done():
                waiter.set_result(True)
                started += 1
        return started

    def is_overloaded(self, now: float, delay: float) -> bool:
        """Call this in each turn that begins with a request waiting."""
        if not self.waiting or now - self.waiting[0][0] <= delay:
            self._late = None
        elif self._late is None:
            self._late = (now, len(self.waiting))
        elif now - self._late[0] >= delay:
            before, self._late = self._late[1], (now, len(self.waiting))
            is_standing = now - self.waiting[0][0] > STANDING * delay
            return len(self.waiting) > (DRAINING if is_standing else GROWING) * before
        return False

    def refuse_late(self, now: float, delay: float) -> None:
        while self.waiting and now - self.waiting[0][0] > delay:
            if not (waiter := self.waiting.popleft()[1]).done():
                self.refuse(waiter)

    def refuse(self, waiter: Waiter) -> None:
        waiter.set_result(False)
        self.refused += 1
        self.refused_at = asyncio.get_running_loop().time()


class Admission:
    """One process's queues. `delay` is the seconds that a request may wait, and `size` bounds each queue."""

    def __init__(self, delay: float = math.inf, size: float = math.inf) -> None:
        self.delay = delay
        self.size = size
        self.classify: Callable[[Scope], Priority] = lambda scope: "normal"
        """Our own server queues a request before the application sees it, and asks this for its priority."""
        self._clock = 0.0  # times waits; a turn counts for at most `delay`, so a pause does not look like a long queue
        self._queues = {priority: _Queue() for priority in get_args(Priority)}
        self._allowed = PER_ITERATION
        self._started = 0  # in this turn; while it is not zero, `_next_iteration` is scheduled
        self._shedding_since = 0.0

    @property
    def queued(self) -> int:
        return sum(len(queue.waiting) for queue in self._queues.values())

    @property
    def is_shedding(self) -> bool:
        return any(queue.is_shedding for queue in self._queues.values())

    def try_start(self) -> bool:
        """Take a place in this turn, if one is left. There is none while any request waits."""
        if self._started >= self._allowed:
            return False
        if not self._started:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._next_iteration, loop, loop.time())
        self._started += 1
        return True

    def enqueue(self, priority: Priority, waiter: Waiter) -> None:
        """Call this after `try_start` has failed."""
        queue = self._queues[priority]
        if len(queue.waiting) < self.size:
            queue.waiting.append((self._clock, waiter))
        else:
            queue.refuse(waiter)

    def _next_iteration(self, loop: asyncio.AbstractEventLoop, began: float) -> None:
        now = loop.time()
        if now - began > SLOW_ITERATION:
            self._allowed = max(MIN_PER_ITERATION, self._allowed // 2)
        elif self._allowed < PER_ITERATION:
            self._allowed += 1
        self._started = 0
        self._clock = clock = self._clock + min(now - began, self.delay)
        for queue in self._queues.values():
            if queue.waiting:
                if queue.is_shedding:
                    queue.refuse_late(clock, self.delay)
                self._started += queue.release(self._allowed - self._started)
                if queue.is_overloaded(clock, self.delay) and not queue.is_shedding:
                    self._start_shedding(queue, loop)
        if self._started:
            loop.call_soon(self._next_iteration, loop, now)

    def _start_shedding(self, queue: _Queue, loop: asyncio.AbstractEventLoop) -> None:
        if not self.is_shedding:
            self._shedding_since = loop.time()
            log.warning("overloaded: shedding requests that have waited over %gs to start", self.delay)
        queue.is_shedding, queue.refused_at = True, loop.time()
        loop.call_later(CALM, self._stop_shedding_if_calm, queue, loop)

    def _stop_shedding_if_calm(self, queue: _Queue, loop: asyncio.AbstractEventLoop) -> None:
        if (remaining := queue.refused_at + CALM - loop.time()) > 0.001:
            loop.call_later(remaining, self._stop_shedding_if_calm, queue, loop)
            return
        queue.is_shedding = False
        if not self.is_shedding:
            refused = sum(each.refused for each in self._queues.values())
            log.info(
                "no longer overloaded: shed %d requests in %.1fs", refused, queue.refused_at - self._shedding_since
            )
            for each in self._queues.values():
                each.refused = 0

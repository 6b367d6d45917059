"""A bulkhead caps the calls in flight, so that one slow dependency cannot take all of a program's capacity."""

import asyncio
from typing import TypedDict

from gateway.resilience.adaptive import AdaptiveLimit
from gateway.resilience.policy import Call, Closeable, P, Policy, Rejected, T, after, require
from gateway.resilience.timeout import Countdown
from gateway.resilience.timers import Stopwatch


class BulkheadFull(Rejected):
    """Every permit is taken, and the queue is full or the wait in it was too long."""


class BulkheadSnapshot(TypedDict):
    limit: int
    in_flight: int
    queued: int


class Bulkhead(Policy):
    """Admits `max_concurrent` calls. `max_queue` more may wait their turn, for `max_wait` seconds each.

    With `adaptive`, the limit is found from latency, between `min_concurrent` and `max_concurrent`.
    """

    def __init__(
        self,
        max_concurrent: int,
        *,
        max_queue: int = 0,
        max_wait: float = 1,
        adaptive: bool = False,
        min_concurrent: int = 4,
    ) -> None:
        require(max_concurrent > 0 and min_concurrent > 0, "max_concurrent and min_concurrent must be positive")
        require(max_queue >= 0 and max_wait > 0, "max_queue must not be negative, and max_wait must be positive")
        self._adaptive = AdaptiveLimit(min(min_concurrent, max_concurrent), max_concurrent) if adaptive else None
        self._limit = self._adaptive.limit if self._adaptive else max_concurrent
        self._max_queue = max_queue
        self._max_wait = max_wait
        self._in_flight = 0
        self._queue: dict[asyncio.Future[None], None] = {}  # ordered, and quick to leave from the middle

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        if self._adaptive is not None:
            call = self._sampled(call, self._adaptive)
        release = self._release

        async def admitted(*args: P.args, **kwargs: P.kwargs) -> T:
            if self._in_flight < self._limit:
                self._in_flight += 1
            else:
                await self._wait()
            try:
                result = await call(*args, **kwargs)
            except BaseException as error:
                after(error, release)
                raise
            if isinstance(result, Closeable):  # this is `after`, without the cost of a call
                result.when_closed(release)
            else:
                release()
            return result

        return admitted

    def snapshot(self) -> BulkheadSnapshot:
        """The limit, the permits taken, and the calls waiting."""
        return {"limit": self._limit, "in_flight": self._in_flight, "queued": len(self._queue)}

    def _sampled(self, call: Call[P, T], adaptive: AdaptiveLimit) -> Call[P, T]:
        async def sampled(*args: P.args, **kwargs: P.kwargs) -> T:
            clock = asyncio.get_running_loop().time
            stopwatch, in_flight, failed, ran = Stopwatch(), self._in_flight, True, True
            try:
                result = await call(*args, **kwargs)
                failed = False
                return result
            except Rejected:
                ran = False
                raise
            finally:
                lag = stopwatch.stop()
                if ran:
                    adaptive.record(stopwatch.began, clock(), in_flight, failed, lag)
                    self._limit = adaptive.limit

        return sampled

    async def _wait(self) -> None:
        if len(self._queue) >= self._max_queue:
            raise BulkheadFull
        turn = asyncio.get_running_loop().create_future()
        self._queue[turn] = None
        try:
            with Countdown(self._max_wait, BulkheadFull):
                await turn
        except BaseException:
            self._queue.pop(turn, None)
            if turn.done() and not turn.cancelled():  # the permit came together with the cancellation
                self._release()
            raise

    def _release(self) -> None:
        self._in_flight -= 1
        while self._queue and self._in_flight < self._limit:
            turn = next(iter(self._queue))
            del self._queue[turn]
            if not turn.done():
                self._in_flight += 1
                turn.set_result(None)

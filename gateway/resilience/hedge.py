"""A hedge cuts the tail of latency: while a call is slow it starts another, and takes the first that succeeds."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from gateway.resilience.budget import Budget
from gateway.resilience.policy import Call, P, Policy, Rejected, T, discard, require


class Hedge(Policy):
    """Starts another attempt each `delay` seconds that pass with no outcome, up to `attempts` in all.

    Use it only for a call that is safe to repeat, or say which are with `when(*args, **kwargs)`. The losers are
    cancelled. A failure starts no attempt, since that is `Retry`'s job. `budget` is a `Budget` of its own unless one
    is given, or `False`. `on_hedge(*args, **kwargs)` is called before each extra attempt.
    """

    def __init__(
        self,
        delay: float,
        *,
        attempts: int = 2,
        when: Callable[..., bool] | None = None,
        budget: Budget | bool = True,
        on_hedge: Callable[..., object] | None = None,
    ) -> None:
        require(delay > 0 and attempts >= 1, "delay must be positive, and attempts at least 1")
        self._delay = delay
        self._attempts = attempts
        self._when = when
        self._budget = Budget() if budget is True else budget or None
        self._on_hedge = on_hedge

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        async def hedged(*args: P.args, **kwargs: P.kwargs) -> T:
            if self._when is not None and not self._when(*args, **kwargs):
                return await call(*args, **kwargs)
            clock, budget = asyncio.get_running_loop().time, self._budget
            if budget is not None and not budget.has_retry:
                budget.earn(clock())
            attempts = [asyncio.ensure_future(call(*args, **kwargs))]
            left, chosen = self._attempts - 1, None
            try:
                while (chosen := _decided(attempts)) is None:
                    running = [attempt for attempt in attempts if not attempt.done()]
                    ended, _ = await asyncio.wait(
                        running, timeout=self._delay if left else None, return_when=asyncio.FIRST_COMPLETED
                    )
                    if ended or (budget is not None and not budget.spend(clock())):
                        left = 0
                        continue
                    left -= 1
                    if self._on_hedge is not None:
                        self._on_hedge(*args, **kwargs)
                    attempts.append(asyncio.ensure_future(call(*args, **kwargs)))
                return chosen.result()
            finally:
                for attempt in attempts:
                    if attempt is not chosen:
                        attempt.cancel()
                        attempt.add_done_callback(_discard)
                # An attempt keeps its error, whose traceback keeps this frame.
                attempts, running, ended, chosen = [], [], set(), None
                del attempt

        return hedged


def _decided(attempts: Sequence[asyncio.Future[T]]) -> asyncio.Future[T] | None:
    """A success. Or once all have failed, the first that was not merely rejected."""
    ended = [attempt for attempt in attempts if attempt.done()]
    for attempt in ended:
        if attempt.exception() is None:
            return attempt
    if len(ended) < len(attempts):
        return None
    return min(ended, key=lambda attempt: isinstance(attempt.exception(), Rejected))


def _discard(attempt: asyncio.Future[Any]) -> None:
    if not attempt.cancelled():
        discard(attempt.exception() or attempt.result())

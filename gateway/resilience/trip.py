"""The rule that decides when a closed breaker opens."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.resilience.window import Window


@dataclass(slots=True)
class TripRule:
    """Watches results, and says why the breaker should open as soon as one of its conditions holds."""

    window: Window
    min_calls: int
    failure_rate: float | None
    consecutive_failures: int | None
    slow_call: float | None
    slow_rate: float
    failures: Mapping[type[Exception], int]
    streak: int = 0
    # A success can bring the calls up to `min_calls`, so rates are checked after it too. While the window holds
    # nothing bad they cannot be exceeded, and a healthy call skips the sums.
    is_calm: bool = True

    def is_slow(self, elapsed: float) -> bool:
        return self.slow_call is not None and elapsed >= self.slow_call

    def lists(self, error: Exception) -> bool:
        return isinstance(error, tuple(self.failures))

    def record(self, error: Exception | None, elapsed: float, now: float) -> str | None:
        self.window.add("calls", now)
        if self.slow_call is not None and self.is_slow(elapsed):
            self.window.add("slow", now)
            self.is_calm = False
        if error is None:
            self.streak = 0
            return None if self.is_calm else self._over_rate(now)
        self.streak += 1
        self.is_calm = False
        self.window.add("failed", now)
        if self.consecutive_failures is not None and self.streak >= self.consecutive_failures:
            return f"{self.streak} calls failed in a row"
        for kind, limit in self.failures.items():
            if isinstance(error, kind):
                self.window.add(kind, now)
                if self.window.count(kind, now) >= limit:
                    return f"{limit} calls ended in {kind.__name__}"
        return self._over_rate(now)

    def reset(self) -> None:
        self.window.clear()
        self.streak = 0

    def _over_rate(self, now: float) -> str | None:
        calls, failed, slow = (self.window.count(kind, now) for kind in ("calls", "failed", "slow"))
        self.is_calm = not (failed or slow)
        if calls < self.min_calls:
            return None
        if self.failure_rate is not None and failed / calls >= self.failure_rate:
            return f"{failed} of {calls} calls failed"
        if slow / calls >= self.slow_rate:
            return f"{slow} of {calls} calls were slow"
        return None

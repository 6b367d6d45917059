"""Tells when an upstream's calls have long been much slower than is usual for it, though they succeed."""

from bisect import bisect_left
from dataclasses import dataclass

from gateway.admin.report import BUCKET_NAMES, Counts
from gateway.telemetry.metrics import BOUNDS

FACTOR, FLOOR = 2, 0.2
"""A call is slow if it takes FACTOR times the usual mean, and at least FLOOR seconds."""
SLOW_SHARE = 0.6
"""Over a half, since up to half of any calls take twice their mean."""
MIN_SECONDS, MIN_CALLS = 15, 5
RECOVERY = 10
"""A run is over once calls have been fast for this many seconds."""
MEMORY = 600
"""Roughly how many seconds with calls the usual mean covers."""
NEW_NORMAL = 6 * 3600


@dataclass
class Run:
    """The calls from one slow second to the latest."""

    start: int
    end: int
    calls: int = 0
    slow: int = 0
    seconds: float = 0
    is_long: bool = False


class Pace:
    def __init__(self) -> None:
        self.run: Run | None = None
        self._calls = self._seconds = 0.0

    def tick(self, second: int, counts: Counts, unknown_limit: float) -> int:
        """Returns how many slow calls this adds to a long run. `unknown_limit` holds until a mean is known."""
        buckets = [counts.get(name, 0) for name in BUCKET_NAMES]
        if not (calls := sum(buckets)):
            return 0
        seconds = counts.get("microseconds", 0) / 1e6
        limit = max(FLOOR, FACTOR * self._seconds / self._calls if self._calls else unknown_limit)
        slow = max(0, sum(buckets[bisect_left(BOUNDS, limit) + 1 :]) - counts.get("outcome timeout", 0))
        is_slow = slow >= SLOW_SHARE * calls
        if is_slow:
            self.run = self.run or Run(second, second)
            self.run.end = second + 1
        if (run := self.run) is None:
            if counts.get("outcome success", 0) >= SLOW_SHARE * calls:  # failures are often far faster or slower
                self._learn(calls, seconds)
            return 0
        run.calls, run.slow, run.seconds = run.calls + calls, run.slow + slow, run.seconds + seconds
        if second - run.start >= NEW_NORMAL:
            self.run, self._calls, self._seconds = None, run.calls, run.seconds
        elif second - run.end >= RECOVERY or (not run.is_long and run.slow < SLOW_SHARE * run.calls):
            self.run = None
            if not run.is_long:
                self._learn(run.calls, run.seconds)
        elif run.is_long:
            return slow if is_slow else 0
        elif run.end - run.start >= MIN_SECONDS and run.slow >= MIN_CALLS:
            run.is_long = True
            return run.slow
        return 0

    def _learn(self, calls: int, seconds: float) -> None:
        self._calls += calls - self._calls / MEMORY
        self._seconds += seconds - self._seconds / MEMORY

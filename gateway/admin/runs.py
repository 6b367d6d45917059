"""What has come since a route's or an upstream's last success, however long ago that was.

It is read from each second's counts, so that it costs a request nothing.
"""

from collections.abc import Iterable, Mapping

import msgspec

from gateway.telemetry.metrics import SETBACK, SETBACKS

_UNUSUAL = 10
"""By chance, about one run of 4xx in 20,000 is this many times as long as the mean."""
_ALWAYS_UNUSUAL = 200
"""An earlier outage raises the mean, and must not hide the next one."""
_SUCCESSES = ("outcome success", "outcome 1xx", "outcome 2xx", "outcome 3xx")
_REFUSALS = ("status ", "outcome 4xx")
_NO_REFUSALS = ("client_left", "rate_limited")


class RouteRun(msgspec.Struct):
    """The last second in which a route gave a whole answer, and its latest setbacks since: the second and the cause."""

    succeeded_at: float = 0
    setbacks: list[tuple[float, str]] = msgspec.field(default_factory=list)


def next_run(run: RouteRun, counts: Mapping[str, int], second: int) -> RouteRun:
    if any(name.startswith(_SUCCESSES) and not name.endswith(" degraded") for name in counts):
        return RouteRun(second)
    causes = ((name.removeprefix(SETBACK), count) for name, count in counts.items() if name.startswith(SETBACK))
    added = [(second, cause) for cause, count in causes for _ in range(min(count, SETBACKS))]
    return RouteRun(run.succeeded_at, [*run.setbacks, *added][-SETBACKS:])


def _successes(counts: Mapping[str, int]) -> int:
    return sum(count for name, count in counts.items() if name.startswith(_SUCCESSES))


def _refusals(counts: Mapping[str, int]) -> int:
    return sum(n for name, n in counts.items() if name.startswith(_REFUSALS) and not name.endswith(_NO_REFUSALS))


def next_refused(refused: int, counts: Mapping[str, int]) -> int:
    """The 4xx since the last second with a success."""
    return 0 if _successes(counts) else refused + _refusals(counts)


def are_refusals_usual(processes: Iterable[tuple[Mapping[str, int], int]]) -> bool:
    """From each process's totals and its run of 4xx. A lookup that finds one key in ten often misses 20 in a row."""
    successes = earlier = longest = 0
    for totals, refused in processes:
        successes += _successes(totals)
        earlier += _refusals(totals) - refused
        longest = max(longest, refused)
    return successes > 0 and longest < min(_UNUSUAL * earlier / successes, _ALWAYS_UNUSUAL)

"""Counts and latencies, as plain numbers that cost a request almost nothing. Every label is a name of ours or the
configuration's, so their number is bounded."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Container
from itertools import pairwise
from math import inf
from time import perf_counter

from gateway.http.context import AttemptTime, Context, Outcome
from gateway.http.errors import BadStatus, Overloaded, UpstreamError, reason_of
from gateway.http.messages import CLIENT_LEFT, Handler, Request, Response
from gateway.resilience import Rejected
from gateway.telemetry.counters import Counter

# Timeouts tend to be round numbers, so a narrow bucket follows each of those.
FALLBACKS = Counter(
    "gateway_fallbacks",
    "Parts of answers that did not come live from their upstream.",
    ("route", "part", "reason", "source"),
)
REJECTIONS = Counter("gateway_upstream_rejections", "Attempts that a policy did not let run.", ("upstream", "reason"))
_STEPS = (1, 1.05, 1.25, 1.5, 1.75, 2, 2.1, 2.5, 3, 3.15, 4, 5, 5.25, 6.5, 8)
BOUNDS = (0.00025, 0.0005, 0.00075, *(round(step * 10**power, 6) for power in range(-3, 2) for step in _STEPS))
"""The upper bounds of the latency buckets, in seconds. One more bucket holds the rest."""
UNMATCHED = "(none)"
"""The route of a request that matched none."""

SETBACKS = 20
SETBACK = "setback "
"""With a cause, the tally of a route's failed or degraded answers that no upstream's health accounts for."""
_PASSING = {
    *("timeout", "connect_failed", "connection_lost", "circuit_open", "no_endpoint"),
    *("bulkhead_full", "rate_limited", "overloaded"),
}
"""These end with an upstream's failure or with the load, and the end of either shows without a request of the route."""

_BATCH = 512
_CLASSES = [f"{hundreds}xx" for hundreds in range(10)]
_PLAIN = [f"{name} answered" for name in _CLASSES]


class Meter:
    """Totals since the process started."""

    __slots__ = (
        "_buckets",
        "_seconds",
        "_unsorted",
        "outcomes",
        "peak",
        "running",
        "setbacks",
        "succeeded_at",
        "tallies",
    )

    def __init__(self) -> None:
        self.outcomes: defaultdict[str, int] = defaultdict(int)
        self.tallies: defaultdict[str, int] = defaultdict(int)
        """The declared counters by their keys, and the dashboard's own, such as `status N` and `covered`."""
        self._buckets = [0] * (len(BOUNDS) + 1)
        self._seconds = 0.0
        self._unsorted: list[float] = []
        self.running = self.peak = 0
        self.succeeded_at = -inf
        self.setbacks: deque[tuple[float, str]] | None = None
        """When the latest calls that ran and did not succeed ended, by `perf_counter`, and their reason or 4xx."""

    def record(self, outcome: str, seconds: float) -> None:
        self.outcomes[outcome] += 1
        self._unsorted.append(seconds)
        if len(self._unsorted) >= _BATCH:
            self.latencies()

    def latencies(self) -> tuple[list[int], float]:
        """The count in each bucket, and the sum of the seconds. Sorting many at once costs less than placing each."""
        if len(self._unsorted) < len(BOUNDS):
            while self._unsorted:
                self._seconds += (seconds := self._unsorted.pop())
                self._buckets[bisect_left(BOUNDS, seconds)] += 1
        else:
            times, self._unsorted = sorted(self._unsorted), []
            ends = [0, *(bisect_right(times, bound) for bound in BOUNDS), len(times)]
            self._buckets = [
                count + end - start for count, (start, end) in zip(self._buckets, pairwise(ends), strict=True)
            ]
            self._seconds += sum(times)
        return self._buckets, self._seconds

    def tally(self, event: str) -> None:
        self.tallies[event] += 1

    def wrap(self, attempt: Handler, upstream: str) -> Handler:
        """Measure each attempt on an upstream. One that is rejected or cancelled has an outcome and no latency."""

        async def metered(request: Request) -> Response:
            began, outcome = perf_counter(), request.context.outcome
            timed = AttemptTime(upstream, request.step, began, request.tried, len(request.tried))
            if outcome.attempt_times is None:
                outcome.attempt_times = [timed]
            else:
                outcome.attempt_times.append(timed)
            self.running += 1
            if self.running > self.peak:
                self.peak = self.running
            try:
                response = await attempt(request)
            except BaseException as error:
                self._record_error(timed, error)
                raise
            finally:
                self.running -= 1
            timed.ended = ended = perf_counter()
            timed.status, timed.origin = response.status, response.origin
            if response.status < 400:
                timed.outcome, self.succeeded_at = "success", ended
            else:
                timed.outcome = "client_error"
                self._record_status(response.status, ended)
            self.record(timed.outcome, ended - began)
            return response

        return metered

    def _record_error(self, timed: AttemptTime, error: BaseException) -> None:
        timed.ended = ended = perf_counter()
        if isinstance(error, Overloaded) or not isinstance(error, Exception):
            self.outcomes["cancelled"] += 1
        elif isinstance(error, Rejected):
            timed.outcome, timed.tried = reason_of(error), ()
            self.outcomes[timed.outcome] += 1
            self.tally(REJECTIONS.key(timed.outcome))
        else:
            timed.outcome = _failure(error)
            if isinstance(error, BadStatus):
                timed.status, timed.origin = error.response.status, error.response.origin
            if timed.outcome != "client_error":
                self._record_setback(timed.outcome, ended)
            elif timed.status:
                self._record_status(timed.status, ended)
            self.record(timed.outcome, ended - timed.began)

    def _record_status(self, status: int, ended: float) -> None:
        self.tally("throttled" if status == 429 else f"status {status}")
        self._record_setback(str(status), ended)

    def _record_setback(self, cause: str, ended: float) -> None:
        self.setbacks = self.setbacks or deque(maxlen=SETBACKS)
        self.setbacks.append((ended, cause))


def _failure(error: Exception) -> str:
    if isinstance(error, UpstreamError) and not (isinstance(error, BadStatus) and error.response.status < 500):
        return error.reason
    return "client_error"  # a 4xx, or an upload that broke


class Metrics:
    def __init__(self) -> None:
        self.upstreams: dict[str, Meter] = {}
        self.routes = {UNMATCHED: Meter()}

    def upstream(self, name: str) -> Meter:
        return self.upstreams.setdefault(name, Meter())

    def route(self, name: str) -> Meter:
        return self.routes.setdefault(name, Meter())

    def count(self, counter: Counter, subject: str, *values: str) -> None:
        meter = self.route(subject or UNMATCHED) if counter.labels[0] == "route" else self.upstream(subject)
        meter.tally(counter.key(*values))

    def keep_only(self, upstreams: Container[str], routes: Container[str]) -> None:
        self.upstreams = {name: meter for name, meter in self.upstreams.items() if name in upstreams}
        self.routes = {name: meter for name, meter in self.routes.items() if name in routes or name == UNMATCHED}

    def observe(self, request: Request, status: int, seconds: float) -> None:
        """A route's outcome is two words: the class of the status, and how the answer came about."""
        context = request.context
        meter = self.routes.get(context.route) or self.routes[UNMATCHED]
        if status == 429:
            meter.tally("throttled")
        if context.outcome.reason is None and not context.outcome.degraded and status < CLIENT_LEFT:
            meter.record(_PLAIN[status // 100], seconds)
            return
        meter.record(f"{_CLASSES[status // 100]} {outcome_of(context, status)}", seconds)
        for mark in context.outcome.degraded:
            meter.tally(FALLBACKS.key(*mark))
        if cause := _lasting_cause(context, status):
            meter.tally(SETBACK + cause)
        if context.outcome.degraded or context.outcome.is_failure:
            for upstream in self.blamed(context):
                self.upstreams[upstream].tally("covered" if context.outcome.degraded else "uncovered")

    def blamed(self, context: Context) -> set[str]:
        """The upstreams whose failure a failed or degraded request is due to. For a split, the side that failed."""
        names = set(filter(None, context.outcome.covered if context.outcome.degraded else (context.outcome.upstream,)))
        if not names <= self.upstreams.keys():
            names.update(each.upstream for each in context.outcome.attempt_times or () if each.has_failed)
        return names & self.upstreams.keys()


def _lasting_cause(context: Context, status: int) -> str | None:
    if status >= 500:
        return _unless_passing(context.outcome.reason or "answered", context.outcome)
    causes = (_unless_passing(mark.reason, context.outcome) for mark in context.outcome.degraded)
    return next((f"degraded {cause}" for cause in causes if cause), None)


def _unless_passing(reason: str, outcome: Outcome) -> str | None:
    attempts = outcome.attempt_times or ()
    if reason == "answered" and any(each.has_failed for each in attempts):
        return None
    if reason == "bad_status":  # a redirect or a 4xx is no failure of its upstream, so nothing else would tell of it
        if any(each.outcome == reason for each in attempts):
            return None
        return next((str(each.status) for each in attempts if (each.status or 0) >= 300), None)
    return None if reason in _PASSING else reason


def outcome_of(context: Context, status: int) -> str:
    return context.outcome.reason or (
        "degraded" if context.outcome.degraded else "client_left" if status == CLIENT_LEFT else "answered"
    )

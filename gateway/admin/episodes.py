"""Finds the spans of time in which this process's calls to an upstream went badly.

It reads the upstream's counters once a second and is told of each recorded request. A healthy request costs nothing.
Episodes are stored, and shared between gateway versions, so the field names of these structs must not change.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from gateway.admin.report import Counts
from gateway.admin.requests import KEEP_FOR
from gateway.admin.slowdowns import Pace
from gateway.http.context import Context, seconds_of
from gateway.http.messages import CLIENT_LEFT
from gateway.model.live import Upstream
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import FAILURE_NAMES
from gateway.telemetry.requests import RecordedRequest

BAD_SHARE = 0.02
"""A second is bad if this share of its calls failed."""
QUIET, ENOUGH_CALLS = 10, 20
"""An episode ends once this many seconds and calls have followed its last bad second."""
LONGEST_GAP = 300
"""Seconds after which it ends with fewer calls."""
MIN_FAILURES = 3
KEPT = 200
"""Of the episodes that are incidents by themselves, and as many of the smaller ones."""
MAX_ROUTES = 50
MAX_SAMPLES = 5
NOT_FAILURES = ("slow", "slowed", "forced_open")


class Sample(msgspec.Struct, frozen=True):
    id: str
    route: str
    kind: str
    reason: str


class Episode(msgspec.Struct):
    upstream: str
    start: int
    end: int
    """The end of its last bad second."""
    calls: int = 0
    """Those of its bad seconds."""
    causes: Counts = {}
    """Failed calls by reason, with `client_left`. Also `slow` for a call that a step stopped waiting for, `slowed` for
    one in a slowdown, and `forced_open` for one that a forced breaker never let run."""
    marks: set[str] = set()
    """Any of `fault_injected`, `breaker_opened` and `breaker_forced`."""
    routes: dict[str, Counts] = {}
    """Each route's requests that were `failed`, `degraded`, `abandoned` or `slow`."""
    samples: list[Sample] = []

    @property
    def is_incident(self) -> bool:
        return sum(self.causes.values()) >= MIN_FAILURES or bool(self.marks - {"fault_injected"})

    @property
    def failures(self) -> int:
        return sum(count for reason, count in self.causes.items() if reason not in NOT_FAILURES)

    @property
    def severity(self) -> tuple[float, int]:
        """A request that was answered, though degraded or late, weighs a tenth of one that was not."""
        harms = [harm for counts in self.routes.values() for harm in counts.items()]
        return sum(count / 10 if kind in ("degraded", "slow") else count for kind, count in harms), self.failures

    def add_calls(self, calls: int, causes: Mapping[str, int]) -> None:
        self.calls += calls
        self.causes = Counter(self.causes) + Counter(causes)

    def add_requests(self, routes: Mapping[str, Mapping[str, int]], samples: Iterable[Sample]) -> None:
        """One sample is kept for each way in which a route was hurt."""
        for route, counts in routes.items():
            name = route if route in self.routes or len(self.routes) < MAX_ROUTES else "(others)"
            self.routes[name] = Counter(self.routes.get(name)) + Counter(counts)
        distinct: dict[tuple[str, str, str], Sample] = {}
        for sample in (*self.samples, *samples):
            distinct.setdefault((sample.route, sample.kind, sample.reason), sample)
        self.samples = list(distinct.values())[:MAX_SAMPLES]


@dataclass
class _Harm:
    """What the requests of one second say about one upstream."""

    causes: Counter[str] = field(default_factory=Counter)
    routes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    samples: dict[tuple[str, str, str], RecordedRequest] = field(default_factory=dict)

    def add_requests(self, other: "_Harm") -> None:
        for route, counts in other.routes.items():
            self.routes[route].update(counts)
        self.samples = other.samples | self.samples


@dataclass
class _Watch:
    """One upstream's open episode, and the calls since its last bad second, which count only if another follows."""

    episode: Episode | None = None
    calls: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    was_closed: bool = True
    was_forced: bool = False
    pace: Pace = field(default_factory=Pace)
    slow: _Harm = field(default_factory=_Harm)
    """The slow requests of a run that is not yet long enough to count."""

    def breaker_marks(self, upstream: Upstream) -> set[str]:
        """With no calls a breaker stays open long after an outage, so only its opening counts, unless it is forced."""
        breaker = upstream.breaker.snapshot() if upstream.breaker else None
        was_closed, self.was_closed = self.was_closed, breaker is None or breaker["state"] == "closed"
        self.was_forced = breaker is not None and breaker["mode"] == "open"
        if self.was_forced:
            return {"breaker_forced"}
        return {"breaker_opened"} if was_closed and not self.was_closed else set()


def _slowest(context: Context) -> set[str]:
    attempts = [each for each in context.outcome.attempt_times or () if each.ended]
    return {max(attempts, key=lambda each: seconds_of(each, 0)).upstream} if attempts else set()


def _unknown_limit(upstream: Upstream) -> float:
    """What is slow for an upstream whose usual pace is not known yet."""
    return 0 if upstream.fault else (upstream.spec.timeout or math.inf) / 2


def _unmetered_cause(context: Context, upstream: str, reasons: list[str]) -> str | None:
    """How a call that is blamed for a request went wrong, where the upstream's meter saw no failure."""
    attempts = [each for each in context.outcome.attempt_times or () if each.upstream == upstream]
    if not attempts or any(each.has_failed for each in attempts):
        return None
    return next((reason for reason in reasons if reason in ("client_left", "deadline", "slow", "bad_body")), None)


class EpisodeTracker:
    def __init__(self, gateway: Gateway) -> None:
        assert gateway.metrics is not None
        self._gateway = gateway
        self._metrics = gateway.metrics
        self._watches: defaultdict[str, _Watch] = defaultdict(_Watch)
        self._harm: defaultdict[str, _Harm] = defaultdict(_Harm)
        self._slow: defaultdict[str, _Harm] = defaultdict(_Harm)
        self._incidents: list[Episode] = []
        self._smaller: list[Episode] = []
        self._sampled: dict[Sample, RecordedRequest] = {}
        self.succeeded_at: dict[str, int] = {}
        """The latest second in which a call to each upstream succeeded."""
        self.calm: dict[str, dict[int, int]] = {}
        """Each upstream's calls in the seconds that were not bad."""

    @property
    def episodes(self) -> list[Episode]:
        return [*self._incidents, *self._smaller, *(each.episode for each in self._watches.values() if each.episode)]

    def note(self, recorded: RecordedRequest, route: str, context: Context, status: int) -> set[str]:
        """Returns the upstreams that are blamed for the request."""
        # A cancelled call alone proves nothing: a composition cancels its other steps when one fails.
        if status == CLIENT_LEFT:
            blamed = {each.upstream for each in context.outcome.attempt_times or () if each.outcome == "cancelled"}
            kind, reasons = "abandoned", ["client_left"]
        elif recorded.kind == "degraded":
            blamed = self._metrics.blamed(context)
            kind, reasons = "degraded", [mark.reason for mark in context.outcome.degraded]
        elif recorded.kind == "failed" and context.outcome.is_failure:
            blamed, kind, reasons = self._metrics.blamed(context), "failed", [context.outcome.reason or ""]
        elif recorded.kind == "slow":
            blamed, kind, reasons = _slowest(context), "slow", ["slowed"]
        else:
            return set()
        for upstream in blamed:
            harm = (self._slow if kind == "slow" else self._harm)[upstream]
            harm.routes[route][kind] += 1
            harm.samples.setdefault((route, kind, reasons[0]), recorded)
            if cause := _unmetered_cause(context, upstream, reasons):
                harm.causes[cause] += 1
        return blamed

    def tick(self, second: int, increments: Mapping[str, Counts]) -> bool:
        """Take in the second that has just ended. Returns whether it changed any episode."""
        harm, self._harm = self._harm, defaultdict(_Harm)
        has_changed = False
        for name in self._watches.keys() - self._gateway.upstreams.keys():
            self._close(self._watches.pop(name), second)
            self.succeeded_at.pop(name, None)
            self._slow.pop(name, None)
        for name, upstream in self._gateway.upstreams.items():
            watch, counts = self._watches[name], increments.get(name, {})
            was_forced, marks = watch.was_forced, watch.breaker_marks(upstream)
            if (was_forced or watch.was_forced) and "outcome circuit_open" in counts:
                counts = dict(counts)
                harm[name].causes["forced_open"] = counts.pop("outcome circuit_open")
                marks.add("breaker_forced")
            if counts:
                self._watch_pace(upstream, second, counts, harm[name])
            if marks or watch.episode or counts or name in harm:
                had = watch.episode
                self._advance(upstream, second, counts, harm[name], marks)
                has_changed |= watch.episode is not had or bool(had and (had.end > second or harm[name].routes))
        if not has_changed:
            return False
        self._sampled = {sample: self._sampled[sample] for each in self.episodes for sample in each.samples}
        self._gateway.requests.samples = sorted(set(self._sampled.values()), key=lambda each: each.at)
        return True

    def _watch_pace(self, upstream: Upstream, second: int, counts: Counts, harm: _Harm) -> None:
        watch = self._watches[upstream.name]
        slowed = watch.pace.tick(second, counts, _unknown_limit(upstream))
        watch.slow.add_requests(self._slow.pop(upstream.name, _Harm()))
        if slowed and (run := watch.pace.run):
            episode = watch.episode = watch.episode or Episode(upstream.name, run.start, run.end)
            episode.start, episode.end = min(episode.start, run.start), run.end
            episode.add_calls(0, {"slowed": slowed})
            episode.marks |= {"fault_injected"} if upstream.fault else set()
            harm.add_requests(watch.slow)
            watch.calls = 0
        if slowed or not watch.pace.run:
            watch.slow = _Harm()

    def _advance(self, upstream: Upstream, second: int, counts: Counts, harm: _Harm, marks: set[str]) -> None:
        name, watch = upstream.name, self._watches[upstream.name]
        calls = sum(count for key, count in counts.items() if key.startswith("outcome "))
        causes = harm.causes + Counter({reason: counts.get(f"outcome {reason}", 0) for reason in FAILURE_NAMES})
        if "outcome success" in counts or "outcome client_error" in counts:
            del causes["client_left"]  # the upstream responds, so these clients were only impatient
            if watch.was_closed:
                self.succeeded_at[name] = second
        if marks or (causes and causes.total() >= BAD_SHARE * calls):
            episode = watch.episode = watch.episode or Episode(name, second, second)
            episode.end = second + 1
            episode.add_calls(calls, watch.causes + causes)
            episode.marks |= marks | ({"fault_injected"} if upstream.fault else set())
            watch.calls, watch.causes = 0, Counter()
        else:
            if calls:
                self.calm.setdefault(name, {})[second] = calls
            if watch.episode:
                watch.calls += calls
                watch.causes += causes
        if watch.episode:
            samples = {Sample(recorded.id, *key): recorded for key, recorded in harm.samples.items()}
            self._sampled = samples | self._sampled
            watch.episode.add_requests(harm.routes, samples)
            if second + 1 - watch.episode.end >= (QUIET if watch.calls >= ENOUGH_CALLS else LONGEST_GAP):
                self._close(watch, second)

    def _close(self, watch: _Watch, second: int) -> None:
        """To make room, one that has expired goes, or else the mildest."""
        if watch.episode:
            kept = self._incidents if watch.episode.is_incident else self._smaller
            if len(kept) >= KEPT:
                kept.remove(min(kept, key=lambda each: (each.end > second - KEEP_FOR, each.severity)))
            kept.append(watch.episode)
        watch.episode, watch.calls, watch.causes = None, 0, Counter()

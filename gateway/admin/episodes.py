"""Finds the spans of time in which this process's calls to an upstream went badly.

It reads the upstream's counters once a second and is told of each recorded request. A healthy request costs nothing.
Episodes are shared through Redis between gateway versions, so the field names of these structs must not change.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from gateway.admin.report import Counts
from gateway.http.context import Context
from gateway.http.messages import CLIENT_LEFT
from gateway.model.live import Upstream
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import FAILURE_NAMES
from gateway.telemetry.requests import RecordedRequest

BAD_SHARE = 0.02
"""A second is bad if this share of its calls failed."""
QUIET = 10
"""Seconds after the last bad one at which an episode ends, provided that a call has succeeded since."""
LONGEST_GAP = 300
"""Seconds after which it ends even with no success, since other processes may have had the calls."""
MIN_FAILURES = 3
KEPT = 50
"""Of the episodes that are incidents by themselves, and as many of the smaller ones."""
MAX_ROUTES = 50
MAX_SAMPLES = 5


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
    causes: Counts = {}
    """Failed calls by reason, with `client_left`, and `slow` for a call that a step stopped waiting for."""
    marks: set[str] = set()
    """Any of `fault_injected`, `breaker_opened` and `breaker_forced`."""
    routes: dict[str, Counts] = {}
    """Each route's requests that were `failed`, `degraded` or `abandoned`."""
    samples: list[Sample] = []

    @property
    def is_incident(self) -> bool:
        return sum(self.causes.values()) >= MIN_FAILURES or bool(self.marks - {"fault_injected"})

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


@dataclass
class _Watch:
    """One upstream's open episode, and the calls since its last bad second, which count only if another follows."""

    episode: Episode | None = None
    calls: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    was_closed: bool = True

    def breaker_marks(self, upstream: Upstream) -> set[str]:
        """With no calls a breaker stays open long after an outage, so only its opening counts, unless it is forced."""
        breaker = upstream.breaker.snapshot() if upstream.breaker else None
        was_closed, self.was_closed = self.was_closed, breaker is None or breaker["state"] == "closed"
        if breaker and breaker["mode"] == "open":
            return {"breaker_forced"}
        return {"breaker_opened"} if was_closed and not self.was_closed else set()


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
        self._incidents: deque[Episode] = deque(maxlen=KEPT)
        self._smaller: deque[Episode] = deque(maxlen=KEPT)
        self._sampled: dict[Sample, RecordedRequest] = {}
        self.succeeded_at: dict[str, int] = {}
        """The latest second in which a call to each upstream succeeded."""
        gateway.requests.on_record = self._note

    @property
    def episodes(self) -> list[Episode]:
        return [*self._incidents, *self._smaller, *(each.episode for each in self._watches.values() if each.episode)]

    def _note(self, recorded: RecordedRequest, context: Context, status: int) -> None:
        # A cancelled call alone proves nothing: a composition cancels its other steps when one fails.
        if status == CLIENT_LEFT:
            blamed = {each.upstream for each in context.outcome.attempt_times or () if each.outcome == "cancelled"}
            kind, reasons = "abandoned", ["client_left"]
        elif recorded.kind == "degraded":
            blamed = self._metrics.blamed(context)
            kind, reasons = "degraded", [mark.reason for mark in context.outcome.degraded]
        elif recorded.kind == "failed" and context.outcome.is_failure:
            blamed, kind, reasons = self._metrics.blamed(context), "failed", [context.outcome.reason or ""]
        else:
            return
        for upstream in blamed:
            harm = self._harm[upstream]
            harm.routes[context.route][kind] += 1
            harm.samples.setdefault((context.route, kind, reasons[0]), recorded)
            if cause := _unmetered_cause(context, upstream, reasons):
                harm.causes[cause] += 1

    def tick(self, second: int, increments: Mapping[str, Counts]) -> bool:
        """Take in the second that has just ended. Returns whether any episode was open in it."""
        harm, self._harm = self._harm, defaultdict(_Harm)
        was_open = any(watch.episode for watch in self._watches.values())
        for name in self._watches.keys() - self._gateway.upstreams.keys():
            self._close(self._watches.pop(name))
            self.succeeded_at.pop(name, None)
        for name, upstream in self._gateway.upstreams.items():
            watch = self._watches[name]
            if (marks := watch.breaker_marks(upstream)) or watch.episode or name in increments or name in harm:
                self._advance(upstream, second, increments.get(name, {}), harm[name], marks)
        if not was_open and not any(watch.episode for watch in self._watches.values()):
            return False
        self._sampled = {sample: self._sampled[sample] for each in self.episodes for sample in each.samples}
        self._gateway.requests.samples = sorted(set(self._sampled.values()), key=lambda each: each.at)
        return True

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
            episode.add_calls(watch.calls + calls, watch.causes + causes)
            episode.marks |= marks | ({"fault_injected"} if upstream.fault else set())
            watch.calls, watch.causes = 0, Counter()
        elif watch.episode:
            watch.calls += calls
            watch.causes += causes
        if watch.episode:
            samples = {Sample(recorded.id, *key): recorded for key, recorded in harm.samples.items()}
            self._sampled = samples | self._sampled
            watch.episode.add_requests(harm.routes, samples)
            has_succeeded = self.succeeded_at.get(name, 0) >= watch.episode.end
            if second + 1 - watch.episode.end >= (QUIET if has_succeeded else LONGEST_GAP):
                self._close(watch)

    def _close(self, watch: _Watch) -> None:
        if watch.episode:
            (self._incidents if watch.episode.is_incident else self._smaller).append(watch.episode)
        watch.episode, watch.calls, watch.causes = None, 0, Counter()

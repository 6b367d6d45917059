"""The report that each process publishes: its metrics, policy state and recent events.

Reports are shared through Redis between gateway versions, so the field names of these structs must not change.
"""

import asyncio
import logging
import os
import socket
import time
from collections import Counter, deque
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import msgspec
from prometheus_client import ProcessCollector

from gateway.admin.runs import RouteRun, next_refused, next_run
from gateway.model.live import Upstream
from gateway.resilience import clock
from gateway.resilience.breaker import BreakerSnapshot, Mode
from gateway.resilience.bulkhead import BulkheadSnapshot
from gateway.runtime.gateway import Gateway
from gateway.store.replicated import Record
from gateway.telemetry.access import skip_access
from gateway.telemetry.metrics import BOUNDS, Meter
from gateway.upstream.endpoint import EndpointSnapshot

HISTORY = 60
WINDOW = 10
"""HISTORY is the seconds of data in an upstream's charts. WINDOW is the seconds that current metrics cover."""

Counts: TypeAlias = dict[str, int]
"""A meter's counters by name: "outcome NAME", "bucket INDEX", "microseconds", and its tallies."""
BUCKET_NAMES = [f"bucket {index}" for index in range(len(BOUNDS) + 1)]


class WorkerId(NamedTuple):
    """Identifies a process in the cluster by its replica and worker number."""

    replica: str
    worker: int = 0

    @classmethod
    def new(cls) -> "WorkerId":
        return cls(f"{socket.gethostname()}-{os.urandom(2).hex()}")


class MetricSeries(msgspec.Struct):
    totals: Counts
    history: dict[int, Counts]
    """Counter increments for each recent second, keyed by Unix time. Seconds with no change are omitted."""
    refused: int = 0
    """Its 4xx since the last second with a success."""


class UpstreamReport(msgspec.Struct):
    figures: MetricSeries
    running: int
    peak: int
    breaker: BreakerSnapshot | None
    bulkhead: BulkheadSnapshot | None
    endpoints: list[EndpointSnapshot]
    fault: dict[str, Any] | None
    silent_for: int = 0
    """Seconds for which calls have been in flight while none was answered."""
    succeeded_at: float = 0
    setbacks: list[tuple[float, str]] = msgspec.field(default_factory=list)
    """The latest calls since then: when each ended, and its reason or its 4xx status."""


class Event(msgspec.Struct):
    at: float
    level: str
    message: str
    subject: str | None = None
    repeats: int | None = None
    """For a line that an outage logs again and again, how often it came. `last_at` is the last time."""
    last_at: float | None = None


class Report(Record):
    replica: str
    worker: int
    pid: int
    draining: bool
    gauges: dict[str, float]
    upstreams: dict[str, UpstreamReport]
    routes: dict[str, MetricSeries]
    events: list[Event]
    obeyed: dict[str, float]
    """The timestamp of the last admin command applied for each key."""
    problems: list[str]
    """The problems found by the last reload."""
    needs_restart: list[str] = msgspec.field(default_factory=list)
    dropped: dict[str, Mode] = msgspec.field(default_factory=dict)
    """The forced breakers that a restart has forgotten, by upstream."""
    runs: dict[str, RouteRun] = msgspec.field(default_factory=dict)


class EventLog(logging.Handler):
    """Keeps the gateway's latest log lines for the dashboard's timeline. Every state change is logged.

    An outage repeats some lines at each probe. Such a record has `is_repeat`, and is counted on its earlier copy until
    another kind of line about the same `subject` comes. So a long outage does not push its own start off the timeline.
    """

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.recent: deque[Event] = deque(maxlen=100)
        self.addFilter(skip_access)
        self.addFilter(lambda record: not record.exc_info)

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()[:500].encode(errors="replace").decode()
        event = Event(record.created, record.levelname.lower(), message, getattr(record, "subject", None))
        if getattr(record, "is_repeat", False):
            event.repeats = 1
            for index, earlier in reversed(list(enumerate(self.recent))):
                if earlier.subject == event.subject and not earlier.repeats:
                    break
                if earlier.repeats and earlier.message == message:
                    self.recent[index] = msgspec.structs.replace(earlier, repeats=earlier.repeats + 1, last_at=event.at)
                    return
        self.recent.append(event)


def _counts(meter: Meter) -> Counts:
    buckets, seconds = meter.latencies()
    counts = {f"outcome {name}": count for name, count in meter.outcomes.items()} | meter.tallies
    counts.update(compress(zip(BUCKET_NAMES, buckets, strict=True), buckets))
    counts["microseconds"] = int(seconds * 1e6)
    return counts


def _is_used(meter: Meter) -> bool:
    """A process that has served nothing on a route may still find one of its requests in doubt."""
    return bool(meter.outcomes or meter.tallies)


def _events(meter: Meter) -> int:
    """Changes whenever any of the meter's counters does."""
    return sum(meter.outcomes.values()) + sum(meter.tallies.values())


class _Sample(NamedTuple):
    events: int
    series: MetricSeries


_NOT_SAMPLED = _Sample(0, MetricSeries({}, {}))


def _next_sample(last: _Sample, meter: Meter, second: int, span: int) -> _Sample:
    """A sample is never changed, since a report that is being written out may hold it."""
    events, totals, refused = _events(meter), last.series.totals, last.series.refused
    if events == last.events and not last.series.history:
        return last
    history = {at: counts for at, counts in last.series.history.items() if at > second - span - 2}
    if events != last.events:
        before, totals = totals, _counts(meter)
        added = Counter(totals) - Counter(before)
        history[second], refused = dict(added + Counter(history.get(second))), next_refused(refused, added)
    return _Sample(events, MetricSeries(totals, history, refused))


def _was_answered(sample: _Sample, second: int) -> bool:
    counts = sample.series.history.get(second, {})
    return any(f"outcome {name}" in counts for name in ("success", "client_error", "bad_status"))


class Reporter:
    def __init__(self, gateway: Gateway, worker_id: WorkerId) -> None:
        assert gateway.metrics is not None
        self._gateway = gateway
        self._metrics = gateway.metrics
        self._worker_id = worker_id
        self._sampled: dict[Meter, _Sample] = {}
        self._silent_for: dict[Meter, int] = {}
        self._runs: dict[str, RouteRun] = {}
        self._process = ProcessCollector(registry=None)
        self.key = f"{worker_id.replica}/{worker_id.worker}"
        self.events = EventLog()
        self.lags: deque[tuple[float, float]] = deque(maxlen=200)

    def sample(self, second: int) -> None:
        """Record each meter's increments for the second that has just ended."""
        kinds = ((self._metrics.upstreams, HISTORY), (self._metrics.routes, WINDOW))
        before, self._sampled = self._sampled, {}
        for meter, span in ((meter, span) for meters, span in kinds for meter in meters.values() if _is_used(meter)):
            self._sampled[meter] = _next_sample(before.get(meter, _NOT_SAMPLED), meter, second, span)
        self._runs = {name: run for name, run in self._runs.items() if name in self._metrics.routes}
        for name, meter in self._metrics.routes.items():
            if counts := self._sampled.get(meter, _NOT_SAMPLED).series.history.get(second):
                self._runs[name] = next_run(self._runs.get(name, RouteRun()), counts, second)
        self._silent_for = {
            meter: self._silent_for.get(meter, -1) + 1
            for meter in self._metrics.upstreams.values()
            if meter.running and not _was_answered(self._sampled.get(meter, _NOT_SAMPLED), second)
        }
        for meter in self._metrics.upstreams.values() if second % WINDOW == 0 else ():
            meter.peak = meter.running

    def increments(self, second: int) -> dict[str, Counts]:
        """What `sample` found for each upstream that had calls in that second."""
        samples = ((name, self._sampled.get(meter, _NOT_SAMPLED)) for name, meter in self._metrics.upstreams.items())
        return {name: counts for name, sample in samples if (counts := sample.series.history.get(second))}

    def report(
        self, draining: bool, applied: dict[str, float], problems: list[str], dropped: dict[str, Mode]
    ) -> Report:
        upstreams = {name: self._upstream(upstream) for name, upstream in self._gateway.upstreams.items()}
        routes = {name: self._series(meter) for name, meter in self._metrics.routes.items() if _is_used(meter)}
        identity = (self.key, clock.now(), *self._worker_id, os.getpid())
        return Report(
            *identity,
            draining,
            self._gauges(),
            upstreams,
            routes,
            list(self.events.recent),
            applied,
            problems,
            needs_restart=self._gateway.needs_restart,
            dropped=dropped,
            runs=dict(self._runs),
        )

    def _series(self, meter: Meter) -> MetricSeries:
        events, series = self._sampled.get(meter, _NOT_SAMPLED)
        is_current = events and events == _events(meter)
        return series if is_current else msgspec.structs.replace(series, totals=_counts(meter))

    def _upstream(self, upstream: Upstream) -> UpstreamReport:
        meter, epoch = self._metrics.upstream(upstream.name), clock.now() - time.perf_counter()
        return UpstreamReport(
            self._series(meter),
            meter.running,
            meter.peak,
            upstream.breaker.snapshot() if upstream.breaker else None,
            upstream.bulkhead.snapshot() if upstream.bulkhead else None,
            [endpoint.snapshot() for endpoint in upstream.pool.endpoints],
            upstream.fault.model_dump() if upstream.fault else None,
            self._silent_for.get(meter, 0),
            max(0, epoch + meter.succeeded_at),
            [(epoch + at, cause) for at, cause in meter.setbacks or () if at > meter.succeeded_at],
        )

    def _gauges(self) -> dict[str, float]:
        gauges = {sample.name: sample.value for family in self._process.collect() for sample in family.samples}
        recent = [lag for at, lag in self.lags if at > time.monotonic() - WINDOW]
        gauges |= {"gateway_event_loop_lag_seconds": max(recent, default=0), "gateway_tasks": len(asyncio.all_tasks())}
        gauges |= {gauge.name: float(read()) for gauge, read in self._gateway.compiled.build.gauges.items()}
        if self._gateway.redis is not None:
            gauges["gateway_redis_up"] = int(not self._gateway.redis.is_down)
        return gauges

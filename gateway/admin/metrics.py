"""Formats reports for Prometheus. Each worker has its own series, so a restart resets only that worker's counters."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, repeat

from gateway.admin.report import BUCKET_NAMES, Counts, Report, UpstreamReport
from gateway.admin.views import with_prefix
from gateway.http.pacing import paced
from gateway.runtime.stack import declared_metrics
from gateway.telemetry.counters import Counter
from gateway.telemetry.metrics import BOUNDS, FALLBACKS, REJECTIONS

FAMILIES = {
    "gateway_requests": ("counter", "Requests by route, class of status and outcome."),
    "gateway_request_duration_seconds": ("histogram", "From a request's headers to the end of its answer."),
    "gateway_upstream_attempts": ("counter", "Attempts that were made, by outcome."),
    "gateway_upstream_attempt_duration_seconds": ("histogram", "The time that attempts took."),
    "gateway_upstream_endpoints": ("gauge", "Endpoints by state."),
    "gateway_upstream_fault": ("gauge", "1 while a fault is injected."),
    "gateway_breaker_state": ("gauge", "1 for the state that the breaker is in."),
    "gateway_breaker_forced": ("gauge", "1 while an operator holds the breaker open or closed."),
    "gateway_bulkhead_limit": ("gauge", "The calls in flight that the bulkhead allows."),
    "gateway_bulkhead_in_flight": ("gauge", "Permits taken."),
    "gateway_bulkhead_queued": ("gauge", "Calls waiting for a permit."),
    "gateway_event_loop_lag_seconds": ("gauge", "The longest delay of a timer in the last 10 seconds."),
    "gateway_tasks": ("gauge", "Tasks on the event loop."),
    "gateway_redis_up": ("gauge", "1 while Redis answers."),
    "process_cpu_seconds": ("counter", "Processor time."),
    "process_resident_memory_bytes": ("gauge", "Resident memory."),
    "process_open_fds": ("gauge", "Open files and sockets."),
    "process_max_fds": ("gauge", "The limit on open files and sockets."),
    "process_start_time_seconds": ("gauge", "When the process started."),
}
_USUAL_REJECTIONS = [(reason,) for reason in ("circuit_open", "bulkhead_full", "no_endpoint", "rejected")]
_FAILURES = ("timeout", "connect_failed", "connection_lost", "bad_status", "bad_body")
_EXPORTED_BUCKETS = [
    (index, str(float(bound)))
    for index, bound in enumerate(BOUNDS)
    if f"{bound:.2e}"[:4] in ("1.00", "2.50", "5.00") and bound >= 0.001
] + [(len(BOUNDS), "+Inf")]
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


@lru_cache(maxsize=256)
def _label(name: str, value: str) -> str:
    return f'{name}="{value.translate(_ESCAPES)}"'


class _Exposition:
    """Writes the text format itself. prometheus_client takes seconds for the series of a few thousand routes."""

    def __init__(self) -> None:
        declared = [FALLBACKS, REJECTIONS, *declared_metrics()]
        self._counters = [each for each in declared if isinstance(each, Counter)]
        self.families = FAMILIES | {each.name: (type(each).__name__.lower(), each.help) for each in declared}
        self._lines: dict[str, list[str]] = {name: [] for name in self.families}
        self.process: dict[str, str] = {}

    def text(self) -> bytes:
        parts = []
        for family, lines in self._lines.items():
            if lines:
                name, (kind, description) = self._series_name(family), self.families[family]
                parts += [f"# HELP {name} {description}\n# TYPE {name} {kind}\n", *lines]
        return "".join(parts).encode()

    def _series_name(self, family: str) -> str:
        return f"{family}_total" if self.families[family][0] == "counter" else family

    def _labels(self, labels: dict[str, str]) -> str:
        return ",".join([_label(*pair) for pair in sorted((labels | self.process).items())])

    def add(self, family: str, value: float, **labels: str) -> None:
        self._lines[family].append(f"{self._series_name(family)}{{{self._labels(labels)}}} {float(value)}\n")

    def histogram(self, name: str, counts: Counts, **labels: str) -> None:
        cumulative, shared = list(accumulate(map(counts.get, BUCKET_NAMES, repeat(0)))), self._labels(labels)
        lines = [f'{name}_bucket{{le="{bound}",{shared}}} {cumulative[at]}.0\n' for at, bound in _EXPORTED_BUCKETS]
        lines.append(f"{name}_count{{{shared}}} {cumulative[-1]}.0\n")
        lines.append(f"{name}_sum{{{shared}}} {counts['microseconds'] / 1e6}\n")
        self._lines[name].append("".join(lines))

    def route(self, route: str, counts: Counts) -> None:
        self.histogram("gateway_request_duration_seconds", counts, route=route)
        for words, count in with_prefix(counts, "outcome").items():
            status, outcome = words.split()
            self.add("gateway_requests", count, route=route, status=status, outcome=outcome)
        self._counted(route, counts, is_route=True)

    def _counted(self, subject: str, counts: Counts, is_route: bool) -> None:
        """A counter with no other label is shown from zero, and so are the usual rejections."""
        for counter in self._counters:
            if (counter.labels[0] == "route") == is_route:
                known = _USUAL_REJECTIONS if counter is REJECTIONS else [()] * (len(counter.labels) == 1)
                for values, count in (dict.fromkeys(known, 0) | counter.read(counts)).items():
                    self.add(counter.name, count, **dict(zip(counter.labels, (subject, *values), strict=True)))

    def upstream(self, name: str, report: UpstreamReport) -> None:
        counts = report.figures.totals
        self.histogram("gateway_upstream_attempt_duration_seconds", counts, upstream=name)
        for outcome in ("success", "client_error", "cancelled", *_FAILURES):
            self.add("gateway_upstream_attempts", counts.get(f"outcome {outcome}", 0), upstream=name, outcome=outcome)
        self._counted(name, counts, is_route=False)
        self.add("gateway_upstream_fault", report.fault is not None, upstream=name)
        for state in ("healthy", "ejected", "unhealthy"):
            count = sum(endpoint["state"] == state for endpoint in report.endpoints)
            self.add("gateway_upstream_endpoints", count, upstream=name, state=state)
        if report.breaker is not None:
            self.add("gateway_breaker_forced", report.breaker["mode"] != "auto", upstream=name)
            for state in ("closed", "half_open", "open"):
                self.add("gateway_breaker_state", report.breaker["state"] == state, upstream=name, state=state)
        if report.bulkhead is not None:
            for key in ("limit", "in_flight", "queued"):
                self.add(f"gateway_bulkhead_{key}", report.bulkhead[key], upstream=name)


async def exposition(reports: Sequence[Report], *, label_replicas: bool) -> bytes:
    page = _Exposition()
    for report in reports:
        page.process = {"worker": str(report.worker)} | ({"replica": report.replica} if label_replicas else {})
        async for route, series in paced(report.routes.items()):
            page.route(route, series.totals)
        async for name, upstream in paced(report.upstreams.items()):
            page.upstream(name, upstream)
        for name, value in report.gauges.items():
            if name.removesuffix("_total") in page.families:
                page.add(name.removesuffix("_total"), value)
    return page.text()

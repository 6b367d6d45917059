"""Merges the processes' reports into the admin API's JSON views."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gateway.admin.hour import STEP
from gateway.admin.node import AdminCommand
from gateway.admin.report import HISTORY, WINDOW, Counts, MetricSeries, Report, UpstreamReport
from gateway.admin.runs import RouteRun, are_refusals_usual
from gateway.http.pacing import paced
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig
from gateway.resilience import clock
from gateway.runtime.stack import FAILURE_NAMES, declared_metrics
from gateway.telemetry.counters import Gauge
from gateway.telemetry.metrics import BOUNDS, FALLBACKS, SETBACKS, UNMATCHED

Json = dict[str, Any]

_SHOWN = {each.shown_as: each for each in declared_metrics() if not isinstance(each, Gauge) and each.shown_as}
_WORST_FIRST = ("open", "half_open", "closed", "unhealthy", "ejected", "healthy")
_EDGES = (0, *BOUNDS, BOUNDS[-1])
_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_MOST_PROBLEMS = 100
_IDLE: Json = {"rate": 0.0, "outcomes": {}, "latency_ms": dict.fromkeys(_PERCENTILES)}


def with_prefix(counts: Mapping[str, int], kind: str) -> Counts:
    """Select the counts whose name starts with the word `kind`, and strip that word from their names."""
    prefix = kind + " "
    return {name[len(prefix) :]: count for name, count in counts.items() if name.startswith(prefix)}


def buckets_of(counts: Mapping[str, int]) -> list[tuple[int, int]]:
    return sorted((int(index), count) for index, count in with_prefix(counts, "bucket").items())


def percentile(buckets: Sequence[tuple[int, int]], share: float) -> float | None:
    """Estimate a latency percentile in milliseconds, interpolating within a bucket as Prometheus does."""
    rank = share * sum(count for _, count in buckets)
    for index, count in buckets:
        if rank <= count:
            return round(1000 * (_EDGES[index] + (_EDGES[index + 1] - _EDGES[index]) * rank / count), 2)
        rank -= count
    return None


def last_second() -> int:
    """The latest second that every process has had time to report."""
    return int(clock.now() - 1.3)


def sum_counts(figures: Iterable[MetricSeries], first: int, last: int) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in figures:
        for second in range(first, last + 1) if each.history else ():
            for name, count in each.history.get(second, {}).items():
                total[name] = total.get(name, 0) + count
    return total


def recent_counts(figures: Iterable[MetricSeries]) -> Counter[str]:
    return sum_counts(figures, last_second() - WINDOW + 1, last_second())


def _traffic(counts: Mapping[str, int], seconds: int) -> Json:
    if not counts:  # fast path: most routes and seconds are idle, and this event loop also serves clients
        return _IDLE
    outcomes, buckets = with_prefix(counts, "outcome"), buckets_of(counts)
    latency = {name: percentile(buckets, share) for name, share in _PERCENTILES.items()}
    return {"rate": sum(outcomes.values()) / seconds, "outcomes": outcomes, "latency_ms": latency}


def _share(part: int, whole: float) -> float:
    return round(part / whole, 4) if whole else 0


def upstream_view(name: str, reports: Sequence[Report], commands: Mapping[str, AdminCommand]) -> Json:
    """One upstream's state, and its metrics for the last WINDOW seconds."""
    parts = [report.upstreams[name] for report in reports if name in report.upstreams]
    counts = recent_counts(part.figures for part in parts)
    traffic = _traffic(counts, WINDOW)
    failed = sum(traffic["outcomes"].get(reason, 0) for reason in FAILURE_NAMES)
    bulkheads = [part.bulkhead for part in parts if part.bulkhead]
    fault = next((part.fault for part in parts if part.fault), None)
    remaining = command.until - clock.now() if (command := commands.get(f"fault {name}")) and command.fault else 0
    return {
        "breaker": _breaker(name, reports),
        "bulkhead": {key: sum(dict(each)[key] for each in bulkheads) for key in bulkheads[0]} if bulkheads else None,
        "endpoints": _endpoints(parts),
        "in_flight": sum(part.running for part in parts),
        "fault": fault and fault | {"expires_in": round(remaining, 1) if remaining > 0 else None},
        **traffic,
        "failed_share": _share(failed, traffic["rate"] * WINDOW),
        **{key: counts[each.key()] for key, each in _SHOWN.items() if each.labels == ("upstream",)},
        "degraded_answers": counts["covered"],
        "failed_answers": counts["uncovered"],
        "throttled": counts["throttled"],
        "client_errors": with_prefix(counts, "status"),
        "silent_for": max((part.silent_for for part in parts), default=0),
        "since_success": _since_success(parts),
        "refusals_are_usual": are_refusals_usual((part.figures.totals, _refused(part)) for part in parts),
    }


def _refused(part: UpstreamReport) -> int:
    """Its latest calls also have those that followed a success within its second."""
    return max(part.figures.refused, sum(cause.isdigit() and cause != "429" for _, cause in part.setbacks))


def _since_success(parts: Sequence[UpstreamReport | RouteRun]) -> list[Json]:
    """A success in any process ends the run, or a worker that gets no more calls would warn for ever."""
    succeeded_at = max((part.succeeded_at for part in parts), default=0)
    setbacks = sorted((each for part in parts for each in part.setbacks if each[0] > succeeded_at), reverse=True)
    return [{"at": at, "cause": cause} for at, cause in setbacks[:SETBACKS]]


def upstream_history(name: str, reports: Sequence[Report]) -> list[Json]:
    figures = [report.upstreams[name].figures for report in reports if name in report.upstreams]
    seconds = range(last_second() - HISTORY + 1, last_second() + 1)
    busy = {second for each in figures for second in each.history}
    return [
        {"at": second, **_traffic(sum_counts(figures, second, second) if second in busy else {}, 1)}
        for second in seconds
    ]


def hour_history(points: Mapping[int, Counts]) -> list[Json]:
    return [{"at": at, **_traffic(counts, STEP)} for at, counts in points.items()]


def _breaker(name: str, reports: Sequence[Report]) -> Json | None:
    """Merge the processes' breakers for one upstream. The state shown is the worst of them."""
    found = [(r.at, breaker) for r in reports if name in r.upstreams and (breaker := r.upstreams[name].breaker)]
    if not found:
        return None
    probes = [max(0, at + each["probe_in"] - clock.now()) for at, each in found if each["probe_in"] is not None]
    return {
        "state": min((each["state"] for _, each in found), key=_WORST_FIRST.index),
        "mode": max(found, key=lambda pair: pair[0])[1]["mode"],
        "probe_in": round(min(probes), 1) if probes else None,
        "processes": Counter(each["state"] for _, each in found),
    }


def _endpoints(parts: Sequence[UpstreamReport]) -> list[Json]:
    merged: dict[str, Json] = {}
    for endpoint in (endpoint for part in parts for endpoint in part.endpoints):
        seen = merged.setdefault(
            endpoint["url"], {**endpoint, "in_flight": 0, "failures_in_a_row": 0, "last_failure": None}
        )
        if (streak := endpoint.get("failures_in_a_row", 0)) > seen["failures_in_a_row"]:
            seen |= {"failures_in_a_row": streak, "last_failure": endpoint.get("last_failure")}
        seen["in_flight"] += endpoint["in_flight"]
        seen["state"] = min(seen["state"], endpoint["state"], key=_WORST_FIRST.index)
    return list(merged.values())


async def route_views(config: Config, reports: Sequence[Report]) -> list[Json]:
    """The file's routes, and then those of login's own that have been called."""
    views = [_route(route.name, route, reports) async for route in paced(config.routes)]
    own = config.login.paths if config.login else ()
    return views + [_route(path, None, reports) for path in own if any(path in r.routes for r in reports)]


def _steps(route: RouteConfig, counts: Counter[str], total: float) -> list[Json]:
    marks = FALLBACKS.read(counts).items()
    return [
        {
            "name": name,
            "upstream": step.upstream,
            "needs": step.inputs,
            "optional": step.optional,
            "each": step.each is not None,
            "timeout": step.timeout,
            "degraded_share": min(1, _share(sum(count for mark, count in marks if mark[0] == name), total)),
        }
        for name, step in (route.compose or {}).items()
    ]


def _route(name: str, route: RouteConfig | None, reports: Sequence[Report]) -> Json:
    figures = [r.routes[name] for r in reports if name in r.routes]
    counts = recent_counts(figures)
    traffic = _traffic(counts, WINDOW)
    outcomes, total = traffic["outcomes"].items(), traffic["rate"] * WINDOW
    cache = {result: count for (result,), count in _SHOWN["cache"].read(counts).items()}
    return {
        "name": name,
        "kind": "login" if route is None else "compose" if route.compose else "proxy" if route.proxy else "respond",
        "upstream": route and route.proxy and route.proxy.upstream,
        "priority": route.priority if route else "normal",
        "steps": _steps(route, counts, total) if route else [],
        **traffic,
        "since_success": _since_success([r.runs[name] for r in reports if name in r.runs]),
        "refusals_are_usual": are_refusals_usual((each.totals, each.refused) for each in figures),
        "degraded_share": _share(sum(count for name, count in outcomes if name.endswith(" degraded")), total),
        "failed_share": _share(sum(count for name, count in outcomes if name.startswith("5xx")), total),
        "shed_share": min(1, _share(sum(_SHOWN["shed"].read(counts).values()), total)),
        "throttled_share": min(1, _share(counts["throttled"], total)),
        "left_share": _share(counts["outcome 4xx client_left"], total),
        "cache": cache if route and route.cache else None,
        "cache_redis_hits": _SHOWN["redis_hits"].read(counts).get(("",), 0),
        "cache_tags": route.cache_tags if route else [],
        "purges": {result: count for (result,), count in _SHOWN["purges"].read(counts).items()},
    }


def needs_restart(reports: Sequence[Report]) -> list[str]:
    return sorted({key for report in reports for key in report.needs_restart})


def _refused_reload(reports: Sequence[Report]) -> Json | None:
    refused = [report.problems for report in reports if report.problems]
    return {"processes": len(refused), "problems": refused[0][:_MOST_PROBLEMS]} if refused else None


def _thresholds(spec: UpstreamConfig) -> Json:
    return {"timeout": spec.timeout, "opens": spec.breaker and spec.breaker.model_dump() | spec.breaker.implied}


def _splits(config: Config) -> Json:
    """The share of each side, for each split."""
    return {
        name: {side: weight / sum(spec.split.values()) for side, weight in spec.split.items()}
        for name, spec in config.upstreams.items()
        if spec.split
    }


def _copies_of(name: str, counts: Mapping[str, int]) -> Counts:
    return {result: count for (source, result), count in _SHOWN["copies"].read(counts).items() if source == name}


def _mirrors(config: Config, reports: Sequence[Report]) -> list[Json]:
    """Each mirror's results, which are counted on the upstream that gets the copies."""
    mirrors = []
    for name, spec in config.upstreams.items():
        if mirror := spec.mirror:
            figures = [r.upstreams[mirror.upstream].figures for r in reports if mirror.upstream in r.upstreams]
            recent = _copies_of(name, recent_counts(figures))
            totals = sum((Counter(_copies_of(name, each.totals)) for each in figures), Counter[str]())
            mirrors.append(
                {"source": name, "target": mirror.upstream, "rate": mirror.rate, "recent": recent, "totals": totals}
            )
    return mirrors


async def overview(config: Config, reports: Sequence[Report], commands: Mapping[str, AdminCommand]) -> Json:
    """The data for the dashboard, but for its timeline."""
    return {
        "now": clock.now(),
        "window": WINDOW,
        "processes": [
            {
                "name": r.key,
                "pid": r.pid,
                "draining": r.draining,
                "lag_ms": 1000 * r.gauges["gateway_event_loop_lag_seconds"],
            }
            for r in reports
        ],
        "redis_up": all(r.gauges.get("gateway_redis_up", 1) for r in reports) if config.redis else None,
        "needs_restart": needs_restart(reports),
        "refused_reload": _refused_reload(reports),
        "dropped": {name: mode for report in reports for name, mode in report.dropped.items()},
        "unmatched": _traffic(recent_counts(r.routes[UNMATCHED] for r in reports if UNMATCHED in r.routes), WINDOW),
        "splits": _splits(config),
        "mirrors": _mirrors(config, reports),
        "upstreams": {
            name: upstream_view(name, reports, commands)
            | _thresholds(config.upstreams[name])
            | {"history": upstream_history(name, reports)}
            async for name in paced(config.upstreams)
            if not config.upstreams[name].split
        },
        "routes": await route_views(config, reports),
    }

"""Formats reports for the Hystrix dashboard and Turbine. Each upstream appears as a Hystrix command."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gateway.admin.report import WINDOW, Report
from gateway.admin.views import buckets_of, percentile, recent_counts, with_prefix
from gateway.model.upstream import UpstreamConfig
from gateway.resilience import clock

_ALWAYS_ZERO = (
    "CollapsedRequests Emit FallbackEmit FallbackFailure FallbackRejection ResponsesFromCache ThreadPoolRejected"
)
_FAILURES = ("connect_failed", "connection_lost", "bad_status", "bad_body", "no_endpoint")


def command(name: str, spec: UpstreamConfig, reports: Sequence[Report]) -> dict[str, Any]:
    parts = [report.upstreams[name] for report in reports if name in report.upstreams]
    counts = recent_counts(part.figures for part in parts)
    outcomes, buckets = Counter(with_prefix(counts, "outcome")), buckets_of(counts)
    rolling = dict.fromkeys(_ALWAYS_ZERO.split(), 0) | {
        "Success": outcomes["success"],
        "BadRequests": outcomes["client_error"],
        "Failure": sum(outcomes[reason] for reason in _FAILURES),
        "Timeout": outcomes["timeout"],
        "ShortCircuited": outcomes["circuit_open"],
        "SemaphoreRejected": outcomes["bulkhead_full"],
        "FallbackSuccess": counts["covered"],
        "FallbackMissing": counts["uncovered"],
        "ExceptionsThrown": counts["uncovered"],
    }
    # As in Hystrix, short-circuited calls and bad requests are in neither count.
    errors = rolling["Failure"] + rolling["Timeout"] + rolling["SemaphoreRejected"]
    requests = errors + rolling["Success"]
    latency = {f"{p:g}": round(percentile(buckets, p / 100) or 0) for p in (0, 25, 50, 75, 90, 95, 99, 99.5, 100)}
    mean = round(counts["microseconds"] / 1000 / max(1, sum(count for _, count in buckets)))
    breakers = [part.breaker for part in parts if part.breaker]
    return {
        "type": "HystrixCommand",
        "name": name,
        "group": "gateway",
        "threadPool": name,
        "currentTime": int(clock.now() * 1000),
        "reportingHosts": 1,
        "isCircuitBreakerOpen": any(breaker["state"] != "closed" for breaker in breakers),
        "errorPercentage": 100 * errors // max(1, requests),
        "errorCount": errors,
        "requestCount": requests,
        "currentConcurrentExecutionCount": sum(part.running for part in parts),
        "rollingMaxConcurrentExecutionCount": sum(part.peak for part in parts),
        **{f"rollingCount{kind}": count for kind, count in rolling.items()},
        **dict.fromkeys(("latencyExecute_mean", "latencyTotal_mean"), mean),
        **dict.fromkeys(("latencyExecute", "latencyTotal"), latency),
        **{f"propertyValue_{key}": value for key, value in _properties(spec, {b["mode"] for b in breakers}).items()},
    }


def _properties(spec: UpstreamConfig, modes: set[str]) -> dict[str, Any]:
    breaker, timeout = spec.breaker, round((spec.timeout or 0) * 1000)
    concurrent = spec.bulkhead.max_concurrent if spec.bulkhead else 0
    rate = (breaker.failure_rate or (1 if breaker.consecutive_failures else 0.5)) if breaker else 0
    return {
        "circuitBreakerEnabled": breaker is not None,
        "circuitBreakerRequestVolumeThreshold": (breaker.consecutive_failures or breaker.min_calls) if breaker else 0,
        "circuitBreakerSleepWindowInMilliseconds": round(breaker.cooldown * 1000) if breaker else 0,
        "circuitBreakerErrorThresholdPercentage": round(rate * 100),
        "circuitBreakerForceOpen": "open" in modes,
        "circuitBreakerForceClosed": "closed" in modes,
        "executionIsolationStrategy": "SEMAPHORE",
        "executionIsolationThreadTimeoutInMilliseconds": timeout,
        "executionTimeoutInMilliseconds": timeout,
        "executionIsolationThreadInterruptOnTimeout": True,
        "executionIsolationThreadPoolKeyOverride": None,
        "executionIsolationSemaphoreMaxConcurrentRequests": concurrent,
        "fallbackIsolationSemaphoreMaxConcurrentRequests": concurrent,
        "metricsRollingStatisticalWindowInMilliseconds": WINDOW * 1000,
        "requestCacheEnabled": False,
        "requestLogEnabled": False,
    }

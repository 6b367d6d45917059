"""Converts the settings of Zuul's HTTP client, Ribbon and Hystrix into upstream policies."""

import re
from typing import Any, NamedTuple

from gateway.tools.zuul.addresses import ribbon
from gateway.tools.zuul.output import Commented
from gateway.tools.zuul.placeholders import Text
from gateway.tools.zuul.settings import IntegerSetting, Settings

_MAX_ATTEMPTS = 100
_BALANCE = {"RoundRobinRule": "round_robin", "BestAvailableRule": "least_in_flight"}


class Policies(NamedTuple):
    upstream: dict[str, Any]
    deadline: Commented | None = None
    """The deadline for each route that calls the upstream."""


def for_url(settings: Settings, url: Text) -> Policies:
    read = settings.number("zuul.host.socketTimeoutMillis", default=10_000, minimum=-1)
    connect = settings.number("zuul.host.connectTimeoutMillis", default=2000, minimum=-1)
    keys = _timeouts(read, connect) | {"breaker": Commented(False, "Zuul had none on a url route")}
    verifies = settings.flag("zuul.sslHostnameValidationEnabled", default=True)
    if not verifies and not url.filled("").startswith("http:"):
        keys["tls"] = Commented({"verify": False}, "zuul.sslHostnameValidationEnabled")
    return Policies(keys)


def for_service(settings: Settings, service: str, retries: bool) -> Policies:
    read = settings.number(*ribbon(service, "ReadTimeout"), default=1000, minimum=-1)
    connect = settings.number(*ribbon(service, "ConnectTimeout"), default=1000, minimum=-1)
    retry = _retry(settings, service) if retries else None
    keys, deadline = _timeouts(read, connect), None
    # Left unset, Hystrix's timeout is the sum of all of Ribbon's, so it never ends a request.
    limit = _hystrix(service, "execution.isolation.thread.timeoutInMilliseconds")
    total = settings.number(*limit, default=0, minimum=-1)
    if settings.flag(*_hystrix(service, "execution.timeout.enabled"), default=True) and _is_set(total):
        if not _is_set(read) or (total.value and read.value and total.value <= read.value):
            # A timeout counts against the breaker and a deadline does not, so the shorter limit is the timeout.
            keys = _timeouts(total, connect)
            keys["timeout"] = Commented(_duration(total), "Hystrix's timeout, which ends a call before Ribbon's does")
            if retry and (entry := settings.find(*limit)):
                settings.add_note(
                    entry.note("this ended a request with its retries; now each attempt may take as long")
                )
        else:
            deadline = Commented(_duration(total), "Hystrix's timeout")
    keys |= {"breaker": _breaker(settings, service), "bulkhead": _bulkhead(settings, service), "retry": retry}
    if rule := settings.find(*ribbon(service, "NFLoadBalancerRuleClassName")):
        keys["balance"] = _BALANCE.get(settings.value(rule).rpartition(".")[2])
        if keys["balance"] is None:
            settings.add_note(rule.note("not carried over: the endpoints take turns"))
    return Policies(keys, deadline)


def is_forced_open(settings: Settings, service: str) -> bool:
    return settings.flag(*_hystrix(service, "circuitBreaker.forceOpen"), default=False)


def _hystrix(service: str, key: str) -> tuple[str, str]:
    return f"hystrix.command.{service}.{key}", f"hystrix.command.default.{key}"


def _is_set(milliseconds: IntegerSetting) -> bool:
    """Zero and below mean no limit."""
    return milliseconds.value is None or milliseconds.value > 0


def _duration(milliseconds: IntegerSetting) -> str | Text:
    if milliseconds.text is not None:
        return Text.of([*milliseconds.text.parts, "ms"])
    value = milliseconds.value or 0
    return f"{value}ms" if value % 1000 else f"{value // 1000}s"


def _timeouts(read: IntegerSetting, connect: IntegerSetting) -> dict[str, Any]:
    wanted = connect.value if _is_set(connect) else 120_000
    if _is_set(read) and read.value and wanted and wanted > read.value:
        return {"timeout": _duration(read), "connect_timeout": Commented(_duration(read), "`timeout` includes it")}
    return {
        "timeout": _duration(read) if _is_set(read) else False,
        "connect_timeout": _duration(connect) if _is_set(connect) else Commented("2m", "Zuul had no limit"),
    }


def _breaker(settings: Settings, service: str) -> Commented:
    def key(name: str) -> tuple[str, str]:
        return _hystrix(service, f"circuitBreaker.{name}")

    if not settings.flag(*key("enabled"), default=True) or settings.flag(*key("forceClosed"), default=False):
        return Commented(False, "turned off in Hystrix")
    calls = settings.number(*key("requestVolumeThreshold"), default=20, minimum=0)
    window = settings.number(*_hystrix(service, "metrics.rollingStats.timeInMilliseconds"), default=10_000)
    keys: dict[str, Any] = {
        "min_calls": 1 if calls.value == 0 else calls.written(),
        "failure_rate": max(1, settings.integer(*key("errorThresholdPercentage"), default=50, maximum=100)) / 100,
        "window": _duration(window),
        "cooldown": _duration(settings.number(*key("sleepWindowInMilliseconds"), default=5000)),
        "statuses": [],
    }
    return Commented(keys, "Hystrix ignored 5xx")


def _bulkhead(settings: Settings, service: str) -> Commented:
    own, shared = _hystrix(service, "execution.isolation.semaphore.maxConcurrentRequests")
    strategy = settings.find(f"hystrix.command.{service}.execution.isolation.strategy", "zuul.ribbonIsolationStrategy")
    if strategy is None or settings.value(strategy).upper() != "THREAD":
        if overridden := settings.find(shared):
            settings.add_note(overridden.note("left out, since Zuul overrode it with zuul.semaphore.maxSemaphores"))
        names = (own, f"zuul.eureka.{service}.semaphore.maxSemaphores", "zuul.semaphore.maxSemaphores")
        return Commented({"max_concurrent": settings.number(*names, default=100).written()}, "Zuul's semaphore")
    if settings.flag("zuul.threadPool.useSeparateThreadPools", default=False):
        pool = settings.string("zuul.threadPool.threadPoolKeyPrefix") + service
    else:
        pool = "RibbonCommand"
        settings.add_note(
            strategy.note("the services shared one thread pool, and now each has a bulkhead of that size")
        )
    size = settings.number(*(f"hystrix.threadpool.{name}.coreSize" for name in (pool, "default")), default=10)
    return Commented({"max_concurrent": size.written()}, "Hystrix's thread pool")


def _retry(settings: Settings, service: str) -> Commented | None:
    same = settings.integer(*ribbon(service, "MaxAutoRetries"), default=0, maximum=10**9)
    others = settings.integer(*ribbon(service, "MaxAutoRetriesNextServer"), default=1, maximum=10**9)
    attempts = (same + 1) * (others + 1)
    if attempts == 1 or not settings.flag("spring.cloud.loadbalancer.retry.enabled", default=True):
        return None
    counted = settings.find(*ribbon(service, "MaxAutoRetries"), *ribbon(service, "MaxAutoRetriesNextServer"))
    if counted and attempts > _MAX_ATTEMPTS:
        settings.add_note(counted.note(f"the gateway makes at most {_MAX_ATTEMPTS} attempts"))
    statuses = []
    for entry, status in settings.items(settings.listed(*ribbon(service, "retryableStatusCodes"))):
        if not re.fullmatch("[45][0-9][0-9]", status):
            raise entry.error("expected statuses from 400 to 599, with commas between")
        statuses.append(int(status))
    keys = {"attempts": min(attempts, _MAX_ATTEMPTS), "delay": "0s", "statuses": statuses, "methods": ["GET"]}
    everything = ribbon(service, "OkToRetryOnAllOperations")
    if (switch := settings.find(*everything)) and settings.flag(*everything, default=False):
        del keys["methods"]
        settings.add_note(
            switch.note("only idempotent methods are retried; list POST in `retry.methods` if that is safe")
        )
    return Commented(keys, "Ribbon")

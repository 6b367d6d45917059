"""`rate_limit`: token buckets for a route or a group of routes, for all callers together or for each.

Responses say what is left in RateLimit-Policy and RateLimit (draft-ietf-httpapi-ratelimit-headers-11).
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING

from gateway.core.build import Build
from gateway.core.caller_keys import caller_id, subscriber
from gateway.core.document import OperationDocument
from gateway.core.layer import Facts, Node, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.rate_limit.changes import rate_limit_changes
from gateway.features.rate_limit.config import RateLimitConfig, as_count
from gateway.http.counted import COUNTED
from gateway.http.errors import ClientError
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import FORBIDDEN, RATE_LIMITED
from gateway.model.plan import Place, Plan, RouteLayer
from gateway.model.route import RouteConfig
from gateway.resilience import RateLimited
from gateway.resilience.rate import Bucket, BucketStore, Taken, take
from gateway.store import redis_pool
from gateway.store.redis import Redis, RedisDown
from gateway.telemetry.counters import Counter
from gateway.templates.expression import BadValue
from gateway.templates.url import whole_expression

if TYPE_CHECKING:
    from gateway.features.rate_limit.machine_buckets import BucketFile

LIMITED = Counter("gateway_rate_limited", "Requests that a rate limit refused, by limit.", ("route", "limit"))


_HEADERS = {
    "RateLimit-Policy": ("quota `q` of requests in a window of `w` seconds", '"default";q=100;w=60'),
    "RateLimit": ("remaining requests `r`, and the seconds `t` until it resets", '"default";r=50;t=30'),
}
# `RateLimit`'s algorithm, in one round trip and on Redis's clock.
# Times are in microseconds. A key stores the time at which its bucket will be full, and expires at that time.
_TAKE = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local admitted, backlogs = 1, {}
for i, key in ipairs(KEYS) do
  backlogs[i] = math.max(tonumber(redis.call('GET', key) or 0) - now, 0)
  if backlogs[i] - ARGV[2 * i] >= 1 then admitted = 0 end
end
for i, key in ipairs(KEYS) do
  if admitted == 1 then
    backlogs[i] = backlogs[i] + ARGV[2 * i - 1]
    redis.call('SET', key, string.format('%.2f', now + backlogs[i]), 'PX', math.ceil(backlogs[i] / 1000) + 1)
  end
  backlogs[i] = string.format('%.2f', backlogs[i])
end
return {admitted, backlogs}
"""


def _sharing(plan: Plan) -> dict[str | None, list[tuple[RouteConfig, RateLimitConfig]]]:
    """The routes that have each named limit."""
    found: dict[str | None, list[tuple[RouteConfig, RateLimitConfig]]] = {}
    for route in plan.config.routes:
        for limit in filter(lambda limit: limit.name, route.rate_limits):
            found.setdefault(limit.name, []).append((route, limit))
    return found


class _Limit:
    """One of a route's limits."""

    def __init__(self, config: RateLimitConfig, position: int, route: RouteConfig, build: Build) -> None:
        self._config = config
        self.scope: Hashable = ("shared", config.name) if config.name else route.name
        self.name = config.name or (f"default-{position + 1}" if position else "default")
        self._label = f'"{self.name}"'.encode()
        by_issuer = config.key == "claim:sub" and bool(config.name or (route.auth and route.auth.has_several_sources))
        self._identify = None if config.key == "global" else caller_id(config.key, by_issuer)
        self._from_claims = whole_expression(config.limit) if isinstance(config.limit, str) else None
        self.identity = (self.scope, config.limit, config.per, config.burst or config.limit, config.key, by_issuer)
        self._store = build.keep(("rate", self.identity), BucketStore)
        self.file: BucketFile | None = None
        if build.folder is not None:
            from gateway.features.rate_limit import machine_buckets  # it needs a Unix

            make = partial(machine_buckets.BucketFile, build.folder, self.identity)
            self.file = build.keep(("rate file", self.identity), make)
        # On a cluster, buckets that one script takes from must share a slot. A name may tie a limit to any other.
        is_tied = config.name or (isinstance(route.rate_limit, tuple) and len(route.rate_limit) > 1)
        self.prefix = "gateway:rate:{rate}" if is_tied and build.redis and build.redis.is_cluster else "gateway:rate:"
        self._window = math.ceil(config.per)  # the header takes whole seconds

    def bucket(self, request: Request) -> Bucket:
        config = self._config
        limit = config.limit if isinstance(config.limit, int) else self._claimed(request)
        key = self._identify and (self._identify(request) or subscriber(request))
        return Bucket(self._store, key, config.per / limit, config.burst or limit)

    def _claimed(self, request: Request) -> int:
        assert self._from_claims is not None
        try:
            return as_count(self._from_claims.evaluate({"claims": request.context.caller.claims}))
        except (BadValue, ValueError):
            raise ClientError(FORBIDDEN, "The caller's claims give no rate limit for this route.") from None

    def policy(self, bucket: Bucket) -> bytes:
        return b"%b;q=%d;w=%d" % (self._label, self._window / bucket.interval + 1e-6, self._window)

    def state(self, bucket: Bucket, backlog: float) -> bytes:
        """`t` is the time until the bucket is full, or with nothing left until the next token, as in Retry-After."""
        left = bucket.tokens(backlog)
        return b"%b;r=%d;t=%d" % (self._label, left, math.ceil(backlog - 1e-6 if left else bucket.wait(backlog)))


def _taker(limits: Sequence[_Limit], cluster: Redis | None) -> Callable[[Sequence[Bucket]], Awaitable[Taken]]:
    """The function takes from the buckets that are shared most widely: in Redis, among workers, or in this process."""
    take_here = _take_in_process
    if files := [limit.file for limit in limits if limit.file is not None]:
        from gateway.features.rate_limit.machine_buckets import take_among_workers

        async def take_here(buckets: Sequence[Bucket], decided: Taken | None = None) -> Taken:
            return await take_among_workers(files, buckets, decided) or await _take_in_process(buckets, decided)

    if cluster is None:
        return take_here

    async def take_everywhere(buckets: Sequence[Bucket]) -> Taken:
        return await take_here(buckets, await take_shared(cluster, limits, buckets))

    return take_everywhere


async def _take_in_process(buckets: Sequence[Bucket], decided: Taken | None = None) -> Taken:
    return take(buckets, asyncio.get_running_loop().time(), decided)


class RateLimitLayer(RouteLayer[tuple[RateLimitConfig, ...]]):
    key = "rate_limit"
    metrics = (LIMITED,)
    reasons = (RATE_LIMITED,)
    changes = staticmethod(rate_limit_changes)

    @classmethod
    def read(cls, place: Place) -> tuple[RateLimitConfig, ...] | None:
        return place.section.rate_limits or None

    def prepare(self) -> Iterator[tuple[int, str]]:
        if self.config.redis is None:
            yield logging.INFO, "rate limits are kept by this gateway alone; set `redis` to share them among replicas"

    def facts(self) -> Facts:
        return Facts(guards={self.key: self.route.rate_limit}, exposed_headers=list(_HEADERS))

    def wrap(self, inner: Handler, build: Build) -> Handler:
        limits = [_Limit(config, position, self.route, build) for position, config in enumerate(self.settings)]
        cluster, count = build.redis, build.counter(LIMITED, self.route.name)
        limited = self._limiting(inner, limits, cluster, count)

        def once(request: Request) -> Awaitable[Response]:
            if (counted := COUNTED.get(request.context)) is None:
                return limited(request)
            keys = [(limit.identity, limit.bucket(request).key) for limit in limits]
            left = [limit for limit, key in zip(limits, keys, strict=True) if key not in counted]
            counted.update(keys)
            return (self._limiting(inner, left, cluster, count) if left else inner)(request)

        return once

    @staticmethod
    def _limiting(inner: Handler, limits: list[_Limit], cluster: Redis | None, count: Callable[[str], None]) -> Handler:
        take_from = _taker(limits, cluster)

        def refusal(buckets: list[Bucket], backlogs: list[float]) -> RateLimited:
            """The limit with the longest wait is the one that is counted."""
            waits = [*map(Bucket.wait, buckets, backlogs)]
            count(limits[waits.index(max(waits))].name)
            return RateLimited(retry_after=max(waits))

        async def limited(request: Request) -> Response:
            buckets = [limit.bucket(request) for limit in limits]
            admitted, backlogs = await take_from(buckets)
            request.context.add_header(b"ratelimit-policy", b", ".join(map(_Limit.policy, limits, buckets)))
            request.context.add_header(b"ratelimit", b", ".join(map(_Limit.state, limits, buckets, backlogs)))
            if not admitted:
                raise refusal(buckets, backlogs)
            return await inner(request)

        return limited

    def describe(self, parent: Node, request: Request) -> None:
        for config in self.settings:
            node = parent.add_section(self.key, config)
            if config.name:
                routes = (route for route, _ in self.plan.once(_sharing)[config.name])
                node.values["shared_with"] = [route.name for route in routes if route is not self.route]

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if any(isinstance(config.limit, str) for config in self.settings):
            inner = inner.failing_with(FORBIDDEN)
        return inner.delayed(redis_pool.TIMEOUT) if self.plan.config.redis else inner

    def document(self, operation: OperationDocument) -> None:
        for name, (description, example) in _HEADERS.items():
            operation.add_header(name, description=f"Each limit's {description} (an RFC 9651 list).", example=example)
        operation.add_header("Retry-After", "429".__eq__, description="The seconds to wait before the next request.")

    def problems(self) -> Iterator[Problem]:
        route, auth = self.route, self.route.auth
        for limit in self.settings:
            if auth and auth.cookie and limit.key == f"cookie:{auth.cookie}":
                yield (self.key,), f'`auth` removes the cookie {auth.cookie} from the request; use key: "claim:sub"'
            for other, first in self.plan.once(_sharing).get(limit.name, [])[:1]:
                own, theirs = (each.model_dump(mode="json") | each.implied for each in (limit, first))
                if key := next((key for key in own if own[key] != theirs[key]), None):
                    sides = f"`{key}` {own[key]} on {route.name} and {theirs[key]} on {other.name}"
                    yield (self.key,), f"the limit {limit.name!r} has {sides}; make them the same, or use two names"


async def take_shared(redis: Redis, limits: Sequence[_Limit], buckets: Sequence[Bucket]) -> Taken | None:
    """Take a token from every bucket, or from none. None means Redis is down."""
    names = [_name(limit, bucket) for limit, bucket in zip(limits, buckets, strict=True)]
    times = [time for bucket in buckets for time in (bucket.interval * 1e6, (bucket.burst - 1) * bucket.interval * 1e6)]
    try:
        admitted, backlogs = await redis.command("EVAL", _TAKE, len(names), *names, *times)
    except RedisDown:
        return None
    return bool(admitted), [float(backlog) / 1e6 for backlog in backlogs]


def _name(limit: _Limit, bucket: Bucket) -> str:
    identity = repr((limit.scope, bucket.interval, bucket.burst, bucket.key))
    return limit.prefix + blake2b(identity.encode(), digest_size=16).hexdigest()

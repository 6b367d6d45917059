"""`rate_limit`: token buckets for a route or a group of routes, for all callers together or for each.

Responses say what is left in RateLimit-Policy and RateLimit (draft-ietf-httpapi-ratelimit-headers-11).
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, PlainValidator, TypeAdapter, WrapValidator, model_validator

from gateway.cluster import redis
from gateway.cluster.bucket import take_shared
from gateway.http.errors import ClientError
from gateway.http.messages import Handler, Headers, Request, Response
from gateway.layers.caller import FORMS, caller_id, subscriber
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, Place, RouteLayer
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience import RateLimited
from gateway.resilience.rate import Bucket, BucketStore, Taken, take
from gateway.schema.types import Count, Duration, Name, Section, checked, default
from gateway.templates.expression import BadValue
from gateway.templates.url import whole_expression

if TYPE_CHECKING:
    from gateway.config.route import RouteConfig

_count = TypeAdapter[int](Count).validate_python


def _rate_key(key: str) -> None:
    if not re.fullmatch(rf"global|{FORMS}", key):
        raise ValueError("expected global, client, header:NAME, cookie:NAME or claim:NAME")


def _limit(value: object) -> int | str:
    if not (isinstance(value, str) and ("{{" in value or "claim" in value)):
        return _count(value)
    if "{{" not in value or {read[:1] for read in whole_expression(value).reads} != {("claims",)}:
        raise ValueError('expected a number, or a template that reads only claims, such as "{{ claims.quota }}"')
    return value


class RateLimitConfig(Section):
    """Caps how often the route is called. Past it the response is 429."""

    limit: Annotated[int | str, PlainValidator(_limit, json_schema_input_type=Count | str)]
    """Requests in each `per`, or a template over `claims`. If that gives no count, the response is 403."""
    per: Duration = default("1s")
    """The period."""
    burst: Count | None = None
    """Requests that may come at once after a pause. By default it is `limit`."""
    key: Annotated[str, checked(_rate_key)] = "global"
    """Who shares a limit: `global`, `client`, `header:NAME`, `cookie:NAME` or `claim:NAME`. With no such value, it is
    the client."""
    name: Name | None = None
    """Routes whose limits have one name share that limit. Clients see the name in the RateLimit headers."""

    @property
    def implied(self) -> dict[str, Any]:
        return {"burst": self.burst or self.limit}

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if isinstance(self.limit, str) and not self.key.startswith("claim:"):
            raise ValueError('a limit from a claim is for each caller; say who that is, as in key: "claim:sub"')
        return self


_Several = Annotated[tuple[RateLimitConfig, ...], Field(min_length=1, max_length=10)]
_several = TypeAdapter[tuple[RateLimitConfig, ...]](_Several).validate_python


def _one_or_several(value: object, _: object) -> RateLimitConfig | tuple[RateLimitConfig, ...]:
    """Picks the form by the value's type, so that an error is reported for that form only."""
    if not isinstance(value, list | tuple):
        return RateLimitConfig.model_validate(value)
    limits = _several(value)
    names = [limit.name for limit in limits if limit.name]
    if len(set(names)) < len(names):
        raise ValueError("each of a route's limits needs a name of its own")
    return limits


RateLimits = Annotated[RateLimitConfig | _Several, WrapValidator(_one_or_several)]


def disagreements(routes: Sequence["RouteConfig"]) -> Iterator[tuple[int, str]]:
    """The index of each route whose limit disagrees with its `auth`, or with a route that shares it, and a message."""
    first: dict[str, tuple[str, dict[str, Any]]] = {}
    for index, route in enumerate(routes):
        for limit in route.rate_limits:
            if route.auth and route.auth.cookie and limit.key == f"cookie:{route.auth.cookie}":
                yield index, f'`auth` removes the cookie {route.auth.cookie} from the request; use key: "claim:sub"'
            if limit.name is None:
                continue
            own = limit.model_dump(mode="json") | limit.implied
            other, theirs = first.setdefault(limit.name, (route.name, own))
            if key := next((key for key in own if own[key] != theirs[key]), None):
                sides = f"`{key}` {own[key]} on {route.name} and {theirs[key]} on {other}"
                yield index, f"the limit {limit.name!r} has {sides}; make them the same, or use two names"


class _Limit:
    """One of a route's limits."""

    def __init__(self, config: RateLimitConfig, position: int, route: "RouteConfig", build: BuildContext) -> None:
        self._config = config
        self.scope: Hashable = ("shared", config.name) if config.name else route.name
        self.name = config.name or (f"default-{position + 1}" if position else "default")
        self._label = f'"{self.name}"'.encode()
        by_issuer = config.key == "claim:sub" and bool(config.name or (route.auth and route.auth.has_several_sources))
        self._identify = None if config.key == "global" else caller_id(config.key, by_issuer)
        self._from_claims = whole_expression(config.limit) if isinstance(config.limit, str) else None
        self.identity = (self.scope, config.limit, config.per, config.burst or config.limit, config.key, by_issuer)
        self._store = build.state.get(("rate", self.identity), BucketStore)
        self._window = math.ceil(config.per)  # the header takes whole seconds

    def bucket(self, request: Request) -> Bucket:
        config = self._config
        limit = config.limit if isinstance(config.limit, int) else self._claimed(request)
        key = self._identify and (self._identify(request) or subscriber(request))
        return Bucket(self._store, key, config.per / limit, config.burst or limit)

    def _claimed(self, request: Request) -> int:
        assert self._from_claims is not None
        try:
            return _count(self._from_claims.evaluate({"claims": request.context.claims}))
        except (BadValue, ValueError):
            raise ClientError("forbidden", "The caller's claims give no rate limit for this route.") from None

    def policy(self, bucket: Bucket) -> bytes:
        return b"%b;q=%d;w=%d" % (self._label, self._window / bucket.interval + 1e-6, self._window)

    def state(self, bucket: Bucket, backlog: float) -> bytes:
        """`t` is the time until the bucket is full, or with nothing left until the next token, as in Retry-After."""
        left = bucket.tokens(backlog)
        return b"%b;r=%d;t=%d" % (self._label, left, math.ceil(backlog - 1e-6 if left else bucket.wait(backlog)))


def _taker(limits: Sequence[_Limit], build: BuildContext) -> Callable[[Sequence[Bucket]], Awaitable[Taken]]:
    """The function takes from the buckets that are shared most widely: in Redis, among workers, or in this process."""
    scopes, cluster = [limit.scope for limit in limits], build.redis
    take_here = _take_in_process
    if build.folder is not None:
        from gateway.cluster.machine_buckets import BucketFile, take_among_workers  # it needs a Unix

        files = [
            build.state.get(("rate file", limit.identity), partial(BucketFile, build.folder, limit.identity))
            for limit in limits
        ]

        async def take_here(buckets: Sequence[Bucket], decided: Taken | None = None) -> Taken:
            return await take_among_workers(files, buckets, decided) or await _take_in_process(buckets, decided)

    if cluster is None:
        return take_here

    async def take_everywhere(buckets: Sequence[Bucket]) -> Taken:
        return await take_here(buckets, await take_shared(cluster, scopes, buckets))

    return take_everywhere


async def _take_in_process(buckets: Sequence[Bucket], decided: Taken | None = None) -> Taken:
    return take(buckets, asyncio.get_running_loop().time(), decided)


class RateLimitLayer(RouteLayer[tuple[RateLimitConfig, ...]]):
    key = "rate_limit"
    reasons = ("rate_limited",)

    @classmethod
    def read(cls, place: Place) -> tuple[RateLimitConfig, ...] | None:
        return place.section.rate_limits or None

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        limits = [_Limit(config, position, self.route, build) for position, config in enumerate(self.settings)]
        take_from = _taker(limits, build)
        meter = build.metrics.route(self.route.name) if build.metrics else None

        def refusal(buckets: list[Bucket], backlogs: list[float]) -> RateLimited:
            """The limit with the longest wait is the one that is counted."""
            waits = [*map(Bucket.wait, buckets, backlogs)]
            if meter is not None:
                meter.tally(f"rate_limited {limits[waits.index(max(waits))].name}")
            return RateLimited(retry_after=max(waits))

        async def limited(request: Request) -> Response:
            buckets = [limit.bucket(request) for limit in limits]
            admitted, backlogs = await take_from(buckets)
            headers: Headers = [
                (b"ratelimit-policy", b", ".join(map(_Limit.policy, limits, buckets))),
                (b"ratelimit", b", ".join(map(_Limit.state, limits, buckets, backlogs))),
            ]
            # The headers are added on the way out, so the cache and the idempotency records never hold them.
            try:
                if not admitted:
                    raise refusal(buckets, backlogs)
                response = await inner(request)
            except Exception:
                request.context.error_headers = headers
                raise
            response.headers = response.headers + headers
            return response

        return limited

    def describe(self, parent: Node, request: Request) -> None:
        for config in self.settings:
            node = parent.add_section(self.key, config)
            if config.name:
                routes = (route for route in self.plan.config.routes if route is not self.route)
                sharing = [route.name for route in routes if config.name in (each.name for each in route.rate_limits)]
                node.values["shared_with"] = sharing

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if any(isinstance(config.limit, str) for config in self.settings):
            inner = inner.failing_with("forbidden")
        return inner.delayed(redis.TIMEOUT) if self.plan.config.redis else inner

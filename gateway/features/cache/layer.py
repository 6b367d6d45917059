"""A route's `cache`: which requests use it, what their key is, and when entries are invalidated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gateway.core.build import Build
from gateway.core.layer import Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.changes import cache_changes
from gateway.features.cache.config import CacheConfig
from gateway.features.cache.inputs import inputs_of
from gateway.features.cache.lookup import BODY_TIMEOUT, Cache, ResponseLookup
from gateway.features.cache.rules import Rules
from gateway.features.cache.step_layer import data_version, kept_store
from gateway.features.releases.split_layer import sticky_sides
from gateway.http.errors import FAILURES
from gateway.http.freshness import Directives, directives
from gateway.http.messages import ANONYMOUS, SAFE, Handler, Request, Response, digest
from gateway.model.plan import RouteLayer
from gateway.resilience.deadline import start_deadline
from gateway.telemetry.counters import Counter
from gateway.templates.scope import as_headers

CACHE_REQUESTS = Counter(
    "gateway_cache_requests", "Requests to a route's cache, by result.", ("route", "result"), "cache"
)
_NOT_FOR_A_CACHE = frozenset({b"range", b"if-match", b"if-unmodified-since"})
_STATUSES = {"hit": b"hit", "revalidated": b"fwd=stale; fwd-status=304"}


class CacheLayer(RouteLayer[CacheConfig]):
    key = "cache"
    metrics = (CACHE_REQUESTS,)
    changes = staticmethod(cache_changes)

    def ignored(self) -> Iterator[Problem]:
        if self.route.allowed and "HEAD" not in self.route.allowed:
            yield (self.key,), "only a GET is cached; add GET to `methods`, or remove `cache`"

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route, config = self.route, self.settings
        store, generations = kept_store(self.config, build, "cache"), build.keep("generations", Generations)
        in_background = start_deadline(inner, route.deadline) if route.deadline else inner
        # Entries survive a reload only while the route, and the services that it calls, are the same.
        upstreams = self.config.upstreams if route.uses_python else self.plan.worst_case(route, method="GET").upstreams
        version = build.version(
            ("cached", route.name), (route, [data_version(self.config, build, name) for name in upstreams])
        )
        count = build.counter(CACHE_REQUESTS, route.name)
        called = [route.proxy.upstream] if route.proxy else [step.upstream for step in (route.compose or {}).values()]
        sides = sticky_sides(self.plan, self.config.upstreams if route.uses_python else filter(None, called))
        inputs = None if config.per_user else inputs_of(self.plan, route)
        rules = Rules(config.ttl, config.stale_if_error, config.per_user, self._ignored_headers(), inputs)
        return RouteCache(
            inner, in_background, store, rules, route.part, build.tasks, generations, version, count, sides
        ).respond

    def _ignored_headers(self) -> frozenset[bytes]:
        """The request headers to leave out of the key. One that the route reads or forwards stays in it."""
        route = self.route
        ignored = ANONYMOUS | {name.lower().encode() for name in self.settings.ignore_headers}
        reads = {read[:2] for read in as_headers(self.plan.facts(route).reads)}
        if reads & {(), ("headers",)} or route.uses_python:
            ignored -= ANONYMOUS - {b"x-request-id"}
        ignored -= {read[1].encode() for read in reads if read[:1] == ("headers",) and len(read) == 2}
        return ignored - {name.lower().encode() for name in route.forward_headers}

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A request may wait for another client's miss, and then have to make its own call."""
        if case.method not in ("GET", "HEAD"):
            return inner
        buffering = BODY_TIMEOUT if self.route.proxy else 0
        return inner._replace(
            seconds=min(2 * inner.seconds + buffering, case.deadline) + buffering,
            overrun_seconds=inner.overrun_seconds + buffering,
            may_degrade=True,
            stale_after=self.settings.ttl or 0,
        )


class Generations:
    """A write to a URL raises its generation, which is part of every key for it.

    URLs share a fixed number of counters, and a collision costs only a miss.
    """

    def __init__(self) -> None:
        self._counters = [0] * 4096

    def of(self, target: bytes) -> int:
        return self._counters[hash(target) % len(self._counters)]

    def invalidate(self, target: bytes) -> None:
        self._counters[hash(target) % len(self._counters)] += 1


@dataclass(frozen=True, slots=True)
class RouteCache(Cache):
    generations: Generations
    version: int
    """Changes with the route's configuration."""
    count: Callable[[str], None]
    sides: Callable[[Request], object] | None
    """The caller's sides of the splits that have `sticky`."""

    async def respond(self, request: Request) -> Response:
        if request.method not in SAFE:
            return await self._write(request)
        asked, context = directives(request.headers), request.context
        if _bypasses(request, asked):
            return self._marked(await self.inner(request), "bypass")
        who = (self.rules.identity(request), self.sides and self.sides(request))
        key = digest(self.version, self.generations.of(request.target), context.origin, request.target, who)
        lookup = ResponseLookup(self, request, key, asked)
        try:
            response = await lookup.run()
        except FAILURES:
            self.count(lookup.result)
            raise
        return self._marked(response, lookup.result)

    async def _write(self, request: Request) -> Response:
        """RFC 9111, section 4.4. A write that failed may have been carried out too."""
        try:
            response = await self.inner(request)
        finally:
            self.generations.invalidate(request.target)
        origin = request.context.origin
        for name, url in response.headers:
            if name in (b"location", b"content-location"):
                self.generations.invalidate(url.removeprefix(b"%b://%b" % origin[:2]).removeprefix(origin.prefix))
        return response

    def _marked(self, response: Response, result: str) -> Response:
        self.count(result)
        status = _STATUSES.get(result) or b"fwd=" + result.encode()
        response.headers = [*response.headers, (b"cache-status", b"gateway; " + status)]  # RFC 9211
        return response


def _bypasses(request: Request, asked: Directives) -> bool:
    plain = request.method in ("GET", "HEAD") and not request.body and not request.websocket
    return not plain or b"no-store" in asked or any(name in _NOT_FOR_A_CACHE for name, _ in request.headers)

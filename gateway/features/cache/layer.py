"""A route's `cache`: which requests use it, what their key is, and what purges them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gateway.core.build import Build
from gateway.core.layer import Facts, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.changes import cache_changes
from gateway.features.cache.config import CacheConfig
from gateway.features.cache.fingerprint import fingerprint
from gateway.features.cache.lookup import BODY_TIMEOUT, Cache, ResponseLookup
from gateway.features.cache.purge_layer import is_written, most_waits, path_slot_for, purges_of
from gateway.features.cache.purges import Slots
from gateway.features.cache.rules import Rules
from gateway.features.cache.step_layer import REDIS_HITS, data_version, kept_store, shared_store
from gateway.features.cache.tags import SOURCES, Sources, Tags
from gateway.features.releases.split_layer import sticky_sides
from gateway.http.errors import FAILURES
from gateway.http.freshness import Directives, directives
from gateway.http.messages import ANONYMOUS, SAFE, Handler, Request, Response, digest
from gateway.model.inputs import inputs_of
from gateway.model.plan import RouteLayer
from gateway.resilience.deadline import start_deadline
from gateway.telemetry.counters import Counter
from gateway.templates.scope import as_headers, scope_builder
from gateway.templates.template import Template

CACHE_REQUESTS = Counter(
    "gateway_cache_requests", "Requests to a route's cache, by result.", ("route", "result"), "cache"
)
_NOT_FOR_A_CACHE = frozenset({b"range", b"if-match", b"if-unmodified-since"})
_STATUSES = {"hit": b"hit", "revalidated": b"fwd=stale; fwd-status=304"}


class CacheLayer(RouteLayer[CacheConfig]):
    key = "cache"
    metrics = (CACHE_REQUESTS, REDIS_HITS)
    changes = staticmethod(cache_changes)

    def facts(self) -> Facts:
        return Facts({(self.key, "tags"): Template(self.settings.tags).reads} if self.settings.tags else {})

    def ignored(self) -> Iterator[Problem]:
        if self.route.allowed and "HEAD" not in self.route.allowed:
            yield (self.key,), "only a GET is cached; add GET to `methods`, or remove `cache`"

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route, config = self.route, self.settings
        store, path_slot = kept_store(self.config, build, "cache"), path_slot_for(self.plan, route)
        by_path = (path_slot is not None, is_written(self.plan, route))
        in_background = start_deadline(inner, route.deadline) if route.deadline else inner
        # Entries survive a reload or a deploy only while the route, and the services that it calls, are the same.
        upstreams = self.config.upstreams if route.uses_python else self.plan.worst_case(route, method="GET").upstreams
        version = fingerprint(route, by_path, [self.plan.once(data_version, name) for name in sorted(upstreams)])
        count = build.counter(CACHE_REQUESTS, route.name)
        called = [route.proxy.upstream] if route.proxy else [step.upstream for step in (route.compose or {}).values()]
        sides = sticky_sides(self.plan, self.config.upstreams if route.uses_python else filter(None, called))
        inputs = None if config.per_user else inputs_of(self.plan, route)
        rules = Rules(config.ttl, config.stale_if_error, config.per_user, self._ignored_headers(), inputs)
        return RouteCache(
            inner,
            in_background,
            store,
            rules,
            route.part,
            build.tasks,
            purges=purges_of(self.plan, build),
            slots_of=_slots_of(config.tags, path_slot),
            shared=shared_store(self.config, build),
            count_redis_hit=build.counter(REDIS_HITS, route.name, ""),
            version=version,
            count=count,
            sides=sides,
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
        buffering, waits = BODY_TIMEOUT if self.route.proxy else 0, most_waits(self.plan, self.route)
        return inner._replace(
            seconds=min(waits * (inner.seconds + buffering) + inner.seconds, case.deadline) + buffering,
            overrun_seconds=inner.overrun_seconds + buffering,
            may_degrade=True,
            stale_after=self.settings.ttl or 0,
        )


def _slots_of(sources: Sequence[str], path_slot: Callable[[bytes], int] | None) -> Callable[[Request], Slots]:
    tags = Tags(sources)
    make_scope = scope_builder(tags.reads)

    def slots_of(request: Request) -> Slots:
        slots = tags.slots(make_scope(request)) if sources else ()
        return (*slots, path_slot(request.path)) if path_slot else slots

    return slots_of


@dataclass(frozen=True, slots=True)
class RouteCache(Cache):
    version: str
    """Changes with the route's configuration."""
    count: Callable[[str], None]
    sides: Callable[[Request], object] | None
    """The caller's sides of the splits that have `sticky`."""

    async def respond(self, request: Request) -> Response:
        if request.method not in SAFE:
            SOURCES.set(request.context, Sources(self.slots_of(request)))
            return await self.inner(request)
        asked, context = directives(request.headers), request.context
        if _bypasses(request, asked):
            SOURCES.set(context, Sources(self.slots_of(request)))
            return self._marked(await self.inner(request), "bypass")
        who = (self.rules.identity(request), self.sides and self.sides(request))
        key = digest(self.version, context.origin, request.target, who)
        lookup = ResponseLookup(self, request, key, asked)
        try:
            response = await lookup.run()
        except FAILURES:
            self.count(lookup.result)
            raise
        return self._marked(response, lookup.result)

    def _marked(self, response: Response, result: str) -> Response:
        self.count(result)
        status = _STATUSES.get(result) or b"fwd=" + result.encode()
        response.headers = [*response.headers, (b"cache-status", b"gateway; " + status)]  # RFC 9211
        return response


def _bypasses(request: Request, asked: Directives) -> bool:
    plain = request.method in ("GET", "HEAD") and not request.body and not request.websocket
    return not plain or b"no-store" in asked or any(name in _NOT_FOR_A_CACHE for name, _ in request.headers)

"""`cache`: a shared HTTP cache in front of the route. `gateway.cache` has the HTTP rules."""

from gateway.core.build import Build
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.config import CacheConfig
from gateway.features.cache.lookup import BODY_TIMEOUT
from gateway.features.cache.route import Generations, RouteCache
from gateway.features.cache.rules import Rules
from gateway.features.cache.storing_layer import data_version, kept_store
from gateway.features.releases.split_layer import sticky_sides
from gateway.http.messages import ANONYMOUS, Handler
from gateway.model.plan import RouteLayer
from gateway.resilience.deadline import start_deadline
from gateway.telemetry.counters import Counter

CACHE_REQUESTS = Counter("gateway_cache_requests", "Requests to a route's cache, by result.", ("route", "result"))


class CacheLayer(RouteLayer[CacheConfig]):
    key = "cache"
    metrics = (CACHE_REQUESTS,)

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
        rules = Rules(config.ttl, config.stale_if_error, config.per_user, self._ignored_headers())
        return RouteCache(inner, in_background, store, rules, route.part, generations, version, count, sides).respond

    def _ignored_headers(self) -> frozenset[bytes]:
        """The request headers to leave out of the key. One that the route reads or forwards stays in it."""
        route = self.route
        ignored = ANONYMOUS | {name.lower().encode() for name in self.settings.ignore_headers}
        reads = {read[:2] for read in self.plan.facts(route).reads}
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

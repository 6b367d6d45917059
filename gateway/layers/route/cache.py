"""`cache`: a shared HTTP cache in front of the route. `gateway.cache` has the HTTP rules."""

from typing import Self

from pydantic import model_validator

from gateway.cache.lookup import BODY_TIMEOUT
from gateway.cache.route import Generations, RouteCache
from gateway.cache.rules import ANONYMOUS, Rules
from gateway.http.messages import Handler
from gateway.layers.context import BuildContext
from gateway.layers.layer import RouteLayer
from gateway.layers.sides import sticky_sides
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience.deadline import start_deadline
from gateway.schema.types import Duration, FieldName, Many, Section, Wait, default


class CacheConfig(Section):
    """Keeps responses to GET in each process's memory."""

    ttl: Duration | None = None
    """The longest that a response is fresh; its own headers can shorten that. Without it, only they decide."""
    stale_if_error: Wait = default("0s")
    """How much longer it may stand in for a failure, unless its own Cache-Control says."""
    per_user: bool = False
    """Also keeps private responses and responses to Authorization, each only for the same credentials."""
    ignore_headers: Many[FieldName] = ()
    """Request headers that do not change the response, and so are left out of the key."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        ignored = {name.lower() for name in self.ignore_headers}
        if "authorization" in ignored or (self.per_user and "cookie" in ignored):
            raise ValueError("ignoring credentials would give one user's response to another")
        return self


class CacheLayer(RouteLayer[CacheConfig]):
    key = "cache"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        route, config = self.route, self.settings
        store, generations = build.store("cache"), build.state.get("generations", Generations)
        in_background = start_deadline(inner, route.deadline) if route.deadline else inner
        # Entries survive a reload only while the route, and the services that it calls, are the same.
        upstreams = build.config.upstreams if route.uses_python else self.plan.worst_case(route, method="GET").upstreams
        version = build.state.version(("cached", route.name), (route, [*map(build.data_version, upstreams)]))
        tally = build.metrics.route(route.name).tally if build.metrics else None
        called = [route.proxy.upstream] if route.proxy else [step.upstream for step in (route.compose or {}).values()]
        sides = sticky_sides(self.plan, build.config.upstreams if route.uses_python else filter(None, called))
        rules = Rules(config.ttl, config.stale_if_error, config.per_user, self._ignored_headers())
        return RouteCache(inner, in_background, store, generations, rules, route.part, version, tally, sides).respond

    def _ignored_headers(self) -> frozenset[bytes]:
        """The request headers to leave out of the key. One that the route reads or forwards stays in it."""
        route = self.route
        ignored = ANONYMOUS | {name.lower().encode() for name in self.settings.ignore_headers}
        reads = {read[:2] for reads in route.reads.values() for read in reads}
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

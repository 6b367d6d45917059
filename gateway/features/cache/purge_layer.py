"""A route's `purge`, and the purge of the cached paths that its writes name.

The route's layer purges before the response leaves. It is inside `idempotency`, so a response can be replayed only once
its purge has ended. An upstream's layer sees whether anything was written, and purges after each write that ends later.
"""

from collections.abc import Callable, Iterator
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Facts, Node, Problem
from gateway.core.purged import PURGED, Purged
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.features.cache.paths import LOCATIONS, Paths, locations, path_slot
from gateway.features.cache.purge_log import MAX_WAIT, PurgeLog
from gateway.features.cache.purges import MachinePurges, Purges, lenient
from gateway.features.cache.tags import Tags, may_be_equal
from gateway.features.cache.written import WRITTEN, Written
from gateway.features.writes.log import RECOVERY, WRITES
from gateway.http.errors import may_have_run
from gateway.http.messages import SAFE, Handler, Request, Response
from gateway.model.plan import Place, Plan, RouteLayer, StepLayer, UpstreamLayer
from gateway.model.route import RouteConfig
from gateway.telemetry.counters import Counter, Gauge
from gateway.templates.scope import scope_builder
from gateway.templates.template import Template

PURGES = Counter(
    "gateway_cache_purges",
    "Purges by a route's writes: `delivered` before the response left, or `deferred` until Redis is back.",
    ("route", "result"),
    "purges",
)
UNDELIVERED = Gauge("gateway_cache_undelivered_purges", "Purged tags and paths that Redis is yet to be told of.")
INFORMED = Gauge("gateway_cache_knows_purges", "0 while purgeable entries are withheld: Redis or a replica is silent.")


def purges_of(plan: Plan, build: Build) -> Purges:
    """A process whose file can purge nothing follows no others."""
    if not plan.once(can_purge):
        return build.keep("no purges", Purges)
    redis, folder = build.cache_redis, build.folder
    purges = build.service(
        "purges", lambda: PurgeLog(redis) if redis else MachinePurges(folder) if folder else Purges()
    )
    build.gauges |= {UNDELIVERED: lambda: purges.undelivered, INFORMED: purges.is_informed}
    return purges


def _takes_writes(route: RouteConfig) -> bool:
    """A fixed response writes nothing, unless its `purge` says that it answers a notice of another's write."""
    is_for_reading = route.allowed and route.allowed <= SAFE
    return not (is_for_reading or route.only_reads or (route.respond and not route.purge))


def cached_paths(plan: Plan) -> Paths:
    return Paths(route.path for route in plan.config.routes if route.cache)


def _written_paths(plan: Plan) -> Paths:
    return Paths(route.path for route in plan.config.routes if _takes_writes(route))


def purges_its_path(plan: Plan, route: RouteConfig) -> bool:
    return _takes_writes(route) and plan.once(cached_paths).overlap(route.path)


def purges_paths(plan: Plan, route: RouteConfig) -> bool:
    """Its own, or a Location, which may be on any route."""
    may_locate = route.proxy or route.uses_python or any(name.lower().encode() in LOCATIONS for name in route.headers)
    return purges_its_path(plan, route) or bool(may_locate and _takes_writes(route) and plan.once(cached_paths))


def paths_are_purged(plan: Plan) -> bool:
    return any(purges_paths(plan, route) for route in plan.config.routes)


def is_written(plan: Plan, route: RouteConfig) -> bool:
    """Whether a write can be sent to one of its paths."""
    return plan.once(_written_paths).overlap(route.path)


def path_slot_for(plan: Plan, route: RouteConfig) -> Callable[[bytes], int] | None:
    """For a cached route. A Location could name anything, which is too little reason to stop serving without Redis."""
    if is_written(plan, route):
        return path_slot
    return (lambda path: lenient(path_slot(path))) if plan.once(paths_are_purged) else None


def declared_tags(plan: Plan) -> set[str]:
    return {tag for route in plan.config.routes for tag in route.cache_tags}


def most_waits(plan: Plan, route: RouteConfig) -> int:
    """For others' misses. A second wait follows one for a call that may have begun before a purge."""
    config, has_step_cache = plan.config, any(step.cache for step in (route.compose or {}).values())
    is_purged = route.cache_tags or (route.cache and plan.once(paths_are_purged))
    return 2 if is_purged and (config.redis or config.cache_redis or (route.cache and has_step_cache)) else 1


def can_purge(plan: Plan) -> bool:
    return plan.once(_has_purging_route) or any(route.cache_tags for route in plan.config.routes)


def _has_writing_steps(route: RouteConfig) -> bool:
    return any(step.writes for step in (route.compose or {}).values())


class PurgeLayer(RouteLayer[tuple[str, ...]]):
    key = "purge"
    metrics = (PURGES, UNDELIVERED, INFORMED)

    @classmethod
    def read(cls, place: Place) -> tuple[str, ...] | None:
        route: RouteConfig = place.section
        return route.purge if route.purge or purges_paths(place.plan, route) else None

    def facts(self) -> Facts:
        exposed = ["Gateway-Purge"] if self.config.redis or self.config.cache_redis else []
        return Facts({(self.key,): Template(self.settings).reads} if self.settings else {}, exposed_headers=exposed)

    def ignored(self) -> Iterator[Problem]:
        route = self.route
        is_for_reading = route.allowed and route.allowed <= SAFE and not _has_writing_steps(route)
        if self.settings and (is_for_reading or route.only_reads):
            yield (self.key,), "this route writes nothing, so it would never purge; move `purge` to the one that writes"

    def findings(self) -> Iterator[Finding]:
        for tag in self.settings:
            if not any(may_be_equal(tag, each) for each in self.plan.once(declared_tags)):
                message, remedy = (
                    f"no cache has the tag {tag!r}",
                    "add it to the `cache.tags` of what this route changes",
                )
                yield Finding("unknown_tag", (self.key,), message, remedy, tag)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        route, purges, count = self.route, purges_of(self.plan, build), build.counter(PURGES, self.route.name)
        tags, make_scope = [Tags([tag]) for tag in self.settings], scope_builder(Template(self.settings).reads)
        # A function may write without the gateway's knowing, and a fixed response answers a notice of another's write.
        writes_unseen = route.uses_python or route.respond is not None
        cached, reads_write = self.plan.once(cached_paths), bool(tags) and _has_writing_steps(route)

        async def purge(request: Request, written: Written) -> None:
            written.has_ended = True
            _record(request, written)
            if self.plan.mode == "trace":
                PURGED.set(request.context, Purged(written.names(), written.paths()))
            if slots := written.slots():
                is_delivered = await purges.purge(slots)
                count("delivered" if is_delivered else "deferred")
                if not is_delivered:
                    request.context.add_header(b"gateway-purge", b"deferred")

        async def purging(request: Request) -> Response:
            is_write = request.method not in SAFE
            paths = cached.slots([request.path]) if is_write else {}
            written = Written(tags, make_scope(request), paths, route.cache is not None, is_write and writes_unseen)
            WRITTEN.set(request.context, written)
            try:
                response = await inner(request)
            except BaseException:
                await purge(request, written)
                raise
            if is_write:
                paths |= cached.slots(locations(request, response))
            try:
                await purge(request, written)
            except BaseException:
                response.close()
                raise
            return response

        return purging if reads_write else lambda request: (inner if request.method in SAFE else purging)(request)

    def describe(self, parent: Node, request: Request) -> None:
        if request.method not in SAFE or _has_writing_steps(self.route):
            values = {"tags": list(self.settings), "path": purges_its_path(self.plan, self.route)}
            if shown := {name: value for name, value in values.items() if value}:
                parent.add(self.key, shown)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.method in SAFE or not (self.config.redis or self.config.cache_redis):
            return inner
        return inner._replace(seconds=inner.seconds + MAX_WAIT, overrun_seconds=inner.overrun_seconds + MAX_WAIT)


class StepPurgeLayer(StepLayer[bool]):
    """Lets a composition's `purge` read the body and the steps."""

    key = "purge"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.route and place.route.purge) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        def noting(call: StepCall) -> Any:
            if (written := WRITTEN.get(call.state.request.context)) is not None:
                written.scope, written.degraded = call.state.scope, call.state.degraded
            return inner(call)

        return noting


def _has_purging_route(plan: Plan) -> bool:
    return plan.once(paths_are_purged) or any(route.purge for route in plan.config.routes)


class WrittenLayer(UpstreamLayer[bool]):
    """It is inside the retry, since any one attempt may have written."""

    key = "purge"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return place.plan.once(_has_purging_route) or None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        purges = purges_of(self.plan, build)

        async def attempt(request: Request, ended: Callable[[bool], set[int]]) -> Response:
            try:
                response = await inner(request)
            except BaseException as error:
                if slots := ended(bool(request.tried) and may_have_run(error)):
                    await purges.purge(slots)
                raise
            try:
                if slots := ended(may_have_run(response)):
                    await purges.purge(slots)
            except BaseException:
                response.close()
                raise
            return response

        async def write(request: Request) -> Response:
            if (later := RECOVERY.get(request.context)) is not None:
                return await attempt(request, lambda may_have_written: set(later.purges if may_have_written else ()))
            if (written := WRITTEN.get(request.context)) is None:
                return await inner(request)
            written.writes += 1
            _record(request, written)

            def ended(may_have_written: bool) -> set[int]:
                written.writes -= not may_have_written
                return written.slots() if may_have_written and written.has_ended else set()

            return await attempt(request, ended)

        return lambda request: inner(request) if request.is_safe else write(request)


def _record(request: Request, written: Written) -> None:
    """For whichever process undoes the write, or sends it again."""
    if (writes := WRITES.get(request.context)) is not None:
        writes.lease.record.purges = sorted(written.slots())

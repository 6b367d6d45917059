"""A route's `purge`, and the purge of its path by a write through a cached route.

The route's layer purges before the response leaves. It is inside `idempotency`, so a response can be replayed only once
its purge has ended. An upstream's layer sees whether anything was written, and purges after each write that ends later.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from gateway.core.build import Build
from gateway.core.layer import Facts, Node, Problem
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.features.cache.purge_log import PATIENCE, PurgeLog
from gateway.features.cache.purges import ALL, MachinePurges, Purges
from gateway.features.cache.tags import Tags, may_be_equal, path_slot
from gateway.features.writes.log import RECOVERY, WRITES
from gateway.http.context import Slot
from gateway.http.errors import may_have_run
from gateway.http.messages import SAFE, Handler, Request, Response
from gateway.model.plan import Place, Plan, RouteLayer, StepLayer, UpstreamLayer
from gateway.model.route import RouteConfig
from gateway.telemetry.counters import Counter, Gauge
from gateway.templates.scope import reads_content, scope_builder
from gateway.templates.template import Template

PURGES = Counter(
    "gateway_cache_purges",
    "Purges by a route's writes: `delivered` before the response left, or `deferred` until Redis is back.",
    ("route", "result"),
    "purges",
)
UNDELIVERED = Gauge("gateway_cache_undelivered_purges", "Purged tags and paths that Redis is yet to be told of.")
INFORMED = Gauge("gateway_cache_knows_purges", "0 while entries that can be purged are not served, for lack of Redis.")
_PATH = re.compile(rb"[^?#]*")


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


def purges_its_path(route: RouteConfig) -> bool:
    """RFC 9111, section 4.4."""
    return route.cache is not None and not (route.allowed and route.allowed <= SAFE)


def paths_are_purged(plan: Plan) -> bool:
    """A write's Location may be on any route."""
    return any(map(purges_its_path, plan.config.routes))


def declared_tags(plan: Plan) -> set[str]:
    return {tag for route in plan.config.routes for tag in route.cache_tags}


def most_waits(plan: Plan, route: RouteConfig) -> int:
    """For others' misses. A second wait follows one for a call that may have begun before a purge."""
    config, has_step_cache = plan.config, any(step.cache for step in (route.compose or {}).values())
    is_purged = route.cache_tags or (route.cache and plan.once(paths_are_purged))
    return 2 if is_purged and (config.redis or config.cache_redis or (route.cache and has_step_cache)) else 1


def can_purge(plan: Plan) -> bool:
    return any(route.purge or route.cache_tags or purges_its_path(route) for route in plan.config.routes)


class _Watch(Struct):
    """What one request has written, and what that purges."""

    tags: Sequence[Tags]
    scope: dict[str, Any]
    paths: set[int]
    writes: int = 0
    """The attempts that are running, or may have been carried out."""
    degraded: set[Any] = set()
    has_ended: bool = False

    def slots(self) -> set[int]:
        return self.paths.union(*map(self._slots, self.tags if self.writes else ()))

    def _slots(self, tag: Tags) -> Sequence[int]:
        """A tag that is made from a step which gave no value could have been any."""
        answered = self.scope.get("steps", {}).keys() - {mark.name for mark in self.degraded}
        named = {read[1] for read in tag.reads if read[:1] in (("steps",), ("responses",)) and read[1:]}
        is_known = named <= answered and ("body" in self.scope or not reads_content(tag.reads))
        return tag.slots(self.scope) if is_known else (ALL,)


_WATCH = Slot[_Watch]()


def _has_writing_steps(route: RouteConfig) -> bool:
    return any(step.writes for step in (route.compose or {}).values())


class PurgeLayer(RouteLayer[tuple[str, ...]]):
    key = "purge"
    metrics = (PURGES, UNDELIVERED, INFORMED)

    @classmethod
    def read(cls, place: Place) -> tuple[str, ...] | None:
        route: RouteConfig = place.section
        return route.purge if route.purge or purges_its_path(route) else None

    def facts(self) -> Facts:
        return Facts({(self.key,): Template(self.settings).reads} if self.settings else {})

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
        tags, make_scope = [Tags([tag], ALL) for tag in self.settings], scope_builder(Template(self.settings).reads)
        # A function may write without the gateway's knowing, and a fixed response answers a notice of another's write.
        writes_unseen = route.uses_python or route.respond is not None
        by_path, reads_write = purges_its_path(route), bool(tags) and _has_writing_steps(route)

        async def purge(request: Request, watch: _Watch) -> None:
            watch.has_ended = True
            _record(request, watch)
            if slots := watch.slots():
                count("delivered" if await purges.purge(slots) else "deferred")

        async def purging(request: Request) -> Response:
            is_write = request.method not in SAFE
            paths = {path_slot(request.path)} if by_path and is_write else set()
            _WATCH.set(request.context, watch := _Watch(tags, make_scope(request), paths, is_write and writes_unseen))
            try:
                response = await inner(request)
            except BaseException:
                await purge(request, watch)
                raise
            if paths:
                paths.update(_located(request, response))
            try:
                await purge(request, watch)
            except BaseException:
                response.close()
                raise
            return response

        return purging if reads_write else lambda request: (inner if request.method in SAFE else purging)(request)

    def describe(self, parent: Node, request: Request) -> None:
        if request.method not in SAFE or _has_writing_steps(self.route):
            values = {"tags": list(self.settings), "path": purges_its_path(self.route)}
            parent.add(self.key, {name: value for name, value in values.items() if value})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.method in SAFE or not (self.config.redis or self.config.cache_redis):
            return inner
        return inner._replace(seconds=inner.seconds + PATIENCE, overrun_seconds=inner.overrun_seconds + PATIENCE)


def _located(request: Request, response: Response) -> Iterator[int]:
    origin = request.context.origin
    for name, url in response.headers:
        if name in (b"location", b"content-location"):
            target = url.removeprefix(b"%b://%b" % origin[:2]).removeprefix(origin.prefix)
            yield path_slot(_PATH.findall(target)[0])


class StepPurgeLayer(StepLayer[bool]):
    """Lets a composition's `purge` read the body and the steps."""

    key = "purge"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.route and place.route.purge) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        def noting(call: StepCall) -> Any:
            if (watch := _WATCH.get(call.state.request.context)) is not None:
                watch.scope, watch.degraded = call.state.scope, call.state.degraded
            return inner(call)

        return noting


def _has_purging_route(plan: Plan) -> bool:
    return any(route.purge or purges_its_path(route) for route in plan.config.routes)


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
            if (watch := _WATCH.get(request.context)) is None:
                return await inner(request)
            watch.writes += 1
            _record(request, watch)

            def ended(may_have_written: bool) -> set[int]:
                watch.writes -= not may_have_written
                return watch.slots() if may_have_written and watch.has_ended else set()

            return await attempt(request, ended)

        return lambda request: inner(request) if request.is_safe else write(request)


def _record(request: Request, watch: _Watch) -> None:
    """For whichever process undoes the write, or sends it again."""
    if (writes := WRITES.get(request.context)) is not None:
        writes.lease.record.purges = sorted(watch.slots())

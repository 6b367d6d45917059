"""A running gateway: the configuration in force, and the state that survives a reload."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gateway.cluster.redis import Redis
from gateway.config import Config
from gateway.config.route import RouteConfig
from gateway.http.routing import Route, Router, pattern
from gateway.layers.context import BuildContext, ReloadState
from gateway.layers.layer import DrillPhase
from gateway.server.asgi import AsgiHandler, Observer
from gateway.server.forwarded import RequestSanitizer
from gateway.server.limits import Limits
from gateway.telemetry.access import log_access
from gateway.telemetry.logs import hide_in_logs
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.requests import RecentRequests
from gateway.telemetry.tracing import Tracing, is_asked_for
from gateway.wiring.background import keep_running
from gateway.wiring.pacing import paced
from gateway.wiring.plan import Plan
from gateway.wiring.upstream import Connect, Upstream, identity
from gateway.writes.journal import Journal

log = logging.getLogger("gateway")

_FIXED_AT_START: dict[str, Callable[[Config], object]] = {
    "listen": lambda config: config.listen,
    "tls": lambda config: config.tls is None,
    "admin.listen": lambda config: config.admin and config.admin.listen,
    "admin.token": lambda config: config.admin and config.admin.token,
    "redis": lambda config: config.redis,
    "redis_may_evict": lambda config: config.redis_may_evict,
    "store": lambda config: config.store,
    "tracing": lambda config: config.tracing,
    "openapi": lambda config: config.openapi,
    "limits.websocket_message": lambda config: config.limits.websocket_message,
}


class Compiled(NamedTuple):
    build: BuildContext
    limits: Limits
    router: Router
    asgi: AsgiHandler


class Gateway:
    def __init__(
        self,
        config: Config,
        transports: Mapping[str, Connect] | None = None,
        drill: DrillPhase | None = None,
        planner: Callable[[Config, DrillPhase | None], Plan] = Plan,
        folder: Path | None = None,
    ) -> None:
        """`transports` replaces the transport of the upstreams that it names. Workers share `folder`."""
        self._folder = folder
        self._transports = transports or {}
        self._drill = drill
        self._planner = planner
        self.redis = Redis(config.redis.get_secret_value()) if config.redis else None
        self.metrics = Metrics() if config.admin else None
        self.requests = RecentRequests()
        self._tracing = Tracing() if config.tracing or (config.tracing is None and is_asked_for()) else None
        plan, build = self._compile_upstreams(config, ReloadState(None))
        self.compiled = self._assemble(plan, build, [_route(route, plan, build) for route in config.routes])
        self.started = False
        self.after_swap: Callable[[], None] = lambda: None
        """Called when a new configuration is in force, before it takes a request."""
        self.drain_ends: float | None = None
        """The loop's time by which `stop` must be done waiting. Without it, `stop` waits for up to `limits.drain`."""
        self._started_with = config
        self._journals: dict[Journal, asyncio.Task[object]] = {}
        self._changing = asyncio.Lock()

    @property
    def config(self) -> Config:
        return self.compiled.build.config

    @property
    def upstreams(self) -> Mapping[str, Upstream]:
        return self.compiled.build.upstreams

    @property
    def needs_restart(self) -> list[str]:
        """The keys that a reload has changed, and that only a restart applies."""
        return [key for key, read in _FIXED_AT_START.items() if read(self.config) != read(self._started_with)]

    async def start(self) -> None:
        async with self._changing:
            if not self.started:
                hide_in_logs(self.config.variables)
                await self._open_journals(self.compiled)
                await asyncio.gather(*(upstream.start() for upstream in self.upstreams.values()))
                self._sweep_journals()
                self.started = True

    async def apply(self, config: Config) -> None:
        """Swap the configuration in one step. Requests that have begun end on the old one."""
        async with self._changing:
            plan, build = self._compile_upstreams(config, ReloadState(self.compiled.build.state))
            compiled = self._assemble(plan, build, [_route(route, plan, build) async for route in paced(config.routes)])
            await self._open_journals(compiled)
            old, new = set(self.upstreams.values()), set(compiled.build.upstreams.values())
            for upstream in new - old:
                if upstream.name in self.upstreams:
                    upstream.inherit(self.upstreams[upstream.name])
            await asyncio.gather(*(upstream.start() for upstream in new - old))
            self.compiled = compiled
            hide_in_logs(config.variables)
            self.after_swap()
            self._sweep_journals()
            for upstream in old - new:
                upstream.stop()
            if fixed := self.needs_restart:
                log.warning("only a restart applies the change to %s", ", ".join(fixed))
            if self.metrics is not None:
                self.metrics.keep_only(config.upstreams, {route.name for route in config.routes})

    async def stop(self) -> None:
        async with self._changing:
            self.started = False
            now = asyncio.get_running_loop().time
            ends = self.drain_ends or now() + self.config.limits.drain
            for journal, sweeping in self._journals.items():
                sweeping.cancel()
                await journal.close(ends - now())  # requests that have begun to write go on to their end
            self._journals.clear()
            for upstream in self.upstreams.values():
                upstream.stop()
            if self.redis is not None:
                await self.redis.close()
            if self._tracing is not None:
                await asyncio.to_thread(self._tracing.flush)

    async def _open_journals(self, compiled: Compiled) -> None:
        for journal in compiled.build.journals:
            if journal not in self._journals:
                await journal.open()

    def _sweep_journals(self) -> None:
        """One that a reload has replaced stays open, since requests that began before that still use it."""
        for journal in self.compiled.build.journals:
            if journal not in self._journals:
                self._journals[journal] = keep_running("sweeping the journal of writes", journal.sweep)

    def _compile_upstreams(self, config: Config, state: ReloadState) -> tuple[Plan, BuildContext]:
        upstreams = {
            name: state.get(
                ("upstream", name),
                partial(Upstream, name, spec, config.limits, self._transports.get(name)),
                identity(spec, config.limits),
            )
            for name, spec in config.upstreams.items()
            if not spec.split
        }
        plan = self._planner(config, self._drill)
        build = BuildContext(config, upstreams, state, self.redis, self.metrics, self._tracing, folder=self._folder)
        # An upstream is built after those that it sends to.
        for name, _ in sorted(config.upstreams.items(), key=lambda pair: (bool(pair[1].split), bool(pair[1].mirror))):
            build.handlers[name] = plan.upstream(name).build(build)
        return plan, build

    def _assemble(self, plan: Plan, build: BuildContext, routes: list[Route]) -> Compiled:
        config, router = build.config, Router(routes)
        limits = Limits(**{field.name: getattr(config.limits, field.name) for field in fields(Limits)})
        observers: list[Observer] = [log_access] if config.access_log else []
        if self.metrics is not None:
            observers += [self.metrics.observe, self.requests.observe]
        if config.admin:
            self.requests.slow_after = config.admin.slow_request
        handler = plan.edge().build(replace(build, router=router), router.dispatch)
        return Compiled(
            build, limits, router, AsgiHandler(RequestSanitizer(limits, config.trusted_proxies), handler, observers)
        )


def _route(route: RouteConfig, plan: Plan, build: BuildContext) -> Route:
    if build.metrics is not None:
        build.metrics.route(route.name)
    conditions = route.match.conditions() if route.match else None
    handler, body_limit = plan.route(route).build(build), route.body_limit or build.config.limits.body
    services = plan.destinations.services(route)
    return Route(
        route.name,
        pattern(route.path),
        route.allowed,
        route.host,
        handler,
        route.guards,
        body_limit,
        conditions,
        services,
    )

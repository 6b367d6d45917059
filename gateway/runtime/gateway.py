"""A running gateway: the configuration in force, and the state that survives a reload."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from gateway.core.build import Build, Service
from gateway.core.layer import Mode
from gateway.http.messages import Handler
from gateway.http.pacing import paced
from gateway.http.routing import Route, Router, pattern
from gateway.model.destinations import Destinations
from gateway.model.live import Connect, Upstream, keep_upstream
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.stack import plan_for
from gateway.server.asgi import AsgiHandler, Observer
from gateway.server.forwarded import RequestSanitizer
from gateway.server.limits import Limits
from gateway.store.redis import Redis
from gateway.telemetry.access import log_access
from gateway.telemetry.logs import hide_in_logs
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.requests import RecentRequests
from gateway.telemetry.tracing import Tracing, is_asked_for

log = logging.getLogger("gateway")

_FIXED_AT_START: dict[str, Callable[[Config], object]] = {
    "listen": lambda config: config.listen,
    "tls": lambda config: config.tls is None,
    "admin.listen": lambda config: config.admin and config.admin.listen,
    "admin.token": lambda config: config.admin and config.admin.token,
    "redis": lambda config: config.redis,
    "cache_redis": lambda config: config.cache_redis,
    "redis_may_evict": lambda config: config.redis_may_evict,
    "store": lambda config: config.store,
    "tracing": lambda config: config.tracing,
    "openapi": lambda config: config.openapi,
    "limits.websocket_message": lambda config: config.limits.websocket_message,
}


class Compiled(NamedTuple):
    plan: Plan
    build: Build
    upstreams: Mapping[str, Upstream]
    limits: Limits
    router: Router
    asgi: AsgiHandler


class Gateway:
    def __init__(
        self,
        source: Config | Plan,
        transports: Mapping[str, Connect] | None = None,
        mode: Mode = "live",
        folder: Path | None = None,
    ) -> None:
        """A plan has its own mode. `transports` replaces those of the upstreams it names. Workers share `folder`."""
        plan = _planned(source, mode)
        config, is_live = plan.config, plan.mode == "live"
        self._transports = transports or {}
        self._extensions: dict[Hashable, Callable[[Plan, Build], None]] = {}
        is_traced = is_live and (config.tracing or (config.tracing is None and is_asked_for()))
        self.redis = Redis(config.redis.get_secret_value()) if is_live and config.redis else None
        self.metrics = Metrics() if is_live and config.admin else None
        self.requests = RecentRequests()
        for_cache = config.cache_redis or config.redis
        meanwhile = "the cache is not shared, and a response that can be purged only stands in for a failure"
        cache_redis = Redis(for_cache.get_secret_value(), meanwhile=meanwhile) if is_live and for_cache else None
        build = Build(self.redis, self.metrics, Tracing() if is_traced else None, folder, cache_redis)
        self._build_upstreams(plan, build)
        self.compiled = self._assemble(plan, build, self._build_router(plan, build))
        build.commit()
        self.started = False
        self.after_swap: Callable[[], None] = lambda: None
        """Called when a new configuration is in force, before it takes a request."""
        self.drain_ends: float | None = None
        """The loop's time by which `stop` must be done waiting. Without it, `stop` waits for up to `limits.drain`."""
        self._at_start = {key: read(config) for key, read in _FIXED_AT_START.items()}
        self._changing = asyncio.Lock()

    @property
    def config(self) -> Config:
        return self.compiled.plan.config

    @property
    def upstreams(self) -> Mapping[str, Upstream]:
        return self.compiled.upstreams

    @property
    def needs_restart(self) -> list[str]:
        """The keys that a reload has changed, and that only a restart applies."""
        return [key for key, read in _FIXED_AT_START.items() if read(self.config) != self._at_start[key]]

    async def start(self) -> None:
        async with self._changing:
            if not self.started:
                hide_in_logs(self.config.variables)
                await _start(list(self.compiled.build.services))
                self.started = True

    async def apply(self, source: Config | Plan) -> None:
        """Swap the configuration in one step. Requests that have begun end on the old one."""
        async with self._changing:
            old, build = self.compiled.build.services, self.compiled.build.successor()
            plan = _planned(source, self.compiled.plan.mode)
            config = plan.config
            async for section in paced(plan.sections):
                plan.facts(section)  # or else the first layer that asks about the whole file would work them all out
            async for _ in paced(self._building_upstreams(plan, build)):
                pass
            routes = [_route(route, plan, build) async for route in paced(config.routes)]
            compiled = self._assemble(plan, build, Router(routes))
            for extension in self._extensions.values():
                extension(plan, build)
            await _start([service for service in build.services if service not in old])
            self.compiled = compiled
            build.commit()
            hide_in_logs(config.variables)
            self.after_swap()
            if self.metrics is not None:
                self.metrics.keep_only(config.upstreams, {route.name for route in compiled.router.routes})
            for service in old.keys() - build.services.keys():
                await service.stop(0)
            if fixed := self.needs_restart:
                log.warning("only a restart applies the change to %s", ", ".join(fixed))

    async def extend(self, key: Hashable, extension: Callable[[Plan, Build], None]) -> None:
        """Have it build on the configuration in force, and on each later one, which it may refuse by raising."""
        async with self._changing:
            if key not in self._extensions:
                build = self.compiled.build
                old = set(build.services)
                extension(self.compiled.plan, build)
                await _start([service for service in build.services if self.started and service not in old])
                build.commit()
                self._extensions[key] = extension

    async def stop(self) -> None:
        async with self._changing:
            self.started = False
            build, now = self.compiled.build, asyncio.get_running_loop().time
            ends = self.drain_ends or now() + self.config.limits.drain
            # One that lasts may have requests to finish, which need the others.
            for service in sorted(build.services, key=build.services.__getitem__, reverse=True):
                await service.stop(ends - now())
            await build.tasks.stop()
            for redis in filter(None, (self.redis, build.cache_redis)):
                await redis.close()
            if build.tracing is not None:
                await asyncio.to_thread(build.tracing.flush)

    def _build_upstreams(self, plan: Plan, build: Build) -> None:
        for _ in self._building_upstreams(plan, build):
            pass

    def _building_upstreams(self, plan: Plan, build: Build) -> Iterator[None]:
        """Yields after each piece of the work."""
        config = plan.config
        for name, spec in config.upstreams.items():
            if not spec.split:
                keep_upstream(build, name, config, plan.mode, self._transports.get(name))
                yield
        # Each comes after those that it sends to.
        for name in sorted(config.upstreams, key=lambda name: len(plan.reached([name]))):
            build.handlers[name] = plan.upstream(name).build(build)
            yield

    def _build_router(self, plan: Plan, build: Build) -> Router:
        return Router([_route(route, plan, build) for route in plan.config.routes])

    def _assemble(self, plan: Plan, build: Build, router: Router) -> Compiled:
        own = [route for layer in plan.edge_layers for route in layer.routes(build)]
        config, build.router = plan.config, Router([*own, *router.routes]) if own else router
        limits = Limits(**{field.name: getattr(config.limits, field.name) for field in fields(Limits)})
        observers: list[Observer] = [log_access] if config.access_log and plan.mode == "live" else []
        if self.metrics is not None:
            for route in own:
                self.metrics.route(route.name)
            observers += [self.metrics.observe, self.requests.observe]
        if admin := config.admin:
            build.on_commit(lambda: setattr(self.requests, "slow_after", admin.slow_request))
        handler = plan.edge().build(build, build.router.dispatch)
        asgi = AsgiHandler(RequestSanitizer(limits, config.trusted_proxies), handler, observers)
        return Compiled(plan, build, {each.name: each for each in build.running(Upstream)}, limits, build.router, asgi)


def _planned(source: Config | Plan, mode: Mode) -> Plan:
    return source if isinstance(source, Plan) else plan_for(source, mode)


async def _start(services: Sequence[Service]) -> None:
    """If one cannot start, none is left running."""
    results = await asyncio.gather(*(service.start() for service in services), return_exceptions=True)
    if error := next(filter(None, results), None):
        await asyncio.gather(*(service.stop(0) for service in services))
        raise error


def _route(route: RouteConfig, plan: Plan, build: Build) -> Route:
    if build.metrics is not None:
        build.metrics.route(route.name)
    return route_to(plan.route(route).build(build), route, plan)


def route_to(handler: Handler, route: RouteConfig, plan: Plan) -> Route:
    return Route(
        route.name,
        pattern(route.path),
        route.allowed,
        route.host,
        handler,
        guards=plan.facts(route).guards,
        body_limit=route.body_limit or plan.config.limits.body,
        conditions=next(iter(plan.facts(route).conditions), None),
        services=plan.once(Destinations).services(route),
    )

"""`app.guards`: the dependency, and the layers of each route that has it, which follow the configuration in force."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastapi import FastAPI
from fastapi.dependencies.models import Dependant
from fastapi.routing import iter_route_contexts
from starlette.requests import HTTPConnection

from gateway.config.guards import check_guards, guarded_route
from gateway.core.build import Build
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.runtime.gateway import Gateway
from gateway.runtime.guards import VISIT, Guarded, build_guards


class Guards:
    """The dependency. It gives the caller's claims, or None if there are none."""

    def __init__(self, routes: "GuardedRoutes", keys: Mapping[str, Any]) -> None:
        self._routes, self.keys = routes, keys

    async def __call__(self, connection: HTTPConnection) -> dict[str, Any] | None:
        scope, gateway = connection.scope, self._routes.gateway
        # Only the first has the prefix of the router that a route is included by.
        route = scope.get("fastapi", {}).get("effective_route_context")
        guarded = await self._routes.layers(_Use.of(self, route if route and route.path_format else scope["route"]))
        request = await VISIT.get().admit(guarded, scope, gateway.compiled.asgi.sanitizer, gateway.config.limits.body)
        return request.claims


class _Use(NamedTuple):
    guards: Guards
    path: str
    methods: frozenset[str]

    @classmethod
    def of(cls, guards: Guards, route: Any) -> "_Use":
        return cls(guards, route.path_format, frozenset(getattr(route, "methods", None) or ["GET"]))

    def route(self, plan: Plan) -> RouteConfig:
        return guarded_route(plan, self.guards.keys, self.path, self.methods)


class GuardedRoutes:
    def __init__(self, gateway: Gateway, app: FastAPI) -> None:
        self.gateway, self._app = gateway, app
        self._built: dict[_Use, Guarded] = {}
        self.is_in_use = self._is_prepared = self.reads_body = False

    def guards(self, keys: Mapping[str, Any]) -> Guards:
        check_guards(self.gateway.config, keys)
        self.is_in_use, self._is_prepared = True, False
        return Guards(self, keys)

    async def prepare(self) -> None:
        """Build the layers of the routes that have been added. Raises ConfigError."""
        if self.is_in_use and not self._is_prepared:
            for use in self._uses():
                await self.layers(use)
            self._is_prepared = True

    async def layers(self, use: _Use) -> Guarded:
        def build_for(plan: Plan, build: Build) -> None:
            guarded = build_guards(plan, use.route(plan), build)
            build.on_commit(lambda: self._put(use, guarded))

        if use not in self._built:
            await self.gateway.extend(use, build_for)
        return self._built[use]

    def _put(self, use: _Use, guarded: Guarded) -> None:
        self._built[use] = guarded
        self.reads_body = any(each.reads_body for each in self._built.values())

    def routes(self) -> list[RouteConfig]:
        return [use.route(self.gateway.compiled.plan) for use in self._uses()]

    def _uses(self) -> Iterator[_Use]:
        for route in iter_route_contexts(self._app.routes) if self.is_in_use else ():
            if (dependant := getattr(route, "dependant", None)) and route.path_format:
                yield from (_Use.of(each, route) for each in dict.fromkeys(_guards_in(dependant)))


def _guards_in(dependant: Dependant) -> Iterator[Guards]:
    if isinstance(dependant.call, Guards):
        yield dependant.call
    for each in dependant.dependencies:
        yield from _guards_in(each)

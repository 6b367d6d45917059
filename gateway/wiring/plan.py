"""The layers that a configuration turns on, as one stack for each route, step, upstream and endpoint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gateway.config import Config
from gateway.config.destinations import Destinations
from gateway.config.route import RouteConfig
from gateway.config.step import StepConfig
from gateway.config.upstream import UpstreamConfig
from gateway.http.messages import Request
from gateway.layers import stack
from gateway.layers.context import BuildContext
from gateway.layers.layer import AnyLayer, DrillPhase, Node, Place
from gateway.layers.needs import CompositionNeeds, StepNeeds
from gateway.layers.route.compose import composition_needs
from gateway.layers.route.withhold import Sensitive
from gateway.layers.upstream.retry import RetryConfig
from gateway.layers.worst_case import Case, WorstCase, combined
from gateway.values.needs import Needs


@dataclass(frozen=True, slots=True)
class Stack:
    """Layers, the outermost first."""

    layers: Sequence[AnyLayer]

    def build(self, build: BuildContext, inner: Any = None) -> Any:
        """The handler. `inner` is needed only where the last layer does not respond by itself."""
        for layer in reversed(self.layers):
            inner = layer.wrap(inner, build)
        return inner

    def describe(self, parent: Node, request: Request) -> Node:
        for layer in self.layers:
            layer.describe(parent, request)
        return parent

    def worst_case(self, case: Case) -> WorstCase:
        worst = WorstCase()
        for layer in reversed(self.layers):
            worst = layer.worst_case(worst, case).failing_with(*layer.reasons)
        return worst

    def needs(self, wanted: Needs) -> StepNeeds:
        return self.layers[0].needs(wanted, Stack(self.layers[1:]).needs)

    def inside(self, kind: type[AnyLayer]) -> "Stack":
        """The layers that the layer of this kind wraps."""
        return Stack(self.layers[[type(layer) for layer in self.layers].index(kind) + 1 :])

    @property
    def innermost(self) -> "Stack":
        return Stack(self.layers[-1:])


@dataclass(frozen=True)
class Plan:
    config: Config
    drill: DrillPhase | None = None
    _needs: dict[int, CompositionNeeds] = field(default_factory=dict)

    @cached_property
    def guards_writes(self) -> bool:
        return any(route.guards_writes for route in self.config.routes)

    @cached_property
    def steps_that_read_the_key(self) -> set[tuple[str, str]]:
        """Each route and step whose headers are made from the client's Idempotency-Key."""
        return {
            (route.name, name)
            for route in self.config.routes
            for name, step in (route.compose or {}).items()
            if ("headers", "idempotency-key") in step.reads.get("headers", ())
        }

    @cached_property
    def matches_headers(self) -> bool:
        return any(route.match and route.match.headers for route in self.config.routes)

    @cached_property
    def destinations(self) -> Destinations:
        return Destinations(self.config)

    @cached_property
    def sensitive(self) -> Sensitive:
        return Sensitive(self.config, self.destinations)

    def edge(self) -> Stack:
        return self._stack(stack.EDGE, Place(self, "", self.config))

    def route(self, route: RouteConfig) -> Stack:
        return self._stack(stack.ROUTE, Place(self, route.name, route))

    def step(self, route: RouteConfig, name: str, step: StepConfig) -> Stack:
        return self._stack(stack.STEP, Place(self, name, step, route))

    def upstream(self, name: str) -> Stack:
        upstream = self.config.upstreams[name]
        return self._stack(stack.SPLIT if upstream.split else stack.UPSTREAM, Place(self, name, upstream))

    def retries(self, name: str) -> list[RetryConfig]:
        """The upstream's retry, or those of its sides."""
        return [side.retry for side in self.config.side_configs(name) if side.retry]

    def endpoint(self, name: str, upstream: UpstreamConfig) -> Stack:
        return self._stack(stack.ENDPOINT, Place(self, name, upstream))

    def worst_case(self, route: RouteConfig, *, method: str | None = None, retry_after: bool = False) -> WorstCase:
        """For one method, or the worst of all that the route takes. Time spent in the user's Python is not counted."""
        retries = self.retries(route.proxy.upstream) if route.proxy else ()
        methods = sorted(route.allowed or {"GET", "POST", *(each for retry in retries for each in retry.methods)})
        whole = Stack([*self.edge().layers, *self.route(route).layers])
        cases = [
            Case(each, methods, retry_after, route.deadline or math.inf)
            for each in ([method] if method else methods)
            if each == method or each != "HEAD" or "GET" not in methods
        ]
        return combined([whole.worst_case(case) for case in cases])

    def needs(self, route: RouteConfig) -> CompositionNeeds:
        """For one of the configuration's composed routes."""
        if id(route) not in self._needs:
            self._needs[id(route)] = composition_needs(self, route)
        return self._needs[id(route)]

    def _stack(self, kinds: Sequence[type[AnyLayer]], place: Place) -> Stack:
        layers = [kind(place, settings) for kind in kinds if (settings := kind.read(place)) is not None]
        for layer in layers[:-1]:
            if layer.is_innermost:
                raise TypeError(f"{type(layers[-1]).__name__} must be listed before {type(layer).__name__}")
        if self.drill is not None:
            layers = [kept for layer in layers if (kept := layer.in_drill(self.drill))]
        return Stack(layers)

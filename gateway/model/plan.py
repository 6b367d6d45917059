"""The layers that a configuration turns on, as one stack for each route, step, upstream and endpoint."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, cast

from gateway.core.build import Build
from gateway.core.layer import Facts, H, Layer, Mode, Node, Problem, S
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepHandler
from gateway.core.worst_case import Case, WorstCase, combined
from gateway.http.messages import Handler, Request
from gateway.http.routing import Route
from gateway.model.live import Upstream, live_upstream
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.model.upstream import UpstreamConfig
from gateway.openapi.bundle import Json
from gateway.values.needs import Needs

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Place:
    """The part of the configuration that a stack is built for: the whole file, a route, a step or an upstream."""

    plan: "Plan"
    name: str
    section: Any
    route: RouteConfig | None = None
    """The route that a step belongs to."""


class PlacedLayer(Layer[S, H, Place]):
    is_always_on: ClassVar[bool] = False
    """Whether no key turns it on or off. Its settings are then True."""

    @classmethod
    def read(cls, place: Place) -> S | None:
        """Its settings at this place. With None it is off, and is left out of the stack."""
        settings = cls.is_always_on or getattr(place.section, cls.key)
        is_off = settings is False or (not settings and isinstance(settings, tuple | dict))
        return None if is_off else cast(S, settings)

    @property
    def plan(self) -> "Plan":
        return self.place.plan

    @property
    def config(self) -> Config:
        return self.place.plan.config


AnyLayer: TypeAlias = PlacedLayer[Any, Any]


class EdgeLayer(PlacedLayer[S, Handler]):
    def routes(self, build: Build) -> Iterable[Route]:
        """Routes of its own, which are served beside the configured ones."""
        return ()

    def add_paths(self, paths: Json, security_schemes: Json) -> None:
        """Add those routes to the OpenAPI document."""


class RouteLayer(PlacedLayer[S, Handler]):
    @property
    def route(self) -> RouteConfig:
        return cast(RouteConfig, self.place.section)


class StepLayer(PlacedLayer[S, StepHandler]):
    @property
    def step(self) -> StepConfig:
        return cast(StepConfig, self.place.section)

    @property
    def route(self) -> RouteConfig:
        return cast(RouteConfig, self.place.route)


class UpstreamLayer(PlacedLayer[S, Handler]):
    """A layer of an upstream, or of its endpoints."""

    @property
    def upstream(self) -> UpstreamConfig:
        return cast(UpstreamConfig, self.place.section)

    def live(self, build: Build) -> Upstream:
        return live_upstream(build, self.place.name)


@dataclass(frozen=True, slots=True)
class Stack:
    """Layers, the outermost first."""

    layers: Sequence[AnyLayer]

    def build(self, build: Build, inner: Any = None) -> Any:
        """The handler. `inner` is needed only where the last layer does not respond by itself."""
        for layer in reversed(self.layers):
            inner = layer.wrap(inner, build)
        return inner

    def describe(self, parent: Node, request: Request) -> Node:
        for layer in self.layers:
            request = layer.describe(parent, request) or request
        return parent

    def worst_case(self, case: Case) -> WorstCase:
        worst = WorstCase()
        for layer in reversed(self.layers):
            worst = layer.worst_case(worst, case).failing_with(*layer.fails_with(case))
        return worst

    def needs(self, wanted: Needs) -> StepNeeds:
        return self.layers[0].needs(wanted, Stack(self.layers[1:]).needs)

    def inside(self, kind: type[AnyLayer]) -> "Stack":
        """The layers that the layer of this kind wraps."""
        return Stack(self.layers[[type(layer) for layer in self.layers].index(kind) + 1 :])


Kinds: TypeAlias = Sequence[type[AnyLayer]]


class Order(NamedTuple):
    """The kinds of layer at each level, the outermost first."""

    edge: Kinds
    route: Kinds
    step: Kinds
    split: Kinds
    upstream: Kinds
    endpoint: Kinds


class Plan:
    def __init__(self, config: Config, order: Order, mode: Mode = "live") -> None:
        self.config, self.order, self.mode = config, order, mode
        self._found: dict[object, tuple[object, Any]] = {}

    def once(self, find: Callable[..., T], *section: object) -> T:
        """`find(plan, *section)`, worked out once. This is how a feature learns something of the whole file."""
        key = (find, *map(_identity, section)) if section else find
        if (found := self._found.get(key)) is None:
            found = self._found[key] = (section, find(self, *section))  # holding the section keeps its id its own
        return cast(T, found[1])

    def edge(self) -> Stack:
        return self.once(Plan._edge)

    def _edge(self) -> Stack:
        """Its layers read every route, and each route's worst case needs it."""
        return self._stack(self.order.edge, Place(self, "", self.config))

    @property
    def edge_layers(self) -> list[EdgeLayer[Any]]:
        return [layer for layer in self.edge().layers if isinstance(layer, EdgeLayer)]

    def route(self, route: RouteConfig) -> Stack:
        return self._stack(self.order.route, Place(self, route.name, route))

    def step(self, route: RouteConfig, name: str, step: StepConfig) -> Stack:
        return self._stack(self.order.step, Place(self, name, step, route))

    def upstream(self, name: str) -> Stack:
        upstream = self.config.upstreams[name]
        return self._stack(self.order.split if upstream.split else self.order.upstream, Place(self, name, upstream))

    def endpoint(self, name: str, upstream: UpstreamConfig) -> Stack:
        return self._stack(self.order.endpoint, Place(self, name, upstream))

    def declaring(self, method: str, section: Config | RouteConfig | str) -> Iterator[AnyLayer]:
        """The layers that override the method, in any mode: of the edge, a route and its steps, or an upstream."""
        order = self.once(_having, method)
        if isinstance(section, RouteConfig):
            yield from _layers(order.route, Place(self, section.name, section))
            for name, step in (section.compose or {}).items():
                yield from _layers(order.step, Place(self, name, step, section))
        elif isinstance(section, str):
            upstream = self.config.upstreams[section]
            kinds = order.split if upstream.split else [*order.upstream, *order.endpoint]
            yield from _layers(kinds, Place(self, section, upstream))
        else:
            yield from _layers(order.edge, Place(self, "", section))

    def problems(self, section: Config | RouteConfig | str, method: str = "problems") -> Iterator[Problem]:
        """What its layers' `problems` or `ignored` find, with keys that start from the section."""
        for layer in self.declaring(method, section):
            place = ("compose", layer.place.name) if layer.place.route else ()
            yield from (((*place, *keys), message) for keys, message in getattr(layer, method)())

    def callers(self, upstream: str) -> list[tuple[RouteConfig, float | None]]:
        """The routes that may call it, each with the timeout that it puts in place of the upstream's."""
        return self.once(_callers).get(upstream, [])

    def longest_attempt(self, upstream: str) -> float:
        own = self.config.upstreams[upstream].timeout or math.inf
        return max([own, *(timeout for _, timeout in self.callers(upstream) if timeout)])

    def facts(self, section: Config | RouteConfig | str) -> Facts:
        return self.once(_facts, section)

    @property
    def sections(self) -> list[Config | RouteConfig | str]:
        return [self.config, *self.config.routes, *self.config.upstreams]

    @cached_property
    def everywhere(self) -> Facts:
        """The facts of the whole file."""
        parts = list(map(self.facts, self.sections))
        return Facts.of_all(parts)._replace(templates={(): set().union(*(part.reads for part in parts))})

    def reached(self, upstreams: Iterable[str]) -> list[str]:
        """These upstreams, and all that may get their calls in turn."""
        found = list(dict.fromkeys(upstreams))
        for name in found:
            found += [each for each in self.facts(name).upstreams if each not in found]
        return found

    def worst_case(self, route: RouteConfig, *, method: str | None = None, retry_after: bool = False) -> WorstCase:
        """For one method, or the worst of all that the route takes. Time spent in the user's Python is not counted."""
        sides = self.config.side_configs(route.proxy.upstream) if route.proxy else ()
        retried = (each for side in sides if side.retry for each in side.retry.methods)
        methods = sorted(route.allowed or {"GET", "POST", *retried})
        whole = Stack([*self.edge().layers, *self.route(route).layers])
        cases = [
            Case(each, methods, retry_after, route.deadline or math.inf)
            for each in ([method] if method else methods)
            if each == method or each != "HEAD" or "GET" not in methods
        ]
        return combined([whole.worst_case(case) for case in cases])

    def _stack(self, kinds: Kinds, place: Place) -> Stack:
        layers = _layers(kinds, place)
        for layer in layers[:-1]:
            if layer.is_innermost:
                raise TypeError(f"{type(layers[-1]).__name__} must be listed before {type(layer).__name__}")
        return Stack([kept for layer in layers if (kept := layer.in_mode(self.mode))])


def _identity(section: object) -> object:
    return section if isinstance(section, str) else id(section)


def _layers(kinds: Kinds, place: Place) -> list[AnyLayer]:
    return [kind(place, settings) for kind in kinds if (settings := kind.read(place)) is not None]


def _callers(plan: Plan) -> dict[str, list[tuple[RouteConfig, float | None]]]:
    found: dict[str, list[tuple[RouteConfig, float | None]]] = {}
    upstreams = plan.config.upstreams
    for route in plan.config.routes:
        calls = [(name, route.proxy.timeout) for name in plan.facts(route).upstreams] if route.proxy else []
        for step in (route.compose or {}).values():
            calls += [
                (name, step.timeout) for name in (upstreams if step.python else (step.upstream, step.secondary)) if name
            ]
        for name, timeout in calls:
            for each in (name, *(upstreams[name].split or ())):
                found.setdefault(each, []).append((route, timeout))
    return found


def _having(plan: Plan, method: str) -> Order:
    """The kinds that override the method."""
    inherited = getattr(Layer, method)
    return Order(*([kind for kind in kinds if getattr(kind, method) is not inherited] for kinds in plan.order))


def _facts(plan: Plan, section: Config | RouteConfig | str) -> Facts:
    return Facts.of_all([layer.facts() for layer in plan.declaring("facts", section)])

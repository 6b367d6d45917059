"""Which routes and branches the tests reach. Layers say what their branches are, and this watches each from outside."""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gateway.core.build import Build
from gateway.core.layer import Branch
from gateway.http.messages import Handler, Request, Response
from gateway.model.plan import AnyLayer, Place, PlacedLayer, Plan, RouteLayer, Stack
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.runtime.stack import plan_for

AnyHandler = Callable[[Any], Awaitable[Any]]


class Unreached(NamedTuple):
    kind: str
    """`route`, `guard`, `fallback`, `undo` or `error`."""
    route: str
    what: str


class CoveredPlan(Plan):
    def __init__(self, config: Config) -> None:
        super().__init__(config, plan_for(config).order, "stubbed")
        self.hits: set[tuple[int, str]] = set()
        """A route's id, and the label of one of its branches or nothing for the route itself."""
        self.entered: dict[str, RouteConfig] = {}
        """By name, the routes that requests took last."""

    def route(self, route: RouteConfig) -> Stack:
        return Stack([_Entered(Place(self, route.name, route), self), *self._watched(route, super().route(route))])

    def step(self, route: RouteConfig, name: str, step: StepConfig) -> Stack:
        return Stack(list(self._watched(route, super().step(route, name, step))))

    def _watched(self, route: RouteConfig, stack: Stack) -> Iterator[AnyLayer]:
        for layer in stack.layers:
            if branches := {_label(layer, each): each for each in layer.branches() if each.kind != "undo"}:
                watch = _Watch(branches, lambda label: self.hits.add((id(route), label)))
                yield from (_Outside(layer.place, watch), layer, _Inside(layer.place, watch))
            else:
                yield layer

    def note_call(self, call: Request) -> None:
        if route := self.entered.get(call.context.route):
            branches = self.once(_branches, route).items()
            self.hits |= {(id(route), label) for label, each in branches if each.kind == "undo" and each.when(call)}

    def unreached(self) -> Iterator[Unreached]:
        """A route that no test reached stands for its branches too."""
        for route in self.config.routes:
            if (id(route), "") not in self.hits:
                yield Unreached("route", route.name, "")
                continue
            for label, branch in self.once(_branches, route).items():
                if (id(route), label) not in self.hits:
                    yield Unreached(branch.kind, route.name, label)


def _label(layer: AnyLayer, branch: Branch) -> str:
    return f"{branch.name} of step {layer.place.name}" if layer.place.route else branch.name


def _branches(plan: Plan, route: RouteConfig) -> dict[str, Branch]:
    stacks = [plan.route(route), *(plan.step(route, *step) for step in (route.compose or {}).items())]
    return {_label(layer, each): each for stack in stacks for layer in stack.layers for each in layer.branches()}


class _Entered(RouteLayer[CoveredPlan]):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        def entered(request: Request) -> Awaitable[Response]:
            self.settings.hits.add((id(self.route), ""))
            self.settings.entered[self.route.name] = self.route
            return inner(request)

        return entered


@dataclass
class _Passage:
    """What one request did inside a layer."""

    went_in: bool = False
    failure: Exception | None = None


@dataclass
class _Watch:
    branches: dict[str, Branch]
    reach: Callable[[str], None]
    passage: ContextVar[_Passage | None] = field(default_factory=lambda: ContextVar("passage", default=None))

    def note(self, kind: str, event: object) -> None:
        for label, branch in self.branches.items():
            if branch.kind == kind and branch.when(event):
                self.reach(label)


class _Outside(PlacedLayer[_Watch, AnyHandler]):
    def wrap(self, inner: AnyHandler, build: Build) -> AnyHandler:
        watch = self.settings

        async def watched(given: Any) -> Any:
            watch.passage.set(passage := _Passage())
            try:
                result = await inner(given)
            except Exception as error:
                if passage.failure is None:
                    watch.note("guard", error)
                raise
            if not passage.went_in:
                watch.note("guard", result)
            if passage.failure is not None:
                watch.note("fallback", passage.failure)
            watch.note("error", given)
            return result

        return watched


class _Inside(PlacedLayer[_Watch, AnyHandler]):
    def wrap(self, inner: AnyHandler, build: Build) -> AnyHandler:
        async def watched(given: Any) -> Any:
            passage = self.settings.passage.get() or _Passage()
            passage.went_in = True
            try:
                return await inner(given)
            except Exception as error:
                passage.failure = error
                raise

        return watched

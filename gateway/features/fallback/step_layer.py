"""A step's `fallback` and `tolerate`: the value of a step whose call failed."""

from collections.abc import Callable
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.step import Recovery
from gateway.features.python.config import PythonConfig
from gateway.features.python.layer import builder_for, builder_needs, written_as
from gateway.http.messages import Request
from gateway.model.plan import Place, StepLayer
from gateway.resilience import Fallback
from gateway.values.needs import Needs


def recovery_for(layer: StepLayer[Any], build: Build) -> Recovery:
    step = layer.step
    fallback = builder_for(step.fallback, step.inputs, layer.config, build) if step.optional else None
    return Recovery(fallback, is_list=step.each is not None)


class StepFallbackLayer(StepLayer[bool]):
    key = "fallback"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.section.optional or place.section.tolerate) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        recovery = recovery_for(self, build)
        # One call may serve several items of a list, so `each` is given the error, and renders the fallback for each.
        substitute = (lambda error, call: error) if recovery.is_list else recovery.value
        return Fallback(substitute, when=lambda error, call: recovery.covers(error)).wrap(inner)

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        return inner(wanted).reading(builder_needs(self.step.fallback, self.step.inputs, wanted))

    def describe(self, parent: Node, request: Request) -> None:
        if self.step.tolerate:
            parent.values["tolerate"] = ["4xx"] if len(self.step.tolerate) == 100 else list(self.step.tolerate)
        if self.step.optional:
            parent.add("fallback", {"value": written_as(self.step.fallback)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if isinstance(self.step.fallback, PythonConfig):
            inner = inner._replace(runs_python=True)
        return inner.covered() if self.step.optional else inner

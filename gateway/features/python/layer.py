"""`python`: a function of the user's as a step, a step's fallback or a route's response."""

import math
from collections.abc import Callable, Collection
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.needs import StepNeeds
from gateway.core.python import reference_to
from gateway.core.steps import CompositionState, StepCall, StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.parts import NOTHING, Shape
from gateway.features.compose.step import Builder, from_template
from gateway.features.python.config import PythonConfig
from gateway.features.python.functions import from_function
from gateway.http.errors import UpstreamTimeout
from gateway.http.messages import Request
from gateway.http.reasons import FAILURE_REASONS
from gateway.model.plan import StepLayer
from gateway.model.root import Config
from gateway.resilience.deadline import enforce_deadline, time_left
from gateway.resilience.timeout import Countdown
from gateway.templates.expression import Scope
from gateway.templates.template import Template
from gateway.values.needs import DECODED, Needs, of_field, union

DEFAULT_TIMEOUT = 10.0
"""Seconds for a function that the file gives no time of its own."""
GRACE = 0.1
"""Seconds past the deadline for a fallback or response function that starts at it, because a step ran out of time."""


def builder_for(written: Any, inputs: Collection[str], config: Config, build: Build) -> Builder:
    """Compile a `fallback` or a `response`, which is a template or a function."""
    if not isinstance(written, PythonConfig):
        return from_template(Template(written))
    function = from_function(written.python, inputs, build.handler, config.limits.part)

    async def timed(state: CompositionState, scope: Scope, reason: str | None) -> Any:
        with Countdown(DEFAULT_TIMEOUT if time_left() == math.inf else None, _timed_out):
            return await function(state, scope, reason)

    return enforce_deadline(timed, GRACE)


def _timed_out() -> UpstreamTimeout:
    return UpstreamTimeout("A function timed out.")


def builder_needs(written: Any, inputs: Collection[str], wanted: Needs) -> Needs:
    return _function_needs(inputs) if isinstance(written, PythonConfig) else Template(written).needs(wanted)


def _function_needs(inputs: Collection[str]) -> Needs:
    """A function gets ordinary dicts and lists."""
    steps = union(*(of_field(name, DECODED) for name in inputs))
    return of_field("steps", steps) | of_field("body", DECODED) | of_field("item", DECODED)


def written_as(written: Any) -> Any:
    """A `fallback` or a `response`, as `explain` shows it."""
    return reference_to(written.python) if isinstance(written, PythonConfig) else written


class PythonLayer(StepLayer[Callable[..., Any]]):
    key = "python"
    off_in = ()
    is_innermost = True
    reasons = FAILURE_REASONS  # the function may call any upstream

    @property
    def _timeout(self) -> float:
        """A deadline is not enough by itself, since a step with `wait` outlives it."""
        return self.step.timeout or max(DEFAULT_TIMEOUT, self.route.deadline or 0)

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        step = self.step
        function = from_function(self.settings, step.inputs, build.handler, self.config.limits.part)
        shape = Shape(step.pick, merged=self.route.merges and step.into is True)
        timeout = None if self.plan.mode == "record" else self._timeout

        async def compute(call: StepCall) -> Any:
            with Countdown(timeout, _timed_out):
                value = await function(call.state, call.scope, None)
            return NOTHING if value is None else shape.apply(value, call.scope)

        return compute

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        return StepNeeds(_function_needs(self.step.inputs) | Shape(self.step.pick, merged=False).scope_needs(wanted))

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("python", {"function": reference_to(self.settings), "timeout": duration_text(self._timeout)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return WorstCase(seconds=self._timeout, runs_python=True)

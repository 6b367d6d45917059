"""A step's `require`: refuses the request on what the step returned, before any step that needs it starts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import Branch, Facts, Node, Problem
from gateway.core.needs import StepNeeds
from gateway.core.steps import CompositionState, StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.parts import NOTHING, status_and_headers
from gateway.features.compose.step import SKIPPED
from gateway.features.require.changes import step_require_changes
from gateway.features.require.config import RequirementConfig
from gateway.features.require.layer import RequireLayer, Requirements
from gateway.http.errors import BadBody
from gateway.http.messages import SAFE, Handler, Request
from gateway.model.plan import Place, StepLayer
from gateway.model.step import StepConfig
from gateway.templates.scope import reads_name
from gateway.templates.template import Template
from gateway.values.needs import Needs


def _before(steps: Mapping[str, StepConfig], name: str, inputs: Callable[[StepConfig], Any]) -> set[str]:
    """The steps that lead to this one, however indirectly."""
    found = [name]
    for each in found:
        found += [other for other in inputs(steps[each]) if other in steps and other not in found]
    return set(found[1:])


def _data_inputs(step: StepConfig) -> set[str]:
    reads = (read for key, reads in step.reads.items() if key not in ("needs", "undo") for read in reads)
    return {read[1] for read in reads if read[:1] in (("steps",), ("responses",)) and read[1:]}


class StepRequireLayer(StepLayer[tuple[RequirementConfig, ...]]):
    """It is outside the step's cache, so it judges a stored value for each caller, and outside all that covers."""

    key = "require"
    changes = staticmethod(step_require_changes)

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        name, requirements = self.place.name, Requirements(self.settings)
        sources = {name} | _before(self.route.compose or {}, name, _data_inputs)
        reads = [Template(each.that).reads for each in self.settings]
        reads_response = reads_name(self.step.reads.get("require", ()), "responses")
        fields_read = [{read[1] for read in each if read[:1] == ("steps",) and read[2:]} for each in reads]

        async def required(call: StepCall) -> Any:
            value = await inner(call)
            _refuse_substitutes(call.state, sources)
            if value is SKIPPED:
                return value
            steps = {**call.scope["steps"], name: None if value is NOTHING else value}
            scope = {**call.scope, "steps": steps}
            if reads_response:
                scope["responses"] = {**scope["responses"], name: call.response and status_and_headers(call.response)}
            for index, names in enumerate(fields_read):
                # Without this, `!steps.user.banned` would hold for a user who was not found.
                if any(steps[each] is None for each in names) or not requirements.holds(index, scope):
                    raise requirements.refusal(index, scope)
            return value

        return required

    def problems(self) -> Iterator[Problem]:
        name, step, route, steps = self.place.name, self.step, self.route, self.route.compose or {}
        for key in ("fallback", "stale"):
            if step.optional if key == "fallback" else step.stale:
                yield (key,), f"`require` judges only what the upstream says now, so it cannot use `{key}`; remove it"
        if route.fallback:
            message = "the route's `fallback` would answer a caller whom this has not let in"
            yield (self.key,), f"{message}; give the route `fallback: false`, and its other steps their own"
        if route.cache and route.cache.stale_if_error:
            message = "the route's `cache.stale_if_error` would answer a caller whom this may now refuse"
            yield (self.key,), f"{message}; remove it, and give the other steps `stale`"
        earlier = _before(steps, name, lambda each: each.inputs)
        for other, each in steps.items():
            may_write = each.writes or (each.python is not None and not (route.allowed or SAFE) <= SAFE)
            is_ordered = other in (name, *earlier) or name in _before(steps, other, lambda each: each.inputs)
            if may_write and not is_ordered:
                yield (self.key,), f"the step {other} may write before this has refused; give it `needs: {name}`"

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        scope = Requirements(self.settings).needs()
        return inner(wanted | scope.field("steps").field(self.place.name)).reading(scope)

    def branches(self) -> list[Branch]:
        return [Branch("guard", self.key)]

    def describe(self, parent: Node, request: Request) -> None:
        for requirement in self.settings:
            parent.add_section(self.key, requirement)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner._replace(refusals=inner.refusals | {each.status for each in self.settings})


def _refuse_substitutes(state: CompositionState, sources: set[str]) -> None:
    """A secondary upstream's answer is as good as the first one's. A fallback, an old value or a part is not."""
    substitutes = {mark.name for mark in state.degraded if mark.source != "secondary"} | state.incomplete
    if unsure := sorted(substitutes & sources):
        failure = BadBody("The request could not be checked, because an upstream's answer is missing or incomplete.")
        failure.note = f"`require` depends on {', '.join(unsure)}, which has no whole and current value"
        raise failure


class StepGuardsLayer(RequireLayer):
    """Before any step runs, refuses a request in which an upstream could find other values than their conditions do."""

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        """Each step reports its own."""
        return iter(())

    @classmethod
    def read(cls, place: Place) -> tuple[RequirementConfig, ...] | None:
        return tuple(each for step in (place.section.compose or {}).values() for each in step.require) or None

    def facts(self) -> Facts:
        """A guard is the same on two routes only if it asks the same of the same call."""
        guards = {
            f"require of step {name}": (step.require, step.when, step.upstream, step.path, step.query, step.body)
            for name, step in (self.route.compose or {}).items()
            if step.require
        }
        return Facts(guards=guards)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return self.checking(inner, judges=False)

    def branches(self) -> list[Branch]:
        return []

    def describe(self, parent: Node, request: Request) -> None:
        """Each step shows its own."""

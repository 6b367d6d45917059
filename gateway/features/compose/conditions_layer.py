"""`when` skips a step unless a condition holds. `fail_when` takes a 2xx for a failure, as GraphQL's `errors` needs."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.features.compose.parts import NOTHING, with_body
from gateway.features.compose.step import SKIPPED, Recovery
from gateway.features.fallback.layer import recovery_for
from gateway.http.errors import BadBody
from gateway.http.messages import Request
from gateway.model.plan import Place, StepLayer
from gateway.templates.comparing import is_true
from gateway.templates.expression import BadValue, Scope
from gateway.templates.url import whole_expression
from gateway.values.needs import SIZED, Needs


class WhenLayer(StepLayer[bool]):
    key = "when"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.section.condition or place.section.inputs) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        step, recovery = self.step, recovery_for(self, build)
        run = self._minding(step.inputs, inner, recovery) if step.inputs else inner
        if step.condition is None:
            return run
        condition = whole_expression(step.condition)

        async def conditional(call: StepCall) -> Any:
            try:
                holds = is_true(condition.evaluate(call.scope))
            except BadValue as error:  # as when it meets a null, because its input fell back
                return await recovery.whole_step(call, error)
            return await run(call) if holds else SKIPPED

        # A condition on an incomplete list cannot be trusted when it is false either.
        inputs = [name for name in step.inputs if any(read[1:2] == (name,) for read in condition.reads)]
        return self._minding(inputs, conditional, recovery) if inputs else conditional

    def _minding(self, inputs: Collection[str], inner: StepHandler, recovery: Recovery) -> StepHandler:
        """If one of these inputs is incomplete, so is the step's value, and a step that writes fails."""
        writes = self.step.writes

        def minding(call: StepCall) -> Awaitable[Any]:
            if call.state.incomplete and (refusal := call.state.refusal_to_write(inputs)):
                call.state.incomplete.add(call.step)
                if writes:
                    return recovery.whole_step(call, refusal)
            return inner(call)

        return minding

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        when = self.step.condition
        return inner(wanted).reading(whole_expression(when).needs(SIZED)) if when else inner(wanted)

    def describe(self, parent: Node, request: Request) -> None:
        if self.step.condition:
            parent.values["when"] = self.step.condition


def scope_with_response(call: StepCall) -> Scope:
    assert call.response is not None
    body = None if call.response.value is NOTHING else call.response.value
    return {**call.scope, "response": with_body(call.response, body)}


class FailWhenLayer(StepLayer[str]):
    """It is outside the upstream's retry and breaker, since one client's bad query must not cut off the others."""

    key = "fail_when"

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        condition = whole_expression(self.settings)

        async def checked(call: StepCall) -> Any:
            value = await inner(call)
            try:
                has_failed = is_true(condition.evaluate(scope_with_response(call)))
            except BadValue as error:
                raise error.as_failure() from None
            if has_failed:
                raise BadBody("The upstream's response reports a failure.")
            return value

        return checked

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        return inner(wanted).reading(whole_expression(self.settings).needs(SIZED))

    def describe(self, parent: Node, request: Request) -> None:
        parent.add(self.key, {"condition": self.settings})

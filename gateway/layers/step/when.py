"""Whether a step runs. `when` skips it unless a condition holds, and a write fails if an input is incomplete."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from gateway.compose.state import StepCall, StepHandler
from gateway.compose.step import SKIPPED, Recovery
from gateway.http.messages import Request
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, Place, StepLayer
from gateway.layers.needs import StepNeeds
from gateway.layers.step.fallback import recovery_for
from gateway.templates.expression import BadValue, is_true
from gateway.templates.url import whole_expression
from gateway.values.needs import KEPT, OPENED, Needs


class WhenLayer(StepLayer[bool]):
    key = "when"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.section.when or place.section.inputs) or None

    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        step, recovery = self.step, recovery_for(self, build)
        run = self._minding(step.inputs, inner, recovery) if step.inputs else inner
        if step.when is None:
            return run
        condition = whole_expression(step.when)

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
        when = self.step.when
        return inner(wanted).reading(whole_expression(when).needs(OPENED | KEPT)) if when else inner(wanted)

    def describe(self, parent: Node, request: Request) -> None:
        if self.step.when:
            parent.values["when"] = self.step.when

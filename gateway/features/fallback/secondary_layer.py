"""`secondary`: when the step's call fails, makes the same call to another upstream."""

from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call_layer import request_template
from gateway.features.fallback.wait_layer import Slow
from gateway.http.errors import FAILURES, may_repeat, reason_of
from gateway.http.messages import Request
from gateway.model.plan import Stack, StepLayer
from gateway.resilience import Fallback, discard


class SecondaryLayer(StepLayer[str]):
    key = "secondary"

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        secondary, template = self._secondary.build(build), request_template(self)

        def covers(error: Exception, call: StepCall) -> bool:
            return not isinstance(error, Slow) and may_repeat(error, template.request_of(call))

        async def fail_over(error: Exception, call: StepCall) -> Any:
            request = replace(template.request_of(call), tried=[])
            again = StepCall(call.state, call.scope, call.step, request, keys=call.keys)
            try:
                value = await secondary(again)
            except FAILURES as second:
                discard(second)
                raise error from None
            finally:
                call.response = again.response
            call.degrade(reason_of(error), "secondary")
            return value

        return Fallback(fail_over, on=FAILURES, when=covers).wrap(inner)

    @property
    def _secondary(self) -> Stack:
        """The layers inside this one, pointed at the secondary. Its responses are not stored."""
        step = self.step.model_copy(update={"upstream": self.settings, "stale": None, "cache": None})
        return self.plan.step(self.route, self.place.name, step).inside(SecondaryLayer)

    def describe(self, parent: Node, request: Request) -> None:
        self._secondary.describe(parent.add("secondary"), request)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """When both fail, the client is told the first failure."""
        return inner.or_else(self._secondary.worst_case(case), case.is_safe)._replace(reasons=inner.reasons)

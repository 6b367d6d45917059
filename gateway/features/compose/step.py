"""A compiled step, and how it gets a value when its call has failed."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from gateway.core.steps import CompositionState, StepCall, StepHandler
from gateway.features.compose.call import Answered, NotNow, Tolerated
from gateway.features.compose.parts import NOTHING
from gateway.http.errors import ClientError, GatewayError, drop_tracebacks, reason_of
from gateway.templates.expression import Scope
from gateway.templates.template import Template

log = logging.getLogger("gateway.compose")

SKIPPED: Any = object()
"""The value of a step that `when` skipped. Not even its `into` key is in the response."""

Builder: TypeAlias = Callable[[CompositionState, Scope, str | None], Awaitable[Any]]
"""Makes a value from a scope. A fallback's builder is also given the reason."""


def from_template(template: Template) -> Builder:
    async def build(state: CompositionState, scope: Scope, reason: str | None) -> Any:
        return template.render(scope)

    return build


@dataclass(frozen=True)
class Recovery:
    fallback: Builder | None
    is_list: bool
    """With `each`, the fallback is the value of one item, and not of the step."""

    def covers(self, error: Exception) -> bool:
        if isinstance(error, NotNow):
            return error.is_tolerated or self.fallback is not None
        return isinstance(error, Tolerated) or (
            self.fallback is not None and not isinstance(error, Answered | ClientError)
        )

    async def value(self, error: Exception, call: StepCall) -> Any:
        """The value of a call that ended in an error that this covers."""
        if self.fallback is None:
            if isinstance(error, NotNow):  # unlike after a 404, there is a value, and it is missing
                call.incomplete(error.reason)
            drop_tracebacks(error)
            return NOTHING
        return await self.fallback(call.state, call.scope, self._mark_degraded(error, call))

    async def whole_step(self, call: StepCall, error: Exception) -> Any:
        """The value of a step that failed before it made any call. Raises the error if the step is required."""
        if not self.covers(error):
            raise error
        if not self.is_list:
            return await self.value(error, call)
        call.incomplete(self._mark_degraded(error, call), "fallback")
        return []

    def _mark_degraded(self, error: Exception, call: StepCall) -> str:
        reason = "bad_status" if isinstance(error, Tolerated) else reason_of(error)
        if reason == "internal":
            log.error("step %s failed", call.step, exc_info=error)
        elif isinstance(error, GatewayError) and error.note:
            log.warning("step %s failed: %s", call.step, error.note)
        drop_tracebacks(error)
        call.degrade(reason, "fallback")
        return reason


@dataclass(frozen=True)
class Step:
    name: str
    upstream: str | None
    handler: StepHandler
    inputs: tuple[str, ...]
    into: str | bool
    """A key to nest the value under, True to merge it, or False to leave it out of the response."""
    optional: bool
    is_guard: bool = False

"""`wait`: a slow optional step gives its stale value or fallback early, while its call goes on in the background."""

import asyncio
from typing import Any, Self

from gateway.core.build import Build
from gateway.core.layer import Mode, Node
from gateway.core.steps import StepCall, StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.http.errors import UpstreamError, UpstreamTimeout
from gateway.http.messages import Request
from gateway.http.reasons import Reason
from gateway.model.plan import StepLayer
from gateway.resilience import Rejected
from gateway.resilience.deadline import ignore_deadline
from gateway.resilience.timeout import Countdown

MAX_OVERDUE = 20
"""The step stops calling at this many overdue calls with no response in between. A default breaker needs as many."""


class Slow(UpstreamError):
    """The step stopped waiting. It always has a fallback, so no client gets this as an error."""

    kind = Reason("slow", 504, "The step stopped waiting.")

    def __init__(self, pending: asyncio.Task[Any] | None = None) -> None:
        super().__init__()
        self.pending = pending
        """The call that goes on, if one was made."""


class WaitLayer(StepLayer[float]):
    key = "wait"

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return _Waiting(ignore_deadline(inner), self.settings).call

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("wait", {"for": duration_text(self.settings)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if self.settings >= (limit := min(inner.seconds, case.deadline)):
            message = f"the step ends within {duration_text(limit)} anyway, so `wait` never applies"
            inner = inner.warning("unused_wait", (*case.keys, "wait"), message, f"set it below {duration_text(limit)}")
        return inner._replace(step_seconds=self.settings)

    def in_mode(self, mode: Mode) -> Self | None:
        return None if mode in ("record", "fetch") else self


class _Waiting:
    """One step's calls, across requests."""

    def __init__(self, inner: StepHandler, seconds: float) -> None:
        self._inner = inner
        self._seconds = seconds
        self._responses = 0
        self._overdue: set[asyncio.Task[Any]] = set()
        """The overdue calls that began after the latest response. An upstream with only a slow tail has few."""

    async def call(self, call: StepCall) -> Any:
        seconds = self._time_left(call)
        if seconds <= 0 or len(self._overdue) >= MAX_OVERDUE:
            raise Slow
        responses, task = self._responses, asyncio.ensure_future(self._inner(call))
        task.add_done_callback(self._ended)
        try:
            with Countdown(seconds, lambda: Slow(task)):
                return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            raise
        except Slow:
            if task.done():
                return task.result()
            if responses == self._responses:
                self._overdue.add(task)
            call.state.request.context.outlived_by(task)
            raise

    def _time_left(self, call: StepCall) -> float:
        """All the calls of a step with `each` or `secondary` share one wait."""
        now, waits = asyncio.get_running_loop().time(), call.state.waits
        if call.step not in waits:
            waits[call.step] = now + self._seconds
            return self._seconds
        return waits[call.step] - now

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._overdue.discard(task)
        if not task.cancelled() and not isinstance(task.exception(), UpstreamTimeout | Rejected):
            self._responses += 1
            self._overdue.clear()

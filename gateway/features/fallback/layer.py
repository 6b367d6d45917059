"""A route's `fallback` is a fixed response, or on a proxy the same request sent to a secondary upstream.

A step's `fallback` and `tolerate` give it a value when its call fails. Its `secondary` calls another upstream.
With `wait`, a slow optional step gives its stale value or fallback early, while its call goes on in the background.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Branch, Facts, Node, Problem
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call_layer import CallLayer, request_template
from gateway.features.compose.step import Recovery
from gateway.features.fallback.changes import fallback_changes
from gateway.features.fallback.config import FallbackConfig
from gateway.features.python.config import PythonConfig
from gateway.features.python.layer import builder_for, builder_needs, written_as
from gateway.http.context import Degraded
from gateway.http.errors import FAILURES, UpstreamError, UpstreamTimeout, drop_tracebacks, may_repeat, reason_of
from gateway.http.messages import SAFE, Handler, Request, Response
from gateway.http.reasons import Reason
from gateway.model.plan import Place, RouteLayer, Stack, StepLayer
from gateway.model.styles import styles_of
from gateway.resilience import Fallback, Rejected, discard
from gateway.resilience.deadline import ignore_deadline
from gateway.resilience.timeout import Countdown
from gateway.values.needs import Needs

MAX_OVERDUE = 20
"""The step stops calling at this many overdue calls with no response in between. A default breaker needs as many."""


class RouteFallbackLayer(RouteLayer[FallbackConfig]):
    key = "fallback"
    changes = staticmethod(fallback_changes)

    def facts(self) -> Facts:
        return Facts(self.settings.templates(self.key), upstreams=[*filter(None, [self.settings.upstream])])

    def branches(self) -> list[Branch]:
        return [Branch("fallback", self.key)]

    def wrap(self, inner: Handler, build: Build) -> Handler:
        part, is_secondary = self.route.part, self.settings.upstream is not None
        substitute = ignore_deadline(self._secondary.build(build)) if is_secondary else self.settings.handler()

        def covers(error: Exception, request: Request) -> bool:
            if request.context.outcome.covered:  # it has already fallen back
                return False
            if is_secondary:
                return may_repeat(error, request, self.settings.methods)
            return self._covers(request.method)

        async def fall_back(error: Exception, request: Request) -> Response:
            context = request.context
            mark = Degraded(context.outcome.step or part, reason_of(error), "secondary" if is_secondary else "fallback")
            context.outcome.step, context.outcome.covered = None, (context.outcome.upstream,)
            drop_tracebacks(error)
            response = await substitute(request)
            context.outcome.degraded = (mark,)
            return response

        return Fallback(fall_back, on=FAILURES, when=covers).wrap(inner)

    def problems(self) -> Iterator[Problem]:
        if self.route.allowed and (stray := sorted(set(self.settings.methods) - self.route.allowed)):
            yield (self.key, "methods"), f"the route does not take {', '.join(stray)}; remove it here"

    def ignored(self) -> Iterator[Problem]:
        if not (self.settings.methods or self.settings.upstream or any(map(self._covers, self.route.allowed or SAFE))):
            message = "a fallback covers only reads, since it would hide that a write failed"
            yield (self.key,), f"{message}; name the writes in its `methods`, or remove it"

    def _covers(self, method: str) -> bool:
        return method in SAFE or method in self.settings.methods or self.route.only_reads

    @property
    def _secondary(self) -> Stack:
        """The route's own proxy, pointed at the secondary. It has its own timeout, outside the route's deadline."""
        assert self.route.proxy is not None
        proxy = self.route.proxy.model_copy(update={"upstream": self.settings.upstream})
        return Stack(self.plan.route(self.route.model_copy(update={"proxy": proxy, "fallback": None})).layers[-1:])

    def describe(self, parent: Node, request: Request) -> None:
        if self.settings.upstream is None:
            parent.add("fallback", {"status": self.settings.status, "body": self.settings.body})
        else:
            (proxy,) = self._secondary.describe(Node(""), request).children
            parent.add("fallback").children = proxy.children

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if self.settings.upstream is None:
            return inner.covered() if self._covers(case.method) else inner
        secondary = self._secondary.worst_case(case._replace(deadline=math.inf, keys=("fallback",)))
        return inner.or_else(secondary, self._covers(case.method))._replace(
            critical_path=inner.critical_path + secondary.critical_path,
            overrun_seconds=inner.overrun_seconds + secondary.seconds,
        )


def recovery_for(layer: StepLayer[Any], build: Build) -> Recovery:
    step = layer.step
    fallback = builder_for(step.fallback, step.inputs, layer.config, build) if step.optional else None
    return Recovery(fallback, is_list=step.each is not None)


class StepFallbackLayer(StepLayer[bool]):
    key = "fallback"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.section.optional or place.section.tolerate) or None

    def branches(self) -> list[Branch]:
        return [Branch("fallback", self.key if self.step.optional else "tolerate")]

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


class SecondaryLayer(StepLayer[str]):
    key = "secondary"

    def branches(self) -> list[Branch]:
        return [Branch("fallback", self.key)]

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        secondary, template = self._secondary.build(build), request_template(self)
        call_layer = next(each for each in self._secondary.layers if isinstance(each, CallLayer))
        target = self.step.method, self.step.path or "/"
        is_written_alike = styles_of(self, *target) == styles_of(call_layer, *target)

        def covers(error: Exception, call: StepCall) -> bool:
            return not isinstance(error, Slow) and may_repeat(error, template.request_of(call))

        async def fail_over(error: Exception, call: StepCall) -> Any:
            request = replace(template.request_of(call), tried=[]) if is_written_alike else None
            again = StepCall(call.state, call.scope, call.step, request, keys=call.keys)
            try:
                value = await secondary(again)
            except FAILURES as second:
                discard(second)
                raise error from None
            finally:
                call.response, reason = again.response, reason_of(error)
                del error  # its traceback may keep this frame
            call.degrade(reason, "secondary")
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


class Slow(UpstreamError):
    """The step stopped waiting. It always has a fallback, so no client gets this as an error."""

    kind = Reason("slow", 504, "The step stopped waiting.")

    def __init__(self, pending: asyncio.Task[Any] | None = None) -> None:
        super().__init__()
        self.pending = pending
        """The call that goes on, if one was made."""


class WaitLayer(StepLayer[float]):
    key = "wait"
    off_in = ("record", "fetch")

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return _Waiting(ignore_deadline(inner), self.settings).call

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("wait", {"for": duration_text(self.settings)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if self.settings >= (limit := min(inner.seconds, case.deadline)):
            message = f"the step ends within {duration_text(limit)} anyway, so `wait` never applies"
            inner = inner.warning("unused_wait", (*case.keys, "wait"), message, f"set it below {duration_text(limit)}")
        return inner._replace(step_seconds=self.settings)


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
            if not task.done():
                if call.on_give_up is not None:
                    call.on_give_up()
                if responses == self._responses:
                    self._overdue.add(task)
                call.state.request.context.outlived_by(task)
                raise
        return task.result()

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

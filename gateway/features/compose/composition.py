"""A composed route: run the steps, then build the response from their values."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from gateway.core.steps import CompositionState, StepCall
from gateway.features.compose.call import Answered
from gateway.features.compose.graph import Failed, Graph, Run
from gateway.features.compose.parts import NOTHING, read_content, status_and_headers
from gateway.features.compose.step import SKIPPED, Builder, Step
from gateway.features.python.client import UpstreamFailure
from gateway.http.context import StepTime
from gateway.http.errors import BadBody, GatewayError, reason_of
from gateway.http.messages import ALWAYS_FORWARDED, Request, Response, whole, without
from gateway.http.reuse import REUSE, restricted
from gateway.templates.expression import BadValue
from gateway.templates.needs import Read
from gateway.templates.scope import reads_content, reads_name, scope_builder
from gateway.templates.template import HeaderTemplates, Template
from gateway.values import encode
from gateway.values.partial import PartialDecoder
from gateway.values.size import encoded_size

_WORTH_TRIMMING = 2**20
_RELAYED = frozenset({b"content-type", b"content-language", b"www-authenticate", b"retry-after"})
_THE_GATEWAYS_OWN = frozenset({b"accept", b"origin", b"user-agent"})
"""Parts often vary by these, but the client's reach them only if the route forwards them."""


def rank(steps: Sequence[Step]) -> list[Step]:
    """The order in which failures count: guards, required steps as written, then optional ones, each after its inputs.

    So a caller whom a step's `require` refuses learns nothing from another step's 4xx.
    """
    named = {step.name: step for step in steps}
    ranked: dict[str, Step] = {}

    def place(step: Step) -> None:
        if step.name not in ranked:
            for name in step.inputs:
                place(named[name])
            ranked[step.name] = step

    for step in sorted(steps, key=lambda step: (not step.is_guard, step.optional)):
        place(step)
    return list(ranked.values())


def _checked_status(status: object) -> int:
    if type(status) is not int or not 200 <= status <= 599:
        raise GatewayError("The route's status template did not give a status.")
    return status


@dataclass
class Composition:
    steps: Sequence[Step]
    reads: Collection[Read]
    response: Builder | None
    status: Template | None
    """None is 200."""
    headers: HeaderTemplates | None
    forward_headers: Iterable[str]
    body_decoder: PartialDecoder
    body_limit: int
    response_limit: int
    runs_python: bool

    def __post_init__(self) -> None:
        self._ranked = rank(self.steps)
        ranks = {step.name: number for number, step in enumerate(self._ranked)}
        self._graph = Graph([[ranks[name] for name in step.inputs] for step in self._ranked])
        self._scope = scope_builder(self.reads)
        self._reads_body = reads_content(self.reads)
        self._reads_responses = reads_name(self.reads, "responses")
        self._forwarded = ALWAYS_FORWARDED | {name.lower().encode() for name in self.forward_headers}

    async def respond(self, request: Request) -> Response:
        forwarded = [pair for pair in request.headers if pair[0] in self._forwarded]
        state = CompositionState(request, self._scope(request), forwarded)
        if self._reads_body:
            state.scope.update(await read_content(request, self.body_limit, self.body_decoder))
        outcome = request.context.outcome
        state.scope["steps"], state.scope["responses"] = {}, {}
        values: dict[str, Any] = {}
        response: Response | None = None
        times = outcome.steps = []
        degraded = outcome.stand_ins = state.degraded

        async def job(number: int) -> None:
            nonlocal response, state, values
            step, scope = self._ranked[number], state.scope
            times.append(timed := StepTime(step.name, perf_counter()))
            try:
                value = await step.handler(call := StepCall(state, scope, step.name))
            except Exception as error:
                timed.ended = perf_counter()
                timed.failure = "client_error" if isinstance(error, Answered) else reason_of(error)
                raise
            timed.ended = perf_counter()
            if self._reads_responses:
                scope["responses"][step.name] = call.response and status_and_headers(call.response)
            scope["steps"][step.name] = None if value is NOTHING or value is SKIPPED else value
            values[step.name] = None if value is NOTHING else value
            # The last step renders the response and frees the parts, while they are still in the CPU's caches.
            if len(values) == len(self.steps) and not self.runs_python:
                response = await self._response(state, values)
                del state, values

        if failed := await Run(self._graph, job, len(self.steps)).finish():
            if len(values) == len(self.steps):  # the response failed, and not the step that rendered it
                raise failed.take()
            return self._within_its_parts(request, self._failure(request, failed))
        if response is None:
            response = await self._response(state, values)
        outcome.is_complete = True
        if degraded:
            marks = sorted(degraded)
            marked = [(mark, step.upstream) for step in self.steps for mark in marks if mark.name == step.name]
            outcome.degraded = tuple(mark for mark, _ in marked)
            outcome.covered = tuple({upstream for _, upstream in marked})
        return response if REUSE.get(request.context) is None else self._within_its_parts(request, response)

    async def _response(self, state: CompositionState, values: dict[str, Any]) -> Response:
        try:
            value = self._merged(values) if self.response is None else await self.response(state, state.scope, None)
            body = self._encoded(value, state)
            response = whole(200 if self.status is None else _checked_status(self.status.render(state.scope)), body)
            if self.headers is not None:
                response.headers = without(response.headers, self.headers.names) + self.headers.render(state.scope)
        except BadValue as error:
            raise error.as_failure() from None
        return response

    def _within_its_parts(self, request: Request, response: Response) -> Response:
        """No cache may do with the whole what it could not do with a part."""
        if (reuse := REUSE.get(request.context)) is not None:
            vary = reuse.vary - (_THE_GATEWAYS_OWN - self._forwarded)
            response.headers = restricted(response.headers, reuse._replace(vary=vary))
        return response

    def _encoded(self, body: Any, state: CompositionState) -> bytes:
        """A response that repeats its parts may be far larger than they are, so it is measured before it is encoded."""
        limit = self.response_limit
        may_exceed = state.repeats * state.request.context.memory.reserved > limit
        if (may_exceed and encoded_size(body) > limit) or len(data := encode(body)) > limit:
            raise BadBody(f"The composed response is larger than {limit} bytes.")
        # The encoder leaves up to half as much again allocated, which `limits.buffers` would not count.
        return data if len(data) < _WORTH_TRIMMING else bytes(memoryview(data))

    def _merged(self, values: dict[str, Any]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for step in self.steps:
            value = values[step.name]
            if value is SKIPPED or step.into is False:
                continue
            if step.into is not True:
                merged[step.into] = value
            elif isinstance(value, dict):
                merged.update(value)
            elif value is not None:
                raise BadBody(f"The fallback of {step.name} is not an object, so it cannot be merged.")
        return merged

    def _failure(self, request: Request, failed: Failed) -> Response:
        step, context = self._ranked[failed.rank], request.context
        context.outcome.step = step.name
        context.outcome.upstream = failed.error.upstream if isinstance(failed.error, UpstreamFailure) else step.upstream
        if not isinstance(failed.error, Answered):
            raise failed.error.as_failure() if isinstance(failed.error, BadValue) else failed.take()
        refusal = failed.error.response
        return Response(refusal.status, [pair for pair in refusal.headers if pair[0] in _RELAYED], refusal.body)

"""`undo`: the call that takes a step's write back, if the request then fails.

On a route with `undo` or `idempotency` the layer is on for every step that writes. It lets the write run to its own
timeout when the step is cancelled, by the deadline or another step's failure, so that its outcome is known.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from gateway.compose.call import call_headers
from gateway.compose.parts import NOTHING
from gateway.compose.state import StepCall, StepHandler
from gateway.http.errors import FAILURES, BadStatus, GatewayError, may_repeat, reason_of
from gateway.http.messages import SAFE, Handler, Request, without
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, Place, StepLayer
from gateway.layers.needs import StepNeeds
from gateway.layers.step.fail_when import scope_with_response
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience import Retry, discard
from gateway.resilience.deadline import ignore_deadline
from gateway.schema.types import (
    Count,
    Duration,
    HeaderName,
    HeaderValue,
    JsonTemplate,
    Many,
    Method,
    PathTemplate,
    Section,
    default,
)
from gateway.templates.bodies import BodyTemplate, form_body, json_body
from gateway.templates.expression import Read
from gateway.templates.template import HeaderTemplates
from gateway.templates.url import UrlTemplate
from gateway.values.needs import Needs, union

log = logging.getLogger("gateway.writes")

_NOT_CARRIED_OUT = (408, 429, 503)


class UndoConfig(Section):
    """A call to the same upstream that takes the step's write back. Its templates can read the step's own value."""

    method: Method = "DELETE"
    """The method."""
    path: PathTemplate
    """The path, with templates."""
    query: dict[str, Any] = default({})
    """Parameters by name."""
    headers: dict[HeaderName, HeaderValue | None] = default({})
    """Headers to send, beside the step's own."""
    body: JsonTemplate = None
    """A JSON body to send."""
    form: dict[str, Any] | None = None
    """A form to send."""
    timeout: Duration = default("5s")
    """For one attempt. The route's deadline does not apply."""
    attempts: Annotated[Count, Field(le=10)] = 5
    """Attempts in all, after waits of 0.5, 1, 2 s and so on. A POST that may have arrived is not sent again."""
    tolerate: Many[Annotated[int, Field(ge=400, le=499)]] = ()
    """4xx statuses that mean that there is nothing left to undo. For a DELETE, 404 and 410 always do."""

    def templates(self) -> tuple[UrlTemplate, HeaderTemplates, BodyTemplate | None]:
        body = form_body(self.form) if self.form is not None else None if self.body is None else json_body(self.body)
        return UrlTemplate(self.path, self.query), HeaderTemplates(self.headers), body

    @property
    def reads(self) -> set[Read]:
        return {read for template in self.templates() if template for read in template.reads}

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.method in SAFE:
            raise ValueError(f"{self.method} changes nothing, so it cannot undo a write")
        if self.body is not None and self.form is not None:
            raise ValueError("an undo sends only one of `body` and `form`")
        self.templates()
        return self


class UndoLayer(StepLayer[bool]):
    key = "undo"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        step = place.section
        return bool(place.route and place.route.guards_writes and step.writes) or None

    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        step = self.step
        # An undo goes to the side of a split that took the write, whichever side the split would choose by then.
        sides = build.config.sides(step.upstream) if step.upstream else []
        undos = {side: _Undo(step.undo, side, build.handler(side)) for side in sides} if step.undo else {}

        async def write(call: StepCall) -> Any:
            value = error = None
            try:
                return (value := await inner(call))
            except Exception as failure:
                error = failure
                raise
            finally:
                writes = call.state.request.context.writes
                if writes and call.request and (written := writes.of(call.request)):
                    written.step = call.step
                    written.undo = undos[written.upstream].prepare(call, value, error) if undos else None

        async def shielded(call: StepCall) -> Any:
            if (writes := call.state.request.context.writes) is None:
                return await inner(call)
            writes.calls.add(task := asyncio.ensure_future(ignore_deadline(write)(call)))
            task.add_done_callback(_ignore_outcome)  # the step may be gone by then
            return await asyncio.shield(task)

        return shielded

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        templates = self.step.undo.templates() if self.step.undo else ()
        scope = union(*(template.needs() for template in templates if template))
        return inner(wanted | scope.field("steps").field(self.place.name)).reading(scope)

    def describe(self, parent: Node, request: Request) -> None:
        if undo := self.step.undo:
            parent.add(self.key, undo.model_dump(mode="json", include={"method", "path", "timeout", "attempts"}))

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if (undo := self.step.undo) is None or self.step.upstream is None:
            return inner
        one = self.plan.upstream(self.step.upstream).worst_case(Case(undo.method, [undo.method], timeout=undo.timeout))
        return inner._replace(calls=inner.calls + undo.attempts * one.calls)


def _ignore_outcome(task: asyncio.Future[Any]) -> None:
    if not task.cancelled():
        task.exception()


class _Undo:
    def __init__(self, config: UndoConfig, name: str, upstream: Handler) -> None:
        self._config = config
        self._name = name
        self._upstream = upstream
        self._url, self._headers, self._body = config.templates()
        self._gone = {*config.tolerate, *((404, 410) if config.method == "DELETE" else ())}
        retry = Retry(on_result=lambda outcome: outcome is None, attempts=config.attempts, delay=0.5, budget=False)
        self._send = retry.wrap(self._attempt)

    def prepare(self, call: StepCall, value: Any, error: Exception | None) -> Callable[[], Awaitable[bool]]:
        """`error` is what the step made of a response that the upstream meant as a success."""

        async def undo() -> bool:
            try:
                if error is not None:
                    raise error
                return bool(await self._send(self._request(call, value)))
            except Exception as failure:
                cause = getattr(failure, "note", "") or reason_of(failure)
                log.error("step %s of request %s cannot be undone: %s", call.step, call.state.request.request_id, cause)
                return False

        return undo

    def _request(self, call: StepCall, value: Any) -> Request:
        context, sent, config = call.state.request.context, call.request, self._config
        assert sent is not None and context.writes is not None
        scope = dict(scope_with_response(call))
        scope["steps"] = scope["steps"] | {call.step: None if value is NOTHING else value}
        scope["responses"] = scope["responses"] | {call.step: scope["response"]}
        own = without(sent.headers, {b"content-type", b"idempotency-key", b"if-match", b"if-none-match"})
        headers = without(
            call_headers(own, "json", self._body.content_type if self._body else None), self._headers.names
        )
        body = self._body.render(scope) if self._body else None if config.method == "DELETE" else b""
        alone = replace(context, writes=None, buffers=None)
        request = Request(
            config.method,
            *self._url.render(scope),
            headers + self._headers.render(scope),
            body,
            alone,
            timeout=config.timeout,
            step=call.step,
        )
        if request.header("idempotency-key") is None:
            request.headers.append((b"idempotency-key", context.writes.key_for(self._name, request)))
        return request

    async def _attempt(self, request: Request) -> bool | None:
        """Whether it is undone, or None to try again."""
        try:
            response = await self._upstream(replace(request, tried=[]))
        except (*FAILURES, GatewayError) as error:
            discard(error)
            is_refused = isinstance(error, BadStatus) and error.response.status in _NOT_CARRIED_OUT
            return None if is_refused or may_repeat(error, request) else False
        response.close()
        return None if response.status in _NOT_CARRIED_OUT else response.status < 300 or response.status in self._gone

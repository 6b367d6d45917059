"""`undo`: the call that takes a step's write back, if the request then fails.

On a route that records its writes the layer is on for every step that writes. It lets the write run to its own
timeout when the step is cancelled, by the deadline or another step's failure, so that its outcome is known.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call import call_headers
from gateway.features.compose.conditions_layer import scope_with_response
from gateway.features.compose.parts import NOTHING, PartReader, with_body
from gateway.features.writes.log import WRITES, WriteLog
from gateway.http.errors import FAILURES, GatewayError, reason_of
from gateway.http.messages import IDEMPOTENT, TRANSIENT, Handler, Request, Response, without
from gateway.model.plan import Place, StepLayer
from gateway.model.step import StepConfig
from gateway.resilience import Retry, discard
from gateway.resilience.deadline import ignore_deadline
from gateway.templates.comparing import is_true
from gateway.templates.expression import BadValue, Scope
from gateway.templates.template import Template, expressions_in
from gateway.templates.url import whole_expression
from gateway.values.needs import DECODED, Needs, union
from gateway.values.partial import partial_decoder

log = logging.getLogger("gateway.writes")


class UndoLayer(StepLayer[bool]):
    key = "undo"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        step = place.section
        return bool(place.route and place.route.guards_writes and step.writes) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        step = self.step
        # An undo goes to the side of a split that took the write, whichever side the split would choose by then.
        sides = self.config.sides(step.upstream) if step.upstream else []
        reader = PartReader(self.config.limits.part, partial_decoder(DECODED), True, step.format)
        undos = {side: _Undo(step, self.place.name, build.handler(side), reader) for side in sides if step.undo}

        async def write(call: StepCall) -> Any:
            value = error = None
            try:
                return (value := await inner(call))
            except Exception as failure:
                error = failure
                raise
            finally:
                writes = WRITES.get(call.state.request.context)
                if writes and call.request and (written := writes.of(call.request)):
                    written.step, written.may_stay = call.step, step.may_stay
                    written.undo = undos[written.upstream].prepare(call, value, error) if undos else None

        async def shielded(call: StepCall) -> Any:
            if (writes := WRITES.get(call.state.request.context)) is None:
                return await inner(call)
            writes.calls.add(task := asyncio.ensure_future(ignore_deadline(write)(call)))
            task.add_done_callback(_ignore_outcome)  # the step may be gone by then
            return await asyncio.shield(task)

        return shielded

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        templates = self.step.undo.templates() if self.step.undo else ()
        scope = union(*(template.needs() for template in templates if template))
        own = scope.field("steps").field(self.place.name)
        needs = inner(wanted | (own.item if self.step.batch else own)).reading(scope)
        condition = Template(self.step.undo and self.step.undo.fail_when).needs(DECODED)
        return needs._replace(scope=needs.scope | condition.without("response"))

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
    def __init__(self, step: StepConfig, name: str, upstream: Handler, reader: PartReader) -> None:
        assert step.undo is not None
        self._config = config = step.undo
        self._upstream = upstream
        self._url, self._headers, self._body = config.templates()
        condition = config.fail_when if "fail_when" in config.model_fields_set else step.fail_when
        self._fail_when = whole_expression(condition) if condition else None
        self._reader = reader
        own = {("steps", name), ("responses", name), ("response", "body"), ("response", "headers")}
        written = expressions_in([config.path, config.query, config.headers, config.body, config.form])
        self._references = [each for each in written if any(read[:2] in own for read in each.reads)]
        """What names the write to the upstream."""
        retry = Retry(on_result=lambda outcome: outcome is None, attempts=config.attempts, delay=0.5, budget=False)
        self._send = retry.wrap(self._attempt)

    def prepare(self, call: StepCall, value: Any, error: Exception | None) -> Callable[[], Awaitable[bool]]:
        """`error` is what the step made of a response that the upstream meant as a success."""

        async def undo() -> bool:
            try:
                if error is not None:
                    raise error
                scope = self._scope(call, value)
                return bool(await self._send(self._request(call, scope), scope))
            except Exception as failure:
                cause = getattr(failure, "note", "") or reason_of(failure)
                log.error("step %s of request %s cannot be undone: %s", call.step, call.state.request.request_id, cause)
                return False

        return undo

    def _scope(self, call: StepCall, value: Any) -> Scope:
        scope = dict(scope_with_response(call))
        if call.keys is not None:
            scope["keys"], value = list(call.keys.values()), list(value.values())
        scope["steps"] = scope["steps"] | {call.step: None if value is NOTHING else value}
        scope["responses"] = scope["responses"] | {call.step: scope["response"]}
        if self._references and all(each.evaluate(scope) in (None, []) for each in self._references):
            raise BadValue(self._references[0], "has no value, so the undo would name nothing")
        return scope

    def _request(self, call: StepCall, scope: Scope) -> Request:
        context, sent, config = call.state.request.context, call.request, self._config
        writes, apart = WRITES.get(context), context.fork()
        assert sent is not None and writes is not None
        WRITES.set(apart, WriteLog(is_undo=True))
        own = without(sent.headers, {b"content-type", b"idempotency-key", b"if-match", b"if-none-match"})
        headers = call_headers(own, self._reader.format, self._body.content_type if self._body else None)
        request = Request(
            config.method,
            *self._url.render(scope),
            without(headers, self._headers.names) + self._headers.render(scope),
            self._body.render(scope) if self._body else None if config.method == "DELETE" else b"",
            apart,
            timeout=config.timeout,
            reader=self._reader.read if self._fail_when else None,
            step=call.step,
        )
        if request.header("idempotency-key") is None:
            key = writes.key_for("", replace(request, step=f"{call.step} undo"))
            request.headers.append((b"idempotency-key", key))
        return request

    async def _attempt(self, request: Request, scope: Scope) -> bool | None:
        """Whether it is undone, or None to try again."""
        attempts = WRITES.get(request.context)
        assert attempts is not None
        try:
            response = await self._upstream(replace(request, tried=[]))
        except (*FAILURES, GatewayError) as error:
            discard(error)
            return None if request.method in IDEMPOTENT or not attempts.having("in_doubt", "written") else False
        response.close()
        if response.status in TRANSIENT:
            return None
        if response.status < 300:
            return not self._reports_failure(response, scope)
        # A first 404 more likely means a wrong path than a write that has gone by itself.
        is_gone = response.status == 410 or (response.status == 404 and attempts.having("in_doubt"))
        return response.status in self._config.tolerate or bool(request.method == "DELETE" and is_gone)

    def _reports_failure(self, response: Response, scope: Scope) -> bool:
        if self._fail_when is None or response.value is NOTHING:
            return False
        return is_true(self._fail_when.evaluate({**scope, "response": with_body(response, response.value)}))

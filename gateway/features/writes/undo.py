"""Builds a write's undo from its response. All that this takes can be stored, so it needs no route."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.features.compose.parts import NOTHING, PartReader, Shape, with_body
from gateway.features.each.config import BatchConfig
from gateway.features.each.lists import Index
from gateway.features.writes.calls import Call, Credentials, fields_of, parameters_of, text_of, texts_of
from gateway.features.writes.config import UndoConfig
from gateway.features.writes.record import Pending
from gateway.features.writes.vault import Kept, Vault
from gateway.http.errors import BadBody, detail_of
from gateway.http.messages import Headers, Response, without
from gateway.templates.comparing import is_true
from gateway.templates.expression import BadValue, Scope, expression
from gateway.templates.needs import Read
from gateway.templates.scope import reads_name
from gateway.templates.template import Template, expressions_in
from gateway.templates.url import whole_expression
from gateway.values import decode, encode
from gateway.values.needs import DECODED
from gateway.values.partial import ResponseDecoder

FAILED: Any = object()
"""In place of the value of a step that failed after its write was answered with a success."""

_DECODER = ResponseDecoder(lambda: DECODED)
_KEY = b"idempotency-key"
_OF_THE_WRITE = frozenset({b"content-type", _KEY, b"if-match", b"if-none-match"})


class StepSettings(Struct, omit_defaults=True):
    """Those that a step's undo depends on, as the configuration writes them."""

    name: str
    undo: dict[str, Any]
    undo_fails_when: str | None
    format: str
    fail_when: str | None = None
    pick: dict[str, str] | None = None
    batch: dict[str, Any] | None = None


class Undo(Struct, omit_defaults=True):
    call: Call
    tolerate: list[int] = []
    format: str = "json"
    fail_when: str | None = None
    scope: Raw = Raw(b"{}")
    """What `fail_when` reads."""

    def reports_failure(self, response: Response) -> bool:
        if self.fail_when is None or (body := response.value) is NOTHING:
            return False
        scope = decode(bytes(self.scope)) | {"response": with_body(response, body)}
        return is_true(whole_expression(self.fail_when).evaluate(scope))


class Resend(Struct, omit_defaults=True):
    """A write, and what its undo is built from once it has been answered."""

    call: Call
    step: Raw = Raw(b"null")
    """Its StepSettings, if it has an undo."""
    scope: Raw = Raw(b"{}")
    undo_key: str = ""

    @property
    def credentials(self) -> Credentials:
        """Those of its caller's that the write has, or that its undo reads."""
        scope = decode(bytes(self.scope))
        read = [(name, str(value)) for part in ("headers", "query") for name, value in scope.get(part, {}).items()]
        cookies = [("cookie", f"{name}={value}") for name, value in scope.get("cookies", {}).items()]
        return Credentials(self.call.fields + fields_of([*parameters_of(self.call.query), *read, *cookies]))


def reader_for(format: str, limit: int) -> PartReader:
    return PartReader(limit, _DECODER, True, format)


class UndoTemplate:
    def __init__(self, stored: bytes) -> None:
        self.stored = Raw(stored)
        self._step = step = msgspec.json.decode(stored, type=StepSettings)
        self.config = config = UndoConfig.model_validate(step.undo)
        self._url, self._headers, self._body = config.templates()
        own = {("steps", step.name), ("responses", step.name), ("response", "body"), ("response", "headers")}
        written = expressions_in([config.path, config.query, config.headers, config.body, config.form])
        self._references = [each for each in written if any(read[:2] in own for read in each.reads)]
        """What names the write to the upstream."""
        self._replaced = _OF_THE_WRITE | self._headers.names
        self._added = without([(b"content-type", self._body.content_type)], self._headers.names) if self._body else []
        self._has_own_key = ("headers", "idempotency-key") not in self._headers.reads
        self._condition_reads = Template(step.undo_fails_when).reads
        selectors = [*(step.pick or {}).values(), *map((step.batch or {}).get, ("match", "records"))]
        picked = {read for each in selectors if each for read in expression(each).root_reads}
        self._reads = config.reads | Template(step.fail_when).reads | self._condition_reads | picked | {("keys",)}
        self._reads_response = reads_name(self._reads, "response") or reads_name(self._reads, "responses")

    def scope_to_store(self, scope: Scope) -> Raw:
        return _part_of(scope, self._reads)

    def undo_of(self, sent: Headers, scope: Scope, response: Response, value: Any, key: str) -> Undo:
        """`sent` are the write's headers. Raises GatewayError if the response does not give what the undo needs."""
        name, config = self._step.name, self.config
        if value is FAILED:
            value = self._value_of(response, scope)
        if self._step.batch:
            value = list(value.values())
        answer = _as_read(response) if self._reads_response else None
        scope = {
            **scope,
            "response": answer,
            "steps": {**scope.get("steps", {}), name: None if value is NOTHING else value},
            "responses": {**scope.get("responses", {}), name: answer},
        }
        if self._references and all(each.evaluate(scope) in (None, []) for each in self._references):
            raise BadValue(self._references[0], "has no value, so the undo would name nothing")
        path, query = map(text_of, self._url.render(scope))
        headers, body = texts_of(self._headers_for(sent, scope, key)), self._body_for(scope)
        call = Call(config.method, path, query, headers, body, config.timeout)
        undo = Undo(call, list(config.tolerate), self._step.format, self._step.undo_fails_when)
        if undo.fail_when:
            undo.scope = _part_of(scope, self._condition_reads)
        return undo

    def _headers_for(self, sent: Headers, scope: Scope, key: str) -> Headers:
        headers = without(sent, self._replaced) + self._added
        if own := self._headers.render(scope):
            headers += own if self._has_own_key else without(own, {_KEY})
        return headers if own and _KEY in dict(headers) else [*headers, (_KEY, key.encode())]

    def _body_for(self, scope: Scope) -> str | None:
        if self._body:
            body = self._body.render(scope)
            assert isinstance(body, bytes)  # an undo sends no files
            return text_of(body)
        return None if self.config.method == "DELETE" else ""

    def pending(self, target: str, call: Kept | None, result: str = "") -> Pending:
        return Pending(self.config.method, target, call, self.config.retry_for, self.config.attempts, result=result)

    def unbuilt(self, error: Exception, vault: Vault) -> Pending:
        return self.pending("", None, vault.hide(getattr(error, "note", "") or detail_of(error)))

    async def undo_after(self, resend: Resend, response: Response, limit: int) -> Undo:
        """For a response that no step has read. Raises GatewayError."""
        scope = decode(bytes(resend.scope))
        await reader_for(self._step.format, limit).read(response)
        undo = self.undo_of(resend.call.fields, scope, response, self._value_of(response, scope), resend.undo_key)
        undo.call.claims = resend.call.claims
        return undo

    def _value_of(self, response: Response, scope: Scope) -> Any:
        """Only the fields that the undo reads are picked, so that another's failure does not leave the write."""
        step, answered = self._step, {**scope, "response": _as_read(response)}
        if step.fail_when and is_true(whole_expression(step.fail_when).evaluate(answered)):
            raise BadBody("The upstream's response reports a failure.")
        reads = self.config.reads | self._condition_reads
        pick = step.pick and {
            name: source
            for name, source in step.pick.items()
            if any(read[:3] == ("steps", step.name, name)[: len(read)] for read in reads)
        }
        return _shape(step, pick).apply(response.value, scope)


undo_template = lru_cache(maxsize=1024)(UndoTemplate)


def _as_read(response: Response) -> Any:
    return with_body(response, None if response.value is NOTHING else response.value)


def _shape(step: StepSettings, pick: dict[str, str] | None) -> Shape | Index:
    shape = Shape(pick, merged=False)
    if step.batch is None:
        return shape
    batch = BatchConfig.model_validate(step.batch)
    return Index(expression(batch.records) if batch.records else None, expression(batch.match), shape, batch.many)


def _part_of(scope: Scope, reads: Iterable[Read]) -> Raw:
    """Only what is read is stored."""
    return Raw(encode(_pruned(scope, [read for read in reads if read[:1] != ("response",)])))


def _pruned(value: Any, paths: list[Read]) -> Any:
    if not isinstance(value, dict) or () in paths:
        return value
    names = dict.fromkeys(path[0] for path in sorted(paths) if path[0] in value)
    return {name: _pruned(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}

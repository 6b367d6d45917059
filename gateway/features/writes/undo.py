"""Builds a write's undo from its response. All that this takes can be stored, so it needs no route."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.features.compose.parts import NOTHING, PartReader, Shape, with_body
from gateway.features.each.config import BatchConfig
from gateway.features.each.lists import Index
from gateway.features.writes.calls import NO_CLAIMS, Call, text_of, texts_of
from gateway.features.writes.config import UndoConfig
from gateway.features.writes.record import Pending
from gateway.features.writes.secrecy import ShownUrl, credentials_among, holds_credential, takes_credential
from gateway.features.writes.vault import Kept, Vault
from gateway.http.errors import BadBody, detail_of
from gateway.http.messages import Headers, Response, without
from gateway.openapi.styles import Styles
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
    secret: list[str] = []
    """The undo's expressions that derive from a credential."""
    secret_headers: list[str] = []
    """The undo's headers that do, with those that it has from its step."""
    header_reads: list[Read] = []
    """What the step's headers are made from."""
    styles: Styles = {}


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
    replay_key: bytes = b""
    """For a proxied write, what its response is to be sealed with."""


def has_secret(call: Call, secret_headers: Collection[str], vault: Vault) -> bool:
    """In its headers or claims. A header that is named as a credential has one, unless that is stored by name."""
    headers = dict(call.headers)
    if not headers.keys().isdisjoint(secret_headers):
        return True
    for name in credentials_among(tuple(headers)):
        if headers[name] and not vault.has_own_secret(headers[name]):
            return True
    return call.claims != NO_CLAIMS and holds_credential(bytes(call.claims))


class Sent(Struct):
    """What an undo takes from its write."""

    headers: Headers
    scope: Scope
    undo_key: str
    claims: Raw


def reader_for(format: str, limit: int) -> PartReader:
    return PartReader(limit, _DECODER, True, format)


class UndoTemplate:
    def __init__(self, stored: bytes) -> None:
        self.stored = Raw(stored)
        self._step = step = msgspec.json.decode(stored, type=StepSettings)
        self.config = config = UndoConfig.model_validate(step.undo)
        self._url, self._headers, self._body = config.templates(step.styles)
        own = {("steps", step.name), ("responses", step.name), ("response", "body"), ("response", "headers")}
        written = expressions_in([config.path, config.query, config.headers, config.body, config.form])
        self._references = [each for each in written if any(read[:2] in own for read in each.reads)]
        """What names the write to the upstream."""
        self._replaced = _OF_THE_WRITE | self._headers.names
        self._added = texts_of(
            without([(b"content-type", self._body.content_type)] if self._body else [], self._headers.names)
        )
        self._has_own_key = ("headers", "idempotency-key") not in self._headers.reads
        self._condition_reads = Template(step.undo_fails_when).reads
        selectors = [*(step.pick or {}).values(), *map((step.batch or {}).get, ("match", "records"))]
        picked = {read for each in selectors if each for read in expression(each).root_reads}
        self._reads = config.reads | Template(step.fail_when).reads | self._condition_reads | picked | {("keys",)}
        self._reads |= {*step.header_reads}
        self._shown = ShownUrl(config.path, config.query, step.secret)
        self._sent_reads = list(config.reads | self._condition_reads | {*step.header_reads})
        self._reads_response = reads_name(self._reads, "response") or reads_name(self._reads, "responses")

    def scope_to_store(self, scope: Scope) -> Raw:
        return _part_of(scope, self._reads)

    def undo_of(self, sent: Sent, response: Response, value: Any, vault: Vault) -> Pending:
        """Raises GatewayError if the response does not give what the undo needs."""
        scope = sent.scope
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
        headers, body = self._headers_for(sent.headers, scope, sent.undo_key), self._body_for(scope)
        call = Call(config.method, path, query, headers, body, config.timeout, claims=sent.claims)
        undo = Undo(call, list(config.tolerate), self._step.format, self._step.undo_fails_when)
        if undo.fail_when:
            undo.scope = _part_of(scope, self._condition_reads)
        return self._stored(undo, scope, vault)

    def _stored(self, undo: Undo, scope: Scope, vault: Vault) -> Pending:
        reads_secret = bool(self._step.secret) or takes_credential(self._sent_reads, scope)
        target = self._shown.of(undo.call.target, scope) if reads_secret else undo.call.target
        kept = vault.keep(undo, is_secret=reads_secret or has_secret(undo.call, self._step.secret_headers, vault))
        return self._pending(vault.veil(target), kept)

    def _headers_for(self, sent: Headers, scope: Scope, key: str) -> list[tuple[str, str]]:
        replaced = self._replaced
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in sent if name not in replaced]
        headers += self._added
        if own := self._headers.render(scope):
            headers += texts_of(own if self._has_own_key else without(own, {_KEY}))
        return headers if own and self._has_own_key and _KEY in dict(own) else [*headers, (_KEY.decode(), key)]

    def _body_for(self, scope: Scope) -> str | None:
        if self._body:
            body = self._body.render(scope)
            assert isinstance(body, bytes)  # an undo sends no files
            return text_of(body)
        return None if self.config.method == "DELETE" else ""

    def _pending(self, target: str, call: Kept | None, result: str = "") -> Pending:
        return Pending(self.config.method, target, call, self.config.retry_for, self.config.attempts, result=result)

    def unbuilt(self, error: Exception, vault: Vault) -> Pending:
        return self._pending("", None, vault.veil(getattr(error, "note", "") or detail_of(error)))

    async def undo_after(self, resend: Resend, response: Response, limit: int, vault: Vault) -> Pending:
        """For a response that no step has read. Raises GatewayError."""
        scope = decode(bytes(resend.scope))
        await reader_for(self._step.format, limit).read(response)
        sent = Sent(resend.call.fields, scope, resend.undo_key, resend.call.claims)
        return self.undo_of(sent, response, self._value_of(response, scope), vault)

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

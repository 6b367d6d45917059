"""Compares what a call sends with the operation in its upstream's document."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from gateway.openapi.document import Operation, json_content
from gateway.openapi.normal import Located, NotUnderstood
from gateway.templates.expression import Expression
from gateway.templates.inference import Inference, Report
from gateway.templates.template import expressions_in
from gateway.templates.types import UNKNOWN, Alternative, Field, Type, as_one_object, of, union
from gateway.tools.types.calls import Call, Written, named
from gateway.tools.types.fitting import Encoding, Fitting, Misfit, Way
from gateway.tools.types.schemas import SchemaTypes

_IGNORED = {"accept", "content-type", "authorization", "host", "content-length"}
"""OpenAPI says to ignore a header parameter of that name, or HTTP gives it."""
_FORMS = ("application/x-www-form-urlencoded", "multipart/")


@dataclass
class SendCheck:
    call: Call
    operation: Operation
    scope: Type
    schemas: SchemaTypes
    report: Report
    is_trusted: Callable[[Expression, Misfit], bool]
    """Whether a misfit that only some of an expression's values have is no reason for a finding."""
    may_gain_more: bool
    """The upstream's own policies may add anything."""
    fitting: Fitting = field(default_factory=Fitting)

    def run(self) -> None:
        for check in (self._path, self._query, self._headers, self._body):
            with suppress(NotUnderstood):  # the document's own findings have it
                check()

    def _type(self, source: Any) -> Type:
        if isinstance(source, Mapping):
            return of(Alternative("object", {k: Field(self._type(v)) for k, v in source.items()}, is_written=True))
        if isinstance(source, list):
            items = {str(at): Field(self._type(each)) for at, each in enumerate(source)}
            return of(Alternative("array", items, union(*(each.type for each in items.values())), is_written=True))
        return Inference(lambda *_: None).template(source, self.scope)  # its own mistakes are reported elsewhere

    def _documented(self, place: str) -> dict[str, Field]:
        return {
            name.lower() if place == "header" else name: Field(
                self.schemas.of(each.child("schema")), each.child("required").value is True
            )
            for each in self.operation.parameters()
            if each.child("in").value == place and (name := str(each.child("name").value))
        }

    def _given(self, sent: Mapping[str, Written]) -> dict[str, Field]:
        return {name: Field(self._type(each.source), each.is_always_sent) for name, each in sent.items()}

    def _path(self) -> None:
        wanted = self._documented("path")
        sent = {name: each for name, each in self.call.path(self.operation.path) if name in wanted}
        given = Alternative("object", self._given(sent), UNKNOWN)
        self._compare("path parameter", given, Alternative("object", wanted), sent, ("path",))

    def _query(self) -> None:
        wanted = dict.fromkeys(_key_parameters(self.operation), Field(UNKNOWN, False)) | self._documented("query")
        sent, query = _together(self.call.query()), self.call.config.query
        given = Alternative("object", self._given(sent))
        if isinstance(query, str):
            whole = as_one_object(self._type(query.strip()).only("object", "unknown"))
            given = replace(whole, fields={**whole.fields, **given.fields})
            sent = dict.fromkeys(whole.fields, Written(query, ("query",))) | sent
        keys = ("query",) if query else ("path",)
        self._compare("query parameter", *_flattened(given, Alternative("object", wanted)), sent, keys)

    def _headers(self) -> None:
        """Few documents list every header, so an unknown one is a mistake only if it is nearly a listed one."""
        wanted, sent = self._documented("header"), dict(self.call.headers())
        removed = {name.lower() for name, value in self.call.config.headers.items() if value is None}
        others = (self.call.inherited - removed - sent.keys()) | _IGNORED
        given = _without_nulls(self._given(sent)) | dict.fromkeys(others, Field(UNKNOWN))
        unsent = wanted.keys() - given.keys()
        slips = {name for name in sent.keys() - others if get_close_matches(name, unsent, 1, 0.85)}
        given = {
            name: each._replace(type=each.type.without("array", "object"))  # such a value is sent as its JSON
            for name, each in given.items()
            if name in wanted or name in slips
        }
        keys = ("headers",) if sent else ("path",)
        self._compare("header", Alternative("object", given), Alternative("object", wanted), sent, keys)

    def _compare(
        self, what: str, given: Alternative, wanted: Alternative, sent: Mapping[str, Written], keys: tuple[str, ...]
    ) -> None:
        for misfit in self.fitting.fields(given, wanted, "text", [wanted]):
            written = sent.get(misfit.written_as or str(misfit.way[0]), Written(None, keys))
            if misfit.code == "missing_field" and not written.is_always_sent:
                misfit = misfit._replace(problem="is required, and the first page is asked for without it")
            code = misfit.code.replace("_field", "_parameter")
            self._found(what, misfit._replace(code=code), written.source, written.keys, misfit.way[1:])

    def _body(self) -> None:
        documented, key = self.operation.request_body(), self.call.body_key
        name = f"{self.operation.method} {self.operation.path}"
        if key is None:
            if documented.child("required").value is True and not self.may_gain_more:
                self.report("missing_parameter", "body", f"{name} needs a body", "give the step a `body`", "path")
            return
        source, content = getattr(self.call.config, key), documented.child("content").members()
        if documented.value is None and source:
            self.report("undocumented_parameter", "body", f"{name} takes no body", f"remove `{key}`", key)
        elif key == "content" or not content:
            return
        elif (media := self._media(key, documented)) is None:
            remedy = "send JSON with `body`, a form with `form` or `multipart`, and other text with `content`"
            self.report("wrong_type", "body", f"{name} takes {' or '.join(content)}", remedy, key)
        else:
            for misfit in self._body_misfits(key, source, self.schemas.of(media.child("schema"))):
                way = (*misfit.way[:-1], misfit.written_as) if misfit.written_as else misfit.way
                self._found("field", misfit, source, (key,), way)

    def _media(self, key: str, documented: Located) -> Located | None:
        content = {kind.lower(): each for kind, each in documented.child("content").members().items()}
        if key == "body":
            kinds = [self.call.content_type, "application/*"]
            return content.get(kinds[0]) or json_content(documented) or content.get(kinds[1])
        starts = (*(_FORMS if key == "form" else reversed(_FORMS)), "*/*")  # most servers read either form alike
        return next((content[kind] for start in starts for kind in content if kind.startswith(start)), None)

    def _body_misfits(self, key: str, source: Any, wanted: Type) -> list[Misfit]:
        if key == "body":
            kind = self.call.content_type
            if "json-patch" in kind and "array" not in wanted.kinds:  # the schema is that of another kind of patch
                return []
            found = self.fitting.misfits(self._type(source), wanted, "json")
            return [each for each in found if "merge-patch" not in kind or each.code != "null_not_allowed"]
        if key == "form" and isinstance(source, dict):
            source = {name: each.source for name, each in named(source, key)}
        given = as_one_object(self._type(source).only("object", "unknown"))
        options = wanted.only("object").alternatives
        encoding: Encoding = "text" if key == "form" else "part"
        if key == "multipart":
            given = replace(given, fields=_without_nulls(given.fields))
        pairs = [_flattened(given, each) if key == "form" else (given, each) for each in options]
        tried = [list(self.fitting.fields(*pair, encoding, [each for _, each in pairs])) for pair in pairs]
        return min(tried, key=len, default=[])

    def _found(self, what: str, misfit: Misfit, source: Any, keys: tuple[str | int, ...], way: Way) -> None:
        """`way` leads from the source to the fault, and may go on inside the value of a template."""
        left, is_in_path = list(way), keys == ("path",)
        while left and (key := left[0]) is not None and _has(source, key):
            source, keys, left = source[key], keys if is_in_path else (*keys, key), left[1:]
        is_name_written = misfit.code.startswith("undocumented") and not left and keys != ("query",)
        parts = [] if misfit.is_certain or is_name_written else expressions_in(source)
        if any(self.is_trusted(each, misfit) for each in parts):
            return
        if misfit.code.startswith("missing") and self.may_gain_more:
            return
        subject = ".".join(each for each in misfit.way if isinstance(each, str))
        shown = "".join(f".{each}" if isinstance(each, str) else "[]" for each in misfit.way).removeprefix(".")
        value = f"the {what} {shown!r}" if shown else "the body"
        message = f"for {self.operation.method} {self.operation.path}, {value} {misfit.problem}"
        self.report(misfit.code, subject or "body", message, misfit.remedy, *keys)


def _has(source: Any, key: str | int) -> bool:
    return key in source if isinstance(source, dict) else isinstance(source, list) and isinstance(key, int)


def _together(pairs: Iterable[tuple[str, Written]]) -> dict[str, Written]:
    """A repeated parameter is a list. A page's cursor replaces what is written."""
    sent: dict[str, Written] = {}
    for name, each in pairs:
        if name not in sent:
            sent[name] = each
        elif each.is_always_sent:
            both = (sent[name].source, each.source)
            items = [item for one in both for item in (one if isinstance(one, list) else [one])]
            sent[name] = sent[name]._replace(source=items)
    return sent


def _without_nulls(fields: Mapping[str, Field]) -> dict[str, Field]:
    """For where a null leaves the field out."""

    def one(member: Field) -> Field:
        nulls = [each for each in member.type.alternatives if each.kind == "null" and not each.is_unproven]
        return Field(member.type, not nulls, frozenset[str]().union(*(each.outages for each in nulls)))

    return {name: one(member) for name, member in fields.items()}


def _flattened(given: Alternative, wanted: Alternative) -> tuple[Alternative, Alternative]:
    """In a query or a form, an object is sent under its fields' names or as `name[field]`, and a list as `name[]`."""
    fields, others = dict(wanted.fields), wanted.members
    for name, member in wanted.fields.items():
        nested = [each for each in given.fields if each.startswith(f"{name}[") and each not in wanted.fields]
        objects = as_one_object(member.type.only("object"))
        if nested or "object" in member.type.kinds:
            inner = {key: Field(each.type, False) for key, each in objects.fields.items()}
            fields = inner | dict.fromkeys(nested, Field(UNKNOWN, False)) | fields | {name: Field(member.type, False)}
            others = others or (None if nested else objects.members and UNKNOWN)
    known = {name: each for name, each in given.fields.items() if "{{" not in name}
    more = UNKNOWN if len(known) < len(given.fields) else given.members
    return replace(given, fields=known, members=more), replace(wanted, fields=fields, members=others)


def _key_parameters(operation: Operation) -> Iterator[str]:
    """The query parameters that carry credentials."""
    return (str(scheme.get("name")) for scheme in operation.schemes.values() if scheme.get("in") == "query")

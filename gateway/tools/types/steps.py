"""The type of a step's value: its response, through `pages`, `pick`, `batch`, `join` and its fallback."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gateway.features.python.config import PythonConfig
from gateway.http.messages import ALWAYS_FORWARDED
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.openapi.document import Operation
from gateway.templates.expression import expression
from gateway.templates.inference import Inference, Report, kinds_in_words
from gateway.templates.template import expressions_in
from gateway.templates.types import (
    INTEGER,
    MAYBE_NULL,
    NEVER,
    NULL,
    UNKNOWN,
    Alternative,
    Field,
    Type,
    array_of,
    as_one_object,
    items_of,
    merged,
    object_of,
    of,
    union,
    values_of,
)
from gateway.tools.types.calls import Call, Written
from gateway.tools.types.schemas import SchemaTypes, return_schema
from gateway.tools.types.sends import SendCheck
from gateway.tools.types.trust import is_guarded, is_trusted
from gateway.tools.types.upstreams import UpstreamTypes

STATUS_AND_HEADERS = {"status": INTEGER, "headers": object_of({}, UNKNOWN)}


@dataclass
class StepTyping:
    name: str
    step: StepConfig
    route: RouteConfig
    scope: dict[str, Type]
    schemas: SchemaTypes
    upstreams: UpstreamTypes
    reporter: Callable[..., Report]
    """Gives the Report for one of the step's keys."""
    operations: list[Operation] = field(default_factory=list)

    def value(self) -> Type:
        """When it runs. An empty response, or a tolerated status with no fallback, is null."""
        value = self._value()
        if self.step.require:
            own = {"steps": value, "responses": object_of(STATUS_AND_HEADERS)}
            scope = self.scope | {name: self._with_own(name, each) for name, each in own.items()}
            Inference(self.reporter("require")).template(
                [[r.that, r.detail] for r in self.step.require], object_of(scope)
            )
        return value

    def _with_own(self, name: str, own: Type) -> Type:
        return of(merged(as_one_object(self.scope[name]), Alternative("object", {self.name: Field(own)})))

    def _value(self) -> Type:
        step = self.step
        self._template("when", step.condition)
        if step.each is None:
            return self._call(self._picked)
        item = items_of(items := self._template("each", step.each)) | items.only("string")
        self.scope["item"] = item
        self._template("when", step.item_condition)
        value = self._batch() if step.batch else self._call(self._picked)
        if step.join is False:
            return array_of(value | NULL if step.item_condition else value)
        added = as_one_object(
            value.only("object", "unknown", "null") if step.join is True else object_of({step.join: value})
        )
        joined = of(merged(as_one_object(item.only("object", "unknown")), added))
        if not step.item_condition:
            return array_of(joined)
        # A skipped item lacks what would have been joined to it.
        return array_of(joined | item)

    def _batch(self) -> Type:
        batch = self.step.batch
        assert batch is not None
        keys = self._template("batch", batch.key)
        self.scope["key"] = key = (items_of(keys) | keys.without("array")).without("null")
        self.scope["keys"] = array_of(key)

        def record(body: Type) -> Type:
            inference, root = Inference(self.reporter("batch")), object_of(self.scope)
            records = inference.expression(expression(batch.records), body, root) if batch.records else body
            inference.expression(expression(batch.match), items_of(records), root)
            if batch.many:
                return array_of(self._picked(items_of(records))) | self._picked(values_of(records))
            return self._picked(items_of(records) | values_of(records)) | (NEVER if self.step.optional else NULL)

        one = self._call(record)

        def for_key(each: Alternative) -> Type:
            if each.kind == "array":
                return array_of(one | (NULL if items_of(of(each)).kinds & {"null", "unknown"} else NEVER))
            return {"null": NULL, "unknown": UNKNOWN}.get(each.kind, one)

        return keys.map(for_key) | (self._fallback() if self.step.optional and "array" in keys.kinds else NEVER)

    def _call(self, shape: Callable[[Type], Type]) -> Type:
        step = self.step
        if step.python is not None:
            live = shape(
                self.schemas.of(step.response_schema.located if step.response_schema else return_schema(step.python))
            )
        else:
            live = union(*(shape(self._response(name)) for name in filter(None, (step.upstream, step.secondary))))
            self._check_request()
            self._check_undo(UNKNOWN if step.batch else live)
        if not step.optional:
            return live | NULL if step.tolerate else live
        fallback = self._fallback()
        for path, expected, given in _mismatches(live, fallback, ""):
            what = f"the fallback's {path.lstrip('.')}" if path else "the fallback"
            message = f"{what} is {kinds_in_words(given)}, where a response has {kinds_in_words(expected)}"
            report, below = self.reporter("fallback"), re.findall(r"\.([^.[]+)", path.partition("[")[0])
            report("fallback_type", path.lstrip(".") or self.name, message, "give it the same type, or null", *below)
        return live | fallback

    def _fallback(self) -> Type:
        written = self.step.fallback
        value = (
            self.schemas.of(return_schema(written.python))
            if isinstance(written, PythonConfig)
            else self._template("fallback", written)
        )
        return value.during(frozenset({self.step.upstream or self.name}))

    def _response(self, upstream: str) -> Type:
        step = self.step
        body, operation = self.upstreams.response(upstream, step, self.reporter("path"))
        self.operations += filter(None, [operation])
        self.scope["response"] = object_of(STATUS_AND_HEADERS | {"body": body})
        self._template("fail_when", step.fail_when)
        if step.pages is None:
            return body
        for source in filter(None, (step.pages.next, step.pages.total, step.pages.total_pages)):
            self._template("pages", source)
        return array_of(items_of(self._template("pages", step.pages.items)))

    def _picked(self, value: Type) -> Type:
        pick = self.step.pick
        if self.route.merges and self.step.into is True:  # anything but an object, or nothing, is a failure
            value = value.only("object", "unknown", "null")
        if pick is None:
            return value
        inference, records = Inference(self.reporter("pick")), (value | items_of(value)).only("object", "unknown")
        fields = {
            name: Field(inference.at(name).expression(expression(source), records, object_of(self.scope)))
            for name, source in pick.items()
        }
        if "unknown" in records.kinds:
            self._check_scope_names(pick)

        def picked(each: Alternative) -> Type:
            if each.kind == "unknown" and self.route.merges and self.step.into is True:
                return of(Alternative("object", fields, picked_by=self.name)) | MAYBE_NULL
            if each.kind == "unknown":
                return of(Alternative("unknown", {name: Field(UNKNOWN) for name in fields}, picked_by=self.name))
            return of(Alternative("object", fields, picked_by=self.name) if each.kind == "object" else each)

        return value.map(
            lambda each: array_of(items_of(of(each)).map(picked)) if each.kind == "array" else picked(each)
        )

    def _check_scope_names(self, pick: dict[str, str]) -> None:
        """With no type to say that the record has such a field, `path.id` was probably meant as `$.path.id`."""
        for name, source in pick.items():
            part, field, *_ = (*(expression(source).fields or ()), "", "")
            is_named = part in ("path", "steps") and field in as_one_object(self.scope[part]).fields
            if is_named and source.startswith(part):
                message = f"{source} is a field of the response here"
                remedy = f"write $.{source} for the template's `{part}`, or @.{source} for the response's own field"
                self.reporter("pick")("unknown_field", part, message, remedy, name)

    def _check_request(self) -> None:
        step = self.step
        self.scope["cursor"] = UNKNOWN
        added = {}
        if step.batch and step.batch.param:
            added[step.batch.param] = Written("{{ keys[0] }}", ("batch", "param"))
        if step.pages and (param := step.pages.parameter(step.sends("cursor"))):
            keys = ("pages", "param" if step.pages.param else "next")
            added[param] = Written("{{ cursor }}", keys, is_always_sent=step.pages.first is not None)
        self._check_sent(Call(step, set(), added), self.scope)
        self._template("cache", step.cache and list(step.cache.tags))
        for key in ("headers", "body", "multipart", "content"):
            if source := getattr(step, key):
                self._template(key, source)
        for key in ("path", "query", "form"):
            for part in expressions_in(getattr(step, key)):
                value = Inference(self.reporter(key)).expression(part, object_of(self.scope))
                nulls = [each for each in value.alternatives if each.kind == "null" and not each.is_unproven]
                if nulls and not (step.optional or part.from_client or is_guarded(self.route, step, part)):
                    outages = sorted({name for each in nulls for name in each.outages})
                    when = f"is lost while {' or '.join(outages)} is failing" if outages else "may be null"
                    remedy = "give it a default with ||, or the step a `when` or a `fallback`"
                    self.reporter(key)(
                        "null_in_url",
                        part.source,
                        f"{{{{ {part.source} }}}} {when}, and then the request fails",
                        remedy,
                    )

    def _check_undo(self, value: Type) -> None:
        """An undo also reads its own step: the value and the response of the one call that it takes back."""
        if (undo := self.step.undo) is None:
            return
        scope = dict(self.scope)
        for name, own in (("steps", value), ("responses", scope["response"])):
            scope[name] = self._with_own(name, own)
        templates = [undo.path, undo.query, undo.headers, undo.body, undo.form]
        Inference(self.reporter("undo")).template(templates, object_of(scope))
        own_headers = {name for name, value in self.step.headers.items() if value is not None}
        self._check_sent(Call(undo, own_headers), scope, "undo")

    def _check_sent(self, call: Call, scope: dict[str, Type], *keys: str) -> None:
        def reporter(*more: str) -> Report:
            report = self.reporter(*keys, *more)
            return lambda code, subject, *rest: report(code, ".".join((*keys, subject)), *rest)

        step = self.step
        passed = {*map(bytes.decode, ALWAYS_FORWARDED), *self.route.forward_headers, *call.inherited}
        passed |= {"idempotency-key"} if step.writes else set()
        trusted = partial(is_trusted, self.route, step)
        for name in filter(None, (step.upstream, step.secondary)):
            for side, operation in self.upstreams.operations(name, call.config, reporter("path")):
                sent = replace(call, inherited={each.lower() for each in (*passed, *side.headers)})
                schemas, has_policies = self.upstreams.requests, bool(side.policies)
                SendCheck(sent, operation, object_of(scope), schemas, reporter(), trusted, has_policies).run()

    def _template(self, key: str, source: Any) -> Type:
        return NULL if source is None else Inference(self.reporter(key)).template(source, object_of(self.scope))


def _mismatches(live: Type, fallback: Type, path: str) -> Iterator[tuple[str, Type, Type]]:
    """Where a fallback is of a kind that no response is. A null or a missing field is a deliberate gap."""
    live, fallback = live.without("null"), fallback.without("null")
    expected, given = ({"number" if kind == "integer" else kind for kind in each.kinds} for each in (live, fallback))
    if not expected or not given or "unknown" in expected | given or len(path) > 100:
        return
    if not expected & given:
        yield path, live, fallback
    elif "object" in expected & given:
        fields = as_one_object(live.only("object")).fields
        for name, member in as_one_object(fallback.only("object")).fields.items():
            yield from _mismatches(fields[name].type, member.type, f"{path}.{name}") if name in fields else ()
    elif "array" in expected & given:
        yield from _mismatches(items_of(live), items_of(fallback), f"{path}[]")

"""The types of a route's responses, and the mistakes found while working them out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter

from gateway.core.documents import JsonSchema
from gateway.core.worst_case import Finding
from gateway.features.python.config import PythonConfig
from gateway.features.request.config import RequestConfig, needs_body
from gateway.http.routing import pattern
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.openapi.document import Operation
from gateway.openapi.query import QuerySchema
from gateway.templates.inference import Inference, Report
from gateway.templates.types import (
    INTEGER,
    NEVER,
    NULL,
    STRING,
    UNKNOWN,
    Alternative,
    Field,
    Type,
    array_of,
    as_one_object,
    merged,
    object_of,
    of,
)
from gateway.tools.types.schemas import SchemaTypes, return_schema
from gateway.tools.types.steps import STATUS_AND_HEADERS, StepTyping
from gateway.tools.types.upstreams import UpstreamTypes

_FILE = object_of({"filename": STRING, "content_type": STRING, "size": INTEGER})


@dataclass
class RouteTypes:
    body: Type = UNKNOWN
    """Of a composition's or a fixed response."""
    fallback: Type | None = None
    """Of the route's fixed fallback."""
    operations: dict[str, list[Operation]] = field(default_factory=dict)
    """The documented operations that each step calls."""
    findings: dict[Finding, None] = field(default_factory=dict)


class TypeChecker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.schemas = SchemaTypes()
        self._upstreams = UpstreamTypes(config, self.schemas)

    def route(self, route: RouteConfig) -> RouteTypes:
        types, scope = RouteTypes(), self._request_scope(route)
        reporter = partial(self._reporter, route, types)
        if route.fallback is not None and route.fallback.upstream is None:
            steps = (route.compose or {}).values()
            named = [route.proxy.upstream] if route.proxy else [step.upstream for step in steps if not step.optional]
            body = Inference(reporter("fallback", "body")).template(route.fallback.body, object_of(scope))
            types.fallback = body.during(frozenset(filter(None, named)))
        Inference(reporter("require")).template([[each.that, each.detail] for each in route.require], object_of(scope))
        if route.cache is not None:
            Inference(reporter("cache", "tags")).template(list(route.cache.tags), object_of(scope))
        if route.compose is None:
            Inference(reporter("purge")).template(list(route.purge), object_of(scope))
        if route.respond is not None:
            types.body = Inference(reporter("respond", "body")).template(route.respond.body, object_of(scope))
        elif route.compose is not None:
            types.body = self._composition(route, types, scope)
        return types

    def _request_scope(self, route: RouteConfig) -> dict[str, Type]:
        params = {param.name: INTEGER if param.integer else STRING for _, param in pattern(route.path).params}
        return {
            "path": object_of(params),
            "query": self._query(route.request),
            "headers": object_of({}, STRING),
            "cookies": object_of({}, STRING),
            "files": _files(route),
            "claims": UNKNOWN,
            "body": self._body(route),
        }

    def _query(self, request: RequestConfig | None) -> Type:
        if request is None or request.query is None or request.query_schema is None:
            return object_of({}, STRING | array_of(STRING))
        return self._converted(request.query, request.query_schema)

    def _converted(self, schema: JsonSchema, texts: QuerySchema) -> Type:
        declared, defaults = as_one_object(self.schemas.of(schema.located).only("object")), texts.defaults
        fields = {name: Field(each.type, each.required or name in defaults) for name, each in declared.fields.items()}
        return of(Alternative("object", fields, declared.members))

    def _body(self, route: RouteConfig) -> Type:
        request, unsent = route.request, NEVER if _has_body(route) else NULL
        if request and request.form and request.form_schema:
            return self._converted(request.form, request.form_schema) | unsent
        return self._upstreams.requests.of(request.body.located) | unsent if request and request.body else UNKNOWN

    def _composition(self, route: RouteConfig, types: RouteTypes, scope: dict[str, Type]) -> Type:
        steps, reporter = route.compose or {}, partial(self._reporter, route, types)
        values: dict[str, Type] = {}
        visible: dict[str, Type] = {}
        responses: dict[str, Type] = {}

        def full_scope() -> dict[str, Type]:
            return scope | {"steps": object_of(visible), "responses": object_of(responses)}

        for name in TopologicalSorter({name: step.inputs for name, step in steps.items()}).static_order():
            step = steps[name]
            typing = StepTyping(
                name, step, route, full_scope(), self.schemas, self._upstreams, partial(reporter, "compose", name)
            )
            values[name], types.operations[name] = typing.value(), typing.operations
            visible[name] = values[name] | (NULL if step.condition else NEVER)
            may_have_none = step.condition or step.optional or step.each or step.python
            responses[name] = object_of(STATUS_AND_HEADERS) | (NULL if may_have_none else NEVER)
        for key in ("status", "headers"):
            Inference(reporter(key)).template(getattr(route, key), object_of(full_scope()))
        Inference(reporter("purge")).template(list(route.purge), object_of(full_scope()))
        if route.merges:
            return _merge(route, values, reporter)
        if isinstance(route.response, PythonConfig):
            return self.schemas.of(return_schema(route.response.python))
        return Inference(reporter("response")).template(route.response, object_of(full_scope()))

    def _reporter(self, route: RouteConfig, types: RouteTypes, *keys: str) -> Report:
        def report(code: str, subject: str, message: str, remedy: str, *below: str | int) -> None:
            # A route that declares no type may work as it is, so only a sure mistake in it is a warning.
            is_note = code == "defaulted_field" or (
                code not in ("unpicked_field", "wrong_type") and not self._declares_types(route)
            )
            place = (*keys[:-1], "method") if code == "undocumented_method" else (*keys, *below)
            types.findings[Finding(code, place, message, remedy, subject, is_note)] = None

        return report

    def _declares_types(self, route: RouteConfig) -> bool:
        if route.request is not None:
            return True
        steps = (route.compose or {}).values()
        upstreams = [self._config.side_configs(step.upstream)[0] for step in steps if step.upstream]
        return any(step.response_schema for step in steps) or any(each.openapi or each.samples for each in upstreams)


def _is_from_fallback(value: Type) -> bool:
    """Whether all that is known of it comes from an outage."""
    known = value.without("unknown").alternatives or value.alternatives
    return all(each.outages for each in known)


def _merge(route: RouteConfig, values: dict[str, Type], reporter: Callable[..., Report]) -> Type:
    result, owners = Alternative("object"), dict[str, str]()
    for name, step in (route.compose or {}).items():
        if step.into is False:
            continue
        if step.into is True:
            part = as_one_object(values[name].only("object", "unknown", "null") | (NULL if step.condition else NEVER))
        else:
            part = Alternative("object", {step.into: Field(values[name], required=not step.condition)})
        for key in (key for key in part.fields if key in owners):
            if not (
                step.condition and (route.compose or {})[owners[key]].condition
            ):  # such steps are usually alternatives
                is_fallbacks = step.optional and _is_from_fallback(part.fields[key].type)
                whose, place = (f"the fallback of {name}", ("fallback",)) if is_fallbacks else (name, ())
                message = f"{whose} overwrites the field {key!r} of {owners[key]}"
                reporter("compose", name, *place)(
                    "overwritten_field", key, message, "rename it, or nest the step with `into`"
                )
        result = merged(result, part)
        owners |= dict.fromkeys(part.fields, name)
    return of(result)


def _has_body(route: RouteConfig) -> bool:
    return all(needs_body(method, route.allowed) for method in route.allowed or ["GET"])


def _files(route: RouteConfig) -> Type:
    if route.request is None or not route.request.takes_form:
        return object_of({}, _FILE | array_of(_FILE))
    fields = {
        name: Field(_FILE if rule.max_count == 1 else array_of(_FILE), rule.required and _has_body(route))
        for name, rule in route.request.files.items()
    }
    return of(Alternative("object", fields))

"""The responses of one operation of the public OpenAPI document.

Several sources can give a response: the route itself, each upstream, and the gateway's own errors. A status that more
than one can give has the content of them all.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gateway.core.document import TEXT_SCHEMA, ErrorShape
from gateway.core.worst_case import WorstCase
from gateway.http.errors import phrase_of, refusal
from gateway.http.reasons import BAD_REQUEST, Reason
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.openapi.bundle import Bundle, Json
from gateway.openapi.document import Operation
from gateway.openapi.normal import NotUnderstood
from gateway.runtime.stack import declared_reasons
from gateway.templates.types import NEVER, STRING, Type
from gateway.tools.openapi.errors import PROBLEM, Shape, Source, reshaped, with_constants
from gateway.tools.types.publish import schema_of
from gateway.tools.types.routes import RouteTypes

_RELAYED: Json = {"description": "The upstream's response."}
_STEP_REFUSAL: Json = {"description": "A step's 4xx, as its upstream sent it."}
_ANY_CONTENT: Json = {"application/json": {"schema": {}}, "*/*": {"schema": {}}}
_ERRORS = {
    "description": "With `invalid_request`, what does not fit the route's schemas.",
    "type": "array",
    "items": {
        "title": "GatewayRequestError",
        "type": "object",
        "required": ["in", "pointer", "detail"],
        "properties": {
            "in": {"type": "string", "enum": ["body", "query"]},
            "pointer": {"type": "string", "description": "A JSON Pointer (RFC 6901) into the body or the query."},
            "detail": {"type": "string"},
        },
    },
}
_DEGRADED = {
    "description": "The parts that did not come live from their upstream (an RFC 9651 list). Absent when all did.",
    "schema": TEXT_SCHEMA,
    "example": "reviews;reason=timeout;source=fallback",
}


def problem_schema() -> Json:
    return {
        "description": "An error of the gateway's own (RFC 9457).",
        "type": "object",
        "required": ["status", "reason", "request_id"],
        "properties": {
            "status": {"type": "integer"},
            "reason": {"enum": [reason.name for reason in declared_reasons()]},
            "errors": _ERRORS,
            **dict.fromkeys(("type", "title", "detail", "upstream", "step", "request_id"), TEXT_SCHEMA),
        },
    }


def responses(
    route: RouteConfig,
    operations: Sequence[Operation | None],
    worst: WorstCase,
    types: RouteTypes,
    bundle: Bundle,
    rules: Iterable[ErrorShape] = (),
) -> Json:
    """`operations` has one for each upstream of a proxy, or None where that is not documented."""
    shapes = [_published(rule, bundle) for rule in rules]

    def shaped(found: Iterable[Source], **known: object) -> list[Source]:
        return [each for source in found for each in reshaped(source, shapes, known)] if shapes else list(found)

    sources = shaped((_relayed(operation, bundle) or {"default": _RELAYED} for operation in operations), step=None)
    if not route.proxy or all(operations):
        sources.append(dict(_own_responses(route, types, bundle)))
    for name, step in (route.compose or {}).items():
        sources += shaped(_step_refusals(step, types.operations[name], bundle), step=name)
    if shapes:  # a rule may tell apart the reasons that share a status
        for reason in sorted(worst.reasons | {BAD_REQUEST}):
            sources += shaped([dict(_problems([reason], ()))], reason=reason.name)
        for refused in sorted(worst.refusals):
            sources += shaped([dict(_problems((), [refused]))], reason=refusal(refused).reason)
    else:
        sources.append(dict(_problems(worst.reasons | {BAD_REQUEST}, worst.refusals)))
    merged = {}
    for status in sorted({status for source in sources for status in source if source[status]}):
        given = (next((s[key] for key in (status, f"{status[0]}XX", "default") if key in s), None) for s in sources)
        merged[status] = response = _merged([each for each in given if each])
        if status[0] not in "45":
            response["headers"]["X-Request-Id"] = {"schema": TEXT_SCHEMA}
            response["headers"] |= {"Gateway-Degraded": _DEGRADED} if worst.may_degrade else {}
    return {status: {key: each[key] for key in each if each[key]} for status, each in merged.items()}


def _merged(given: list[Json]) -> Json:
    """Generated clients parse a status by its first JSON media type alone, so that one allows every JSON body."""
    media: dict[str, list[Json]] = defaultdict(list)
    for response in given:
        is_unknown = response in (_RELAYED, _STEP_REFUSAL) and any("content" in each for each in given)
        for kind, each in (_ANY_CONTENT if is_unknown else response.get("content", {})).items():
            media[kind].append(each)
    if kinds := [kind for kind in media if "json" in kind]:
        media[kinds[0]] = [each for kind in kinds for each in media[kind]]
    return {
        "description": " ".join(dict.fromkeys(each["description"].rstrip(".") + "." for each in given)),
        "headers": {name: header for each in given for name, header in each.get("headers", {}).items()},
        "content": {kind: _any_of(alternatives) for kind, alternatives in media.items()},
    }


def _any_of(media: list[Json]) -> Json:
    schemas = [each.get("schema", {}) for each in media]
    distinct = [schema for at, schema in enumerate(schemas) if schema not in schemas[:at]]
    return media[0] if len(distinct) == 1 else media[0] | {"schema": {} if {} in distinct else {"anyOf": distinct}}


def _relayed(operation: Operation | None, bundle: Bundle, only: tuple[str, ...] = ("",)) -> dict[str, Json] | None:
    """Its responses whose status starts with one of `only`, or None if they are unknown."""
    try:
        listed = operation.responses() if operation else {}
        copies = {status: bundle.add_part(each) for status, each in listed.items() if status.startswith(only)}
    except NotUnderstood:
        return None
    for copy in copies.values():
        copy["description"] = str(copy.get("description") or _RELAYED["description"])
    return {status.replace("DEFAULT", "default"): copy for status, copy in copies.items()} if listed else None


def _step_refusals(step: StepConfig, operations: list[Operation], bundle: Bundle) -> Iterator[Source]:
    """A 4xx ends the composition and goes to the client, unless the step tolerates it."""
    if len(set(step.tolerate)) == 100:
        return
    tolerated = dict.fromkeys(map(str, step.tolerate))
    undocumented = [None] * (1 + (step.secondary is not None) - len(operations))
    for operation in (*operations, *undocumented):
        listed = _relayed(operation, bundle, only=("4", "DEFAULT"))
        if listed is None:
            listed = {"4XX": _STEP_REFUSAL}
        if (other := listed.pop("default", None)) and operation:
            listed.setdefault("4XX", _STEP_REFUSAL if "DEFAULT" in operation.successes() else other)
        for response in listed.values():
            response.pop("headers", None)  # few of them are relayed
        yield listed | tolerated


def _own_responses(route: RouteConfig, types: RouteTypes, bundle: Bundle) -> Iterator[tuple[str, Json]]:
    status = route.respond.status if route.respond else route.status
    contents: dict[int | str, dict[str, Type]] = {}
    if not route.proxy:
        contents[status if isinstance(status, int) else "default"] = _media_types(types.body, not route.compose)
    if route.fallback and types.fallback:
        content = contents.setdefault(route.fallback.status if isinstance(status, int) else "default", {})
        for kind, body in _media_types(types.fallback, is_fixed=True).items():
            content[kind] = content.get(kind, NEVER) | body
    for code, content in contents.items():
        schemas = {
            kind: {"schema": schema_of(body, bundle)} for kind, body in content.items() if code not in (204, 304)
        }
        yield str(code), {"description": "The fallback." if route.proxy else "The response.", "content": schemas}


def _media_types(body: Type, is_fixed: bool) -> dict[str, Type]:
    """A fixed response sends a string or a null as text."""
    if not is_fixed:
        return {"application/json": body}
    kinds = {
        "application/json": body.without("string", "null"),
        "text/plain": STRING if body.kinds & {"string", "null", "unknown"} else NEVER,
    }
    return {kind: each for kind, each in kinds.items() if each.alternatives}


def _published(rule: ErrorShape, bundle: Bundle) -> Shape:
    if rule.body is None:
        return Shape(rule, None)
    content = {
        rule.media_type or kind: {"schema": with_constants(schema_of(body, bundle), rule.template)}
        for kind, body in _media_types(rule.body, is_fixed=True).items()
    }
    return Shape(rule, content)


def _problems(reasons: Iterable[Reason], refusals: Iterable[int]) -> Iterator[tuple[str, Json]]:
    by_status = defaultdict(list)
    for reason in sorted(reasons):
        by_status[reason.status].append(f"`{reason.name}`")
    for status in refusals:
        by_status[status].append("a `require` rule")
    for status, named in sorted(by_status.items()):
        yield str(status), {"description": f"{phrase_of(status)}: {', '.join(named)}.", "content": PROBLEM}

"""A type as a JSON Schema, in a form that client generators turn into useful code."""

from typing import Any

from gateway.openapi.bundle import Bundle, Json
from gateway.templates.types import Alternative, Field, Kind, Type, as_one_object, items_of, of

_MERGED_DEPTH = 2
"""Below this, objects that all have schemas are listed and not merged, since merging recursive ones never ends."""
_FALSE = {"boolean": False, "string": "", "array": [], "object": {}}


def schema_of(value: Type, bundle: Bundle, depth: int = 0) -> Any:
    """A response and its fallback become one object with optional fields, so that a client must guard those."""
    if value.schema is not None:
        return bundle.add(value.schema)
    if "unknown" in value.kinds or not value.kinds:
        return {}
    groups: dict[Kind, list[Alternative]] = {}
    for each in value.alternatives:
        groups.setdefault("number" if each.kind == "integer" and "number" in value.kinds else each.kind, []).append(
            each
        )
    options = [
        option
        for kind in sorted(groups, key=lambda kind: (kind == "null", kind))
        for option in _options(kind, groups[kind], bundle, depth)
    ]
    return options[0] if len(options) == 1 else {"anyOf": options}


def _options(kind: Kind, same: list[Alternative], bundle: Bundle, depth: int) -> list[Any]:
    """The schemas for the alternatives of one kind."""
    if all(each.is_false for each in same):
        return [{"const": _FALSE[kind]}]
    if all(each.schema for each in same):
        copies = [bundle.add(schema) for schema in {id(each.schema): each.schema for each in same}.values() if schema]
        distinct = [copy for at, copy in enumerate(copies) if copy not in copies[:at]]
        may_merge = depth < _MERGED_DEPTH and any(each.outages for each in same)
        if len(distinct) == 1 or (kind in ("object", "array") and not may_merge):
            return distinct
    if kind == "array":
        return [{"type": "array", "items": schema_of(items_of(of(*same)), bundle, depth + 1)}]
    return [_object(as_one_object(of(*same)), bundle, depth + 1) if kind == "object" else {"type": kind}]


def _object(value: Alternative, bundle: Bundle, depth: int) -> Json:
    schema: Json = {"type": "object"}
    if value.fields:
        schema["properties"] = {name: _property(field, bundle, depth) for name, field in value.fields.items()}
    if required := [name for name, field in value.fields.items() if field.required]:
        schema["required"] = required
    if value.members is not None:
        schema["additionalProperties"] = schema_of(value.members, bundle, depth) or True
    return schema


def _property(field: Field, bundle: Bundle, depth: int) -> Any:
    schema = schema_of(field.type, bundle, depth)
    nulls = {name for each in field.type.alternatives if each.kind == "null" for name in each.outages}
    if not (upstreams := sorted(field.outages | nulls)):
        return schema
    what = "Missing" if not nulls else "Null" if not field.outages else "Missing or null"
    note = f"{what} while {' or '.join(upstreams)} is failing."
    return schema | {"description": f"{schema.get('description', '')} {note}".strip(), "x-depends-on": upstreams}

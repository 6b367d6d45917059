"""Types from JSON Schemas, from sample values, and from Python's return annotations."""

import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from pydantic import TypeAdapter

from gateway.openapi.bundle import is_nullable, standard_type
from gateway.openapi.files import BrokenReference, Located, inline
from gateway.templates.types import (
    NUMBER,
    UNKNOWN,
    Alternative,
    Field,
    Kind,
    Type,
    array_of,
    kind_of_scalar,
    of,
    type_of_literal,
    union,
)

_MOST_ALTERNATIVES = 64
_KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_OPENING = ("patternProperties", "unevaluatedProperties", "dependentSchemas", "then", "else")
"""These may allow fields that `properties` does not list."""
_UNSTATED = of(Alternative("unknown"))
"""The fields of an object that lists none. Unlike `additionalProperties: true`, it gives way to one that does."""


class SchemaTypes:
    """An object with declared fields is taken to have no others, unless its schema says so in words."""

    def __init__(self, of_responses: "SchemaTypes | None" = None) -> None:
        """Given those of responses, it gives the types of requests, in which a `writeOnly` field can be required."""
        self._is_of_requests = of_responses is not None
        self.broken: dict[str, None] = of_responses.broken if of_responses else {}
        """What is wrong with each reference that was needed and could not be followed."""
        self._types: dict[int, Type] = {}
        self._expanding: set[int] = set()

    def of(self, schema: Located) -> Type:
        if not isinstance(schema.value, dict):
            return UNKNOWN
        if id(schema.value) not in self._types:
            self._types[id(schema.value)] = Type(lambda: self._alternatives(schema), schema)
        return self._types[id(schema.value)]

    def _alternatives(self, schema: Located) -> Sequence[Alternative]:
        if id(schema.value) in self._expanding:  # as when a base lists its subtypes, each of which includes the base
            return list(self._own(schema))
        self._expanding.add(id(schema.value))
        try:
            found = list(self._own(schema))
            for group in self._groups(schema):
                found = [both for one in found for other in group if (both := _both(one, other))]
                if len(found) > _MOST_ALTERNATIVES:
                    return UNKNOWN.alternatives
        except BrokenReference as error:
            self.broken[str(error)] = None
            return UNKNOWN.alternatives
        finally:
            self._expanding.discard(id(schema.value))
        found = [_covered(each, schema) for each in found]
        if is_nullable(schema.value):
            return [*found, Alternative("null")]
        return [replace(found[0], schema=schema)] if len(found) == 1 else found or UNKNOWN.alternatives

    def _groups(self, schema: Located) -> Iterator[Sequence[Alternative]]:
        """A value fits one alternative of each group."""

        def expanded(part: Located) -> Sequence[Alternative]:
            return self._alternatives(part) if isinstance(part.value, dict) else UNKNOWN.alternatives

        if schema.reference:
            yield expanded(schema.target())
        yield from map(expanded, schema.child("allOf").members().values())
        for key in ("anyOf", "oneOf"):
            if options := schema.child(key).members().values():
                yield [alternative for option in options for alternative in expanded(option)]

    def _own(self, schema: Located) -> Iterator[Alternative]:
        """What it says apart from the schemas that it combines."""
        value = schema.value
        kinds = _kinds(value)
        if not kinds and self._is_of_requests and isinstance(value.get("required"), list):
            kinds = ["object"]
        for kind in kinds:
            exact = None if value.keys() & set(_COMBINING) else _narrowed(schema, kind)
            if kind == "object":
                yield self._object(schema, exact)
            elif kind == "array":
                items = UNKNOWN if "prefixItems" in value else self.of(schema.child("items"))
                yield Alternative("array", members=items, schema=exact)
            else:
                yield Alternative(kind, schema=exact if kind != "null" else None, values=_values(value, kind))
        if not kinds:
            yield Alternative("unknown")

    def _object(self, schema: Located, exact: Located | None) -> Alternative:
        properties = schema.child("properties").members()
        required = [str(each.value) for each in schema.child("required").members().values()]
        fields = {name: Field(UNKNOWN) for name in required if name not in properties}
        for name, member in properties.items():
            is_there = self._is_of_requests or member.child("writeOnly").value is not True
            fields[name] = Field(self.of(member), name in required and is_there)
        return Alternative("object", fields, self._other_fields(schema), exact)

    def _other_fields(self, schema: Located) -> Type | None:
        value = schema.value
        has_subtypes = "discriminator" in value and not value.keys() & {"oneOf", "anyOf"}
        if has_subtypes or any(value.get(key) for key in _OPENING):
            return UNKNOWN
        if (others := schema.child("additionalProperties")).value is not None:
            return None if others.value is False else self.of(others)
        return None if value.get("properties") else _UNSTATED


def _narrowed(schema: Located, kind: Kind) -> Located:
    kept = {key: each for key, each in schema.value.items() if key not in ("nullable", "x-nullable")}
    return Located(kept | {"type": kind}, schema.file)


def _values(schema: dict[str, Any], kind: Kind) -> tuple[Any, ...] | None:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    if not isinstance(listed, list) or kind == "null":
        return None
    kinds = ("integer", "number") if kind in ("integer", "number") else (kind,)
    # An enum with no value of its own type is a slip of the document, as when YAML reads `1` or `true`.
    return tuple(each for each in listed if kind_of_scalar(each) in kinds) or None


def _covered(found: Alternative, schema: Located) -> Alternative:
    """Gives a combined object or array a schema to be published as, which ends the recursion of a recursive one."""
    is_bare = found.schema is None and found.kind in ("object", "array")
    return replace(found, schema=_narrowed(schema, found.kind)) if is_bare else found


def _kinds(schema: dict[str, Any]) -> list[Kind]:
    if written := standard_type(schema):
        return [kind for kind in (written if isinstance(written, list) else [written]) if kind in _KINDS]
    if (values := [schema["const"]] if "const" in schema else schema.get("enum")) and isinstance(values, list):
        return sorted(union(*map(type_of_literal, values)).kinds)
    if schema.keys() & {"properties", "additionalProperties"}:
        return ["object"]
    return ["array"] if "items" in schema else []


def _both(one: Alternative, other: Alternative) -> Alternative | None:
    """An alternative that covers every value that fits both."""
    if "unknown" in (one.kind, other.kind):
        return other if one.kind == "unknown" else one
    if one.kind != other.kind:
        return Alternative("integer") if {one.kind, other.kind} == {"integer", "number"} else None
    if one.kind not in ("object", "array"):
        values = tuple(each for each in one.values if each in other.values) if one.values and other.values else None
        return replace(other if one.schema is None else one, values=values or one.values or other.values)
    fields = dict(one.fields)
    for name, new in other.fields.items():
        old = fields.get(name, new)
        fields[name] = Field(_intersection(old.type, new.type), old.required or new.required)
    stated = [each.members for each in (one, other) if each.members is not _UNSTATED]
    members = [each for each in stated if each is not None]
    return Alternative(one.kind, fields, reduce(_intersection, members) if members else None if stated else _UNSTATED)


def _intersection(one: Type, other: Type) -> Type:
    if one is other or UNKNOWN in (one, other):
        return other if one is UNKNOWN else one

    def alternatives() -> Sequence[Alternative]:
        found = [
            replace(both, schema=both.schema or right.schema or left.schema)
            for left, right in product(one.alternatives, other.alternatives)
            if (both := _both(left, right))
        ]
        return found if 0 < len(found) <= _MOST_ALTERNATIVES else UNKNOWN.alternatives

    return Type(alternatives)


def type_of_samples(samples: Sequence[Any]) -> Type:
    """A sample cannot show what a null or an empty list would hold, nor that a whole number always is one."""
    objects = [each for each in samples if isinstance(each, dict)]
    lists = [each for each in samples if isinstance(each, list)]
    if all(each is None for each in samples):
        return UNKNOWN
    scalars = [each for each in samples if not isinstance(each, dict | list)]
    kinds = dict.fromkeys(map(kind_of_scalar, scalars))
    types = [NUMBER if kind == "integer" else of(Alternative(kind)) for kind in kinds]
    if lists:
        types.append(array_of(type_of_samples([item for each in lists for item in each])))
    if objects:
        found = {
            name: [each[name] for each in objects if name in each]
            for name in {key: 0 for each in objects for key in each}
        }
        fields = {name: Field(type_of_samples(values), len(values) == len(objects)) for name, values in found.items()}
        types.append(of(Alternative("object", fields, None if fields else UNKNOWN)))
    return union(*types)


def return_schema(function: Callable[..., Any]) -> Located:
    """Of a function's result as it is encoded. It allows anything if the annotation is absent or not understood."""
    for describe in (msgspec.json.schema, _pydantic_schema):
        try:
            return inline(_decimals_as_numbers(describe(typing.get_type_hints(function)["return"])), Path())
        except Exception:  # each library refuses in its own way what it does not know
            continue
    return inline(True, Path())


def _pydantic_schema(annotation: Any) -> dict[str, Any]:
    return TypeAdapter(annotation).json_schema(by_alias=False, mode="serialization")


def _decimals_as_numbers(schema: Any) -> Any:
    if isinstance(schema, dict):
        return (
            {"type": "number"}
            if schema.get("format") == "decimal"
            else {k: _decimals_as_numbers(v) for k, v in schema.items()}
        )
    return list(map(_decimals_as_numbers, schema)) if isinstance(schema, list) else schema

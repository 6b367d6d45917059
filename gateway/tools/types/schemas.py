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

from gateway.openapi.directions import Direction, unsent_fields
from gateway.openapi.normal import CHOICES, Located, listed_values
from gateway.openapi.reading import inline
from gateway.templates.types import (
    NUMBER,
    UNKNOWN,
    Alternative,
    Field,
    Kind,
    Type,
    array_of,
    as_one_object,
    items_of,
    kind_of_scalar,
    of,
    type_of_literal,
    union,
)

_MOST_ALTERNATIVES = 64
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_OPENING = ("patternProperties", "unevaluatedProperties", "dependentSchemas", "then", "else")
"""These may allow fields that `properties` does not list."""
_UNSTATED = of(Alternative("unknown"))
"""The fields of an object that lists none. Unlike `additionalProperties: true`, it gives way to one that does."""


class SchemaTypes:
    """An object with declared fields is taken to have no others, unless its schema says so in words."""

    def __init__(self, direction: Direction = "response") -> None:
        self._direction = direction
        self._types: dict[int, Type] = {}

    def of(self, schema: Located) -> Type:
        if not isinstance(schema.value, dict):
            return UNKNOWN
        if id(schema.value) not in self._types:
            self._types[id(schema.value)] = Type(lambda: self._alternatives(schema), schema)
        return self._types[id(schema.value)]

    def _alternatives(self, schema: Located) -> Sequence[Alternative]:
        found = list(self._own(schema))
        for group in self._groups(schema):
            found = _products(found, group)
        if unsent := unsent_fields(schema.value, schema.definitions.schemas, self._direction):
            found = [_without_need(each, unsent) for each in found]
        found = [_covered(each, schema) for each in dict.fromkeys(found)]
        return [replace(found[0], schema=schema)] if len(found) == 1 else found or UNKNOWN.alternatives

    def _groups(self, schema: Located) -> Iterator[Sequence[Alternative]]:
        """A value fits one alternative of each group."""
        if schema.reference:
            yield self.of(schema.target()).alternatives
        yield from (self.of(part).alternatives for part in schema.child("allOf").members().values())
        for key in CHOICES:
            if options := schema.child(key).members().values():
                yield union(*map(self.of, options)).alternatives

    def _own(self, schema: Located) -> Iterator[Alternative]:
        """What it says apart from the schemas that it combines."""
        value = schema.value
        kinds = _kinds(value)
        if not kinds and self._direction == "request" and "required" in value:
            kinds = ["object"]
        for kind in kinds:
            exact = None if value.keys() & set(_COMBINING) else _narrowed(schema, kind)
            if kind == "object":
                yield self._object(schema, exact)
            elif kind == "array":
                yield Alternative("array", members=self._items(schema), schema=exact)
            else:
                yield Alternative(kind, schema=exact if kind != "null" else None, values=_values(value, kind))
        if not kinds:
            yield Alternative("unknown")

    def _items(self, schema: Located) -> Type:
        first, rest = list(schema.child("prefixItems").members().values()), schema.child("items")
        if not first:
            return self.of(rest)
        has_more = rest.value is not False and schema.value.get("maxItems") != len(first)
        return Type(lambda: union(*map(self.of, [*first, rest] if has_more else first)).alternatives)

    def _object(self, schema: Located, exact: Located | None) -> Alternative:
        properties = schema.child("properties").members()
        required = schema.value.get("required", ())
        fields = {name: Field(UNKNOWN) for name in required if name not in properties}
        fields |= {name: Field(self.of(member), name in required) for name, member in properties.items()}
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
    return schema._replace(value=schema.value | {"type": kind})


def _without_need(found: Alternative, names: frozenset[str]) -> Alternative:
    if not any(found.fields[name].required for name in names & found.fields.keys()):
        return found
    fields = {name: each._replace(required=False) if name in names else each for name, each in found.fields.items()}
    return replace(found, fields=fields)


def _products(ones: Sequence[Alternative], others: Sequence[Alternative]) -> list[Alternative]:
    """Where there would be very many, the objects of one side are first taken together, and so are its lists."""
    if len(ones) > 1 and len(ones) * len(others) > _MOST_ALTERNATIVES:
        value = of(*ones)
        ones = [
            *([as_one_object(value.only("object"))] if "object" in value.kinds else ()),
            *([Alternative("array", members=items_of(value.only("array")))] if "array" in value.kinds else ()),
            *map(Alternative, sorted(value.kinds - {"object", "array"})),
        ]
    return [both for one, other in product(ones, others) if (both := _both(one, other))]


def _values(schema: dict[str, Any], kind: Kind) -> tuple[Any, ...] | None:
    if (listed := listed_values(schema)) is None or kind == "null":
        return None
    kinds = ("integer", "number") if kind in ("integer", "number") else (kind,)
    # An enum with no value of its own type is a slip of the document, as when YAML reads `1` or `true`.
    return tuple(each for each in listed if kind_of_scalar(each) in kinds) or None


def _covered(found: Alternative, schema: Located) -> Alternative:
    """Gives a combined object or array a schema to be published as, which ends the recursion of a recursive one."""
    is_bare = found.schema is None and found.kind in ("object", "array")
    return replace(found, schema=_narrowed(schema, found.kind)) if is_bare else found


def _kinds(schema: dict[str, Any]) -> list[Kind]:
    if written := schema.get("type"):
        return written if isinstance(written, list) else [written]
    if values := listed_values(schema):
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
        pairs = list(product(one.alternatives, other.alternatives))
        if len(pairs) > _MOST_ALTERNATIVES:
            return min(one.alternatives, other.alternatives, key=len)  # either covers what fits both
        found = [
            replace(both, schema=both.schema or right.schema or left.schema)
            for left, right in pairs
            if (both := _both(left, right))
        ]
        return found or other.alternatives  # a subtype that contradicts its base means to replace the field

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

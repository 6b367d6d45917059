"""The names that a JSON Schema reads."""

from collections.abc import Iterable, Iterator
from typing import Any

from gateway.openapi.normal import Json, closure, tested
from gateway.values.names import Names

_OF_OTHERS = ("additionalProperties", "unevaluatedProperties")
_OF_ITEMS = ("items", "unevaluatedItems", "contains")
_OF_EVERY_NAME = ("patternProperties", "propertyNames", "minProperties", "maxProperties")
_WHOLE: Json = {"const": None}
"""Stands for what is read inside a value that is compared as a whole."""


def of_member(schema: Json, name: str | None) -> list[Any]:
    """The schemas that may apply to a member. Every pattern is taken to match."""
    properties = schema.get("properties", {})
    own = [properties[name]] if name in properties else [schema[key] for key in _OF_OTHERS if key in schema]
    return [*own, *schema.get("patternProperties", {}).values()]


def of_item(schema: Json) -> list[Any]:
    """The schemas that may apply to an item."""
    return [*schema.get("prefixItems", ()), *(schema[key] for key in _OF_ITEMS if key in schema)]


def names_of(schema: Json) -> Names:
    """For a schema that needs no file."""
    named = schema.get("$defs", {})
    return _SchemaNames(list(closure([schema], named, tested).values()), named, {})


def _names(schemas: Iterable[Any], named: Json, known: dict[frozenset[int], Names]) -> Names | None:
    parts = closure(schemas, named, tested)
    if parts and (key := frozenset(parts)) not in known:
        known[key] = _SchemaNames(list(parts.values()), named, known)
    return known.get(frozenset(parts))


class _SchemaNames(Names):
    def __init__(self, parts: list[Json], named: Json, known: dict[frozenset[int], Names]) -> None:
        self._parts, self._definitions, self._known = parts, named, known
        self._is_whole = any(part.keys() & {"const", "enum"} for part in parts)
        self.named = frozenset(name for part in parts for name in _named(part))
        self.reads_all = self._is_whole or any(
            part.get(key, True) not in (True, {}) for part in parts for key in _OF_OTHERS
        )
        self.reads_all |= any(key in part for part in parts for key in _OF_EVERY_NAME)

    def member(self, name: str | None) -> Names | None:
        return self._inside([each for part in self._parts for each in of_member(part, name)], self._is_whole)

    def item(self) -> Names | None:
        is_whole = self._is_whole or any(part.get("uniqueItems") for part in self._parts)
        return self._inside([each for part in self._parts for each in of_item(part)], is_whole)

    def _inside(self, schemas: list[Any], is_whole: bool) -> Names | None:
        return _names([*schemas, _WHOLE] if is_whole else schemas, self._definitions, self._known)


def _named(schema: Json) -> Iterator[str]:
    for key in ("properties", "required", "dependentSchemas", "dependentRequired"):
        yield from schema.get(key, ())
    for names in schema.get("dependentRequired", {}).values():
        yield from names
    for value in (schema.get("const"), *schema.get("enum", ())):
        yield from value if isinstance(value, dict) else ()

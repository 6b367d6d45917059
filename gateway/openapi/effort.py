"""What it would cost to say why a value does not fit a schema.

The library remembers its results while it decides, but not while it explains. Then it applies a schema once for each
way to reach it, which can double with each level of a value, and every error holds a copy of its value.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gateway.openapi.names import of_item, of_member
from gateway.openapi.normal import Json, combined, with_subschemas

_MAX_STEPS = 5000
_CHARACTERS_PER_VALUE = 64


class _TooMany(Exception):
    pass


def effort(value: Any, root: Any) -> int | None:
    """The most values that its errors could hold in all, or None if it has too many parts to count them."""
    steps = total = 0

    def size_of(value: Any, schemas: list[Any]) -> int:
        nonlocal steps, total
        schemas = [each for each in schemas if each is not None]
        for schema in schemas:
            if (steps := steps + 1) > _MAX_STEPS:
                raise _TooMany
            if isinstance(schema, dict):
                schemas += (each for each in combined(schema, root.get("$defs", {})) if each is not None)
        if (steps := steps + 1) > _MAX_STEPS:
            raise _TooMany
        parts, size = [each for each in schemas if isinstance(each, dict)], 1
        if isinstance(value, dict):
            for name, member in value.items():
                size += size_of(name, [part.get("propertyNames") for part in parts])
                size += size_of(member, [each for part in parts for each in of_member(part, name)])
        elif isinstance(value, list):
            inside = [each for part in parts for each in of_item(part)]
            for item in value:
                size += size_of(item, inside)
        elif isinstance(value, str):
            size += len(value) // _CHARACTERS_PER_VALUE
        total += size * (len(schemas) + sum(len(part) + len(part.get("required", ())) for part in parts))
        return size

    try:
        size_of(value, [root])
    except _TooMany:
        return None
    return total


def is_recursive(root: Any) -> bool:
    definitions: Json = root.get("$defs", {}) if isinstance(root, dict) else {}
    try:
        TopologicalSorter({name: set(_references(each)) for name, each in definitions.items()}).prepare()
    except CycleError:
        return True
    return False


def _references(schema: Any) -> Iterator[str]:
    pending = [schema]
    for each in pending:
        if isinstance(each, dict):
            with_subschemas(each, pending.append)
            if "$ref" in each:
                yield each["$ref"].rpartition("/")[2]

"""Copies schemas from many documents into one, with all that they refer to."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from gateway.openapi.normal import PREFIX, UNREAD, Definitions, Json, Located, NotUnderstood, with_subschemas

__all__ = ["Bundle", "Json", "standalone"]

_PARTS_BY_NAME = frozenset({"content", "headers"})


class Bundle:
    def __init__(self, prefix: str = PREFIX, *, strict: bool = False) -> None:
        """A `strict` one is for a validator. In any other, a part that was not understood allows anything."""
        self.definitions: dict[str, Any] = {}
        self._prefix = prefix
        self._strict = strict
        self._names: dict[Hashable, tuple[str, Located]] = {}
        self._numbers: dict[str, int] = {}
        self._pending: list[tuple[str, Located]] = []

    def add(self, schema: Located) -> Any:
        """A copy of the schema. All that it refers to is added to `definitions`."""
        copy = self._copied(schema.definitions, schema.value)
        while self._pending:  # a loop, since a chain of references can be thousands long
            name, definition = self._pending.pop()
            self.definitions[name] = self._copied(definition.definitions, definition.value)
            if name in self._numbers and isinstance(self.definitions[name], dict):
                self.definitions[name]["title"] = name  # generators name a class by it, and drop a second of one name
        return copy

    def add_part(self, part: Located) -> Json:
        """A copy of an OpenAPI parameter, request body or response."""
        copy: Json = {}
        for key, member in part.members().items():
            if key == "schema":
                copy[key] = self.add(member)
            elif key in _PARTS_BY_NAME:
                copy[key] = {name: self.add_part(each) for name, each in member.members().items()}
            elif key != UNREAD:
                copy[key] = member.value
        return copy

    def _copied(self, definitions: Definitions, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        copy = with_subschemas(schema, partial(self._copied, definitions))
        if (problem := copy.pop(UNREAD, None)) and self._strict:
            raise NotUnderstood(problem.removeprefix("#: "))
        copy.pop("discriminator", None)
        if "$ref" in copy:
            copy["$ref"] = self._prefix + self._name(Located(schema, definitions))
        if not self._strict and "array" in copy.get("type", ()) and "unevaluatedItems" not in copy:
            copy.setdefault("items", {})  # client generators need it
        return copy

    def _name(self, schema: Located) -> str:
        reference = schema.reference or ""
        if (origin := schema.definitions.origins[reference]) not in self._names:
            target, name = schema.target(), (base := reference.partition(".")[0])
            number = self._numbers.get(f"{base}.", 1)
            while name in self.definitions and not _is_same(self.definitions[name], target.value):
                name = f"{base}{(number := number + 1)}"
                self._numbers[name] = self._numbers[f"{base}."] = number
            self._names[origin] = (name, target)
            if name not in self.definitions:  # else another file has the very same schema
                self.definitions[name] = {}
                self._pending.append((name, target))
        return self._names[origin][0]


def _is_same(copy: Any, schema: Any) -> bool:
    """A reference means something else in each file, and an empty copy may be waiting to be filled."""
    return bool(copy) and copy == schema and "'$ref'" not in repr(schema)


def standalone(schema: Located) -> Any:
    """One schema that needs no file. Raises NotUnderstood."""
    bundle = Bundle(strict=True)
    copy = bundle.add(schema)
    return copy | {"$defs": bundle.definitions} if bundle.definitions else copy

"""Copies schemas from many files into one document, as JSON Schema 2020-12, which OpenAPI 3.1 uses."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, TypeAlias

from gateway.openapi.files import BrokenReference, Located

Json: TypeAlias = dict[str, Any]

_ONE_SCHEMA = frozenset(
    [
        "items",
        "additionalProperties",
        "additionalItems",
        "unevaluatedProperties",
        "unevaluatedItems",
        "propertyNames",
        "contains",
        "not",
        "if",
        "then",
        "else",
    ]
)
_LISTS_OF_SCHEMAS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas"})
_DROPPED = frozenset({"$id", "$schema", "$defs", "definitions", "nullable", "x-nullable", "discriminator", "xml"})
"""Each of these means something only in the file that it was written in."""
_PLAIN_KEYS = frozenset(
    ["name", "in", "summary", "description", "required", "deprecated", "style", "explode", "example", "value"]
)
_PARTS_BY_NAME = frozenset({"content", "headers", "examples"})


class Bundle:
    def __init__(self, prefix: str = "#/$defs/", *, strict: bool = False) -> None:
        """Unless it is `strict`, a broken reference becomes a schema that allows anything."""
        self.definitions: dict[str, Any] = {}
        self._prefix = prefix
        self._strict = strict
        self._names: dict[int, tuple[str, Located]] = {}
        self._numbered: set[str] = set()
        self._pending: list[tuple[str, Located]] = []

    def add(self, schema: Located) -> Any:
        """A copy of the schema. All that it refers to is added to `definitions`."""
        copy = self._copied(schema)
        while self._pending:  # a loop, since a chain of references can be thousands long
            name, definition = self._pending.pop()
            self.definitions[name] = self._copied(definition)
            if name in self._numbered and isinstance(self.definitions[name], dict):
                self.definitions[name]["title"] = name  # generators name a class by it, and drop a second of one name
        return copy

    def add_part(self, part: Located, depth: int = 0) -> Json:
        """A copy of an OpenAPI parameter, request body or response, without its links and extensions.

        Raises BrokenReference.
        """
        copy: Json = {}
        for key, member in part.resolved().members().items():
            if key == "schema":
                copy[key] = self.add(member)
            elif key in _PARTS_BY_NAME and depth < 4:  # response, header, media type, example
                copy[key] = {name: self.add_part(each, depth + 1) for name, each in member.members().items()}
            elif key in _PLAIN_KEYS:
                copy[key] = member.value
        return copy

    def _copied(self, schema: Located) -> Any:
        if not isinstance(schema.value, dict):
            return schema.value if isinstance(schema.value, bool) else {}
        copy: Json = {}
        for key, member in schema.members().items():
            if key in _ONE_SCHEMA:
                copy[key] = self._copied(member)
            elif key in _LISTS_OF_SCHEMAS:
                copy[key] = [self._copied(each) for each in member.members().values()]
            elif key in _SCHEMAS_BY_NAME:
                copy[key] = {name: self._copied(each) for name, each in member.members().items()}
            elif key == "$ref":
                copy |= self._reference(schema)
            elif key.startswith("x-") and "$ref" in str(member.value):
                continue  # an extension's references would name nothing in the copy
            elif key not in _DROPPED:
                copy[key] = member.value
        if "type" in copy:
            copy |= {"type": standard_type(copy)} | ({"format": "binary"} if copy["type"] == "file" else {})
        return _from_openapi_3_0(copy, nullable=is_nullable(schema.value))

    def _reference(self, schema: Located) -> Json:
        try:
            target = schema.target()
        except BrokenReference:
            if self._strict:
                raise
            return {}
        if id(target.value) not in self._names:
            last = re.split(r"[/#]", (schema.reference or "").rstrip("#"))[-1]
            base = re.sub(
                r"\W+", "_", last if "#/" in (schema.reference or "") else PurePath(last).stem, flags=re.ASCII
            )
            name, number = base or "Schema", 1
            while name in self.definitions and not _is_same(self.definitions[name], target.value):
                name = f"{base}{(number := number + 1)}"
                self._numbered.add(name)
            self._names[id(target.value)] = (name, target)
            if name not in self.definitions:  # else another file has the very same schema
                self.definitions[name] = {}
                self._pending.append((name, target))
        return {"$ref": self._prefix + self._names[id(target.value)][0]}


def is_nullable(schema: Json) -> bool:
    """As OpenAPI 3.0 and Swagger 2.0 say it."""
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def standard_type(schema: Json) -> Any:
    """Its `type`. Swagger 2.0 has one for a file, and only a format for what is either text or a number."""
    written = schema.get("type")
    if written == "string" and schema.get("format") == "int-or-string":
        return ["string", "integer"]
    return "string" if written == "file" else written


def _is_same(copy: Any, schema: Any) -> bool:
    """A reference means something else in each file, and an empty copy may be waiting to be filled."""
    return bool(copy) and copy == schema and "'$ref'" not in repr(schema)


def _from_openapi_3_0(schema: Json, nullable: bool) -> Json:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    kinds = schema.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]):
        schema.setdefault("items", {})  # client generators need it
    if not nullable:
        return schema
    notes: Json = {key: schema.pop(key) for key in ("description", "default", "readOnly", "writeOnly") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}


def with_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy of a bundled schema, with each schema that is directly inside it changed."""
    copy = dict(schema)
    for key, member in schema.items():
        if key in _ONE_SCHEMA:
            copy[key] = change(member)
        elif key in _LISTS_OF_SCHEMAS:
            copy[key] = list(map(change, member))
        elif key in _SCHEMAS_BY_NAME or key == "$defs":
            copy[key] = {name: change(each) for name, each in member.items()}
    return copy


def standalone(schema: Located) -> Any:
    """One schema that needs no file. Raises BrokenReference."""
    bundle = Bundle(strict=True)
    copy = bundle.add(schema)
    return copy | {"$defs": bundle.definitions} if bundle.definitions else copy

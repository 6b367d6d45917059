"""A query string's parameters as a JSON Schema describes them. They arrive as text, and are converted by its types."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gateway.openapi.files import Located
from gateway.openapi.implied import implied_kinds
from gateway.values.codec import Number

_INTEGER = re.compile(r"-?[0-9]{1,100}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_KINDS = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class Parameter:
    schemas: list[Located]
    """One for each place that declares it."""
    kinds: set[str]
    item_kinds: set[str]
    required: bool = False
    default: Any = None

    def convert(self, given: str | list[str]) -> Any:
        """Text that is not of its type stays as it is, for the validator to refuse."""
        if "array" in self.kinds:
            return [from_text(text, self.item_kinds) for text in (given if isinstance(given, list) else [given])]
        return given if isinstance(given, list) else from_text(given, self.kinds)

    def convert_field(self, given: str | list[str]) -> Any:
        """A browser sends `on` for a ticked box, and empty text for an input left blank. That is no value: None."""
        if self.kinds and not self.kinds & {"string", "array"}:
            if given == "":
                return None
            if given == "on" and "boolean" in self.kinds:
                return True
        return self.convert(given)


class QuerySchema:
    def __init__(self, schema: Located) -> None:
        parts = list(_parts(schema))
        always = _parts(schema, ("allOf",))
        required = [name for part in always for name in part.child("required").value or ()]
        names = dict.fromkeys([*(name for part in parts for name in part.child("properties").members()), *required])
        self.kinds = _kinds(parts)
        self.parameters = {
            name: _parameter([part.child("properties").child(name) for part in parts], name in required)
            for name in names
        }
        self.defaults = {name: each.default for name, each in self.parameters.items() if each.default is not None}
        self._others = _parameter([part.child("additionalProperties") for part in parts], required=False)

    def is_list(self, name: str) -> bool:
        return "array" in self.parameters.get(name, self._others).kinds

    def convert(self, query: Mapping[str, str | list[str]]) -> dict[str, Any]:
        return {name: self.parameters.get(name, self._others).convert(given) for name, given in query.items()}

    def convert_form(self, fields: Mapping[str, str | list[str]]) -> dict[str, Any]:
        values = {name: self.parameters.get(name, self._others).convert_field(given) for name, given in fields.items()}
        return {name: value for name, value in values.items() if value is not None}


def from_text(text: str, kinds: set[str]) -> Any:
    """The value that the text spells in one of these JSON types, or else the text."""
    if kinds & {"integer", "number"} and _INTEGER.fullmatch(text):
        return int(text)
    if "number" in kinds and _NUMBER.fullmatch(text) and math.isfinite(number := Number(text)):
        return number
    return _BOOLEANS.get(text.lower(), text) if "boolean" in kinds else text


def kinds_of(*values: Any) -> set[str]:
    return {_KINDS[type(value)] for value in values if value is not None}


def _parameter(schemas: list[Located], required: bool) -> Parameter:
    schemas = [each for each in schemas if each.value is not None]
    parts = [part for each in schemas for part in _parts(each)]
    items = [item for part in parts for item in _parts(part.child("items"))]
    default = next((part.value["default"] for part in parts if "default" in part.value), None)
    return Parameter(schemas, _kinds(parts), _kinds(items), required, default)


def _parts(schema: Located, keys: tuple[str, ...] = ("allOf", "anyOf", "oneOf")) -> Iterator[Located]:
    """The schema, and all those that it refers to or combines."""
    pending, seen = [schema], set()
    for part in pending:
        if isinstance(part.value, dict) and id(part.value) not in seen:
            seen.add(id(part.value))
            yield part
            pending += [part.target()] if part.reference else []
            pending += [each for key in keys for each in part.child(key).members().values()]


def _kinds(parts: list[Located]) -> set[str]:
    kinds: set[str] = set()
    for schema in (part.value for part in parts):
        written = schema.get("type", ["array"] if "items" in schema else [])
        kinds.update(written if isinstance(written, list) else [written])
        kinds |= kinds_of(schema.get("const"), *schema.get("enum", ()))
    return kinds | implied_kinds([part.value for part in parts])

"""A query string's parameters as a JSON Schema describes them. They arrive as text, and are converted by its types."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from gateway.openapi.directions import unsent_fields
from gateway.openapi.implied import implied_kinds
from gateway.openapi.normal import CHOICES, Json, Located, certain, certain_parts, closure
from gateway.openapi.styles import STYLES, Style
from gateway.values.codec import Number

_INTEGER = re.compile(r"-?[0-9]{1,100}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NESTED = re.compile(r"([^[]+)\[([^][]+)\]")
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
    style: Style | None = None
    """If its schema has `style` or `explode`."""
    fields: "QuerySchema | None" = None
    """Those of a `deepObject`."""

    def convert(self, given: str | list[str]) -> Any:
        """Text that is not of its type stays as it is, for the validator to refuse."""
        if "array" in self.kinds:
            texts = given if isinstance(given, list) else [given]
            if self.style and not self.style.explode:
                texts = [word for text in texts if text for word in text.split(unquote(self.style.separator))]
            return [from_text(text, self.item_kinds) for text in texts]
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
    def __init__(self, schema: Located, *, is_nested: bool = False) -> None:
        parts, named = _parts(schema), schema.definitions.schemas
        unsent = unsent_fields(schema.value, named, "request")
        always = certain_parts(schema.value, named)
        required = [name for part in always for name in part.get("required", ()) if name not in unsent]
        names = dict.fromkeys([*(name for part in parts for name in part.child("properties").members()), *required])
        self.kinds = _kinds(parts)
        self.parameters = {
            name: _parameter([part.child("properties").child(name) for part in parts], name in required, is_nested)
            for name in names
        }
        self.defaults = {name: each.default for name, each in self.parameters.items() if each.default is not None}
        self._others = _parameter([part.child("additionalProperties") for part in parts], False, is_nested=True)
        self.objects = {name: each.fields for name, each in self.parameters.items() if each.fields}

    def is_list(self, name: str) -> bool:
        return "array" in self.parameters.get(name, self._others).kinds

    def convert(self, query: Mapping[str, str | list[str]]) -> dict[str, Any]:
        values = {name: self.parameters.get(name, self._others).convert(given) for name, given in query.items()}
        for name in query if self.objects else ():
            # If the object's own name is sent too, that text stays, for the validator to refuse.
            if (found := self.in_object(name)) and isinstance(inner := values.setdefault(found[0], {}), dict):
                del values[name]
                inner |= self.objects[found[0]].convert({found[1]: query[name]})
        return values

    def in_object(self, name: str) -> tuple[str, str] | None:
        """The parameter and the field, if the name is `parameter[field]` of a `deepObject`."""
        found = _NESTED.fullmatch(name)
        return (found[1], found[2]) if found and found[1] in self.objects else None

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


def _parameter(schemas: list[Located], required: bool, is_nested: bool) -> Parameter:
    schemas = [each for each in schemas if each.value is not None]
    parts = [part for each in schemas for part in _parts(each)]
    items = [item for part in parts for item in _parts(part.child("items"))]
    default = next((part.value["default"] for part in parts if "default" in part.value), None)
    written = {key: part.value[key] for part in reversed(parts) for key in ("style", "explode") if key in part.value}
    if written.get("style", "form") not in STYLES["query"] or not isinstance(written.get("explode", False), bool):
        raise ValueError(f"`style` is one of {', '.join(STYLES['query'])}, and `explode` is true or false")
    style, fields = Style.of(written) if written else None, None
    if style and style.name == "deepObject" and not is_nested:
        fields = QuerySchema(schemas[0]._replace(value={"allOf": [each.value for each in schemas]}), is_nested=True)
    return Parameter(schemas, _kinds(parts), _kinds(items), required, default, style, fields)


def _parts(schema: Located) -> list[Located]:
    """The schema, and all those that it refers to or combines."""
    return [
        schema._replace(value=each) for each in closure([schema.value], schema.definitions.schemas, _listed).values()
    ]


def _listed(schema: Json, named: Mapping[str, Any]) -> list[Any]:
    return [*certain(schema, named), *(each for key in CHOICES for each in schema.get(key, ()))]


def kinds_in(schema: Located) -> set[str]:
    return _kinds(_parts(schema))


def _kinds(parts: list[Located]) -> set[str]:
    kinds: set[str] = set()
    for schema in (part.value for part in parts):
        written = schema.get("type", ["array"] if "items" in schema else [])
        kinds.update(written if isinstance(written, list) else [written])
        kinds |= kinds_of(schema.get("const"), *schema.get("enum", ()))
    return kinds | implied_kinds([part.value for part in parts])

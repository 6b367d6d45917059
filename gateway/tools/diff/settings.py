"""A section's settings as plain values, which are equal wherever two spellings do the same."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, SecretStr

from gateway.core.changes import Opaque, Seconds
from gateway.core.documents import JsonSchema
from gateway.core.python import reference_to
from gateway.core.types import FieldName, FieldNameOrAny, File, Selector, Wait
from gateway.model.step import Built
from gateway.openapi.comparing import differences
from gateway.openapi.document import ApiDocument
from gateway.tools.diff.templates import Renames, selector, template

_MARKS = {
    id(get_args(kind)[at]): mark
    for mark, kind, at in (
        ("header", FieldName, 1),
        ("header", FieldNameOrAny, 1),
        ("selector", Selector, 1),
        ("duration", Wait, 2),
        ("file", File, 1),
        ("nullable", Built, 1),
    )
}
_SHOWN_TEXT = ("path", "rewrite")
_URLS = ("url", "token_url", "jwks_url")
_DEFAULT_PORT = re.compile(r"^(?:(https://[^/?#]*):443|(http://[^/?#]*):80)(?=[/?#]|$)")


class _Schema:
    def __init__(self, whole: Any) -> None:
        self._whole = whole

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Schema) and not differences(self._whole, other._whole)


def _annotations(kind: Any) -> Iterator[Any]:
    yield kind
    for each in get_args(kind):
        yield from _annotations(each)


@cache
def _fields(section: type[BaseModel]) -> list[tuple[str, str, frozenset[str]]]:
    """Each field's name, its key in the file, and what its type says of it."""
    found = []
    for name, field in section.model_fields.items():
        parts = [*field.metadata, *_annotations(field.annotation)]
        marks = {_MARKS[id(each)] for each in parts if id(each) in _MARKS}
        is_data = any(each is Any for each in parts) or name == "content"
        flags = {
            "hidden": not field.repr,
            "nullable": field.validate_default is False and field.default is None,
            "data": is_data,
        }
        found.append((name, field.alias or name, frozenset(marks | {flag for flag in flags if flags[flag]})))
    return found


class Settings:
    """For one configuration. It reads each file once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._digests: dict[object, Opaque] = {}

    def of(self, section: BaseModel, renames: Renames, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """A section's `implied` fills in what was left out, and its `compared` replaces what was written."""
        implied, compared = getattr(section, "implied", {}), getattr(section, "compared", {})
        found = {}
        for name, key, marks in _fields(type(section)):
            if key in without:
                continue
            value = compared[key] if key in compared else getattr(section, name)
            value = implied.get(key) if value is None else value
            if key in _URLS and isinstance(value, str):
                value = _DEFAULT_PORT.sub(r"\1\2", value)
            if value is not None:
                found[key] = self._value(value, marks | {"shown"} if key in _SHOWN_TEXT else marks, renames)
            elif "nullable" in marks and name in section.model_fields_set:
                found[key] = Opaque(None, "null" if "data" in marks else "false")
        return found

    def _value(self, value: Any, marks: frozenset[str], renames: Renames) -> Any:
        if isinstance(value, Opaque):
            return value
        if isinstance(value, BaseModel):
            return self.of(value, renames)
        if isinstance(value, Mapping):
            inner = marks - {"header"} | ({"data"} if "header" in marks else set())
            return {
                str(key).lower() if "header" in marks else str(key): self._value(each, inner, renames)
                for key, each in value.items()
            }
        if isinstance(value, list) or type(value) is tuple:
            items = [self._value(each, marks, renames) for each in value]
            has_order = "data" in marks or any(isinstance(each, dict | Opaque) for each in items)
            return (items if has_order else frozenset(items)) if items or "data" in marks else None
        if isinstance(value, str):
            return self._text(value, marks, renames)
        if isinstance(value, bool | int | float | None):
            if "data" in marks:  # in JSON, true is not 1
                return Opaque(repr(value), None if "hidden" in marks else str(value).lower().replace("none", "null"))
            return Seconds(round(value, 9)) if value is not None and "duration" in marks else value
        return self._other(value, marks)

    def _text(self, text: str, marks: frozenset[str], renames: Renames) -> Any:
        if "hidden" in marks:
            return Opaque(text, value=text)
        if "selector" in marks:
            return selector(text, renames)
        if "{{" in text:
            with suppress(ValueError):  # text that is not a template
                return template(text, renames, "shown" in marks)
        return Opaque((text,), value=text) if "data" in marks else text.lower() if "header" in marks else text

    def _other(self, value: Any, marks: frozenset[str]) -> Any:
        if isinstance(value, SecretStr):
            return Opaque(value.get_secret_value(), value=value.get_secret_value())
        if isinstance(value, JsonSchema):
            return Opaque(_Schema(value.whole), value=value.whole)
        if isinstance(value, ApiDocument):
            return Opaque([value.root, *(value.others[path] for path in sorted(value.others))])
        if isinstance(value, Path) and "file" in marks:
            if value not in self._digests:
                self._digests[value] = Opaque(sha256(value.read_bytes()).digest())
            return self._digests[value]
        if isinstance(value, Path):
            return str(value.relative_to(self._folder) if value.is_relative_to(self._folder) else value)
        if callable(value):
            name = reference_to(value) if hasattr(value, "__name__") else reference_to(type(value))
            return Opaque(name, name, value)
        return str(value)


def leaves(value: Any) -> Iterator[Opaque]:
    if isinstance(value, Opaque):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)

"""Writes a value in the style that an upstream's document gives its parameter."""

from collections.abc import Callable
from typing import Any

from gateway.openapi.styles import Style
from gateway.values import as_text, encode


def words_of(value: Any, escape: Callable[[str], str]) -> list[str] | dict[str, str] | None:
    """None if it has lists or objects inside, which no style can write. A field that is null is left out."""
    if isinstance(value, dict):
        fields = {escape(str(key)): each for key, each in value.items() if each is not None}
        words = words_of(list(fields.values()), escape)
        return None if words is None else dict(zip(fields, words, strict=True))
    items = value if isinstance(value, list) else [value]
    return None if any(isinstance(each, dict | list | None) for each in items) else [escape(as_text(e)) for e in items]


def styled_pairs(style: Style, value: Any, escape: Callable[[str], str]) -> list[str] | None:
    """None where the value is nested in brackets, as it is without a document."""
    name = escape(style.parameter)
    if not isinstance(value, dict | list):
        return None
    if style.name == "json":
        return [f"{name}={escape(encode(value).decode())}"]
    if style.name == "deepObject":
        if isinstance(value, dict):
            return None
        name += "" if style.parameter.endswith("[]") else escape("[]")
    elif style.explode and isinstance(value, dict) and not value.keys() <= set(style.fields or ()):
        return None  # any other key would become a parameter of its own
    words = words_of(value, escape)
    return None if words is None else style.pairs(name, words)

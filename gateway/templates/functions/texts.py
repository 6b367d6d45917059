"""Functions on text."""

from base64 import b64encode
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from gateway.http.charsets import wire_bytes
from gateway.templates.comparing import Unusable
from gateway.templates.functions.declaration import function
from gateway.templates.functions.numbers import whole
from gateway.templates.types import BOOLEAN, INTEGER, NULL, STRING, UNKNOWN, array_of
from gateway.values import as_text, decode, encode

MAX_ADDED = 2**20
"""The characters that one call may add to a shorter text. A client could otherwise square the size of its own."""


def _check_growth(added: int, size: int) -> None:
    if added > max(MAX_ADDED, size):
        raise Unusable(f"would add over {MAX_ADDED:,} characters to a text")


def _count(count: float | None, text: str) -> int:
    return -1 if count is None else min(whole(count, 0), len(text) + 1)


@function("any", STRING)
def to_string(value: Any) -> str:
    return as_text(value)


@function("any", STRING)
def to_json(value: Any) -> str:
    return encode(value).decode()


@function("string", UNKNOWN, steps=40, text_bytes=1)
def from_json(text: str) -> Any:
    try:
        return decode(text.encode())
    except ValueError:
        raise Unusable("gave from_json() text that is not JSON") from None


@function("string", STRING)
def base64(text: str) -> str:
    return b64encode(wire_bytes(text)).decode()


FIXED_UUID = ContextVar[str | None]("fixed_uuid", default=None)
"""A drill sets this, so that its calls fit their recordings."""


@function("", STRING, steps=60)
def uuid() -> str:
    return FIXED_UUID.get() or str(uuid4())


@function("string", STRING)
def lower(text: str) -> str:
    return text.lower()


@function("string", STRING)
def upper(text: str) -> str:
    return text.upper()


@function("string string", BOOLEAN)
def starts_with(text: str, start: str) -> bool:
    return text.startswith(start)


@function("string string", BOOLEAN)
def ends_with(text: str, end: str) -> bool:
    return text.endswith(end)


def _find(find: Callable[..., int], text: str, part: str, bounds: tuple[float, ...]) -> int | None:
    at = find(text, part, *map(whole, bounds))
    return at if part and at >= 0 else None


@function("string string number? number?", INTEGER | NULL)
def find_first(text: str, part: str, *bounds: float) -> int | None:
    return _find(str.find, text, part, bounds)


@function("string string number? number?", INTEGER | NULL)
def find_last(text: str, part: str, *bounds: float) -> int | None:
    return _find(str.rfind, text, part, bounds)


@function("string string?", STRING)
def trim(text: str, characters: str = "") -> str:
    return text.strip(_distinct(characters))


@function("string string?", STRING)
def trim_left(text: str, characters: str = "") -> str:
    return text.lstrip(_distinct(characters))


@function("string string?", STRING)
def trim_right(text: str, characters: str = "") -> str:
    return text.rstrip(_distinct(characters))


def _distinct(characters: str) -> str | None:
    """Python looks through all of them for each character that it takes off."""
    if len(distinct := set(characters)) > 256:
        raise Unusable("would trim over 256 different characters")
    return "".join(distinct) or None


def _padding(text: str, width: float, fill: str) -> str:
    if len(fill) != 1:
        raise Unusable("would pad with other than one character")
    _check_growth(missing := whole(width, 0) - len(text), 0)
    return fill * missing


@function("string number string?", STRING)
def pad_left(text: str, width: float, fill: str = " ") -> str:
    return _padding(text, width, fill) + text


@function("string number string?", STRING)
def pad_right(text: str, width: float, fill: str = " ") -> str:
    return text + _padding(text, width, fill)


@function("string string string number?", STRING)
def replace(text: str, old: str, new: str, count: float | None = None) -> str:
    most, found = _count(count, text), text.count(old)
    _check_growth((found if most < 0 else min(most, found)) * (len(new) - len(old)), len(text))
    return text.replace(old, new, most)


@function("string string number?", array_of(STRING))
def split(text: str, separator: str, count: float | None = None) -> list[str]:
    most = _count(count, text)
    if text and separator:
        return text.split(separator, most)
    return [*text[:most], text[most:]] if 0 <= most < len(text) else list(text)


@function("string array-string", STRING, item_steps=1)
def join(separator: str, texts: list[str]) -> str:
    _check_growth(len(separator) * len(texts), 16 * len(texts) + sum(map(len, texts)))
    return separator.join(texts)

"""Encoding and decoding JSON. A number keeps its digits: `1.10` goes out as `1.10`, and still adds and sorts."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

MAX_DEPTH = 128

_SMALL = 1024
"""Bytes up to which it is quicker to count the brackets than to pair them."""
_BRACKET, _BRACE, _BACKSLASH = b"[{\\"  # as numbers, which are much quicker to look for than bytes
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"')
_VALLEYS = [b"]" * depth + b"[" * depth for depth in (1, 1, 1, 64, 32, 16, 8, 4, 2)]
"""Most documents are settled by the first three."""


class Number(float):
    """A float that remembers how it was written. Only a number that a template or a function reads becomes one."""

    __slots__ = ("spelling",)
    spelling: str

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


NUMBERS = frozenset({int, float, Number})


def exact(number: float) -> Any:
    """The integer or the Decimal that was written. A float cannot tell apart numbers of over 15 digits."""
    if isinstance(number, Number):
        return Decimal(number.spelling)
    return number if type(number) is int else Decimal(repr(number))


def _encodable(value: object) -> object:
    if type(value) is Number:
        return Raw(value.spelling)
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(mode="json")
    raise TypeError(f"{type(value).__name__} is not a JSON value")


encode = msgspec.json.Encoder(enc_hook=_encodable, decimal_format="number").encode
decode_unchecked = msgspec.json.Decoder(float_hook=Number).decode


def decode(data: bytes) -> Any:
    """Raises ValueError for what is not JSON, or is nested deeper than MAX_DEPTH."""
    return decode_checked(data, decode_unchecked)


def decode_checked(data: bytes, decoder: Callable[[bytes], Any]) -> Any:
    try:
        value = decoder(data.removeprefix(b"\xef\xbb\xbf"))  # RFC 8259, section 8.1 lets a reader ignore the mark
    except RecursionError:
        raise ValueError("JSON is nested too deep") from None
    if len(data) > 2 * MAX_DEPTH and _is_too_deep(data):
        raise ValueError("JSON is nested too deep")
    return value


def _is_too_deep(data: bytes) -> bool:
    """For valid JSON. It looks at the bytes, since most of the document may not have been decoded."""
    if len(data) < _SMALL and data.count(_BRACKET) + data.count(_BRACE) <= MAX_DEPTH:
        return False
    if _BACKSLASH in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_AS_SQUARE, _NOT_STRUCTURE)
    brackets = structure.translate(None, b'"')
    if len(brackets) <= 2 * MAX_DEPTH:
        return False
    if len(structure) - len(brackets) != 2 * structure.count(b'""'):  # some string holds a bracket
        brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    # Taking out a `][` joins two neighbours, and keeps the greatest depth. One nest is left in the end.
    while b"][" in brackets:
        for valley in _VALLEYS:
            brackets = brackets.replace(valley, b"")
            if len(brackets) <= 2 * MAX_DEPTH:
                return False
    return len(brackets) > 2 * MAX_DEPTH


def as_text(value: object) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return str(value) if type(value) in (str, int) else encode(value).decode()

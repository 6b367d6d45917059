"""JSON that people write and reformat."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.sources import Unreadable
from gateway.values.codec import NUMBERS, decode, exact

_MOST_DIGITS = 40
_START = re.compile(r'\s*\{\s*"')
_NO_COMMA = re.compile(r'(\d|true|false|null)\s+"[^"\n]*"\s*:')
_NOT_IN_YAML = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def parse_json(text: str, decoder: Callable[[bytes], Any] = decode) -> Any:
    """Raises Unreadable, with the line of a syntax error."""
    data = text.encode()
    try:
        return decoder(data)
    except msgspec.DecodeError as error:
        found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
        if found is None and "truncated" not in str(error):
            raise Unreadable(None, str(error)) from None
        problem, offset = (found[1], int(found[2])) if found else ("it ends too early", len(data.rstrip()))
        raise Unreadable(data.count(b"\n", 0, offset) + 1, f"this is not valid JSON: {problem}") from None


def as_yaml(text: str) -> str:
    """If the text is JSON, the same in a form that libyaml reads rightly, line for line. Raises Unreadable."""
    if not _START.match(text):
        return text
    try:
        parse_json(text, msgspec.json.Decoder(msgspec.Raw).decode)
    except Unreadable:
        if _NO_COMMA.search(text):  # YAML would take the next field for more of this value
            raise
        return text
    except RecursionError:
        return text
    return _NOT_IN_YAML.sub(_escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return "\\U" + format(ord(msgspec.json.decode(f'"{found[0]}"')), "08x")


def canonical(value: Any) -> Any:
    """The same for all ways to write a value: a formatter may sort keys, and write 1.50 as 1.5."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(canonical, value))
    if type(value) not in NUMBERS or type(value) is int:
        return value
    number = exact(value)
    if abs(number.adjusted()) > _MOST_DIGITS:
        return float(value)
    digits = f"{number:f}"
    return int(number) if number == int(number) else msgspec.Raw(digits.rstrip("0"))

"""Sample text for a schema's `format` or `pattern`."""

import re
import string
from collections.abc import Iterator
from contextlib import suppress
from re import _parser  # type: ignore[attr-defined]  # the standard library has no public parser
from typing import Any

from gateway.openapi.normal import Json

MAX_LENGTH = 4096
_BY_FORMAT = {
    "date": "2024-01-01",
    "date-time": "2024-01-01T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "P1D",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "byte": "c3RyaW5n",
    "decimal": "1.00",
    "json-pointer": "/name",
    **dict.fromkeys(("email", "idn-email"), "user@example.com"),
    **dict.fromkeys(("hostname", "idn-hostname"), "example.com"),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference", "iri-reference"), "https://example.com/"),
}
_ALPHABET = "a1A" + string.printable
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s", "NOT_SPACE": r"\S"}


def sample_strings(schema: Json) -> Iterator[str]:
    """Candidates, the best first."""
    shortest = min(int(schema.get("minLength", 0)), MAX_LENGTH)
    if schema.get("format") in _BY_FORMAT:
        yield _BY_FORMAT[schema["format"]]
    yield "string".ljust(shortest, "x")[: schema.get("maxLength")]
    if "pattern" in schema:
        with suppress(re.error):  # JSON Schema's patterns are ECMAScript's, which differ a little
            for repeats in (1, shortest - 1, shortest):
                yield _matching(_parser.parse(schema["pattern"]), repeats)


def _matching(nodes: Any, repeats: int) -> str:
    """Anchors, lookarounds and back references add nothing."""
    text = ""
    for kind, value in nodes:
        match kind.name:
            case "LITERAL":
                text += chr(value)
            case "ANY" | "NOT_LITERAL":
                text += "b" if value == ord("a") else "a"
            case "IN":
                is_negated = value[0][0].name == "NEGATE"
                text += next((each for each in _ALPHABET if _is_in(each, value) != is_negated), "")
            case "BRANCH":
                text += _matching(value[1][0], repeats)
            case "SUBPATTERN":
                text += _matching(value[3], repeats)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, repeated = value
                count = 0 if (least, most) == (0, 1) else min(max(least, repeats), most, MAX_LENGTH)
                text += _matching(repeated, repeats) * count
    return text[:MAX_LENGTH]


def _is_in(character: str, members: Any) -> bool:
    return any(
        (kind.name == "LITERAL" and value == ord(character))
        or (kind.name == "RANGE" and value[0] <= ord(character) <= value[1])
        or (kind.name == "CATEGORY" and re.match(_CATEGORIES[value.name.removeprefix("CATEGORY_")], character))
        for kind, value in members
    )

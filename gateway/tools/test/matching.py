"""Compares what a test wants with what happened. Each difference comes with the keys at which it is written."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

from gateway.config.document import Keys
from gateway.http.bodies import decompress
from gateway.http.charsets import as_utf8, header_texts
from gateway.http.messages import Headers, header
from gateway.http.query import parse_query, query_values
from gateway.templates.fields import fields_of
from gateway.tools.test.format import CallPattern, ExpectedCall, Stub
from gateway.values import decode, encode
from gateway.values.codec import NUMBERS, exact

Difference: TypeAlias = tuple[Keys, str]

_MAX_BODY = 2**28


@dataclass
class Call:
    """One attempt, as the upstream gets it."""

    upstream: str
    """Its name. For a split, that of the side."""
    method: str
    """In upper case."""
    target: str
    """The path below the upstream's URL, and the query."""
    fields: Headers
    content: bytes
    outcome: str = "no response"
    """The stub's status, or how it failed."""

    @property
    def headers(self) -> dict[str, str]:
        """By name, in lower case."""
        return header_texts(self.fields)

    @property
    def body(self) -> Any:
        """As JSON, as a form's fields, or else as text."""
        return value_of(self.content, self.fields)

    @property
    def was_sent(self) -> bool:
        return self.outcome != "down"

    def __str__(self) -> str:
        return f"{self.upstream} {self.method} {self.target}"


def value_of(content: bytes, headers: Headers) -> Any:
    """A body as JSON, as a form's fields, or else as text. None if there is none."""
    if not content:
        return None
    if b"urlencoded" in (header(headers, b"content-type") or b""):
        return parse_query(content)
    with suppress(ValueError):
        content = decompress(content, headers, _MAX_BODY)
        content = as_utf8(content, headers)
        return decode(content)
    return content.decode(errors="backslashreplace")


def shown(value: Any) -> str:
    try:
        return encode(value).decode()
    except UnicodeError:  # it holds bytes that are not UTF-8
        return ascii(value)


def differences(wanted: Any, got: Any, is_exact: bool = False, keys: Keys = ()) -> Iterator[Difference]:
    if isinstance(wanted, dict) and isinstance(got, dict):
        for key, each in wanted.items():
            if key in got:
                yield from differences(each, got[key], is_exact, (*keys, key))
            else:
                yield (*keys, key), f"expected {shown(each)}, and it is absent; there is {', '.join(got) or 'no key'}"
        for key in got if is_exact else ():
            if key not in wanted:
                yield (*keys, key), f"expected no such key, got {shown(got[key])}"
    elif isinstance(wanted, list) and isinstance(got, list):
        if len(wanted) != len(got):
            yield keys, f"expected a list of {len(wanted)}, got {len(got)}: {shown(got)}"
        else:
            for index, pair in enumerate(zip(wanted, got, strict=True)):
                yield from differences(*pair, is_exact, (*keys, index))
    elif _comparable(wanted) != _comparable(got):
        yield keys, f"expected {shown(wanted)}, got {shown(got)}"


def _comparable(value: Any) -> tuple[bool, Any]:
    """Python takes True for 1, and two long decimals for the same float."""
    return isinstance(value, bool), exact(value) if type(value) in NUMBERS else value


def header_differences(wanted: Mapping[str, object], headers: Headers) -> Iterator[Difference]:
    texts = header_texts(headers)
    for name, value in wanted.items():
        got = texts.get(name.lower())
        if got is None if value is True else got != value:
            expected = "none" if value is None else "one" if value is True else shown(value)
            yield ("headers", name), f"expected {expected}, got {'none' if got is None else shown(got)}"


def _segments(target: str) -> list[bytes]:
    return [unquote_to_bytes(each) for each in target.partition("?")[0].split("/")]


def _query(target: str) -> dict[str, list[str]]:
    return query_values(target.partition("?")[2].encode())


def goes_to(pattern: CallPattern, call: Call) -> bool:
    return pattern.method == call.method and _segments(pattern.path) == _segments(call.target)


def _query_differences(pattern: CallPattern, target: str) -> Iterator[Difference]:
    query = _query(target)
    if "?" in pattern.path and _query(pattern.path) != query:
        yield ("path",), f"expected {pattern.path}, got {target}"
    for name, values in pattern.query.items():
        if query.get(name, []) != list(values or ()):
            wanted, got = (", ".join(map(shown, each or ())) or "none" for each in (values, query.get(name)))
            yield ("query", name), f"expected {wanted}, got {got}"


def _body_differences(wanted: Any, call: Call, is_exact: bool = False) -> Iterator[Difference]:
    if isinstance(wanted, dict) and "urlencoded" in call.headers.get("content-type", ""):
        wanted = _as_form(wanted)
    return differences(wanted, call.body, is_exact, ("body",))


def _as_form(wanted: dict[str, Any]) -> dict[str, Any]:
    """A form has only text, and a nested value is under its name in brackets."""
    fields: dict[str, list[str]] = {}
    for name, value in wanted.items():
        for field, each in fields_of(name, value, is_written=True):
            fields.setdefault(field, []).append(each if isinstance(each, str) else shown(each))
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def call_differences(wanted: ExpectedCall, call: Call) -> Iterator[Difference]:
    """For a call that `goes_to` the same place."""
    yield from _query_differences(wanted, call.target)
    yield from header_differences(wanted.headers, call.fields)
    if "body" in wanted.model_fields_set:
        yield from _body_differences(wanted.body, call, wanted.exact)


def fits(stub: Stub, call: Call) -> bool:
    if not goes_to(stub, call) or any(_query_differences(stub, call.target)):
        return False
    return "sent" not in stub.model_fields_set or not any(_body_differences(stub.sent, call))


def hides(earlier: Stub, later: Stub) -> bool:
    """Whether the earlier one takes every call that the later one fits."""
    if earlier.times or earlier.method != later.method or _segments(earlier.path) != _segments(later.path):
        return False
    if "?" in later.path:
        takes_query = not any(_query_differences(earlier, later.path))
    else:
        takes_query = "?" not in earlier.path and earlier.query.items() <= later.query.items()
    if "sent" not in earlier.model_fields_set:
        return takes_query
    return takes_query and "sent" in later.model_fields_set and not any(differences(earlier.sent, later.sent))

"""The one reading of a client's form, urlencoded or multipart."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gateway.http.bodies import inflated, read_body
from gateway.http.charsets import charset_of, client_text
from gateway.http.context import Context, Slot
from gateway.http.errors import ClientError
from gateway.http.messages import Headers, Request, header
from gateway.http.origins import may_send_forms
from gateway.http.query import parameters
from gateway.http.reasons import BAD_REQUEST, FORBIDDEN, TOO_LARGE, UNSUPPORTED_MEDIA_TYPE

MAX_FIELDS = 1000
URLENCODED, MULTIPART = b"application/x-www-form-urlencoded", b"multipart/form-data"
_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*+[{\["]')


class Part(NamedTuple):
    name: str
    filename: str | None
    headers: Headers
    data: bytes


UPLOADS = Slot[dict[int, tuple[dict[str, Any], Part]]](is_inherited=True)
"""Each value in `files` and its part, by the value's id, so that no JSON can pass for a file."""


class Form(NamedTuple):
    text: bytes
    boundary: bytes | None
    """None if it is urlencoded."""
    parts: list[Part]

    def values(self, context: Context) -> dict[str, Any]:
        """`body` and `files`, as templates see them. A browser sends a file with no name if none was chosen."""
        fields = ((part.name, client_text(part.data)) for part in self.parts if part.filename is None)
        uploads = [(_described(part), part) for part in self.parts if part.filename]
        UPLOADS.set(context, {id(each[0]): each for each in uploads})
        files = ((part.name, value) for value, part in uploads)
        return {"body": _by_name(fields), "files": _by_name(files)}


def _described(part: Part) -> dict[str, Any]:
    content_type = client_text(header(part.headers, b"content-type") or b"text/plain")  # RFC 7578, section 4.4
    return {"filename": part.filename, "content_type": content_type, "size": len(part.data)}


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _media_type(headers: Headers) -> bytes:
    return (header(headers, b"content-type") or b"").partition(b";")[0].strip().lower()


def boundary_of(headers: Headers) -> bytes | None:
    if _media_type(headers) != MULTIPART:
        return None
    return parse_options_header(header(headers, b"content-type"))[1].get(b"boundary") or None


async def read_form(request: Request, limit: int) -> Form | None:
    """None if the body is no form. The request keeps the body as it was sent."""
    kind = _media_type(request.headers)
    if kind not in (URLENCODED, MULTIPART) or not (body := await read_body(request, limit)):
        return None
    text = inflated(request, body, limit)
    if _AS_JSON.match(text) or b"=" not in text:  # `curl -d` labels JSON as a form
        return None
    if not may_send_forms(request):
        raise ClientError(FORBIDDEN, "A page on another origin cannot send a form here.")
    _check_charset(request.headers)
    request.context.reserve(2 * len(text))
    if kind == URLENCODED:
        _check_count(text.count(b"&") + 1)
        fields = [(name, value.encode(errors="surrogateescape")) for name, value, sent in parameters(text) if sent]
        return Form(text, None, [Part(name, None, [], data) for name, data in fields])
    if (boundary := boundary_of(request.headers)) is None:
        raise _malformed("its Content-Type has no boundary")
    _check_count(text.count(b"--" + boundary) - 1)
    return Form(text, boundary, [_part(*each) for each in _Splitter().split(text, boundary)])


def _check_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise ClientError(TOO_LARGE, f"The form has more than {MAX_FIELDS} fields.")


def _check_charset(headers: Headers) -> None:
    if charset_of(headers) not in (None, "utf-8", "ascii"):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "A form must be sent as UTF-8.")


def _malformed(problem: str) -> ClientError:
    return ClientError(BAD_REQUEST, f"The body cannot be read as a form: {problem}.")


def _part(headers: Headers, data: bytes) -> Part:
    kind, options = parse_options_header(header(headers, b"content-disposition"))
    if kind != b"form-data" or b"name" not in options:
        raise _malformed("a part has no name")
    if (header(headers, b"content-transfer-encoding") or b"binary").lower() not in (b"binary", b"8bit", b"7bit"):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "A form's parts must have no Content-Transfer-Encoding.")
    if (filename := options.get(b"filename")) is None:
        _check_charset(headers)
    elif data and not filename:
        raise _malformed("a file has no filename")
    return Part(client_text(options[b"name"]), None if filename is None else client_text(filename), headers, data)


class _Splitter:
    """Collects what the parser reports: each part's headers and data."""

    def __init__(self) -> None:
        self._parts: list[tuple[Headers, bytes]] = []
        self._headers: Headers = []
        self._name, self._value, self._data = bytearray(), bytearray(), bytearray()
        self._is_whole = False

    def split(self, text: bytes, boundary: bytes) -> list[tuple[Headers, bytes]]:
        try:
            MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_part_data": lambda data, start, end: self._data.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            ).write(text)
        except FormParserError:
            raise _malformed("its parts are malformed") from None
        if not self._is_whole:
            raise _malformed("its last boundary is missing")
        return self._parts

    def _end_header(self) -> None:
        self._headers.append((bytes(self._name).lower(), bytes(self._value).strip()))
        self._name, self._value = bytearray(), bytearray()

    def _end_part(self) -> None:
        self._parts.append((self._headers, bytes(self._data)))
        self._headers, self._data = [], bytearray()

    def _end(self) -> None:
        self._is_whole = True

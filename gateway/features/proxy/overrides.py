"""The ways in which a request asks a framework to take it for one with another method."""

import re
from collections.abc import Container, Iterator

from gateway.http.errors import ClientError
from gateway.http.messages import Request, header, tokens
from gateway.http.paths import field_name
from gateway.http.reasons import BAD_REQUEST
from gateway.http.streams import Stream

_HEADERS = frozenset({b"x-http-method-override", b"x-http-method", b"x-method-override"})
_WORD = b"".join(rb"(?:%c|(?:%%|\\u00)(?:%x|%x))" % (letter, letter, letter - 32) for letter in b"method")
_NAME = rb"(?:[_.]|%5f|%2e|\\u005f)" + _WORD  # PHP reads a dot in a name as _
_FORM = re.compile(rb"(?:[&;+ ]|%20)" + _NAME + rb"(?:=([a-z]{1,20})(?=&)|(?=[=\[]|%5b|%00))", re.IGNORECASE)
_PART = re.compile(
    rb"(?:name\*?=|content-id:)(?:[\s\"'\\]{20}|(?:utf-8)?[\s\"'\\]{0,19}"
    + _NAME
    + rb"\b(?:\"?\r\n\r\n([a-z]{1,20})(?=\r\n--))?)",
    re.IGNORECASE,
)
_JSON = re.compile(rb'"' + _NAME + rb'"(?:\s{0,9}:\s{0,9}"([a-z]{1,20})")?', re.IGNORECASE)
_LONGEST_FIELD = 128


def ambiguous() -> ClientError:
    return ClientError(BAD_REQUEST, "The upstream could take this request for one that another route guards.")


def refuse_overrides(call: Request, harmless: Container[str]) -> None:
    """Raises ClientError, here or from the body's stream, if the call names a method that is not `harmless`."""
    named = [each for name, value in call.headers if field_name(name) in _HEADERS for each in tokens(value)]
    if any(method.decode("latin-1").upper() not in harmless for method in named):
        raise ambiguous()
    if any(method not in harmless for method, _ in _named(_FORM, b"&" + call.query + b"&")):
        raise ambiguous()
    if not call.body:
        return
    kind = (header(call.headers, b"content-type") or b"").lower()
    fields = [each for word, each in ((b"urlencoded", _FORM), (b"multipart", _PART), (b"json", _JSON)) if word in kind]
    if not kind.partition(b";")[0].strip():  # Rack reads a POST with no type as a form
        fields.append(_FORM)
    if fields and fields != [_JSON] and set(tokens(header(call.headers, b"content-encoding"))) - {b"identity"}:
        raise ambiguous()
    for field in fields:
        if isinstance(call.body, Stream):
            call.body = _Watched(call.body, field, harmless)
        elif any(method not in harmless for method, _ in _named(field, b"&" + call.body + b"&")):
            raise ambiguous()


def _named(field: re.Pattern[bytes], data: bytes) -> Iterator[tuple[str, int]]:
    """Each `_method` field's value, which is empty unless it is plainly written, and where the field starts."""
    return (((found[1] or b"").decode().upper(), found.start()) for found in field.finditer(data))


class _Watched(Stream):
    """A body that fails before its end if it has a `_method` field that is not harmless."""

    def __init__(self, body: Stream, field: re.Pattern[bytes], harmless: Container[str]) -> None:
        super().__init__(body.length)
        self._body, self._field, self._harmless = body, field, harmless
        self._tail, self._size = b"&", 0
        self.when_closed(body.close)

    async def _next(self) -> bytes:
        chunk = await self._body.read()
        self._size += len(chunk)
        is_last = not chunk or self._size == self.length
        window = self._tail + chunk + b"&" * is_last
        # A field near the end may be cut, so it is judged with the next chunk.
        judged = len(window) if is_last else max(0, len(window) - _LONGEST_FIELD)
        if any(at < judged and method not in self._harmless for method, at in _named(self._field, window)):
            raise ambiguous()
        self._tail = window[judged:]
        return chunk

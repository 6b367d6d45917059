"""Reading an upstream's response as a value, however it was sent."""

from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, cast

from gateway.features.compose.xml import read_xml
from gateway.http.bodies import decompress, read_body, read_json_text, unreadable
from gateway.http.charsets import as_utf8, client_text
from gateway.http.context import Context
from gateway.http.errors import BadBody
from gateway.http.messages import Headers, Request, Response, header, without
from gateway.http.streams import BUFFER_LIMIT
from gateway.resilience.deadline import enforce_deadline
from gateway.values.partial import Decoder, PartialDecoder

_BYTES_PER_VALUE = 80
_BYTES_PER_DECIMAL = 64
_BYTES_PER_LIST = 96
_BYTES_PER_OBJECT = 192
_name = itemgetter(0)

NOTHING: Any = object()
"""No value at all, as from an empty response or a tolerated status. JSON's null is a value."""


async def read_whole(response: Response, limit: int) -> bytes:
    """Replace the response's body with all of it, decompressed."""
    if not isinstance(response.body, bytes) or len(response.body) > limit:
        await read_body(response, limit)
    elif response.context is not None:
        response.context.reserve(len(response.body))
    if b"content-encoding" in map(_name, response.headers):
        try:
            response.body = decompress(cast(bytes, response.body), response.headers, limit)
        except ValueError as error:
            raise BadBody(f"The upstream's response cannot be read: {error}.") from None
        response.headers = without(response.headers, {b"content-encoding", b"content-length"})
        if response.context is not None:
            response.context.reserve(len(response.body))
    return cast(bytes, response.body)


def memory_of(data: bytes) -> int:
    """An estimate of what the values of a JSON text take once they are decoded. Its strings' punctuation counts too."""
    size, commas = len(data), data.count(b",")
    scalars = min(_BYTES_PER_VALUE * commas, 11 * size) + _BYTES_PER_DECIMAL * min(data.count(b"."), commas)
    return size + scalars + _BYTES_PER_LIST * data.count(b"[") + _BYTES_PER_OBJECT * data.count(b"{")


def decode_within_limits(decoder: Decoder, data: bytes, context: Context | None) -> Any:
    """Decoded values take several times the memory of their text. An estimate of that is reserved first."""
    if context is not None and not decoder.is_shallow:
        context.reserve(4 * len(data) if len(data) < BUFFER_LIMIT else memory_of(data))
    return decoder.decode(data)


def decode_json(text: bytes, decoder: Decoder, context: Context) -> Any:
    """A client's text. The client chooses its shape, so even a small one is measured."""
    if not decoder.is_shallow:
        context.reserve(memory_of(text))
    try:
        return decoder.decode(text)
    except ValueError as error:
        raise unreadable(error) from None


@enforce_deadline
async def read_json(request: Request, limit: int, decoder: Decoder) -> Any:
    """A client's body, or None if it has none. The request keeps the body as it was sent."""
    text = await read_json_text(request, limit)
    return None if text is None else decode_json(text, decoder, request.context)


@dataclass(frozen=True, slots=True)
class PartReader:
    limit: int
    decoder: PartialDecoder
    text: bool
    """Whether a response that is not JSON, and does not claim to be, is kept as a string."""
    format: str

    async def read(self, response: Response) -> None:
        body = await read_whole(response, self.limit)
        if response.status >= 300:
            return
        try:
            if self.format == "json":
                body = as_utf8(body, response.headers)
            elif body.strip():
                body = await read_xml(body, response.headers, self.limit)
        except ValueError as error:
            raise BadBody(f"The upstream's response cannot be read: {error}.") from None
        response.body, response.value = body, self.parse(body, response.headers, response.context)

    def parse(self, body: bytes, headers: Headers, context: Context | None) -> Any:
        if not body or body.isspace():
            return NOTHING
        try:
            return decode_within_limits(self.decoder, body, context)
        except ValueError:
            if self.text and b"json" not in (header(headers, b"content-type") or b"").lower():
                with suppress(UnicodeDecodeError):
                    return body.decode("utf-8-sig")
            raise BadBody("The upstream's response is not JSON in UTF-8, or is nested too deep.") from None


def status_and_headers(response: Response) -> dict[str, Any]:
    """Repeated lines are joined with commas. Set-Cookie's cannot be (RFC 9110, section 5.3), so it is a list."""
    headers: dict[str, Any] = {}
    for raw_name, raw_value in response.headers:
        name, value = raw_name.decode("latin-1"), client_text(raw_value)
        if name == "set-cookie":
            headers.setdefault(name, []).append(value)
        else:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return {"status": response.status, "headers": headers}


def with_body(response: Response, body: Any) -> dict[str, Any]:
    return status_and_headers(response) | {"body": body}

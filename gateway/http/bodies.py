"""Holding whole bodies in memory, within a limit for each and for all, and the one reading of a client's JSON."""

import re
import zlib

from gateway.http.context import Slot
from gateway.http.errors import BadBody, ClientError
from gateway.http.messages import TOKEN, Headers, Request, Response, header, tokens
from gateway.http.reasons import BAD_REQUEST, TOO_LARGE, UNSUPPORTED_MEDIA_TYPE
from gateway.http.streams import Stream, buffer

BODY_LIMIT = Slot[int | None]()
"""The most bytes that the route accepts in a request's body."""
MAX_MEMBERS = 16
MAX_INFLATION = 20
"""The bytes that a compressed body may hold for each byte that was sent."""
SMALL_BODY = 64 * 1024
"""A smaller body may hold as much as one of this size."""
MAX_VALUES = SMALL_BODY // 2
"""As many as a small body can hold without compression. Each further byte that was sent allows one more."""

_JSON_TYPE = re.compile(rf'application/([\w.+-]+\+)?json(\s*;\s*({TOKEN}=({TOKEN}|"[^"\\;,]*"))?+)*+\s*'.encode())
_FORM = re.compile(rb"urlencoded|multipart|form-data")  # some servers look for these anywhere in the type
_OTHER_CHARSET = re.compile(rb'charset(?!=(utf-?8|"utf-?8")\s*(;|$))')
_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")


class UnknownCoding(ValueError):
    pass


class TooLarge(ValueError):
    pass


def check_body_size(size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise ClientError(TOO_LARGE, f"The body is larger than {limit} bytes.")


async def read_body(message: Request | Response, limit: int) -> bytes:
    """The whole body, as it was sent. The message keeps it, so it can still be passed on.

    A request above `limit` bytes is refused with 413, and such a response is a failure with the reason `bad_body`.
    """
    body = message.body or b""
    if isinstance(body, Stream):
        message.body = body = await buffer(body, limit, reserve=message.context.reserve if message.context else None)
    if isinstance(body, bytes) and len(body) <= limit:
        return body
    if isinstance(message, Request):
        raise ClientError(TOO_LARGE, f"The body is larger than {limit} bytes.")
    message.close()
    raise BadBody(f"The upstream's response is larger than {limit} bytes.")


def decompress(data: bytes, headers: Headers, limit: int) -> bytes:
    """Undo Content-Encoding. Raises ValueError when it cannot, or when the result is larger than `limit`."""
    members = 0
    for coding in reversed(tokens(header(headers, b"content-encoding"))):
        if coding == b"identity" or not data:
            continue
        if coding not in (b"gzip", b"x-gzip", b"deflate"):
            raise UnknownCoding("its content coding is not gzip or deflate")
        rest, plain = data, bytearray()
        while rest:  # gzip may have several members
            if (members := members + 1) > MAX_MEMBERS:  # each one copies what is left
                raise ValueError("it is compressed in too many pieces")
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                plain += inflater.decompress(rest, limit + 1 - len(plain))
            except zlib.error:
                raise ValueError("its compression is corrupt") from None
            if len(plain) > limit:
                raise TooLarge(f"it is larger than {limit} bytes")
            if not inflater.eof:
                raise ValueError("its compression is cut short")
            rest = inflater.unused_data
        data = bytes(plain)
    return data


async def read_json_text(request: Request, limit: int, *, is_guarded: bool = False) -> bytes | None:
    """The body's text, or None if there is no body. The request keeps the body as it was sent.

    What a guard judges may be passed on, so it must be labelled as JSON. A composition only builds new calls from it.
    """
    body = await read_body(request, limit)
    if not body:
        return None
    content_type = header(request.headers, b"content-type")
    if content_type is None:
        if is_guarded:  # some servers take a body without a type for a form
            request.headers = [*request.headers, (b"content-type", b"application/json")]
    elif content_type != b"application/json":
        _check_type(content_type.lower(), is_guarded)
    return inflated(request, body, limit)


def unreadable(error: Exception) -> ClientError:
    return ClientError(BAD_REQUEST, f"The body cannot be read as JSON: {error}.")


def _check_type(content_type: bytes, is_guarded: bool) -> None:
    if is_guarded and (not _JSON_TYPE.fullmatch(content_type) or _FORM.search(content_type)):
        raise ClientError(UNSUPPORTED_MEDIA_TYPE)
    if _OTHER_CHARSET.search(content_type):  # RFC 8259, section 8.1
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, "JSON must be sent as UTF-8.")


def inflated(request: Request, body: bytes, limit: int) -> bytes:
    if header(request.headers, b"content-encoding") is None:
        return body
    limit = min(limit, BODY_LIMIT.get(request.context) or limit)
    sent = max(len(body), SMALL_BODY)
    too_dense = ClientError(TOO_LARGE, "The body holds too much for its compressed size. Send it uncompressed.")
    try:
        text = decompress(body, request.headers, min(limit, MAX_INFLATION * sent))
    except UnknownCoding:
        detail = "The body's Content-Encoding must be gzip or deflate."
        raise ClientError(UNSUPPORTED_MEDIA_TYPE, detail, headers=[(b"accept-encoding", b"gzip, deflate")]) from None
    except TooLarge:
        if limit > MAX_INFLATION * sent:
            raise too_dense from None
        raise ClientError(TOO_LARGE, f"The body is larger than {limit} bytes once it is decompressed.") from None
    except ValueError as error:
        raise unreadable(error) from None
    if text is not body:
        if _values_in(text) > MAX_VALUES + sent - SMALL_BODY:
            raise too_dense
        request.context.reserve(len(text))
    return text


def _values_in(text: bytes) -> int:
    """An upper bound. A very long number costs as much to convert as many short ones, and counts as those."""
    return sum(map(text.count, b",[{")) + 10 * text.translate(_AS_ZERO).count(b"0" * 20)

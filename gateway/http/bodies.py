"""Holding whole bodies in memory, within a limit for each and within `limits.buffers` for all."""

import zlib

from gateway.http.context import Slot
from gateway.http.errors import BadBody, ClientError
from gateway.http.messages import Headers, Request, Response, header, tokens
from gateway.http.reasons import TOO_LARGE
from gateway.http.streams import Stream, buffer

BODY_LIMIT = Slot[int | None]()
"""The most bytes that the route accepts in a request's body."""
MAX_MEMBERS = 16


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
        rest, inflated = data, bytearray()
        while rest:  # gzip may have several members
            if (members := members + 1) > MAX_MEMBERS:  # each one copies what is left
                raise ValueError("it is compressed in too many pieces")
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                inflated += inflater.decompress(rest, limit + 1 - len(inflated))
            except zlib.error:
                raise ValueError("its compression is corrupt") from None
            if len(inflated) > limit:
                raise TooLarge(f"it is larger than {limit} bytes")
            if not inflater.eof:
                raise ValueError("its compression is cut short")
            rest = inflater.unused_data
        data = bytes(inflated)
    return data

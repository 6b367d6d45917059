"""Takes the gateway's secrets out of a success, whose body may be of any size and may never end.

A body that repeats none keeps its content. Text that repeats one gets REDACTED in its place. Any other kind of body
would be damaged by that, so it fails.
"""

import asyncio
import logging
import re
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from gateway.http.bodies import decompress
from gateway.http.errors import BadBody
from gateway.http.messages import Request, Response, header, tokens, without
from gateway.http.streams import Channel, Closed, PrefixedStream, Stream
from gateway.values import decode, encode

log = logging.getLogger("gateway")

REDACTED = b"REDACTED"
_SLICE = 256 * 1024
"""The most bytes that are decompressed in one turn of the loop."""
_TEXT = re.compile(rb"text/|[/+-](json|ndjson|jsonl|xml|yaml|javascript|urlencoded|graphql)\b")
_OF_THE_BYTES = frozenset(b"content-length content-md5 digest content-digest repr-digest accept-ranges".split())
_ECHOED = "The upstream's response repeats the gateway's credentials."


class Echoes:
    def __init__(self, secrets: Collection[bytes], encoded: Collection[bytes]) -> None:
        """`encoded` are replaced last, since one may be a part of a secret, as a password is of `Basic`."""
        self._secrets = [*_innermost(secrets), *_innermost(encoded)]
        self._has_warned = False

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def are_in(self, data: bytes) -> bool:
        return any(map(data.__contains__, self._secrets))

    def unfinished(self, data: bytes) -> int:
        """Where a secret may begin that the next chunk completes. Only that is held back, so no event is delayed."""
        first = len(data)
        for secret in self._secrets:
            at = data.find(secret[0], max(0, len(data) - len(secret) + 1))
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1)
            first = first if at < 0 else min(first, at)
        return first

    def screen(self, request: Request, response: Response) -> None:
        """Raises BadBody."""
        try:
            if request.reader is not None:
                self._screen_read(request, response)
            elif request.method != "HEAD":
                self._screen_relayed(request, response)
        except BadBody:
            response.close()
            raise

    def _without(self, data: bytes, request: Request, *, is_text: bool = True, keeps_length: bool = False) -> bytes:
        if not self.are_in(data):
            return data
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "an upstream of %s repeats the gateway's credentials, which are withheld", request.context.route
            )
        if not is_text:
            raise BadBody(_ECHOED)
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.ljust(len(secret), b"*")[: len(secret)] if keeps_length else REDACTED)
        return data

    def _screen_read(self, request: Request, response: Response) -> None:
        """Its reader has made it whole and plain, and may have decoded it."""
        body = response.body if isinstance(response.body, bytes) else b""
        is_in_body = self.are_in(body)
        if not (is_in_body or self.are_in(b"\n".join([value for _, value in response.headers]))):
            return
        response.unredacted = response.unredacted or replace(response)
        response.headers = [(name, self._without(value, request)) for name, value in response.headers]
        if is_in_body:
            is_decoded = not isinstance(response.value, bytes | None)
            response.body = self._without(body, request, is_text=is_decoded or _is_text(response))
            response.headers = without(response.headers, _OF_THE_BYTES)
            try:
                if is_decoded:
                    response.value = decode(self._without(encode(response.value), request))
                elif response.value is not None:
                    response.value = response.body
            except ValueError:  # it was a number
                raise BadBody(_ECHOED) from None

    def _screen_relayed(self, request: Request, response: Response) -> None:
        body = response.body
        if isinstance(body, Channel):
            response.body = _Messages(body, self, lambda text: self._without(text, request))
            return
        if body == b"" or response.status == 204:
            return
        codings = [each for each in tokens(header(response.headers, b"content-encoding")) if each != b"identity"]
        if codings and (codings not in ([b"gzip"], [b"x-gzip"], [b"deflate"]) or response.status == 206):
            raise BadBody("The upstream's response is in a coding that it was not offered.")
        if isinstance(body, bytes):
            with suppress(ValueError):  # a dense one is searched in slices
                self._screen_whole(request, response, decompress(body, response.headers, _SLICE) if codings else body)
                return
            body = PrefixedStream(body)
        is_text, keeps_length = _is_text(response), not codings and (body.length is not None or response.status == 206)

        def redact(data: bytes) -> bytes:
            return self._without(data, request, is_text=is_text, keeps_length=keeps_length)

        if codings:
            response.body = _Deflated(_Searched(_Inflated(body), self, redact), codings[0])
            response.headers = without(response.headers, _OF_THE_BYTES)
        else:
            response.body = _Searched(body, self, redact)

    def _screen_whole(self, request: Request, response: Response, plain: bytes) -> None:
        if self.are_in(plain):
            body = self._without(plain, request, is_text=_is_text(response), keeps_length=response.status == 206)
            headers = without(response.headers, _OF_THE_BYTES | {b"content-encoding"})
            response.body, response.headers = body, [*headers, (b"content-length", b"%d" % len(body))]


def _innermost(secrets: Collection[bytes]) -> list[bytes]:
    """To find a token is to find `Bearer` with it."""
    return [each for each in secrets if not any(other in each for other in secrets if other != each)]


def _is_text(response: Response) -> bool:
    return bool(_TEXT.search((header(response.headers, b"content-type") or b"text/").lower()))


class _Searched(Stream):
    def __init__(self, stream: Stream, echoes: Echoes, redact: Callable[[bytes], bytes]) -> None:
        super().__init__(stream.length)
        self._stream, self._echoes, self._redact = stream, echoes, redact
        self._held = b""
        self.when_closed(stream.close)

    async def _next(self) -> bytes:
        while chunk := await self._stream.read():
            data = self._redact(self._held + chunk)
            at = self._echoes.unfinished(data)
            self._held = data[at:]
            if at:
                return data[:at]
        rest, self._held = self._held, b""
        return rest


class _Inflated(Stream):
    def __init__(self, stream: Stream) -> None:
        super().__init__(None)
        self._stream, self._unread = stream, b""
        self._inflater: zlib._Decompress | None = None
        self.when_closed(stream.close)

    async def _next(self) -> bytes:
        while True:
            await asyncio.sleep(0)
            try:
                if plain := self._inflate():
                    return plain
            except zlib.error:
                raise BadBody("The upstream's response cannot be read: its compression is corrupt.") from None
            if not self._unread:
                self._unread = await self._stream.read()
            if not self._unread:
                if self._inflater is not None:
                    raise BadBody("The upstream's response cannot be read: its compression is cut short.")
                return b""

    def _inflate(self) -> bytes:
        if self._inflater is None:
            if not self._unread:
                return b""
            has_header = self._unread[0] == 0x1F or self._unread[0] & 0x0F == 8  # some servers send bare deflate
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
        plain = self._inflater.decompress(self._unread, _SLICE)
        self._unread = self._inflater.unconsumed_tail
        if self._inflater.eof:  # gzip may have another member
            self._unread, self._inflater = self._inflater.unused_data, None
        return plain


class _Deflated(Stream):
    def __init__(self, stream: Stream, coding: bytes) -> None:
        super().__init__(None)
        self._stream, self._has_ended = stream, False
        self._deflater = zlib.compressobj(1, wbits=zlib.MAX_WBITS | (0 if coding == b"deflate" else 16))
        self.when_closed(stream.close)

    async def _next(self) -> bytes:
        if self._has_ended:
            return b""
        self._has_ended = not (chunk := await self._stream.read())
        return self._deflater.compress(chunk) + self._deflater.flush(zlib.Z_SYNC_FLUSH if chunk else zlib.Z_FINISH)


class _Messages(Channel):
    def __init__(self, channel: Channel, echoes: Echoes, redact: Callable[[bytes], bytes]) -> None:
        super().__init__(None)
        self._channel, self._echoes, self._redact = channel, echoes, redact
        self.when_closed(channel.close)

    async def receive(self) -> str | bytes | Closed:
        message = await self._channel.receive()
        if isinstance(message, str):
            return self._redact(message.encode()).decode()
        if isinstance(message, Closed):
            return message._replace(reason="") if self._echoes.are_in(message.reason.encode()) else message
        return Closed(1011, _ECHOED) if self._echoes.are_in(message) else message

    async def send(self, message: str | bytes | Closed) -> None:
        await self._channel.send(message)

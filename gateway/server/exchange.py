"""One request and its response on a client connection. Implements ASGI's `receive` and `send`."""

import asyncio
import contextvars
import logging
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Protocol

from starlette.types import ASGIApp, Message

from gateway.http.messages import Headers, header, tokens, without
from gateway.http.streams import BUFFER_LIMIT
from gateway.http.writing import write_soon

log = logging.getLogger("gateway.server")

EXCHANGE = "gateway.exchange"
"""The ASGI scope key that holds the exchange. It is absent under other ASGI servers."""

_CR, _LF = b"\r\n"
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_STATUS_LINES = {code: b"HTTP/1.1 %d %b" % (code, _PHRASES.get(code, b"")) for code in range(100, 1000)}


class ExchangeConnection(Protocol):
    """What an exchange needs from its client connection."""

    app: ASGIApp
    transport: asyncio.Transport
    is_writable: bool
    writable: asyncio.Event
    loop: asyncio.AbstractEventLoop
    tasks: set[Any]

    def update_read_backpressure(self) -> None: ...
    def finish(self, data: bytes) -> None: ...
    def abort_response(self, framed: bool) -> None: ...


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return b"date: " + formatdate(second, usegmt=True).encode()


class ServerExchange:
    def __init__(self, connection: ExchangeConnection, scope: dict[str, Any], keep_alive: bool) -> None:
        self._connection = connection
        self.scope = scope
        self._chunks: list[bytes] = []
        self.keep_alive = keep_alive
        self.task: asyncio.Task[None] | None = None
        self.cancel_on_disconnect = False
        """Set by an application that wants its task cancelled when the client disconnects."""
        self.refusal: Exception | None = None
        """The error that stopped the request from being parsed."""
        self.is_admitted = True
        """False if it was shed from the admission queue. The application then refuses it."""
        self.buffered = 0
        self.received = self._delivered = self._expect_handled = self._disconnected = False
        self._started = self._finished = self._chunked = self._bodiless = False
        self._start: Message | None = None
        self._remaining: int | None = None
        self._reader: asyncio.Future[None] | None = None

    def done(self) -> bool:
        """With `set_result`, this lets it wait in the admission queue."""
        return self._disconnected

    def set_result(self, is_admitted: bool) -> None:
        self.is_admitted = is_admitted
        self.start()

    def start(self) -> None:
        connection = self._connection
        # Use an empty context. A transport's callbacks run in the context of the last task that used the transport.
        # A fixed name saves formatting one for each task.
        self.task = asyncio.Task(self._run(), loop=connection.loop, name="request", context=contextvars.Context())
        connection.tasks.add(self.task)

    async def _run(self) -> None:
        scope = self.scope
        scope[EXCHANGE] = self
        try:
            if not self._disconnected:
                await self._connection.app(scope, self.receive, self.send)
        except Exception:
            log.exception("the application failed")
            if not self._started:
                self.write((500, []), b"", False)
        finally:
            del scope[EXCHANGE]
            self._connection.tasks.discard(self.task)
            self.task = None
            if not self._finished:
                self._connection.abort_response(framed=self._chunked or self._remaining is not None)

    def feed(self, chunk: bytes) -> None:
        if not self._finished:
            self._chunks.append(chunk)
            self.buffered += len(chunk)
            self._wake()

    def end(self, refusal: Exception | None = None) -> None:
        self.received, self.refusal = refusal is None, refusal
        if self._reader is not None:
            self._wake()

    def disconnect(self) -> None:
        self._disconnected = True
        self._wake()
        if self.cancel_on_disconnect and self.task is not None and not self._finished:
            self.task.cancel()

    def is_writable(self) -> bool:
        return self._connection.is_writable

    def _wake(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    async def receive(self) -> Message:
        while not self._disconnected and not self._finished:
            if self.refusal is not None:
                raise self.refusal
            if self._chunks or (self.received and not self._delivered):
                body, self._delivered = b"".join(self._chunks), self.received
                self._chunks.clear()
                self.buffered = 0
                if len(body) > BUFFER_LIMIT:
                    self._connection.update_read_backpressure()
                return {"type": "http.request", "body": body, "more_body": not self.received}
            if not (self._expect_handled or self._started or self.received):
                self._expect_handled = True
                expected = tokens(header(self.scope["headers"], b"expect"))
                if b"100-continue" in expected and self.scope["http_version"] == "1.1":
                    self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._reader = asyncio.get_running_loop().create_future()
            await self._reader
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message  # held back, so that a small response is one write
            return
        connection = self._connection
        if not connection.is_writable:
            await connection.writable.wait()
        start, self._start = self._start, None
        if not self._finished:
            head = (start["status"], start.get("headers", ())) if start else None
            self.write(head, message.get("body", b""), message.get("more_body", False))
        if self._disconnected:
            await asyncio.sleep(0)  # let a pending cancellation be delivered

    def write(self, start: tuple[int, Headers] | None, body: bytes | memoryview, more: bool) -> None:
        """Write part of the response, ignoring backpressure. `start` is the status and headers, passed once."""
        connection = self._connection
        if connection.transport.is_closing():
            return self.disconnect()
        head = self._head(*start, None if more else len(body)) if start else b""
        if self._bodiless:
            body = b""
        elif self._chunked:
            body = (b"".join((b"%x\r\n" % len(body), body, b"\r\n")) if body else b"") + (b"" if more else b"0\r\n\r\n")
        elif self._remaining is not None:
            self._remaining -= len(body)
            if self._remaining < 0 or (self._remaining and not more):
                raise RuntimeError("the answer's body does not match its Content-Length")
        self._started = True
        if more:
            connection.transport.write(head + body if head else body)
        else:
            self._finished = True
            if self._reader is not None:
                self._wake()
            write_soon(connection.loop, connection.finish, head + body)
        return None

    def _head(self, status: int, headers: Headers, length: int | None) -> bytes:
        """Serialize the status line and headers, with framing that this client supports (RFC 9112, section 6)."""
        by_name, scope = dict(headers), self.scope
        if b"connection" in by_name or b"transfer-encoding" in by_name:
            self.keep_alive &= b"close" not in tokens(by_name.get(b"connection"))
            headers = without(headers, {b"connection", b"transfer-encoding"})
        lines = [_STATUS_LINES[status], *map(b": ".join, headers)]
        if b"date" not in by_name:
            lines.append(_date(int(time.time())))
        self._bodiless = scope["method"] == "HEAD" or status in (204, 304)
        self._remaining = int(by_name[b"content-length"]) if b"content-length" in by_name else None
        if self._remaining is None and not self._bodiless:
            if length is not None:
                lines.append(b"content-length: %d" % length)
            elif scope["http_version"] == "1.1":
                self._chunked = True
                lines.append(b"transfer-encoding: chunked")
            else:
                self.keep_alive = False
        if length is not None and not self.received:
            self.keep_alive = False
        if not self.keep_alive:
            lines.append(b"connection: close")
        elif scope["http_version"] == "1.0":
            lines.append(b"connection: keep-alive")
        fields = b"".join(lines)
        if _CR in fields or _LF in fields:
            raise RuntimeError("a header of the answer holds a line break")
        lines.append(b"\r\n")
        return b"\r\n".join(lines)

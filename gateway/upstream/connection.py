"""An HTTP/1.1 connection to an endpoint, and one request-response exchange on it.

A connection returns to its pool only if the whole request was written, exactly one complete response was read, and no
bytes followed it. Otherwise it is closed. An exchange drops its reference to the connection when it ends, so later
calls on it cannot affect the connection's next request.
"""

import asyncio
from collections.abc import Callable
from typing import cast

import httptools

from gateway.http.errors import ConnectionLost, UpstreamTimeout
from gateway.http.messages import FRAMING, Headers, Request, Response
from gateway.http.streams import Pipe, Stream
from gateway.http.writing import SLICE_SIZE, slices, write_soon
from gateway.upstream.transport import MAX_HEAD, malformed


class Connection(asyncio.Protocol):
    def __init__(
        self, max_age: float, on_release: Callable[["Connection"], None], on_lost: Callable[["Connection"], None]
    ):
        self.loop = asyncio.get_running_loop()
        self.expires = self.loop.time() + max_age
        self.on_release = on_release
        self.exchange: UpstreamExchange | None = None
        self.writable: asyncio.Future[None] | None = None
        self._on_lost = on_lost

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.exchange is None:
            self.abort()
        else:
            self.exchange.receive(data)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(self)
        if self.exchange is not None:
            self.exchange.disconnected(exc)

    def pause_writing(self) -> None:
        self.writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        writable, self.writable = self.writable, None
        if writable is not None and not writable.done():
            writable.set_result(None)

    async def write_slices(self, data: bytes) -> None:
        for view in slices(data):
            if self.writable is not None:
                await self.writable
            self.transport.write(view)

    async def write_stream(self, body: Stream) -> None:
        remaining = body.length
        while remaining != 0 and (chunk := await body.read()):
            if remaining is None:
                chunk = b"%x\r\n%b\r\n" % (len(chunk), chunk)
            else:
                remaining -= len(chunk)
            self.transport.write(chunk)
            if self.writable is not None and remaining != 0:
                await self.writable
        if remaining is None:
            self.transport.write(b"0\r\n\r\n")

    def abort(self) -> None:
        self._on_lost(self)
        self.transport.abort()


class _TrailingData(Exception):
    """Stops the parser at bytes beyond the response."""


class UpstreamExchange:
    """Writes a request and reads its response. The `on_` methods are the parser's callbacks."""

    def __init__(self, connection: Connection, request: Request, head: bytes, idle_timeout: float | None) -> None:
        self._connection: Connection | None = connection
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._head_only = request.method == "HEAD"
        self._idle_timeout = idle_timeout
        self._headers: Headers = []
        self._chunks: list[bytes] = []
        self._status = self._overhead = 0
        self._length: int | None = None
        self._written = self._chunked = self._complete = self._reusable = False
        self._pipe: Pipe | None = None
        self._upload: asyncio.Task[None] | None = None
        self.received_any = False
        """Whether any byte of a response came."""
        loop = connection.loop
        self.response: asyncio.Future[Response] = loop.create_future()
        connection.exchange = self
        body = request.body
        if not body:
            write_soon(loop, self._write, head)
        elif isinstance(body, bytes) and len(body) <= SLICE_SIZE:
            write_soon(loop, self._write, head + body)
        else:
            self._write(head)
            self._upload = loop.create_task(self._send_body(connection, body))

    def _write(self, data: bytes) -> None:
        if self._connection is not None and not self._connection.transport.is_closing():
            self._written = True
            self._connection.transport.write(data)

    async def _send_body(self, connection: Connection, body: bytes | Stream) -> None:
        try:
            await (connection.write_slices(body) if isinstance(body, bytes) else connection.write_stream(body))
            self._upload = None
        except Exception as error:
            # A closing transport reports the disconnect itself, after any response that arrived first.
            if not connection.transport.is_closing():
                self._fail(error)

    def receive(self, data: bytes) -> None:
        assert self._parser is not None
        if not self._written:  # these bytes cannot be a response to this request
            return self._fail(ConnectionLost())
        self.received_any = True
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._reusable = False
            if not self._complete:
                return self._fail(malformed())
        if self._overhead > MAX_HEAD and not self._complete:
            return self._fail(malformed())
        if self._status:
            self._deliver()
        return None

    def on_message_begin(self) -> None:
        if self._complete:
            raise _TrailingData

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._status:  # a trailer, which is dropped
            return
        name, value = name.lower(), value.rstrip()
        self._headers.append((name, value))
        if name in FRAMING:
            if name == b"content-length":
                self._length = int(value)
            elif value.lower() != b"chunked" or self._chunked:  # we offered no other coding
                raise malformed()
            else:
                self._chunked = True

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        too_long = self._overhead > MAX_HEAD and sum(len(n) + len(v) + 4 for n, v in self._headers) > MAX_HEAD
        if status < 100 or status == 101 or too_long:
            raise malformed()
        if status < 200:  # an interim response, which is dropped
            self._headers, self._length, self._chunked = [], None, False
            return
        self._status = status
        self._overhead = 0
        self._reusable = self._parser.should_keep_alive()
        if self._head_only or status in (204, 304):
            self._complete = True
            # A broken server sends the body that it announced, perhaps after the next request has been written.
            if self._length or self._chunked or (self._head_only and self._length is None):
                self._reusable = False

    def on_body(self, chunk: bytes) -> None:
        if self._complete:
            raise _TrailingData
        self._overhead = 0
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = self._status != 0

    def disconnected(self, cause: Exception | None) -> None:
        if self._status and self._length is None and not self._chunked and cause is None:
            self._complete, self._reusable = True, False  # RFC 9112, section 6.3: the close ends the body
            self._deliver()
        else:
            error = ConnectionLost()
            error.__cause__ = cause
            self._fail(error)

    def _deliver(self) -> None:
        data = b"".join(self._chunks)
        self._chunks.clear()
        if self._pipe is None:
            if self.response.done():  # cancelled, but the waiting task has not run yet
                return self.abandon()
            if not self._complete:
                self._pipe = Pipe(self._length, self, self._idle_timeout, UpstreamTimeout)
                self._pipe.when_closed(self.abandon)
            self.response.set_result(Response(self._status, self._headers, self._pipe or data))
        if self._complete:
            self._release_connection(self._reusable and self._upload is None)
        if self._pipe is not None:
            self._pipe.feed(data)
            if self._complete:
                self._pipe.end()
        return None

    def _fail(self, error: Exception) -> None:
        self.abandon()
        if self._pipe is not None:
            self._pipe.end(error)
        elif not self.response.done():
            self.response.set_exception(error)

    def abandon(self) -> None:
        """Close the connection, unless the exchange has already ended."""
        self._release_connection(False)

    def _release_connection(self, reusable: bool) -> None:
        connection, self._connection, self._parser = self._connection, None, None
        if connection is None:
            return
        connection.exchange = None
        if self._upload is not None:
            self._upload.cancel()
        if reusable and not connection.transport.get_write_buffer_size():
            if self._pipe is not None:
                connection.transport.resume_reading()
            connection.on_release(connection)
        else:
            connection.abort()

    def pause_reading(self) -> None:
        if self._connection is not None:
            self._connection.transport.pause_reading()

    def resume_reading(self) -> None:
        if self._connection is not None:
            self._connection.transport.resume_reading()

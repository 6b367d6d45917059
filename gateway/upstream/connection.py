"""An HTTP/1.1 connection to an endpoint, and one request-response exchange on it.

A connection returns to its pool only if the whole request was written, exactly one complete response was read, and no
bytes followed it. Otherwise it is closed. An exchange drops its reference to the connection when it ends, so later
calls on it cannot affect the connection's next request.
"""

import asyncio
from collections.abc import Callable
from typing import cast

from gateway.http.errors import ConnectionLost, UpstreamTimeout
from gateway.http.messages import Request, Response
from gateway.http.streams import Pipe, Stream
from gateway.http.writing import SLICE_SIZE, slices, write_soon
from gateway.upstream.parser import ResponseParser
from gateway.upstream.transport import malformed


class Connection(asyncio.Protocol):
    def __init__(
        self, max_age: float, on_release: Callable[["Connection"], None], on_lost: Callable[["Connection"], None]
    ):
        self.loop = asyncio.get_running_loop()
        self.expires = self.loop.time() + max_age
        self.on_release = on_release
        self.parser = ResponseParser()
        self.exchange: UpstreamExchange | None = None
        self.writable: asyncio.Future[None] | None = None
        self._on_lost = on_lost

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        exchange, parser = self.exchange, self.parser
        if exchange is None:
            self.abort()
        elif not exchange.is_written:  # these bytes cannot be a response to this request
            exchange.fail(ConnectionLost())
        else:
            exchange.received_any = True
            if (body := parser.feed(data)) is None:
                exchange.fail(malformed())
            elif parser.status:
                exchange.deliver(parser, body)

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(self)
        if self.exchange is not None:
            self.exchange.disconnected(self.parser, exc)
        self.parser.close()

    def failed_to_open(self) -> None:
        """Break the reference cycles that `connection_lost` would have, which may never be called."""
        self.parser.close()
        vars(self).pop("transport", None)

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


class UpstreamExchange:
    """Writes a request and reads its response."""

    def __init__(self, connection: Connection, request: Request, head: bytes, idle_timeout: float | None) -> None:
        self._connection: Connection | None = connection
        connection.parser.expect(request.method != "HEAD")
        self._idle_timeout = idle_timeout
        self.is_written = False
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
            self.is_written = True
            self._connection.transport.write(data)

    async def _send_body(self, connection: Connection, body: bytes | Stream) -> None:
        try:
            await (connection.write_slices(body) if isinstance(body, bytes) else connection.write_stream(body))
            self._upload = None
        except Exception as error:
            # A closing transport reports the disconnect itself, after any response that arrived first.
            if not connection.transport.is_closing():
                self.fail(error)

    def disconnected(self, parser: ResponseParser, cause: Exception | None) -> None:
        if parser.status and parser.length is None and not parser.is_chunked and cause is None:
            parser.is_complete, parser.is_reusable = True, False  # RFC 9112, section 6.3: the close ends the body
            self.deliver(parser, b"")
        else:
            error = ConnectionLost()
            error.__cause__ = cause
            self.fail(error)

    def deliver(self, parser: ResponseParser, body: bytes) -> None:
        pipe, is_complete = self._pipe, parser.is_complete
        if pipe is None:
            if self.response.done():  # cancelled, but the waiting task has not run yet
                return self.abandon()
            if not is_complete:
                pipe = self._pipe = Pipe(parser.length, self, self._idle_timeout, UpstreamTimeout)
                pipe.when_closed(self.abandon)
            self.response.set_result(Response(parser.status, parser.headers, pipe or body))
        if is_complete:
            self._release_connection(parser.is_reusable and self._upload is None)
        if pipe is not None:
            pipe.feed(body)
            if is_complete:
                pipe.end()
        return None

    def fail(self, error: Exception) -> None:
        self.abandon()
        if self._pipe is not None:
            self._pipe.end(error)
        elif not self.response.done():
            self.response.set_exception(error)

    def abandon(self) -> None:
        """Close the connection, unless the exchange has already ended."""
        self._release_connection(False)

    def discard(self) -> None:
        """Nobody will take the response, which may have arrived just now."""
        self.abandon()
        if self._pipe is not None:
            self._pipe.close()

    def _release_connection(self, reusable: bool) -> None:
        connection, self._connection = self._connection, None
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

"""The HTTP/1.1 protocol for client connections, used in place of uvicorn's.

uvicorn's protocol has no size or time limit on request headers, loses the body of an h2c upgrade, sends chunks to
HTTP/1.0 clients, and lets a handler keep running after its client disconnects. Fixing those would replace nearly all of
it, so this is not a subclass.
"""

import asyncio
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote

from uvicorn import Config
from uvicorn.server import ServerState

from gateway.http.errors import ClientError
from gateway.http.messages import Headers
from gateway.http.reasons import BAD_REQUEST, OVERLOADED, REQUEST_TIMEOUT
from gateway.http.streams import BUFFER_LIMIT
from gateway.server.admission import Admission
from gateway.server.exchange import EXCHANGE, ServerExchange
from gateway.server.limits import Limits
from gateway.server.parser import RequestParser
from gateway.server.upgraded import UpgradedConnection

MAX_PIPELINE = 64
LINGER = 2
"""Seconds to keep reading after the last response (a lingering close).

Closing a socket with unread bytes resets the connection, and the client may then lose the response.
"""
_REQUEST_KEYS = ("http_version", "method", "headers", "raw_path", "query_string", "path", EXCHANGE)
"""A connection's scope has these from the start, so that a request's copy of it never has to grow."""
_ESCAPE = ord("%")  # a number is much quicker to look for than bytes


class _StopParsing(Exception):
    """Stops the parser when the connection will serve no more requests."""


class ClientConnection(asyncio.Protocol):
    def __init__(
        self,
        limits: Callable[[], Limits],
        *,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        admission: Admission | None = None,
    ) -> None:
        self._limits = limits()
        self._config = config
        self._admission = admission
        self.app = config.loaded_app
        self._server = server_state
        self.tasks = server_state.tasks
        self._state = app_state
        self.loop = asyncio.get_running_loop()
        self._parser: RequestParser | None = RequestParser(self, self._limits)
        self._queue: deque[ServerExchange] = deque()  # pipelined requests; the first is being handled
        self._receiving: ServerExchange | None = None
        self._paused = False
        self._draining = False
        self._awaiting_head = True
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self._timer_due = 0.0
        self._unsent = 0
        self.is_writable = True  # quicker to read than the event
        self.writable = asyncio.Event()
        self.writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        secure = transport.get_extra_info("sslcontext") is not None
        if secure:
            self.transport.set_write_buffer_limits(BUFFER_LIMIT)  # as without TLS; the default is eight times more
        self._scope: dict[str, Any] = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "https" if secure else "http",
            "client": (transport.get_extra_info("peername") or ("", 0))[:2],
            "server": (transport.get_extra_info("sockname") or ("", 0))[:2],
            "root_path": "",
            **dict.fromkeys(_REQUEST_KEYS),
        }
        self._server.connections.add(cast(Any, self))
        self._set_timeout(self._limits.header_timeout)
        if len(self._server.connections) > self._limits.connections:
            self._reject_request(ClientError(OVERLOADED, headers=[(b"retry-after", b"1")]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._unregister()
        self.is_writable = True
        self.writable.set()
        for exchange in self._queue:
            exchange.disconnect()
        self._queue.clear()

    def _unregister(self) -> None:
        self._server.connections.discard(cast(Any, self))
        self._stop_parsing()
        self._receiving = None
        if self._timer is not None:
            self._timer.cancel()

    def _stop_parsing(self) -> None:
        if self._parser is not None:
            self._parser.close()
            self._parser = None

    def data_received(self, data: bytes) -> None:
        parser = self._parser
        if parser is None:
            return
        try:
            parser.feed(data)
        except ClientError as error:
            self._reject_request(error)
        except _StopParsing:
            self._stop_parsing()
        else:
            if not self._queue and not self._awaiting_head and parser.in_head:
                self._start_request_timeout()

    def begin(self, method: str, path: bytes, query: bytes, version: str, headers: Headers, keep_alive: bool) -> None:
        queue = self._queue
        if queue and not queue[-1].keep_alive:
            raise _StopParsing
        scope = self._scope.copy()
        scope["http_version"], scope["method"], scope["headers"] = version, method, headers
        scope["raw_path"], scope["query_string"] = path, query
        scope["path"] = unquote(path) if _ESCAPE in path else path.decode()
        self._receiving = exchange = ServerExchange(
            self, scope, keep_alive and len(queue) < MAX_PIPELINE and not self._draining
        )
        queue.append(exchange)
        if len(queue) == 1:
            self._start_handler(exchange)
        else:
            self.update_read_backpressure()

    def body(self, chunk: bytes) -> None:
        assert self._receiving is not None
        self._receiving.feed(chunk)
        if self._receiving.buffered > BUFFER_LIMIT:
            self.update_read_backpressure()

    def end(self) -> None:
        assert self._receiving is not None
        self._receiving.end()
        self._receiving = None

    def upgrade(self, head: bytes) -> None:
        if self._queue:
            raise ClientError(BAD_REQUEST, "A WebSocket cannot be opened behind an unanswered request.")
        self._unregister()
        protocol = UpgradedConnection(self._limits, self._config, self._server, self._state)
        protocol.connection_made(self.transport)
        self.transport.set_protocol(protocol)
        protocol.data_received(head)

    def _reject_request(self, error: ClientError) -> None:
        """Stop parsing, and pass the error to the application as a request.

        The application responds in pipeline order, so the error is logged and counted like any other.
        """
        self._stop_parsing()
        if self._receiving is None:
            with suppress(_StopParsing):
                self.begin("GET", b"", b"", "1.1", [], False)
        if self._receiving is not None:
            self._receiving.keep_alive = False
            self._receiving.end(error)

    def _start_handler(self, exchange: ServerExchange) -> None:
        self._awaiting_head = False
        if self.is_writable:
            self._deadline = None
        admission = self._admission
        if admission is None or admission.try_start():
            exchange.start()
        else:
            admission.enqueue(admission.classify(exchange.scope), exchange)

    def finish(self, data: bytes) -> None:
        """Write the last bytes of a response, then start the next request or close the connection."""
        if self.transport.is_closing() or not self._queue:
            return
        self.transport.write(data)
        exchange = self._queue.popleft()
        if not (exchange.keep_alive and exchange.received):
            self._close(linger=not exchange.received or bool(self._queue) or self._parser is None)
        elif self._queue:
            self._start_handler(self._queue[0])
        else:
            self._start_request_timeout()
        if self._paused:
            self.update_read_backpressure()

    def _start_request_timeout(self) -> None:
        self._awaiting_head = self._parser is not None and self._parser.in_head
        self._set_timeout(self._limits.header_timeout if self._awaiting_head else self._limits.keep_alive)

    def update_read_backpressure(self) -> None:
        """Pause reading while a pipelined request waits or too much of a body is buffered. Otherwise resume."""
        pause = len(self._queue) > 1 or (bool(self._queue) and self._queue[0].buffered > BUFFER_LIMIT)
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            (self.transport.pause_reading if pause else self.transport.resume_reading)()

    def pause_writing(self) -> None:
        self.is_writable = False
        self.writable.clear()
        self._start_write_timeout()

    def resume_writing(self) -> None:
        self.is_writable = True
        self.writable.set()
        if self._queue:
            self._deadline = None

    def _start_write_timeout(self) -> None:
        self._unsent = self.transport.get_write_buffer_size()
        self._set_timeout(self._limits.body_idle)

    def shutdown(self) -> None:
        """Close after the current request. uvicorn calls this to drain the connection."""
        self._draining = True
        if self._queue:
            self._queue[0].keep_alive = False
        elif self._awaiting_head:  # the connection is new or a head has begun, so a request is on its way
            self._set_timeout(1)
        else:
            self._close(linger=False)

    def _close(self, linger: bool) -> None:
        self._stop_parsing()
        self._receiving = None
        self._queue.clear()
        if linger:
            if self.transport.can_write_eof():
                with suppress(OSError):
                    self.transport.write_eof()
            self._set_timeout(LINGER)
        else:
            self.transport.close()
            self._start_write_timeout()

    def _set_timeout(self, seconds: float) -> None:
        """Set the connection's single deadline. The timer is rescheduled only if it would fire too late."""
        self._deadline = expires = self.loop.time() + seconds
        if self._timer is None or expires < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due = expires
            self._timer = self.loop.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        """Handle the deadline: extend it if the client is still reading, and otherwise end the connection."""
        self._timer = None
        if self._deadline is None:
            return
        remaining, unsent = self._deadline - self.loop.time(), self.transport.get_write_buffer_size()
        if remaining > 0.001:
            self._set_timeout(remaining)
        elif unsent and unsent != self._unsent:
            self._start_write_timeout()
        elif unsent or self.transport.is_closing():
            self.abort_response(framed=False)
        elif self._parser is not None and self._parser.in_head:
            self._reject_request(ClientError(REQUEST_TIMEOUT))
        else:
            self._close(linger=False)

    def abort_response(self, framed: bool) -> None:
        """Abort an incomplete response. An unframed one is reset, because a normal close would look like its end."""
        if not framed and (sock := self.transport.get_extra_info("socket")) is not None:
            with suppress(OSError, ValueError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

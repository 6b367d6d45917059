"""The default transport: a pool of keep-alive HTTP/1.1 connections to one address.

It has no limit of its own on busy connections. The bulkhead is that limit.
"""

import asyncio

from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import Request, Response
from gateway.upstream.connection import Connection, UpstreamExchange
from gateway.upstream.transport import Address, ConnectionOptions, dial, framed_headers, may_resend, resending

MAX_IDLE = 1024
_field_line = b": ".join


class NativeTransport:
    def __init__(self, address: Address, options: ConnectionOptions) -> None:
        self._address = address
        self._origin = address.origin
        self._prefix = address.origin.prefix
        self._options = options
        self._idle: dict[Connection, float] = {}  # each idle connection's expiry time, soonest first
        self._expiry_timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def send(self, request: Request) -> Response:
        line = request.method.encode() + b" " + request.target_below(self._prefix) + b" HTTP/1.1"
        head = b"\r\n".join([line, *map(_field_line, framed_headers(request, self._origin)), b"\r\n"])
        reused = self._take_idle()
        connection = reused or await self._connect()
        while True:
            exchange = UpstreamExchange(connection, request, head, self._options.idle_timeout)
            try:
                return await exchange.response
            except BaseException as error:
                exchange.discard()
                was_stale = reused and isinstance(error, ConnectionLost) and not exchange.received_any
                del exchange  # it keeps the error, whose traceback keeps this frame
                if not (was_stale and may_resend(request)):
                    raise
            with resending(request):
                reused, connection = None, await self._connect()

    def close(self) -> None:
        self._closed = True
        if self._expiry_timer is not None:
            self._expiry_timer.cancel()
        for connection in list(self._idle):
            connection.abort()

    def _take_idle(self) -> Connection | None:
        """Take the most recently used idle connection, which the upstream is least likely to have closed."""
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self) -> Connection:
        connection = Connection(self._options.max_age, self._return_to_pool, self._remove_idle)
        try:
            await dial(self._address, self._options, connection)
        except BaseException:
            connection.failed_to_open()
            raise
        if connection.transport.is_closing():
            raise ConnectFailed
        return connection

    def _return_to_pool(self, connection: Connection) -> None:
        now = connection.loop.time()
        # The age limit forces new connections, so that traffic follows DNS changes.
        if self._closed or now >= connection.expires or len(self._idle) >= MAX_IDLE:
            connection.transport.close()
            return
        self._idle[connection] = now + self._options.keep_idle
        if self._expiry_timer is None:
            self._expiry_timer = connection.loop.call_later(self._options.keep_idle, self._close_expired_connections)

    def _remove_idle(self, connection: Connection) -> None:
        self._idle.pop(connection, None)

    def _close_expired_connections(self) -> None:
        loop = asyncio.get_running_loop()
        self._expiry_timer = None
        for connection, until in list(self._idle.items()):
            if until > loop.time():
                self._expiry_timer = loop.call_at(until, self._close_expired_connections)
                return
            self._remove_idle(connection)
            connection.transport.close()

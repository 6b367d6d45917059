"""Runs uvicorn's server on an already bound socket, and accepts new connections in batches. The caller handles signals.

libuv accepts one connection per event loop iteration. A busy gateway runs few iterations a second, so a burst of new
clients would wait in the backlog for seconds. Each time the loop accepts one, this module accepts up to BURST more.

A connection that there is no file for is refused at once, since one that waited for its request would hold a file.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from gateway.http.context import Context
from gateway.http.errors import Overloaded, error_response
from gateway.http.resources import file_limit, has_free_file
from gateway.http.streams import BUFFER_LIMIT
from gateway.server.admission import Admission
from gateway.server.connection import ClientConnection
from gateway.server.limits import Limits
from gateway.server.sockets import BACKLOG, fit_to_file_limit, most_connections

MAX_REFUSING = 32
"""Connections past the most that the file limit allows, which are held until their clients have read the 503."""
BURST = 256


class Listener(uvicorn.Server):
    def __init__(
        self,
        app: ASGIApp,
        limits: Callable[[], Limits],
        sock: socket.socket,
        admission: Admission | None = None,
        *,
        is_admin: bool = False,
    ) -> None:
        """The admin port may use the spare files. Any other fits its connections to the file limit.

        Without `admission`, every request starts at once.
        """
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="websockets-sansio",
            ws_max_size=limits().websocket_message,
            ws_per_message_deflate=False,
            interface="asgi3",
            lifespan="on",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            date_header=False,
        )
        super().__init__(config)
        self._limits = limits if is_admin else lambda: fit_to_file_limit(limits())
        self._is_admin = is_admin
        self._socket = sock
        self._admission = admission
        self.tls: ssl.SSLContext | None = None
        """The TLS context for new connections. A reload may replace it."""
        self.ready = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        connection = partial(
            ClientConnection,
            self._limits,
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state,
            admission=self._admission,
        )
        options: dict[str, Any] = {}
        if self.tls is not None:
            self.tls.sni_callback = lambda connection, name, first: setattr(connection, "context", self.tls)
            options = {"ssl": self.tls, "ssl_handshake_timeout": self._limits().header_timeout}
        self.servers.append(await accept(self._socket, connection, self._has_room, **options))
        self._limits()  # so that a lowered limit is logged now, and not at the first connection
        self.ready.set()

    def _has_room(self, connecting: int) -> bool:
        count = len(self.server_state.connections) + connecting
        return self._is_admin or (count < most_connections(file_limit()) + MAX_REFUSING and has_free_file())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.timeout_graceful_shutdown = cast(int, self._limits().drain)
        await super().shutdown()
        await asyncio.sleep(0)  # let requests cancelled at the drain timeout release their resources


class _Refusal(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):  # closing with a request unread would reset the connection
            os.read(transport.get_extra_info("socket").fileno(), BUFFER_LIMIT)
        response = error_response(Overloaded("The gateway has run out of files."), Context(b""))
        assert isinstance(response.body, bytes)
        lines = [b"HTTP/1.1 503 Service Unavailable", *map(b": ".join, response.headers), b"connection: close"]
        cast(asyncio.Transport, transport).write(b"\r\n".join([*lines, b"", response.body]))
        transport.close()


async def accept(
    sock: socket.socket, protocol_factory: Callable[[], asyncio.Protocol], has_room: Callable[[int], bool], **tls: Any
) -> asyncio.Server:
    """Serve on a listening socket. `tls` holds asyncio's own `ssl` options.

    `has_room` is told how many accepted connections have no protocol yet, and says whether there is room for one more.
    """
    loop = asyncio.get_running_loop()
    connecting: set[asyncio.Task[None]] = set()

    async def connect(client: socket.socket) -> None:
        with suppress(OSError):  # the client disconnected or failed its handshake; the transport closes the socket
            await loop.connect_accepted_socket(protocol_factory, client, **tls)

    def accept_backlog() -> asyncio.Protocol:
        if not has_room(len(connecting)):
            return _Refusal()
        with suppress(OSError):  # the backlog is empty, or file descriptors ran out, which the loop handles
            for _ in range(BURST):
                if not has_room(len(connecting) + 1):
                    break
                task = loop.create_task(connect(sock.accept()[0]))
                connecting.add(task)
                task.add_done_callback(connecting.discard)
        return protocol_factory()

    return await loop.create_server(accept_backlog, sock=sock, backlog=BACKLOG, **tls)

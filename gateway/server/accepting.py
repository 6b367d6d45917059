"""Accepts new connections in batches.

libuv accepts one connection per event loop iteration. A busy gateway runs few iterations a second, so a burst of new
clients would wait in the backlog for seconds. Each time the loop accepts one, this module accepts up to BURST more.

A connection that there is no file for is refused at once, since one that waited for its request would hold a file.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from gateway.http.context import Context
from gateway.http.errors import Overloaded, error_response
from gateway.http.streams import BUFFER_LIMIT
from gateway.server.sockets import BACKLOG

BURST = 256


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

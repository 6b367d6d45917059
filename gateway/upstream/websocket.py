"""Opens a WebSocket to an endpoint. The handshake is an ordinary attempt, under the upstream's policies."""

from contextlib import suppress
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection
from websockets.client import ClientProtocol
from websockets.datastructures import Headers as Fields
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from gateway.http.errors import ConnectionLost
from gateway.http.messages import Headers, Request, Response, header, without
from gateway.http.streams import Channel, Closed
from gateway.http.websocket import ClosesMidMessage, JoinsFragments, ReadsInPieces
from gateway.upstream.transport import Address, ConnectionOptions, dial

# Each hop makes its own handshake.
_HANDSHAKE = frozenset(b"sec-websocket-" + name for name in b"key version extensions accept".split())
_SUBPROTOCOL = b"sec-websocket-protocol"


class _Protocol(ClosesMidMessage, JoinsFragments, ClientProtocol):
    pass


class _Connection(ReadsInPieces, ClientConnection):
    pass


class _Socket(Channel):
    def __init__(self, connection: ClientConnection) -> None:
        super().__init__(None)
        self._connection = connection
        self.when_closed(connection.transport.abort)

    async def receive(self) -> str | bytes | Closed:
        try:
            return await self._connection.recv()
        except ConnectionClosed as closed:
            frame = closed.rcvd or closed.sent
            return Closed(frame.code, frame.reason) if frame else Closed(1006)

    async def send(self, message: str | bytes | Closed) -> None:
        with suppress(ConnectionClosed):  # `receive` reports it
            if isinstance(message, Closed):
                await self._connection.close(message.code, message.reason)
            else:
                await self._connection.send(message)


async def open_websocket(address: Address, options: ConnectionOptions, request: Request) -> Response:
    """Return a 101 response whose body is the open socket, or the upstream's rejection. Redirects are not followed."""
    connection = await _connect(address, options, request)
    fields = [(n.decode(), v.decode("latin-1")) for n, v in without(request.headers, _HANDSHAKE | {_SUBPROTOCOL})]
    try:
        await connection.handshake(Fields(fields), user_agent_header=None)
    except BaseException as error:
        connection.transport.abort()
        if isinstance(error, InvalidStatus):
            refusal = error.response
            return Response(refusal.status_code, _pairs(refusal.headers), bytes(refusal.body))
        if isinstance(error, InvalidHandshake | ConnectionClosed | OSError):
            raise ConnectionLost("The upstream did not complete the WebSocket handshake.") from error
        raise
    connection.start_keepalive()
    assert connection.response is not None
    return Response(101, _pairs(connection.response.headers), _Socket(connection))


async def _connect(address: Address, options: ConnectionOptions, request: Request) -> ClientConnection:
    offered = (header(request.headers, _SUBPROTOCOL) or b"").decode("latin-1").replace(",", " ").split()
    named = urlsplit(f"//{(request.host or address.origin.authority).decode()}")
    host, port = named.hostname or address.host, named.port or (443 if address.secure else 80)
    path, _, query = request.target_below(address.origin.prefix).decode().partition("?")
    uri = WebSocketURI(address.secure, host, port, path, query)
    protocol = _Protocol(uri, subprotocols=[Subprotocol(o) for o in offered] or None, max_size=options.max_message)
    connection = _Connection(protocol, max_queue=4)
    await dial(address, options, connection)
    return connection


def _pairs(fields: Fields) -> Headers:
    return without([(name.lower().encode(), value.encode("latin-1")) for name, value in fields.raw_items()], _HANDSHAKE)

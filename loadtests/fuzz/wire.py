"""Targets for what arrives on a connection. A 0xFF byte marks where the data is split."""

import asyncio
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import h11

from gateway.config import load_config
from gateway.http.context import Context
from gateway.http.errors import UpstreamError
from gateway.http.messages import Request, Response, whole
from gateway.http.streams import buffer
from gateway.runtime.gateway import Gateway
from gateway.server.connection import ClientConnection
from gateway.tools.clock import VirtualLoop
from gateway.tools.simulation import StandIn
from gateway.upstream.connection import Connection, UpstreamExchange


class _Wire(asyncio.Transport):
    def __init__(self) -> None:
        super().__init__()
        self.written, self.closed = bytearray(), False

    def write(self, data: Any) -> None:
        self.written += data

    def abort(self) -> None:
        self.closed = True

    def is_closing(self) -> bool:
        return self.closed

    def get_write_buffer_size(self) -> int:
        return 0

    def can_write_eof(self) -> bool:
        return True

    def pause_reading(self) -> None:
        pass

    close = write_eof = abort
    resume_reading = pause_reading


@cache
def _runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=VirtualLoop)


async def _feed(protocol: asyncio.Protocol, wire: _Wire, data: bytes) -> None:
    for piece in data.split(b"\xff"):
        await asyncio.sleep(0.001)
        if piece and not wire.closed:
            protocol.data_received(piece)
    await asyncio.sleep(0.001)


async def _responses(method: str, data: bytes) -> None:
    wire, pooled = _Wire(), cast(list[Connection], [])
    connection = Connection(60, pooled.append, lambda _: None)
    connection.connection_made(wire)
    exchange = UpstreamExchange(connection, Request(method, b"/", b"", [], None, Context(b"")), b"head", 1)
    await _feed(connection, wire, data)
    is_reused = pooled and not wire.closed
    connection.connection_lost(None)
    with suppress(UpstreamError):
        response = await exchange.response
        assert not any(byte in b"\r\n\0" for pair in response.headers for byte in b"".join(pair))
        body = await buffer(response.body, 2**20)
        if is_reused:
            _compare(method, data.replace(b"\xff", b""), response.status, body)
        return
    assert not is_reused


def _compare(method: str, data: bytes, status: int, body: object) -> None:
    """A connection is reused only if another parser, where it takes the bytes at all, sees that one response too."""
    peer = h11.Connection(h11.CLIENT)
    peer.send(h11.Request(method=method, target="/", headers=[("host", "a")]))
    peer.send(h11.EndOfMessage())
    peer.receive_data(data)
    events = []
    with suppress(h11.RemoteProtocolError):
        while not isinstance(event := peer.next_event(), h11.EndOfMessage) and event is not h11.NEED_DATA:
            events.append(event)
        if isinstance(event, h11.EndOfMessage):
            assert [each.status_code for each in events if isinstance(each, h11.Response)] == [status]
            assert b"".join(each.data for each in events if isinstance(each, h11.Data)) == body
            assert not peer.trailing_data[0].strip(b"\r\n")


def responses(data: bytes) -> None:
    _runner().run(_responses("HEAD" if data[:1] == b"h" else "GET", data.removeprefix(b"h")))


async def _upstream(request: Request) -> Response:
    assert all(32 < byte < 127 for byte in request.target + request.method.encode())
    assert not any(byte in b"\r\n\0" for pair in request.headers for byte in b"".join(pair))
    await buffer(request.body or b"", 2**20)
    return whole(200, b"{}")


@cache
def _gateway() -> Gateway:
    step = {"upstream": "up", "path": "/{{ path.id }}", "query": "{{ query }}", "body": "{{ body }}"}
    routes = [
        {"path": "/c/{id}", "methods": ["GET", "POST"], "compose": {"a": step}},
        {"path": "/a/**", "auth": {"secret": "s" * 32}, "respond": {}},
        {"path": "/p/**", "proxy": {"upstream": "up", "strip_prefix": True}, "cache": {"ttl": "1ms"}},
    ]
    config = {"version": 1, "upstreams": {"up": {"urls": "http://up"}}, "routes": routes, "cors": True}
    return Gateway(load_config(config | {"trusted_proxies": "127.0.0.1"}), {"up": StandIn(_upstream)})


def connect(gateway: Gateway) -> tuple[ClientConnection, _Wire, set[object]]:
    """A client's connection, what is written to it, and its tasks."""
    compiled, wire = gateway.compiled, _Wire()
    wire.get_extra_info = {"peername": ("127.0.0.1", 1)}.get  # type: ignore[method-assign, assignment]
    state: Any = SimpleNamespace(connections=set(), tasks=set())
    config: Any = SimpleNamespace(loaded_app=compiled.asgi.serve)
    connection = ClientConnection(lambda: compiled.limits, config=config, server_state=state, app_state={})
    connection.connection_made(wire)
    return connection, wire, state.tasks


async def _requests(data: bytes) -> None:
    connection, wire, tasks = connect(_gateway())
    await _feed(connection, wire, data)
    connection.connection_lost(None)
    await asyncio.sleep(0.001)
    assert not tasks and b"HTTP/1.1 500" not in wire.written


def requests(data: bytes) -> None:
    if b"websocket" not in data.lower().replace(b"\xff", b""):  # that handshake is the websockets library's
        _runner().run(_requests(data))

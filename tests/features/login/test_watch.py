"""A WebSocket or an event stream ends with its login."""

import asyncio

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_sockets
from websockets.exceptions import ConnectionClosed

from gateway.http import watch
from gateway.http.messages import Response
from gateway.http.streams import Stream
from tests.features.login.site import COOKIE, URL, Browser, login_text
from tests.virtual import virtual


class Ticks(Stream):
    async def _next(self):
        await asyncio.sleep(7)
        return b"data: tick\n\n"


async def events(request):
    return Response(200, [(b"content-type", b"text/event-stream")], Ticks(None))


@pytest.mark.parametrize("ending", ["logout", "provider", "max_age"])
@virtual
async def test_an_event_stream_ends_with_its_login_on_every_replica(site, provider, ending):
    site.up = events
    async with site.running(login="max_age: 100s" if ending == "max_age" else "", count=2) as ann:
        await ann.log_in()
        bob = await Browser(site).log_in("bob")
        stream = asyncio.create_task(ann.copy().get(at=1))
        await bob.get("/auth/logout", "POST")
        await asyncio.sleep(99)
        assert not stream.done()
        if ending == "logout":
            await ann.get("/auth/logout", "POST")
        elif ending == "provider":
            await site.notify(provider.logout_token(sub="ann"))
        await asyncio.sleep(2)
        assert stream.result().body.count(b"tick") == 14


async def test_a_logout_closes_a_websocket_at_both_ends(provider, serve, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    closed = asyncio.get_running_loop().create_future()

    async def echo(socket):
        await socket.send(await socket.recv())
        await socket.wait_closed()
        closed.set_result(socket.close_code)

    def cookie(response):
        return response["set-cookie"].partition(";")[0]

    async with serve_sockets(echo, "127.0.0.1", 0) as server:
        up = f"upstreams: {{up: {{urls: 'http://127.0.0.1:{server.sockets[0].getsockname()[1]}'}}}}\n"
        gateway = await serve(login_text() + up + "routes: [{path: /me, auth: {login: true}, proxy: {upstream: up}}]")
        begun = await gateway.get("/auth/login")
        callback = provider.authorize(begun["location"])
        login = cookie(await gateway.get(callback, "GET", f"Cookie: {cookie(begun)}".encode()))
        assert login.startswith(COOKIE + "=")
        url = gateway.url.replace("http", "ws") + "/me"
        async with connect(url, origin=URL, additional_headers={"cookie": login}, proxy=None) as socket:
            await socket.send("hello")
            assert await socket.recv() == "hello"
            await gateway.get("/auth/logout", "POST", f"Cookie: {login}".encode())
            with pytest.raises(ConnectionClosed):
                await asyncio.wait_for(socket.recv(), 5)
        assert (socket.close_code, await closed) == (1008, 1008)

"""A WebSocket or an event stream ends once its key or its token would be refused."""

import asyncio

import pytest
from fastapi import Depends, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from httpx import AsyncClient  # the real one, which the stand-in provider replaces
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from gateway import create_app
from gateway.config import load_config
from gateway.http import watch
from gateway.resilience import clock
from tests.features.auth.api_keys import as_partner, write_keys
from tests.features.auth.test_keys import KEYS, Issuer, jwk
from tests.features.auth.tokens import SECRET, guarded, token
from tests.features.login.site import URL
from tests.features.login.test_watch import events
from tests.virtual import Simulated, load, virtual
from tests.wire import eventually

ANN, BOB = {"sub": "ann", "roles": ["x"]}, {"sub": "bob", "roles": ["x"]}
TOKENS = f"secret: {SECRET}, audience: api"


def file(auth, path="/"):
    route = f"{{path: {path}, auth: {auth and f'{{{auth}}}'}, proxy: {{upstream: up}}}}"
    return f"upstreams: {{up: {{urls: 'http://up'}}}}\nroutes: [{route}]"


async def ends_after_reload(before, after, headers):
    system = Simulated(before, up=events)
    stream = asyncio.create_task(system.get(headers=headers))
    await asyncio.sleep(50)
    assert not stream.done()
    await system.gateway.apply(load(after()))
    await asyncio.sleep(2)
    has_ended = stream.done() and stream.result().status == 200
    stream.cancel()
    return has_ended


@pytest.mark.parametrize("path", ["/", "/**"])
@pytest.mark.parametrize(
    ("keys", "more", "ends"),
    [
        ({"ann": ANN}, "", False),
        ({"bob": BOB}, "", True),
        ({"ann": ANN | {"roles": []}}, "", True),
        ({"ann": ANN}, ", roles: admin", True),
    ],
)
@virtual
async def test_a_stream_ends_with_its_api_key_even_if_its_route_is_renamed(tmp_path, path, keys, more, ends):
    before = file(write_keys(tmp_path, ann=ANN, bob=BOB))

    def after():
        return file(write_keys(tmp_path, **keys) + more, path)

    assert await ends_after_reload(before, after, as_partner("ann")) == ends


@pytest.mark.parametrize("auth", [TOKENS, False])
@virtual
async def test_a_stream_ends_when_its_key_file_leaves_the_configuration(tmp_path, auth):
    assert await ends_after_reload(file(write_keys(tmp_path, ann=ANN)), lambda: file(auth), as_partner("ann"))


@pytest.mark.parametrize(
    ("auth", "ends"),
    [
        (TOKENS + ", roles: x", False),
        (TOKENS + ", roles: y", True),
        (TOKENS.replace("a secret", "another secret"), True),
    ],
)
@virtual
async def test_a_stream_ends_when_a_reload_refuses_its_token(auth, ends):
    assert await ends_after_reload(file(TOKENS), lambda: file(auth), {"authorization": token()}) == ends


@virtual
async def test_a_stream_ends_when_its_token_expires():
    system = guarded(f"{{{TOKENS}}}", events)
    stream = asyncio.create_task(system.get(headers={"authorization": token(exp=clock.now() + 100)}))
    await asyncio.sleep(103)
    assert not stream.done()
    await asyncio.sleep(4)
    assert stream.result().status == 200


@virtual
async def test_a_stream_ends_when_its_signing_key_leaves_the_key_set(monkeypatch):
    monkeypatch.setattr("gateway.features.auth.keys.fetch_json", (issuer := Issuer()).fetch)
    system = guarded("{jwks_url: 'https://id.test', issuer: us, audience: api, algorithms: ES256}", events)
    headers = {"authorization": token(KEYS["old"], "ES256", "1", exp=clock.now() + 9000)}
    stream = asyncio.create_task(system.get(headers=headers))
    await asyncio.sleep(600)
    assert not stream.done()
    issuer.document = {"keys": [jwk("new", "2")]}
    await asyncio.sleep(330)
    assert stream.result().status == 200


def own_app(path, auth, ended):
    app = create_app(path)
    guards = [Depends(app.guards(auth=auth))]

    @app.websocket("/echo", dependencies=guards)
    async def echo(socket: WebSocket):
        await socket.accept()
        try:
            while True:
                await socket.send_text(await socket.receive_text())
        except WebSocketDisconnect as left:
            ended.append(left.code)

    @app.get("/events", dependencies=guards)
    async def silent():
        async def lines():
            try:
                yield "data: hello\n\n"
                await asyncio.Event().wait()
            finally:
                ended.append("events")

        return StreamingResponse(lines(), media_type="text/event-stream")

    return app


async def both_end(url, headers, revoke, ended):
    async with (
        connect(url.replace("http", "ws") + "/echo", origin=URL, additional_headers=headers, proxy=None) as socket,
        AsyncClient(trust_env=False) as web,
        web.stream("GET", url + "/events", headers=headers) as stream,
    ):
        await asyncio.sleep(5 * watch.INTERVAL)
        await socket.send("hello")
        assert (await socket.recv(), ended) == ("hello", [])
        await revoke()
        with pytest.raises(ConnectionClosed):
            await asyncio.wait_for(socket.recv(), 5)
        assert (socket.close_code, await stream.aread()) == (1008, b"data: hello\n\n")
    await eventually(lambda: set(ended) == {1008, "events"})


async def test_a_revoked_key_ends_the_streams_of_a_python_route(tmp_path, asgi, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    write_keys(tmp_path, ann=ANN)
    (path := tmp_path / "gateway.yaml").write_text("version: 1\n")
    app = own_app(path, {"api_keys": {"file": "partners.yaml"}}, ended := [])

    async def revoke():
        write_keys(tmp_path, bob=BOB)
        await app._gateway.apply(load_config(path))

    await both_end(await asgi(app), as_partner("ann"), revoke, ended)

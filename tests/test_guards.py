"""`app.guards` on routes that are added in Python."""

import json
import os
from pathlib import Path
from typing import Annotated

import httpx
import jwt
import pytest
from fastapi import APIRouter, Depends, Form, Request, WebSocket
from fastapi.responses import PlainTextResponse
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from gateway import ConfigError, create_app
from gateway.config import load_config
from gateway.resilience import Policy
from tests.command import command

pytestmark = pytest.mark.anyio

SECRET = "s" * 32
AUTH = {"secret": SECRET, "issuer": "id", "audience": "shop"}
FILE = {"version": 1, "defaults": {"route": {"auth": AUTH}}, "routes": [{"path": "/set", "respond": {}}]}


def bearer(sub="ann", secret=SECRET):
    claims = {"sub": sub, "exp": 2**33, "iss": "id", "aud": "shop"}
    return {"authorization": "Bearer " + jwt.encode(claims, secret)}


def client(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://a")


def with_me(app, **keys):
    @app.get("/me/{id}")
    def me(id: str, claims: Annotated[dict, Depends(app.guards(**keys))]):
        return PlainTextResponse(claims["sub"])

    return app


async def test_a_route_gets_the_files_guards_with_their_errors_and_headers():
    web = client(with_me(create_app(FILE)))
    for headers in ({}, bearer(secret="x" * 32), bearer()):
        own, configured = [await web.get(path, headers=headers | {"x-request-id": "1"}) for path in ("/me/1", "/set")]
        assert own.status_code == configured.status_code
        assert own.headers.keys() == configured.headers.keys()
        assert own.text == (configured.text or "ann")


async def test_a_condition_reads_the_path_and_a_limit_counts_each_route_apart():
    app, router = create_app(FILE), APIRouter()
    guards = app.guards(rate_limit={"limit": 2, "per": "1h"}, require=[{"that": "{{ path.id == claims.sub }}"}])
    router.get("/{id}", dependencies=[Depends(guards)])(lambda: 1)
    for prefix in ("/a", "/b"):
        app.include_router(router, prefix=prefix)
    answers = [await client(app).get(path, headers=bearer()) for path in ("/a/ann", "/a/bob", "/a/ann", "/b/ann")]
    assert [each.status_code for each in answers] == [200, 403, 429, 200]
    assert all("ratelimit" in each.headers for each in answers)
    assert app.openapi()["paths"]["/b/{id}"]["get"]["responses"].keys() >= {"401", "403", "429"}


async def test_a_guard_and_the_endpoint_read_the_same_body():
    app = create_app({"version": 1, "limits": {"part": "100B"}})
    guards = [Depends(app.guards(require=[{"that": "{{ body.role == 'user' }}"}]))]

    @app.post("/form", dependencies=guards)
    def form(role: Annotated[str, Form()]):
        return role

    @app.post("/later", dependencies=guards)
    async def later(request: Request):
        return (await request.form())["role"]

    for path in ("/form", "/later"):
        sent = ("user", "admin", ["user", "admin"], "x" * 200)
        answers = [await client(app).post(path, data={"role": role}) for role in sent]
        assert ([each.status_code for each in answers], answers[0].json()) == ([200, 403, 400, 413], "user")


async def test_guards_follow_a_reload_and_keep_their_counts():
    app = with_me(create_app(FILE), rate_limit={"limit": 2, "per": "1h"})
    assert (await client(app).get("/me/1", headers=bearer())).status_code == 200
    await app._gateway.apply(load_config(FILE | {"defaults": {"route": {"auth": AUTH | {"secret": "n" * 32}}}}))
    tokens = (bearer(), bearer(secret="n" * 32), bearer(secret="n" * 32))
    assert [(await client(app).get("/me/1", headers=each)).status_code for each in tokens] == [401, 200, 429]


async def test_a_reload_that_would_leave_a_route_open_is_refused():
    app = with_me(create_app(FILE))
    assert (await client(app).get("/me/1")).status_code == 401
    with pytest.raises(ConfigError, match="there is none"):
        await app._gateway.apply(load_config({"version": 1}))
    assert (await client(app).get("/me/1")).status_code == 401


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cache": True}, "cache"),
        ({"rate_limit": {"limt": 1}}, "rate_limit.limt"),
        ({"require": [{"that": "{{ path.di }}"}]}, "no parameter 'di'"),
    ],
)
def test_a_mistake_is_refused_as_in_the_file(keys, message):
    with pytest.raises(ConfigError, match=message):
        with_me(create_app(FILE), **keys).openapi()


def test_the_document_has_the_security_scheme():
    document = with_me(create_app({"version": 1}), auth=AUTH).openapi()
    assert document["paths"]["/me/{id}"]["get"]["security"] == [{"bearer": []}]
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"


class NameTheCaller(Policy):
    def wrap(self, inner):
        return lambda request: inner(request.with_headers({"x-user": (request.claims or {}).get("sub", "nobody")}))


async def test_a_call_has_the_caller_and_sends_a_token_only_when_told(upstream):
    up = await upstream()
    policies = [{"python": f"{__name__}:NameTheCaller"}]
    app = create_app(FILE | {"upstreams": {"up": {"urls": up.url, "policies": policies}}})

    @app.get("/call", dependencies=[Depends(app.guards())])
    async def call():
        await app.call("up", "/")
        await app.call("up", "/", forward_headers=["Authorization"])

    await client(app).get("/call", headers=bearer())
    await app.call("up", "/")
    await app._gateway.stop()
    sent = [(each["x-user"], each.all("authorization")) for each in up.requests]
    assert sent == [("ann", []), ("ann", [bearer()["authorization"].encode()]), ("nobody", [])]


async def test_a_websocket_is_guarded(asgi):
    app = create_app(FILE)

    @app.websocket("/ws")
    async def greet(socket: WebSocket, claims: Annotated[dict, Depends(app.guards())]):
        await socket.accept()
        await socket.send_text(claims["sub"])

    url = (await asgi(app)).replace("http", "ws") + "/ws"
    async with connect(url, additional_headers=bearer(), proxy=None) as socket:
        assert await socket.recv() == "ann"
    with pytest.raises(InvalidStatus, match="401"):
        await connect(url, proxy=None)


async def test_a_refusal_has_the_shape_that_the_files_errors_give_it():
    defaults = {"route": {"auth": AUTH, "errors": [{"body": {"code": "{{ error.reason }}"}}]}}
    app = with_me(create_app(FILE | {"defaults": defaults}))
    response = await client(app).get("/me/1")
    assert (response.status_code, response.json()) == (401, {"code": "unauthorized"})
    own, configured = (app.openapi()["paths"][path]["get"]["responses"]["401"] for path in ("/me/{id}", "/set"))
    assert own["content"] == configured["content"]


def test_the_command_prints_an_applications_routes(tmp_path):
    lines = ["from gateway import create_app", "from tests.test_guards import FILE, with_me"]
    (tmp_path / "own.py").write_text("\n".join([*lines, "app = with_me(create_app(FILE))"]))
    root = str(Path(__file__).parents[1])
    printed = command("openapi", "own:app", cwd=tmp_path, env=os.environ | {"PYTHONPATH": root})
    paths = json.loads(printed.stdout)["paths"]
    assert paths["/me/{id}"]["get"]["security"] == paths["/set"]["get"]["security"]


@pytest.mark.parametrize(("further", "admitted"), [([], 3), ([{"limit": 2, "per": "1m"}], 2)])
async def test_a_request_counts_once_toward_a_limit_that_two_dependencies_have(further, admitted):
    limit = {"limit": 3, "per": "1h"}
    app = create_app({"version": 1, "defaults": {"route": {"rate_limit": limit}}})
    app.get("/", dependencies=[Depends(app.guards()), Depends(app.guards(rate_limit=[limit, *further]))])(lambda: 1)
    statuses = [(await client(app).get("/")).status_code for _ in range(4)]
    assert statuses == [200] * admitted + [429] * (4 - admitted)

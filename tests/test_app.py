"""`create_app` under a plain ASGI server, extended and mounted."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from openapi_spec_validator import OpenAPIV31SpecValidator

from eats.ports import reserved_port
from eats.variants import GATEWAY_YAML
from gateway import create_app
from tests.paths import EXAMPLES
from tests.wire import eventually, hang, reply, request


def application(url, **top):
    routes = [{"path": "/**", "proxy": {"upstream": "up"}}, {"path": "/fixed", "respond": {"body": "x" * 1000}}]
    return create_app({"version": 1, "upstreams": {"up": {"urls": url, "timeout": "1m"}}, "routes": routes, **top})


async def get(url, method="GET", **options):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        return await client.request(method, url, **options)


@pytest.mark.parametrize("has_middleware", [False, True])
async def test_a_configured_route_whose_header_is_sent_wins_over_an_own_route(asgi, has_middleware):
    route = {"path": "/x", "match": {"headers": {"X-Beta": "1"}}, "respond": {"body": "configured"}}
    app = create_app({"version": 1, "routes": [route]})
    if has_middleware:
        app.add_middleware(GZipMiddleware)
    app.get("/x")(lambda: "python")
    url = await asgi(app) + "/x"
    assert (await get(url, headers={"x-beta": "1"})).text == "configured"
    for headers in ({}, {"x-beta": "2"}, {"x-beta": "1", "connection": "x-beta"}):
        assert (await get(url, headers=headers)).json() == "python"


async def test_a_call_gives_every_line_of_a_repeated_header(asgi, upstream):
    lines = b"Link: </2>; rel=next\r\nLink: </9>; rel=last\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n"
    app = application((await upstream(b"HTTP/1.1 204 No Content\r\n" + lines + b"\r\n")).url)

    @app.get("/own")
    async def own():
        answer = await app.call("up", "/")
        return [answer.headers["link"], answer.cookies]

    assert (await get(await asgi(app) + "/own")).json() == ["</2>; rel=next, </9>; rel=last", ["a=1", "b=2"]]


async def test_an_own_route_wins_only_over_a_wildcard_and_middleware_wraps_both(asgi, upstream):
    app = application((await upstream()).url)
    app.add_middleware(GZipMiddleware)
    app.get("/own")(lambda: "y" * 1000)
    app.get("/fixed")(lambda: "shadowed")
    url = await asgi(app)
    own, fixed, other = [await get(url + path) for path in ("/own", "/fixed", "/other")]
    assert own.json()[0] == "y"
    assert fixed.text[0] == "x"
    assert other.text == "ok"
    assert own.headers["content-encoding"] == fixed.headers["content-encoding"] == "gzip"


async def test_a_mounted_gateway_routes_below_its_prefix(asgi, upstream):
    server = await upstream(reply(201, b"", b"Location: /made"))
    outer = FastAPI()
    outer.mount("/api", application(server.url))
    answer = await get(await asgi(outer) + "/api/a%2Fb", "POST", content=b"hello")
    assert server.requests[0].target == "/a%2Fb"
    assert server.requests[0].body == b"hello"
    assert answer.headers["location"] == "/api/made"


async def test_under_another_server_a_client_that_leaves_still_frees_its_upstream(asgi, upstream):
    server = await upstream(hang)
    url = await asgi(application(server.url))
    _, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
    writer.write(request())
    await eventually(lambda: server.requests)
    writer.close()
    await eventually(lambda: not server.peers)


@pytest.mark.parametrize("middleware", [False, True])
async def test_date_and_server_are_sent_once(asgi, upstream, middleware):
    app = application((await upstream(reply(200, b"", b"Date: Thu, 01 Jan 2026 00:00:00 GMT", b"Server: up"))).url)
    if middleware:
        app.add_middleware(GZipMiddleware)
    headers = (await get(await asgi(app))).headers
    assert len(headers.get_list("date")) == 1
    assert headers.get_list("server") == ["uvicorn"]


@pytest.mark.parametrize(
    ("root", "path", "target"),
    [
        ("/api", "/api-keys/7", "/api-keys/7"),
        ("/api", "/api%2Fkeys/7", "/api%2Fkeys/7"),
        ("/api", "/api/api-keys/7", "/api-keys/7"),
        ("/api", "/api", "/"),
        ("/api/", "/api//7", "/7"),
    ],
)
async def test_a_root_path_is_taken_off_only_as_whole_segments(upstream, root, path, target):
    server = await upstream()
    app = application(server.url)
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app, root_path=root)) as client,
    ):
        await client.get(f"http://front.test{path}")
    assert server.requests[0].target == target
    assert server.requests[0]["x-forwarded-prefix"] == "/api"


async def test_a_second_worker_serves_without_the_admin_port_and_says_so(asgi, upstream, caplog):
    server = await upstream()
    with reserved_port() as port:
        urls = [await asgi(application(server.url, admin={"listen": f"127.0.0.1:{port}"})) for _ in range(2)]
    assert [(await get(url)).text for url in urls] == ["ok", "ok"]
    assert (await get(f"http://127.0.0.1:{port}/health/ready")).status_code == 200
    assert caplog.text.count("this process serves without it") == 1


async def test_the_api_docs_are_served_only_when_asked_for(asgi, upstream):
    server = await upstream()
    assert (await get(await asgi(application(server.url)) + "/docs")).text == "ok"
    app = application(server.url, openapi=True)
    app.get("/own")(lambda: 1)
    url = await asgi(app)
    assert "swagger" in (await get(url + "/docs")).text
    assert set((await get(url + "/openapi.json")).json()["paths"]) == {"/own", "/fixed", "/{rest-of-path}"}


@pytest.mark.parametrize("file", [GATEWAY_YAML, *sorted(EXAMPLES.glob("*/gateway.yaml"))], ids=lambda f: f.parent.name)
def test_the_openapi_document_is_valid(file):
    assert list(OpenAPIV31SpecValidator(create_app(file).openapi()).iter_errors()) == []


def test_an_operation_has_its_parameters_errors_and_degraded_header():
    steps = {
        "a": {"upstream": "up", "path": "/{{ path.id }}/{{ query.q }}/{{ body.b }}", "pick": ["name"]},
        "b": {"upstream": "up", "path": "/", "into": "extra", "fallback": None},
    }
    route = {"path": "/p/{id:int}", "methods": "POST", "compose": steps, "forward_headers": "X-Tenant"}
    operation = application("http://up.test", routes=[route]).openapi()["paths"]["/p/{id}"]["post"]
    assert [(p["in"], p["name"]) for p in operation["parameters"]] == [
        ("path", "id"),
        ("header", "x-tenant"),
        ("query", "q"),
    ]
    assert set(operation["responses"]) == {"200", "400", "4XX", "502", "503", "504"}
    assert "Gateway-Degraded" in operation["responses"]["200"]["headers"]
    assert list(operation["responses"]["200"]["content"]["application/json"]["schema"]["properties"]) == [
        "name",
        "extra",
    ]
    assert "b" in operation["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_a_parameter_keeps_the_text_around_it_in_the_openapi_document():
    routes = [{"path": "/v{version:int}/{lang}.json", "methods": "GET", "respond": {}}]
    document = application("http://up.test", routes=routes).openapi()
    parameters = document["paths"]["/v{version}/{lang}.json"]["get"]["parameters"]
    assert [(each["name"], each["schema"]["type"]) for each in parameters] == [
        ("version", "integer"),
        ("lang", "string"),
    ]
    assert list(OpenAPIV31SpecValidator(document).iter_errors()) == []


def test_the_policies_load_no_web_framework():
    code = "import sys, gateway.resilience; print([name for name in ('fastapi', 'pydantic', 'httpx') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"

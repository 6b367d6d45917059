"""ETags and 304s for what the gateway builds itself."""

import pytest
from openapi_spec_validator import validate

from gateway.config import ConfigError
from tests.virtual import load
from tests.wire import reply

UP = "upstreams: {up: {urls: '%s'}}\n"


def composition(up, route="", step=""):
    return (
        UP % up.url + f"routes: [{{path: /, etag: true, compose: {{a: {{upstream: up, path: /, {step}}}}}, {route}}}]"
    )


def having(tag):
    return b"If-None-Match: " + tag.encode()


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("route", ["", "cache: {ttl: 1m}", """cache: {ttl: 1m}, headers: {ETag: '"own"'}"""])
async def test_a_client_that_has_the_body_gets_304_from_any_process(serve, upstream, route, method):
    text = composition(await upstream(reply(200, {"a": 1})), route)
    first = await serve(text + "\nadmin: {listen: '127.0.0.1:0'}")
    tag = (await first.get())["etag"]
    for gateway in (first, await serve(text)):
        response = await gateway.get("/", method, having(f'"other", W/{tag}'))
        assert response.status == 304
        assert response["etag"] == tag
        assert "content-length" not in response
    assert (
        'gateway_etag_responses_total{result="not_modified",route="/",worker="0"} 1'
        in (await first.admin("/metrics")).text
    )


async def test_a_changed_body_is_sent(serve, upstream):
    up = await upstream(reply(200, {"a": 1}))
    gateway = await serve(composition(up))
    tag = (await gateway.get())["etag"]
    up.behaviour = reply(200, {"a": 2})
    assert (await gateway.get("/", "GET", having(tag))).json() == {"a": 2}


@pytest.mark.parametrize(
    ("route", "step"),
    [("", "fallback: {a: 1}"), ("fallback: {body: {a: 1}}", ""), ("cache: {ttl: 1m, stale_if_error: 1h}", "")],
)
async def test_a_degraded_response_has_no_tag_even_with_the_same_body(serve, upstream, route, step):
    up = await upstream(reply(200, {"a": 1}))
    gateway = await serve(composition(up, route, step))
    tag = (await gateway.get())["etag"]
    up.behaviour = reply(500)
    response = await gateway.get("/", "GET", having(tag), b"Cache-Control: no-cache")
    assert response.json() == {"a": 1}
    assert "etag" not in response


async def test_a_refusal_has_no_tag(serve, upstream):
    response = await (await serve(composition(await upstream(reply(404, {}))))).get("/", "GET", having("*"))
    assert response.status == 404
    assert "etag" not in response


async def test_a_fixed_response_is_tagged_only_for_reads(serve):
    gateway = await serve("routes: [{path: /, etag: true, respond: {body: hello}}]")
    condition = having((await gateway.get())["etag"])
    assert (await gateway.get("/", "GET", condition)).status == 304
    assert (await gateway.get("/", "POST", condition)).body == b"hello"


@pytest.mark.parametrize(
    ("route", "remedy"),
    [("proxy: {upstream: up}", "remove `etag`, or use `compose`"), ("methods: POST, respond: {}", "add GET")],
)
def test_it_is_refused_where_it_would_do_nothing(route, remedy):
    with pytest.raises(ConfigError, match=remedy):
        load(UP % "http://up.test" + f"routes: [{{path: /, etag: true, {route}}}]")


async def test_explain_shows_both_layers(cli):
    result = await cli("explain", "compress: true\nroutes: [{path: /, etag: true, respond: {}}]", "GET", "/")
    assert "compress" in result.output
    assert "etag" in result.output


async def test_the_openapi_document_has_the_tag_and_the_304_for_reads(serve):
    gateway = await serve("openapi: true\nroutes: [{path: /, methods: [GET, POST], etag: true, respond: {body: hi}}]")
    document = (await gateway.get("/openapi.json")).json()
    validate(document)
    read, write = (document["paths"]["/"][method] for method in ("get", "post"))
    assert [status for status, each in read["responses"].items() if "ETag" in each.get("headers", {})] == ["200", "304"]
    assert [each["name"] for each in read["parameters"]] == ["If-None-Match"]
    assert "304" not in write["responses"]


async def test_check_and_drill_accept_both_layers(cli, upstream):
    text = composition(await upstream(reply(200, {"a": 1})), step="fallback: {a: 0}") + "\ncompress: true"
    for command, *arguments in (["check"], ["drill", "/"]):
        result = await cli(command, text, *arguments)
        assert result.exit_code == 0, result.output

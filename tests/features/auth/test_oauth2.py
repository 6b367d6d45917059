"""An upstream's credentials, against a real OAuth2 server."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.features.auth.oauth2_server import SECRET, OAuth2Server
from tests.wire import hang, reply

TEXT = """
    admin: {listen: "127.0.0.1:0"}
    upstreams:
      up:
        urls: %(url)s
        headers: {X-Partner: hunter2-partner}
        oauth2: {token_url: "%(issuer)s/token", client_id: %(how)s, client_auth: %(how)s, client_secret: %(secret)s, scope: read}
        %(more)s
    routes:
      - {path: /echo/**, proxy: {upstream: up}}
      - {path: /form, compose: {a: {upstream: up, path: /echo/200, method: POST, form: {a: 1}, pick: [form]}}}
      - path: /page/{status}
        compose: {a: {upstream: up, path: "/echo/{{ path.status }}", fallback: {}}}
        headers: {X-Seen: '{{ responses.a.headers."x-seen" }}'}
      - {path: /mistake, compose: {a: {upstream: up, path: /echo/200}}, response: "{{ abs(steps.a.seen) }}"}
      - {path: /cached, compose: {a: {upstream: up, path: /echo/200, cache: {ttl: 1h}}}}
      - {path: /hurried, deadline: 50ms, proxy: {upstream: up}}
"""


@pytest.fixture
def server():
    with OAuth2Server().running() as running:
        yield running


def text(server, how="basic", secret=SECRET, more="", issuer=None):
    return TEXT % {"url": server.url, "issuer": issuer or server.url, "how": how, "secret": secret, "more": more}


async def metrics(gateway):
    return (await gateway.admin("/metrics")).text.replace(',worker="0"', "")


@pytest.mark.parametrize("how", ["basic", "post"])
async def test_one_token_serves_proxies_and_steps(how, server, serve, transport):
    gateway = await serve(text(server, how, more=f"transport: {transport}"))
    proxied, composed = await asyncio.gather(
        gateway.get("/echo/200", "GET", b"Authorization: Bearer mine"), gateway.get("/form")
    )
    assert len(server.tokens) == 1
    assert proxied.json()["seen"] == "Bearer REDACTED hunter2-partner"  # the server takes no other token
    assert composed.json() == {"form": {"a": "1"}}
    assert 'gateway_upstream_token_fetches_total{outcome="success",upstream="up"} 1.0' in await metrics(gateway)


@pytest.mark.parametrize("how", ["basic", "post"])
async def test_a_wrong_secret_is_the_upstreams_failure_and_is_explained_only_in_the_log(how, server, serve, caplog):
    gateway = await serve(text(server, how, secret="wrong"))
    response = await gateway.get("/echo/200")
    assert response.status == 502
    assert b"invalid_client" not in response.body
    assert "invalid_client" in caplog.text
    assert (await gateway.get("/page/200"))["gateway-degraded"] == "a;reason=connect_failed;source=fallback"
    assert 'gateway_upstream_token_fetches_total{outcome="failure",upstream="up"} 2.0' in await metrics(gateway)


@pytest.mark.parametrize("more", ["", "retry: true", "hedge: {delay: 1ms}"])
async def test_a_revoked_token_is_replaced_once_and_no_client_notices(more, server, serve):
    gateway = await serve(text(server, more=more))
    await gateway.get("/form")
    server.revoke()
    calls = [("/form", "GET", None), ("/echo/200", "GET", None), ("/echo/200", "POST", b"a=1")] * 3
    responses = await asyncio.gather(*(gateway.get(path, method, body=body) for path, method, body in calls))
    assert [each.status for each in responses] == [200] * 9
    assert len(server.tokens) == 2


async def test_a_reload_keeps_the_token_and_the_cache_until_the_credentials_change(server, serve):
    gateway = await serve(text(server))
    first = (await gateway.get("/cached")).json()
    await gateway.reload(text(server).replace("/mistake", "/other"))
    await gateway.get("/form")
    assert len(server.tokens) == 1
    assert (await gateway.get("/cached")).json() == first
    counts = await metrics(gateway)
    for result in ("hit", "miss"):
        assert f'gateway_step_cache_requests_total{{result="{result}",route="/cached",step="a"}} 1.0' in counts
    await gateway.reload(text(server, "post"))
    await gateway.get("/cached")
    assert len(server.tokens) == 2
    assert 'requests_total{result="miss",route="/cached",step="a"} 2.0' in await metrics(gateway)


async def test_the_deadline_ends_the_wait_for_a_token(server, serve, upstream):
    gateway = await serve(text(server, issuer=(await upstream(hang)).url, more="timeout: 1h"))
    assert (await gateway.get("/hurried")).json()["reason"] == "deadline"


async def test_a_token_server_that_repeats_the_secret_as_its_error_is_not_quoted(server, serve, upstream, caplog):
    issuer = await upstream(reply(401, {"error": "hunter2"}))
    await (await serve(text(server, secret="hunter2", issuer=issuer.url))).get("/form")
    assert "answered 401" in caplog.text
    assert "hunter2" not in caplog.text


async def test_no_secret_is_in_a_log_a_span_or_an_admin_page(server, launch, upstream):
    collector = await upstream(reply(200))
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "NO_PROXY": "*"}
    gateway = await launch(text(server), env=os.environ | variables)
    targets = ("/echo/200", "/echo/500", "/page/200", "/page/404", "/page/500", "/mistake")
    responses = [await gateway.get(target) for target in targets]
    assert b"hunter2-partner" in responses[0].body
    pages = [await gateway.admin(path) for path in ("/overview", "/upstreams", "/routes", "/metrics")]
    assert {page.status_code for page in pages} == {200}
    await gateway.stop()
    spans = b"".join(each.body for each in collector.requests).decode("latin-1")
    assert "step a" in spans
    for shown in (gateway.log, spans, responses[-1].body.decode(), *(page.text for page in pages)):
        for secret in ("hunter2", *server.tokens):
            assert secret not in shown


async def test_no_secret_is_in_explain_or_in_a_saved_drill(server, cli):
    explained = await cli("explain", text(server), "GET", "/page/200", "--json")
    drilled = await cli("drill", text(server), "/page/200", "/echo/200", "--save", "d.json", "--json")
    assert "REDACTED" in json.loads(drilled.stdout)["requests"][0]["outcomes"][0]["body"]["seen"]
    for shown in (explained.output, drilled.output, Path("d.json").read_text()):
        for secret in ("hunter2", *server.tokens):
            assert secret not in shown
    assert (await cli("drill", text(server), "--expect", "d.json")).exit_code == 0
    assert len(server.tokens) == 1

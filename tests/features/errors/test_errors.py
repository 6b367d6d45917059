"""`errors`: one shape for the errors of upstreams and of the gateway."""

import asyncio
import gzip
import logging

import pytest
import websockets
from fastapi import HTTPException

from gateway.config import ConfigError
from gateway.features.errors.failure import MAX_BODY
from tests.virtual import Service, Simulated, composed, load, virtual
from tests.wire import CHUNKED, chunk, eventually, reply

FIELDS = "status: error.status, reason: error.reason, step: error.step, upstream: error.upstream"
ALL = 'errors: [{body: "{{ {' + FIELDS + '} }}"}]'
BODY = 'errors: [{body: {got: "{{ error.body }}"}}]'


def proxied(route, service=None):
    return Simulated(f"routes: [{{path: /, proxy: {{upstream: up}}, {route}}}]", up=service or Service({}))


def headers_of(answer):
    return {name.decode(): value.decode() for name, value in answer.headers}


def error(status, reason, step=None, upstream=None):
    return {"status": status, "reason": reason, "step": step, "upstream": upstream}


@pytest.mark.parametrize(
    ("service", "of_a_proxy", "of_a_step"),
    [
        ({"status": 404}, (404, "upstream_refused"), (404, "upstream_refused")),
        ({"status": 429}, (429, "upstream_refused"), (429, "upstream_refused")),
        ({"status": 500}, (500, "bad_status"), (502, "bad_status")),
        ({"delay": 9}, (504, "deadline"), (504, "deadline")),
    ],
)
@virtual
async def test_an_upstreams_error_has_the_rules_shape(service, of_a_proxy, of_a_step):
    answer = await proxied(f"deadline: 1s, {ALL}", Service({}, **service)).get()
    assert (answer.status, answer.json()) == (of_a_proxy[0], error(*of_a_proxy, None, "up"))
    answer = await composed("a: {upstream: up, path: /}", f"deadline: 1s, {ALL}", up=Service({}, **service)).get()
    assert (answer.status, answer.json()) == (of_a_step[0], error(*of_a_step, "a", "up"))


@virtual
async def test_the_first_rule_that_fits_applies_and_an_error_that_none_fits_stays():
    rules = """errors: [{when: "{{ error.body.code == 'a' }}", status: 409, body: {n: 1, q: "{{ query.q }}"}},
        {when: "{{ error.status == 400 }}", headers: {X-Code: "{{ error.headers.code }}", Retry-After: null}}]"""
    up = Service(headers=[(b"code", b"7"), (b"retry-after", b"5")])
    for gateway in (proxied(rules, up), composed("a: {upstream: up, path: /}", rules, up=up)):
        up.value, up.status = {"code": "a"}, 400
        answer = await gateway.get("/?q=x")
        assert (answer.status, answer.json(), headers_of(answer)["retry-after"]) == (409, {"n": 1, "q": "x"}, "5")
        up.value = {"code": "b"}
        answer = await gateway.get()
        assert (answer.status, answer.json(), headers_of(answer)["x-code"]) == (400, {"code": "b"}, "7")
        assert "retry-after" not in headers_of(answer)
        up.status = 404
        answer = await gateway.get()
        assert (answer.status, answer.json()) == (404, {"code": "b"})
        assert not {"x-code", "gateway-cause"} & set(headers_of(answer))


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("proxy: {upstream: moved}", 302),
        ("respond: {status: 410, body: {own: 1}}", 410),
        ("proxy: {upstream: down}, fallback: {status: 503, body: {own: 1}}", 503),
        ("compose: {a: {upstream: fine, path: /}}, status: 404, cache: {ttl: 1m}", 404),
    ],
)
@virtual
async def test_a_redirect_and_a_status_that_the_file_chose_are_left_alone(route, status):
    services = {"moved": Service({"own": 1}, 302), "down": Service({}, 500), "fine": Service({"own": 1})}
    gateway = Simulated(f"routes: [{{path: /, {route}, {ALL}}}]", **services)
    for _ in range(2):
        answer = await gateway.get()
        assert (answer.status, answer.json()) == (status, {"own": 1})


@pytest.mark.parametrize(
    ("kind", "step"), [("proxy: {upstream: up}", None), ("compose: {a: {upstream: up, path: /}}", "a")]
)
@virtual
async def test_a_cached_error_is_shaped_for_each_caller_and_no_shared_cache_may_keep_it(kind, step):
    up = Service({}, 404, headers=[(b"cache-control", b"public, max-age=60")])
    rules = """errors: [{body: {step: "{{ error.step }}", id: '{{ headers."x-request-id" }}'}}]"""
    gateway = Simulated(f"routes: [{{path: /, {kind}, cache: {{ttl: 1m}}, {rules}}}]", up=up)
    for _ in range(2):
        answer = await gateway.get()
        assert answer.json() == {"step": step, "id": headers_of(answer)["x-request-id"]}
        assert "private" in headers_of(answer)["cache-control"]
    assert len(up.requests) == 1


async def moved(context):
    raise HTTPException(307, headers={"Location": "/there"})


@virtual
async def test_a_redirect_that_a_function_raises_is_left_alone():
    answer = await composed(f"a: {{python: '{__name__}:moved'}}", "errors: [{status: 400}]", up=Service()).get()
    assert (answer.status, answer.header("location")) == (307, "/there")


async def test_the_gateways_own_errors_are_shaped_and_keep_their_headers(serve):
    gateway = await serve(f"""
        cors: {{origins: ["https://shop.test"]}}
        defaults: {{route: {{{ALL}}}}}
        routes:
          - {{path: /401, auth: {{secret: {"s" * 32}}}, respond: {{}}}}
          - {{path: /403, require: [{{that: "{{{{ query.ok }}}}"}}], respond: {{}}}}
          - {{path: /422, request: {{body: {{type: array}}}}, respond: {{}}}}
          - {{path: /413, body_limit: 1B, respond: {{}}}}
          - {{path: /429, rate_limit: {{limit: 1, per: 1h}}, respond: {{}}}}
    """)
    headers = (b"Origin: https://shop.test", b"Content-Type: application/json")
    await gateway.get("/429")
    reasons = {422: "invalid_request", 401: "unauthorized", 403: "forbidden", 413: "too_large", 429: "rate_limited"}
    answers = {status: await gateway.get(f"/{status}", "POST", *headers, body=b"{}") for status in reasons}
    for status, answer in answers.items():
        assert (answer.status, answer.json()) == (status, error(status, reasons[status]))
        assert (answer["access-control-allow-origin"], answer["cache-control"]) == ("https://shop.test", "no-store")
    assert answers[401]["www-authenticate"].startswith("Bearer")
    assert int(answers[429]["retry-after"]) > 0
    assert any(b"ratelimit" in name.lower() for name, _ in answers[429].fields)


@virtual
async def test_a_request_that_is_shed_is_shaped(monkeypatch):
    monkeypatch.setattr("gateway.server.admission.Admission.try_start", lambda _: False)
    monkeypatch.setattr("gateway.server.admission.Admission.enqueue", lambda _, priority, turn: turn.set_result(False))
    answer = await proxied(ALL).get()
    assert (answer.json(), headers_of(answer)["retry-after"]) == (error(503, "overloaded"), "1")


@virtual
async def test_a_problem_document_follows_its_new_status():
    answer = await proxied("deadline: 1s, errors: [{status: 503}]", Service({}, delay=5)).get()
    assert (answer.status, answer.json()["status"], answer.json()["reason"]) == (503, 503, "deadline")


@pytest.mark.parametrize("rule", ["when", "body"])
@pytest.mark.parametrize(("status", "reason"), [(404, "upstream_refused"), (500, "bad_status")])
@virtual
async def test_a_rule_that_fails_gives_the_plain_problem_document(rule, status, reason, caplog):
    rules = f'errors: [{{{rule}: "{{{{ abs(error.body.n) }}}}", status: 418}}]'
    answer = await proxied(rules, Service({"n": "hidden"}, status)).get()
    assert (answer.status, answer.json()["reason"]) == (status, reason)
    assert headers_of(answer)["content-type"] == "application/problem+json"
    assert b"hidden" not in answer.body
    assert "abs(error.body.n)" in caplog.text


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        (reply(400, gzip.compress(b'{"a": 1}'), b"Content-Encoding: gzip", b'ETag: "x"'), {"a": 1}),
        (CHUNKED.replace(b"200", b"400") + chunk(b'{"a"') + chunk(b": 1}") + chunk(b""), {"a": 1}),
        (reply(400, b"<p>no</p>", b"Content-Type: text/html"), "<p>no</p>"),
        (reply(400, b'{"a":', b"Content-Type: application/json"), None),
        (reply(400, b"\xfd\xfe\xff"), None),
        (reply(400, b"[" * 50_000, b"Content-Type: application/json"), None),
        (reply(400, b"x" * (MAX_BODY + 1)), None),
        (reply(400, gzip.compress(b"0" * 10**7), b"Content-Encoding: gzip"), None),
        (reply(400), None),
    ],
    ids=["gzip", "chunked", "html", "cut", "binary", "deep", "huge", "dense", "empty"],
)
async def test_a_proxied_body_is_read_within_bounds(proxy, upstream, sent, got):
    gateway = await proxy(up := await upstream(sent), route=BODY)
    answer = await gateway.get("/", "GET", b"Accept-Encoding: br, gzip")
    assert (answer.status, answer.json(), answer["content-type"]) == (400, {"got": got}, "application/json")
    assert "etag" not in answer
    assert "content-encoding" not in answer
    assert up.requests[0]["accept-encoding"] == "gzip"


@pytest.mark.parametrize("hangs_up", [False, True])
async def test_a_body_that_never_ends_is_not_waited_for(proxy, upstream, monkeypatch, hangs_up):
    monkeypatch.setattr("gateway.features.errors.failure.BODY_TIMEOUT", 0.05)

    async def stall(request, peer):
        peer.write(CHUNKED.replace(b"200", b"500") + chunk(b"{"))
        await (asyncio.sleep(0.01) if hangs_up else peer.closed())

    gateway = await proxy(await upstream(stall), route=BODY)
    answer = await gateway.get()
    assert (answer.status, answer.json()) == (500, {"got": None})
    await eventually(gateway.is_idle)


async def test_a_websocket_is_left_alone(proxy):
    async def echo(socket):
        await socket.send(await socket.recv())

    async with websockets.serve(echo, "127.0.0.1", 0) as server:
        gateway = await proxy(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", route=BODY)
        async with websockets.connect(gateway.url.replace("http", "ws"), proxy=None) as client:
            await client.send("hello")
            assert await client.recv() == "hello"


async def test_a_large_body_that_no_rule_replaces_arrives_whole(proxy, upstream):
    rules = 'errors: [{when: "{{ error.body.code }}", body: {}}, {status: 422}]'
    answer = await (await proxy(await upstream(reply(400, body := b"x" * 3 * MAX_BODY)), route=rules)).get()
    assert (answer.status, answer.body) == (422, body)


@pytest.mark.parametrize(("body", "length"), [("1", [b"7"]), ('"{{ error.body }}"', [])])
async def test_head_has_the_status_and_no_length_that_get_would_not_have(proxy, upstream, body, length):
    up = await upstream(b"HTTP/1.1 404 X\r\nContent-Length: 999\r\n\r\n")
    answer = await (await proxy(up, route=f"errors: [{{status: 410, body: {{a: {body}}}}}]")).get("/", "HEAD")
    assert (answer.status, answer.all("content-length")) == (410, length)


@pytest.mark.parametrize("where", ["upstream", "step"])
@virtual
async def test_a_steps_5xx_shows_only_if_a_rule_asks_and_never_with_credentials(where):
    key = "headers: {X-Api-Key: key-of-the-gateway}"
    up = Service({"why": "full", "key": "key-of-the-gateway"}, 500, headers=[(b"set-cookie", b"s=1"), (b"x-at", b"db")])

    async def answer(rules):
        text = f"""
            upstreams: {{up: {{urls: 'http://up.test', {key * (where == "upstream")}}}}}
            routes: [{{path: /, {rules}, compose: {{a: {{upstream: up, path: /, {key * (where == "step")}}}}}}}]
        """
        return await Simulated(text, up=up).get()

    assert b"full" not in (await answer('errors: [{when: "{{ error.body.why }}", status: 503}]')).body
    shown = (await answer('errors: [{body: "{{ error }}"}]')).json()
    assert (shown["body"], shown["headers"]["x-at"]) == ({"why": "full", "key": "REDACTED"}, "db")
    assert "set-cookie" not in shown["headers"]


@pytest.mark.parametrize(("status", "shaped"), [(402, (402, "upstream_refused")), (500, (502, "bad_status"))])
async def test_a_replay_has_the_shape_of_the_first_answer(serve, upstream, status, shaped):
    fine, failing = await upstream(reply(200, {})), await upstream(reply(status, {}))
    gateway = await serve(f"""
        upstreams: {{fine: {{urls: '{fine.url}'}}, up: {{urls: '{failing.url}'}}}}
        routes:
          - path: /
            methods: POST
            idempotency: true
            {ALL}
            compose:
              note: {{upstream: fine, method: POST, path: /, undo: false}}
              a: {{upstream: up, path: /, needs: note}}
    """)
    first, again = [await gateway.get("/", "POST", b"Idempotency-Key: k", body=b"") for _ in range(2)]
    assert first.json() == again.json() == error(*shaped, "a", "up")
    assert again["idempotent-replayed"] == "true"
    assert ":cause" not in again


async def test_the_log_keeps_the_true_reason(serve, dead_url, caplog):
    caplog.set_level(logging.INFO)
    gateway = await serve(f"""
        access_log: true
        upstreams: {{up: {{urls: '{dead_url}'}}}}
        routes: [{{path: /, proxy: {{upstream: up}}, errors: [{{status: 404, body: {{code: gone}}}}]}}]
    """)
    assert (await gateway.get()).json() == {"code": "gone"}
    assert any("connect_failed" in str(vars(each)) for each in caplog.records if each.name == "gateway.access")


@pytest.mark.parametrize(
    ("rules", "remedy"),
    [
        ("{body: {}}, {status: 400}", "move it to the end"),
        ("{status: 200}", "use `fallback`"),
        ('{body: "{{ body.message }}"}', "write error.body"),
        ('{body: "{{ error.reasn }}"}', "error has no 'reasn'"),
        ('{body: "{{ steps.a }}"}', "cannot read 'steps'"),
        ('{body: "{{ claims.sub }}"}', "claims need `auth`"),
        ('{body: "{{ error.headers.ETag }}"}', "lower case"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(rules, remedy):
    with pytest.raises(ConfigError, match=remedy):
        load(f"routes: [{{path: /, respond: {{}}, errors: [{rules}]}}]")

import gzip
import json
import time

import jwt
import pytest

from gateway.tools.trace import run
from tests.wire import CHUNKED, begin_with, chunk, hang, reply

pytestmark = pytest.mark.anyio

SECRET = "s" * 32


def by_path(replies):
    async def behaviour(message, peer):
        found = replies[message.target.partition("?")[0]]
        return found.pop(0) if isinstance(found, list) else found

    return behaviour


def config(server, route, upstream="", others=""):
    return f"upstreams: {{up: {{urls: '{server.url}', {upstream}}}, {others}}}\nroutes: [{{path: /r, {route}}}]\n"


def one_step(server, step="", route="", **options):
    return config(server, f"compose: {{a: {{upstream: up, path: /a, into: a, {step}}}}}, {route}", **options)


@pytest.fixture
def trace(cli):
    async def traced(text, *arguments, method="GET", path="/r"):
        result = await cli("trace", text, method, path, "--json", *arguments)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return traced


def statuses(step):
    return [call["response"] and call["response"]["status"] for call in step["calls"]]


async def test_it_shows_why_a_field_is_null(cli, upstream):
    server = await upstream(reply(200, {"id": 7, "fullName": "Ann"}))
    route = (
        "compose: {a: {upstream: up, path: /a, pick: {id: id, name: full_name}}}, response: {n: '{{ steps.a.name }}'}"
    )
    lines = (await cli("trace", config(server, route), "GET", "/r")).stdout.splitlines()
    assert f"  > GET {server.url}/a  (up)" in lines
    assert '  < {"id": 7, "fullName": "Ann"}' in lines
    assert '  value: {"id": 7, "name": null}' in lines
    assert "  name is null: it picks `full_name`" in lines
    assert "  n is null: it is `{{ steps.a.name }}`" in lines


async def test_the_request_is_shown_as_the_upstream_got_it(trace, upstream):
    server = await upstream(reply(200, {}))
    report = await trace(
        one_step(server, "method: POST, body: {n: '{{ body.n }}'}", "methods: POST"),
        "--write",
        "--body",
        '{"n": 1}',
        method="POST",
    )
    sent, (got,) = report["steps"][0]["calls"][0]["request"], server.requests
    assert sent["headers"] == {name.decode(): value.decode() for name, value in got.fields}
    assert sent["body"] == got.json() == {"n": 1}


async def test_each_attempt_is_shown_with_its_body(trace, upstream):
    failed = CHUNKED.replace(b"200", b"503") + chunk(b"busy") + chunk(b"")
    zipped = reply(200, gzip.compress(b'{"n":1}'), b"Content-Encoding: gzip")
    server = await upstream(by_path({"/a": [failed, zipped]}))
    (step,) = (await trace(one_step(server, upstream="retry: {attempts: 2}")))["steps"]
    assert [call["response"]["body"] for call in step["calls"]] == ["busy", {"n": 1}]


async def test_a_secondary_and_a_fallback_say_what_they_stand_in_for(trace, upstream, dead_url):
    server = await upstream(reply(200, {"n": 1}))
    steps = "a: {upstream: dead, path: /a, secondary: up, stale: 1m}, b: {upstream: dead, path: /b, fallback: {m: 2}}"
    report = await trace(config(server, f"compose: {{{steps}}}", others=f"dead: {{urls: '{dead_url}'}}"))
    a, b = report["steps"]
    assert statuses(a) == [None, 200]
    assert a["stood_in"] == [{"reason": "connect_failed", "source": "secondary"}]
    assert b["stood_in"] == [{"reason": "connect_failed", "source": "fallback"}]
    assert report["response"]["body"] == {"n": 1, "m": 2}


async def test_a_body_that_is_not_json_is_shown_beside_the_error(cli, upstream):
    server = await upstream(reply(200, b"<h1>\x1b[2J\xc2\x9b\rHello", b"X-Note: \xc2\x9b"))
    for flags in ([], ["--json"]):
        output = (await cli("trace", one_step(server, "pick: [n]"), "GET", "/r", *flags)).stdout
        assert "<h1>\\u001b[2J\\u009b\\rHello" in output
        assert "bad_body: The upstream's response is not JSON" in output
        assert output.replace("\n", "").isprintable()


async def test_steps_that_were_skipped_or_never_ran_say_so(trace, upstream):
    server = await upstream(reply(404, {}))
    steps = "a: {upstream: up, path: /a, when: '{{ query.x }}'}, b: {upstream: up, path: /b, needs: a}, c: {upstream: up, path: /c, needs: b}"
    report = await trace(config(server, f"compose: {{{steps}}}"))
    assert [step["outcome"] for step in report["steps"]] == ["skipped", "failed", "not_run"]


async def test_a_call_that_outlasts_its_wait_is_unfinished(trace, upstream, monkeypatch):
    monkeypatch.setattr(run, "STREAM_WAIT", 0.05)
    (step,) = (await trace(one_step(await upstream(hang), "wait: 20ms, stale: 1m, fallback: 1")))["steps"]
    assert step["stood_in"] == [{"reason": "slow", "source": "fallback"}]
    assert statuses(step) == [None]


async def test_pages_and_batches_show_each_call(trace, upstream):
    pages = [reply(200, [1], b"Link: </a?page=2>; rel=next"), reply(200, [2])]
    server = await upstream(by_path({"/a": pages, "/b": reply(200, [{"id": 1}, {"id": 2}])}))
    steps = "a: {upstream: up, path: /a, pages: {next: link}, into: a}, b: {upstream: up, path: /b, each: '{{ steps.a }}', batch: {param: ids}, into: b}"
    a, b = (await trace(config(server, f"compose: {{{steps}}}")))["steps"]
    assert statuses(a) == [200, 200]
    assert a["value"] == [1, 2]
    assert [call["request"]["url"] for call in b["calls"]] == [f"{server.url}/b?ids=1,2"]


async def test_a_fan_out_is_bounded_and_keeps_its_failure(cli, upstream):
    large = reply(200, [{"text": "x" * 5000}] * 20)
    replies = {"/a": reply(200, list(range(40))), **{f"/{n}": large for n in range(39)}, "/39": reply(500)}
    steps = "a: {upstream: up, path: /a, into: a}, b: {upstream: up, path: '/{{ item }}', each: '{{ steps.a }}', fallback: null, into: b}"
    result = await cli("trace", config(await upstream(by_path(replies)), f"compose: {{{steps}}}"), "GET", "/r")
    assert "... and 30 more calls" in result.stdout
    assert "  < 500" in result.stdout
    assert len(result.stdout) < 130_000


@pytest.mark.parametrize(
    ("method", "route", "why"),
    [
        ("DELETE", "proxy: {upstream: up}", "it is a DELETE"),
        ("GET", "compose: {a: {upstream: up, method: POST, path: /a}}", "step a sends POST to up"),
        ("GET", "compose: {a: {python: 'tests.tools.traced:fetch'}}", "the route runs Python"),
    ],
)
async def test_what_may_write_is_refused(cli, upstream, method, route, why):
    server = await upstream()
    result = await cli("trace", config(server, route), method, "/r")
    assert result.exit_code == 1
    assert why in result.stderr
    assert server.connections == 0


async def test_a_functions_calls_belong_to_its_step(trace, upstream):
    server = await upstream(reply(200, {"n": 1}))
    report = await trace(config(server, "compose: {a: {python: 'tests.tools.traced:fetch'}}"), "--write")
    assert statuses(report["steps"][0]) == [200]


async def test_an_undo_is_shown_and_nothing_shared_is_touched(trace, upstream, tmp_path):
    server = await upstream(by_path({"/a": reply(201, {"id": 7}), "/b": reply(422, {}), "/a/7": reply(204)}))
    mirror, redis = await upstream(), await upstream()
    steps = "a: {upstream: up, method: POST, path: /a, undo: {path: '/a/{{ steps.a.id }}'}}, b: {upstream: up, method: POST, path: /b, needs: a}"
    text = config(
        server,
        f"methods: POST, idempotency: {{}}, compose: {{{steps}}}",
        "mirror: {upstream: copy, methods: POST}",
        f"copy: {{urls: '{mirror.url}'}}",
    )
    for shared in (f"redis: redis://127.0.0.1:{redis.port}", "store: state.sqlite3"):
        report = await trace(text + shared, "--write", "-H", "Idempotency-Key: 1", method="POST")
        assert [call["request"]["method"] for call in report["steps"][0]["calls"]] == ["POST", "DELETE"]
    assert mirror.connections == 0
    assert redis.connections == 0
    assert [file.name for file in tmp_path.iterdir()] == ["g.yaml"]


@pytest.mark.parametrize("as_text", [False, True])
async def test_no_secret_is_printed(cli, upstream, as_text):
    async def echo(message, peer):
        if message.target == "/token":
            return reply(200, {"access_token": "issued-by-the-server"})
        seen = [message.target, *(value.decode() for _, value in message.fields), "client-secret-1", "client-cookie-1"]
        body = {"seen": seen, "password": "pw1", "next": "/a?api_key=k2"}
        return reply(200, json.dumps(body).encode()[:-1] if as_text else body, b"Set-Cookie: id=server-cookie-1")

    server = await upstream(echo)
    token = jwt.encode({"sub": "7", "exp": time.time() + 60}, SECRET)
    oauth2 = f"oauth2: {{token_url: '{server.url}/token', client_id: me, client_secret: client-secret-1}}"
    text = config(
        server,
        f"auth: {{secret: {SECRET}}}, proxy: {{upstream: up}}",
        f"headers: {{X-Partner: partner-value-1, X-Pin: pin3}}, {oauth2}",
    )
    headers = ["-H", f"Authorization: Bearer {token}", "-H", "Cookie: id=client-cookie-1"]
    output = (await cli("trace", text, "GET", "/r?sig=query-secret-1", *headers)).stdout
    assert "response  200" in output
    assert "x-pin: REDACTED" in output
    secrets = [
        "issued-by",
        "client-secret",
        "client-cookie",
        "server-cookie",
        "partner-value",
        "query-secret",
        "pw1",
        "k2",
    ]
    assert [each for each in (*secrets, token) if each in output] == []


async def test_auth_is_real_unless_claims_are_given(trace, upstream):
    server = await upstream(reply(200, {}))
    text = one_step(server, "query: {user: '{{ claims.sub }}'}", f"auth: {{secret: {SECRET}}}")
    assert (await trace(text))["response"]["status"] == 401
    await trace(text, "--claims", '{"sub": "7"}')
    assert [each.target for each in server.requests] == ["/a?user=7"]


async def test_a_split_names_the_side_and_a_mock_says_that_it_is_one(trace, upstream, tmp_path):
    content = {"application/json": {"example": {"n": 1}}}
    paths = {"/a": {"get": {"responses": {"200": {"description": "", "content": content}}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "info": {}, "paths": paths}))
    route = "compose: {a: {upstream: both, path: /a}}"
    text = config(await upstream(), route, "openapi: api.json, mock: true", "both: {split: {up: 1}}")
    (call,) = (await trace(text))["steps"][0]["calls"]
    assert call["upstream"] == "up"
    assert call["notes"] == ["mock"]
    assert call["response"]["body"] == {"n": 1}


async def test_an_endless_stream_is_left(trace, upstream, monkeypatch):
    monkeypatch.setattr(run, "STREAM_WAIT", 0.2)
    server = await upstream(begin_with(CHUNKED + chunk(b"data: 1\n\n")))
    report = await trace(config(server, "proxy: {upstream: up}"))
    assert report["calls"][0]["response"]["body"] == report["response"]["body"] == "data: 1\n\n"
    assert not report["response"]["complete"]


async def test_a_proxy_passes_on_the_body(trace, upstream):
    server = await upstream()
    report = await trace(config(server, "proxy: {upstream: up}"), "--write", "--body", "[1]", method="PUT")
    assert report["calls"][0]["request"]["body"] == server.requests[0].json() == [1]


async def test_a_request_with_no_route_gets_its_404(trace, upstream):
    report = await trace(one_step(await upstream()), method="POST", path="/other")
    assert report["route"] is None
    assert report["response"]["body"]["reason"] == "no_route"

import json
from pathlib import Path

import jwt
import pytest

from eats.variants import GATEWAY_YAML
from gateway.tools.drill.file import DrillError
from tests.command import command
from tests.wire import reply

PAGE = """
    upstreams:
      a: {urls: "%s", timeout: 1h, retry: {attempts: 2, delay: 1s}, hedge: {delay: 1ms}}
      b: {urls: "%s", timeout: 2s}
    routes:
      - path: /page
        forward_headers: Authorization
        compose:
          user: {upstream: a, path: /user}
          extra: {upstream: b, path: "/for/{{ steps.user.id }}", stale: 1h, fallback: {name: unknown, sorry: true}}
"""


def outcomes(result):
    return {each["scenario"]: each for each in json.loads(result.stdout)["requests"][0]["outcomes"]}


@pytest.fixture
async def page(upstream):
    servers = [await upstream(reply(200, body)) for body in ({"id": 7, "name": "Ada"}, {"tags": [1]})]
    return PAGE % tuple(server.url for server in servers), servers


async def test_each_outage_is_reported_and_real_upstreams_get_each_get_once(cli, page):
    text, servers = page
    got = outcomes(await cli("drill", text, "/page", "/page?again", "--json"))
    assert [[each.target for each in server.requests] for server in servers] == [["/user"], ["/for/7"]]
    assert [(name, each["status"], each["seconds"]) for name, each in got.items() if "warm" not in name] == [
        ("healthy", 200, 0),
        *[("a down", 502, 1), ("a slow", 504, 7201.002), ("a 500", 502, 1)],
        *[("b down", 200, 0), ("b slow", 200, 2), ("b 500", 200, 0)],
        ("all down", 502, 1),
    ]
    assert [got["b slow"][kind] for kind in ("lost", "changed", "added")] == [["tags"], ["name"], ["sorry"]]
    assert got["b down, warm"]["lost"] == []
    assert got["a down"]["lost"] == ["id", "name", "tags"]


async def test_a_saved_drill_replays_with_no_service_and_a_change_is_a_diff(cli, page):
    text, servers = page
    await cli("drill", text, "/page", "--save", "d.json")
    for server in servers:
        await server.stop()
    Path("d.json").write_bytes(b"\xef\xbb\xbf" + Path("d.json").read_bytes().replace(b"\n", b"\r\n"))
    assert (await cli("drill", text, "--expect", "d.json")).exit_code == 0
    result = await cli("drill", text.replace("timeout: 2s", "timeout: 3s"), "/page", "--expect", "d.json")
    assert result.exit_code == 1
    assert [line for line in result.stdout.splitlines() if line[:1] in "-+" and line][:4] == [
        "--- expected: GET /page, b slow",
        "+++ actual: GET /page, b slow",
        '-  "seconds": 2.0,',
        '+  "seconds": 3.0,',
    ]
    assert (await cli("drill", text.replace("/for/", "/other/"), "--expect", "d.json")).exit_code == 1


async def test_credentials_reach_the_upstream_and_not_the_file(cli, upstream):
    token = jwt.encode({"sub": "ada"}, "k" * 32)

    async def echo(message, peer):
        return reply(
            200,
            {"saw": message["authorization"], "access_token": "hunter2-b", "password": 12345678},
            b"Set-Cookie: s=hunter2-c",
        )

    server = await upstream(echo)
    text = f"""
        upstreams: {{a: {{urls: "{server.url}"}}}}
        routes:
          - path: /me
            auth: {{jwks_url: "{server.url}/keys", issuer: any}}
            forward_headers: Authorization
            compose:
              one: {{upstream: a, path: "/{{{{ claims.sub }}}}?api_key=hunter2-a"}}
              two: {{upstream: a, path: "/by/{{{{ steps.one.access_token }}}}"}}
    """
    await cli("drill", text, "/me?token=hunter2-d", "-H", f"Authorization: Bearer {token}", "--save", "d.json")
    assert [each.target for each in server.requests] == ["/ada?api_key=hunter2-a", "/by/hunter2-b"]
    for secret in (token, "hunter2", "12345678"):
        assert secret not in Path("d.json").read_text()
    result = await cli("drill", text, "--expect", "d.json", "--json")
    assert result.exit_code == 0
    assert outcomes(result)["healthy"]["status"] == 200
    assert outcomes(result)["healthy"]["unrecorded"] == []


async def test_a_route_that_writes_is_refused_unless_its_answers_are_supplied(cli, upstream):
    server = await upstream(reply(200, {"stock": 1}))
    steps = "one: {upstream: a, path: /stock}, two: {upstream: a, path: /orders, method: POST, body: '{{ body }}'}"
    text = f"upstreams: {{a: {{urls: '{server.url}'}}}}\nroutes: [{{path: /buy, methods: POST, compose: {{{steps}}}}}]"
    with pytest.raises(DrillError, match="never writes"):
        await cli("drill", text, "POST /buy")
    assert server.requests == []
    answer = {"upstream": "a", "method": "POST", "path": "/orders", "status": 201, "body": {"order": 5}}
    Path("a.json").write_text(json.dumps({"version": 1, "recordings": [answer]}))
    result = await cli("drill", text, "POST /buy", "--body", '{"n": 1}', "--answers", "a.json", "--json")
    assert outcomes(result)["healthy"]["body"] == {"stock": 1, "order": 5}
    assert [each.method for each in server.requests] == ["GET"]


async def test_a_wait_with_no_limit_and_a_secondary_upstream_are_shown(cli, upstream, dead_url):
    url = (await upstream()).url
    text = f"""
        upstreams: {{a: {{urls: "{url}", timeout: false}}, b: {{urls: "{dead_url}"}}}}
        routes: [{{path: /, proxy: {{upstream: a}}, fallback: {{upstream: b}}}}]
    """
    got = outcomes(await cli("drill", text, "/", "--json"))
    assert [got[name]["status"] for name in ("a slow", "a down", "b down", "all down")] == [None, 200, 200, 502]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/page"], "a must be healthy"),
        (["/none"], "No route"),
        (["page"], "not a path"),
        (["--expect", "d.json"], '"version": 1'),
    ],
)
async def test_what_cannot_be_drilled_says_why(cli, dead_url, arguments, message):
    Path("d.json").write_text('{"version": 2}')
    with pytest.raises(DrillError, match=message):
        await cli("drill", PAGE % (dead_url, dead_url), *arguments)


def test_the_course_system_holds_its_contract():
    result = command("drill", GATEWAY_YAML, "--expect", GATEWAY_YAML.with_name("drill.json"), "--json")
    assert result.returncode == 0, result.stderr
    slow = outcomes(result)["distancia slow"]
    assert slow["status"] == 200
    assert slow["seconds"] == 1
    assert slow["lost"] == ["distancia"]
    assert slow["changed"] == ["cep"]


async def test_saving_overwrites_only_a_saved_drill(cli, page):
    for _ in range(2):
        assert (await cli("drill", page[0], "/page", "--save", "d.json")).exit_code == 0
    with pytest.raises(DrillError, match="not overwritten"):
        await cli("drill", page[0], "/page", "--save", "g.yaml")


async def test_a_post_that_only_reads_is_recorded(cli, upstream):
    server = await upstream(reply(200, {"found": 1}))
    route = "{path: /find, compose: {one: {upstream: a, path: /search, method: POST, safe: true}}}"
    result = await cli("drill", f"upstreams: {{a: {{urls: '{server.url}'}}}}\nroutes: [{route}]", "/find", "--json")
    assert json.loads(result.stdout)["requests"][0]["outcomes"][0]["body"] == {"found": 1}
    assert [each.method for each in server.requests] == ["POST"]

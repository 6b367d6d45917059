"""Drills of Python steps, pages and XML."""

import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.command import command
from tests.wire import reply

shared_client = None


async def fetches(context):
    async with httpx.AsyncClient(trust_env=False) as client:
        return (await client.get(context.query["url"])).json()


async def fetches_with_a_shared_client(context):
    return (await shared_client.get(context.query["url"])).json()


def blocks(context):
    return httpx.get(context.query["url"], trust_env=False).json()


def counts(context):
    return {"total": context.responses["a"]["headers"].get("x-total")}


def outcomes(result):
    return {each["scenario"]: each for each in json.loads(result.stdout)["requests"][0]["outcomes"]}


def route(url, steps, more=""):
    return f"upstreams: {{a: {{urls: '{url}'}}}}\nroutes: [{{path: /, deadline: 9s, compose: {{{steps}}}, {more}}}]"


@pytest.mark.parametrize("function", ["fetches", "fetches_with_a_shared_client", "blocks"])
async def test_a_function_may_do_its_own_io(function, cli, upstream, monkeypatch):
    monkeypatch.setattr(f"{__name__}.shared_client", httpx.AsyncClient(trust_env=False))
    own, a = await upstream(reply(200, {"own": 1})), await upstream(reply(200, {"a": 1}))
    steps = f"own: {{python: '{__name__}:{function}'}}, a: {{upstream: a, path: /, fallback: {{}}}}"
    text = route(a.url, steps).replace(f"'{a.url}'", f"'{a.url}', timeout: 200ms")
    got = outcomes(await cli("drill", text, f"/?url={own.url}", "--json"))
    assert got["healthy"]["body"] == {"own": 1, "a": 1}
    assert got["healthy"]["seconds"] == 0
    assert got["a slow"]["body"] == {"own": 1}
    assert got["step own fails"]["status"] == 502


def test_a_function_that_raises_has_its_traceback_printed_and_fails_the_drill(tmp_path):
    (tmp_path / "mine.py").write_text("async def step(context):\n    return 1 / 0\n")
    (tmp_path / "g.yaml").write_text("version: 1\nroutes: [{path: /, compose: {a: {python: 'mine:step'}}}]")
    result = command("drill", "g.yaml", "/", "--save", "d.json", cwd=tmp_path)
    assert result.returncode == 1
    assert 'mine.py", line 2, in step' in result.stderr
    assert result.stderr.count("ZeroDivisionError") == 1
    assert not (tmp_path / "d.json").exists()


async def test_steps_that_share_an_upstream_fail_alone_and_upstreams_fail_in_pairs(cli, upstream):
    url = (await upstream(reply(200, 1))).url
    calls = {"one": "a", "two": "a", "three": "b", "four": "c"}
    steps = ", ".join(
        f"{name}: {{upstream: {up}, path: /, into: {name}, fallback: null}}" for name, up in calls.items()
    )
    text = route(url, steps).replace("upstreams: {", f"upstreams: {{b: {{urls: '{url}'}}, c: {{urls: '{url}'}}, ")
    got = outcomes(await cli("drill", text, "/", "--json"))
    assert {name: each["lost"] for name, each in got.items() if "step" in name or " and " in name} == {
        "step one fails": ["one"],
        "step two fails": ["two"],
        "a and b down": ["one", "two", "three"],
        "a and c down": ["one", "two", "four"],
        "b and c down": ["three", "four"],
    }


@pytest.fixture
def recorded(cli, upstream):
    """The healthy outcome of a route, which must then replay with its service gone."""

    async def record(behaviour, steps, more=""):
        server = await upstream(behaviour)
        text = route(server.url, steps, more)
        healthy = outcomes(await cli("drill", text, "/", "--save", "d.json", "--json"))["healthy"]
        await server.stop()
        assert (await cli("drill", text.replace(server.url, "http://127.0.0.1:1"), "--expect", "d.json")).exit_code == 0
        assert healthy["unrecorded"] == []
        return healthy["body"]

    return record


@pytest.mark.parametrize(
    ("pages", "name"),
    [
        ("next: link", "page"),
        ("next: '{{ response.body.cursor }}', param: cursor", "cursor"),
        ("next: '{{ response.body.nextPageToken }}', param: pageToken", "pageToken"),
        ("next: '{{ response.body.next_token }}', param: next_token", "next_token"),
    ],
)
async def test_pages_are_recorded_and_replayed(pages, name, recorded):
    async def page(message, peer):
        number = int(parse_qs(urlsplit(message.target).query).get(name, ["1"])[0])
        following = str(number + 1) if number < 4 else None
        link = [f"Link: <http://{message['host']}/?page={following}>; rel=next".encode()] if following else []
        return reply(
            200, {"items": [number]} | dict.fromkeys(("cursor", "nextPageToken", "next_token"), following), *link
        )

    steps = f"a: {{upstream: a, path: /, into: a, pages: {{items: '{{{{ response.body.items }}}}', {pages}}}}}"
    assert await recorded(page, steps) == {"a": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("declaration", "charset", "encoding"),
    [
        ("", b"", "utf-8"),
        ("", b"; charset=iso-8859-1", "latin-1"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', b"", "latin-1"),
    ],
)
async def test_xml_is_recorded_and_replayed(declaration, charset, encoding, recorded):
    response = reply(200, f"{declaration}<city>São</city>".encode(encoding), b"Content-Type: text/xml" + charset)
    assert await recorded(response, "a: {upstream: a, path: /, format: xml}") == {"city": "São"}
    assert "São" in Path("d.json").read_text()


async def test_a_function_sees_the_recorded_headers(recorded):
    function = f"response: {{python: '{__name__}:counts'}}"
    assert await recorded(reply(200, {}, b"X-Total: 3"), "a: {upstream: a, path: /}", function) == {"total": "3"}

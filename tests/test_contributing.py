"""The guide's sample policy, added to a copy of the package as the guide says, is known to every tool."""

import asyncio
import json
import os
import re
import shutil

import pytest

from tests.command import command
from tests.paths import ROOT

GUIDE = (ROOT / "docs/contributing.md").read_text()
PASS = "open-sesame-1234"
WITH_PASS = ("-H", f"X-Pass: {PASS}", "-H", "X-Plain: in-plain-sight")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The options that make a command run the copy."""
    root = tmp_path_factory.mktemp("copy")
    shutil.copytree(ROOT / "gateway", root / "gateway")
    (root / "gateway/features/pause").mkdir()
    (root / "gateway/features/pause/__init__.py").touch()
    for name, code in re.findall(r"`(gateway/features/pause/\w+\.py)`.*\n\n```python\n([^`]+)```", GUIDE):
        (root / name).write_text(code)
    for name, hunks in re.findall(r"^--- (.+)\n((?:[+ @].*\n)+)", GUIDE, re.MULTILINE):
        text = (root / name).read_text()
        for added, anchor in re.findall(r"^\+(.*\n) (.*\n)", hunks, re.MULTILINE):
            assert text.count(anchor) == 1
            text = text.replace(anchor, added + anchor)
        (root / name).write_text(text)
    return {"cwd": root, "env": os.environ | {"PYTHONPATH": str(root)}}


@pytest.fixture
async def text(asgi):
    async def echo(scope, receive, send):
        if scope["type"] == "http":
            body = json.dumps({"heard": dict(scope["headers"])[b"x-pass"].decode()}).encode()
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": body})

    return (
        f"upstreams: {{up: {{urls: '{await asgi(echo)}', timeout: 3s, pause: {{delay: 20ms}}}}}}\n"
        "routes: [{path: /, methods: GET, proxy: {upstream: up}}]\n"
    )


@pytest.fixture
def run(environment, text, tmp_path):
    (tmp_path / "g.yaml").write_text(f"version: 1\n{text}")

    async def run(name, *arguments):
        done = await asyncio.to_thread(command, name, tmp_path / "g.yaml", *arguments, **environment)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_it_takes_two_lines_outside_its_folder_with_their_imports():
    added = re.findall(r"^\+ *(.*)", GUIDE, re.MULTILINE)
    assert [line.startswith("from gateway.features.pause.") for line in added] == [True, False, True, False]


async def test_explain_shows_it(run):
    assert "pause  delay=20ms" in await run("explain", "GET", "/")


async def test_check_counts_its_wait(run):
    assert json.loads(await run("check", "--json"))["routes"][0]["worst_seconds"] == 3.02


async def test_a_drill_waits_for_it_and_saves_no_pass(run, tmp_path):
    await run("drill", "/", *WITH_PASS, "--save", tmp_path / "drill.json")
    saved = (tmp_path / "drill.json").read_text()
    healthy = json.loads(saved)["requests"][0]["outcomes"][0]
    assert (healthy["seconds"], healthy["body"]) == (0.02, {"heard": "REDACTED"})
    assert PASS not in saved
    assert "in-plain-sight" in saved


async def test_a_trace_shows_no_pass(run):
    shown = await run("trace", "GET", "/", *WITH_PASS)
    assert "x-pass: REDACTED" in shown
    assert PASS not in shown
    assert "in-plain-sight" in shown


async def test_the_metrics_and_the_document_have_its_counter_and_its_reason(launch, environment, text):
    gateway = await launch(text + "openapi: true\nadmin: {listen: '127.0.0.1:0'}", **environment)
    assert (await gateway.get("/")).json()["reason"] == "no_pass"
    assert (await gateway.get("/", "GET", f"X-Pass: {PASS}".encode())).json() == {"heard": PASS}
    metrics = (await gateway.admin("/metrics")).text
    assert 'gateway_upstream_pauses_total{upstream="up",worker="0"} 1.0' in metrics
    assert 'outcome="no_pass"' in metrics
    document = (await gateway.get("/openapi.json")).json()
    assert "`no_pass`" in document["paths"]["/"]["get"]["responses"]["403"]["description"]
    assert "no_pass" in document["components"]["schemas"]["GatewayProblem"]["properties"]["reason"]["enum"]

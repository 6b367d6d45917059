"""The tests that come with the project, and those that `init` and `trace` write."""

import asyncio
import json
import re
import runpy
import time
from pathlib import Path

import jsonschema
import jwt
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config import ConfigError
from gateway.testing import Tester
from tests.paths import ROOT
from tests.wire import reply


def gateway(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    ("folder", "tests"), [("examples/storefront", "tests/*.yaml"), ("services/eats", "gateway.test.yaml")]
)
def test_the_examples_pass_their_tests_which_fit_the_schema(folder, tests):
    files = sorted((ROOT / folder).glob(tests))
    assert "  route " not in gateway("test", ROOT / folder / "gateway.yaml", *files)
    schema = jsonschema.Draft202012Validator(json.loads(gateway("schema", "--tests")))
    for file in files:
        schema.validate(YAML(typ="safe").load(file))
        assert not schema.is_valid(YAML(typ="safe").load(file.read_text().replace("status:", "stauts:")))


def test_init_writes_a_test_that_passes(tmp_path):
    gateway("init", tmp_path / "shop.yaml")
    assert "gateway test shop.yaml shop.test.yaml" in (tmp_path / "shop.test.yaml").read_text()
    assert "1 passed" in gateway("test", tmp_path / "shop.yaml", tmp_path / "shop.test.yaml")


def test_the_guide_runs_as_it_is_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/testing.md").read_text()
    for name, text in re.findall(r"```\w+ (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    ((line, shown),) = re.findall(r"```console\n\$ gateway (.*?)\n(.*?)```", page, re.DOTALL)
    assert gateway(*line.split()) == shown
    assert len([test() for name, test in runpy.run_path("test_gateway.py").items() if name.startswith("test_")]) == 2


def test_pytest_users_get_failures_and_mistakes_as_errors(tmp_path):
    (tmp_path / "tested_steps.py").write_text(
        "async def double(context):\n    return {'n': 2 * (await context.call('up', '/n')).json()}\n"
    )
    (tmp_path / "g.yaml").write_text(
        "version: 1\nupstreams: {up: {urls: 'http://up.test'}}\n"
        "routes: [{path: /a, compose: {a: {python: 'tested_steps:double'}}}]"
    )
    tester, upstreams = Tester(tmp_path / "g.yaml"), {"up": [{"path": "/n", "body": 2}]}
    assert tester.run({"path": "/a"}, upstreams=upstreams).body == {"n": 4}
    with pytest.raises(AssertionError, match=r"expect\.body\.n: expected 5, got 4"):
        tester.run({"path": "/a"}, upstreams=upstreams, expect={"body": {"n": 5}})
    with pytest.raises(AssertionError, match="no stub fits up GET /n"):
        tester.run({"path": "/a"})
    with pytest.raises(ConfigError, match="did you mean 'expect'"):
        tester.run({"path": "/a"}, expcet={"status": 200})


async def test_a_trace_prints_a_test_that_has_no_secret_and_passes_without_them(cli, upstream, dead_url, monkeypatch):
    statuses = iter([503, 200])
    user = '{"name": "João ${x}", "n": 1.10, "big": 1e3, "code": "1e3", "session": "secret-of-the-session"}'

    async def respond(message, peer):
        return reply(next(statuses), user.encode()) if message.target.startswith("/v1/users") else reply(200, b"[1]")

    variables = {"UP": (await upstream(respond)).url + "/v1", "KEY": "secret-of-the-upstream", "JWT": "secret-" * 6}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = f"""
    upstreams:
      up: {{urls: "${{UP}}", retry: {{attempts: 2}}, headers: {{X-Key: "${{KEY}}"}}, mirror: {{upstream: copy}}}}
      copy: {{urls: "{dead_url}"}}
      dead: {{urls: "{dead_url}"}}
    """
    config += """routes:
      - path: /me
        auth: {secret: "${JWT}"}
        compose:
          user: {upstream: up, path: "/users/{{ claims.sub }}?key=${KEY}&page=1"}
          list: {upstream: up, path: "/list/{{ uuid() }}?at={{ now() }}", into: list}
          more: {upstream: dead, path: /more, fallback: {}}
    """
    token = jwt.encode({"sub": "ann", "exp": time.time() + 60}, variables["JWT"])
    traced = await cli("trace", config, "GET", "/me", "-H", f"Authorization: Bearer {token}", "--as-test")
    assert traced.exit_code == 0, traced.output
    assert "secret-" not in traced.output
    assert token not in traced.output
    expect = YAML(typ="safe").load(traced.output)["tests"][0]["expect"]
    assert (expect["status"], expect["degraded"], len(expect["calls"])) == (200, ["more"], 3)
    assert expect["body"].items() >= {"name": "João $${x}", "code": "1e3", "list": [1]}.items()
    for name in variables:
        monkeypatch.delenv(name)
    await asyncio.to_thread(Path("t.yaml").write_text, traced.output, "utf-8")
    tested = await cli("test", config, "t.yaml")
    assert "1 passed" in tested.output, tested.output

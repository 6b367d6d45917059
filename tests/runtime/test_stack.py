"""Everything that knows the order of the layers gets it from the lists."""

import asyncio
import json
import re

import pytest

from gateway.core.layer import Layer
from gateway.core.types import Duration, Section
from gateway.http.reasons import Reason
from gateway.runtime import stack
from gateway.runtime.stack import plan_for
from gateway.tools.openapi.document import add_routes
from tests.paths import ROOT
from tests.virtual import load

ROUTE = """
    upstreams: {a: {urls: 'http://a', timeout: 1s}, b: {urls: 'http://b', timeout: 2s}}
    routes: [{path: /, %s}]
"""
COMPOSED = ROUTE % "compose: {one: {upstream: a, path: /}}"


class PauseConfig(Section):
    delay: Duration


class PauseLayer(Layer):
    key = "pause"
    reasons = (Reason("paused", 429, "It is paused."),)

    @classmethod
    def read(cls, place):
        return PauseConfig(delay="3s")

    def wrap(self, inner, build):
        async def paused(request):
            await asyncio.sleep(self.settings.delay)
            return await inner(request)

        return paused

    def worst_case(self, inner, case):
        return inner.delayed(self.settings.delay)


@pytest.mark.parametrize("level", ["EDGE", "ROUTE", "STEP", "UPSTREAM", "ENDPOINT"])
async def test_a_layer_added_to_a_list_is_known_to_every_tool(level, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(stack, level, [PauseLayer, *getattr(stack, level)])
    assert "pause  delay=3s" in (await cli("explain", COMPOSED, "GET", "/")).stdout
    assert json.loads((await cli("check", COMPOSED, "--json")).stdout)["routes"][0]["worst_seconds"] == 4
    assert "429" in add_routes({}, load(COMPOSED))["paths"]["/"]["get"]["responses"]
    (tmp_path / "a.json").write_text('{"version": 1, "recordings": [{"upstream": "a", "path": "/", "body": {}}]}')
    monkeypatch.setattr(PauseLayer, "in_mode", lambda self, mode: self if mode == "replay" else None)
    drill = json.loads((await cli("drill", COMPOSED, "/", "--answers", "a.json", "--json")).stdout)
    seconds = {outcome["scenario"]: outcome["seconds"] for outcome in drill["requests"][0]["outcomes"]}
    assert seconds["healthy"] == 3
    assert seconds["a slow"] == 4


@pytest.mark.parametrize(
    ("route", "requires"),
    [
        ("methods: GET, proxy: {upstream: a}, fallback: {upstream: b}", []),
        ("methods: POST, proxy: {upstream: a}, fallback: {upstream: b}", ["a"]),
        ("proxy: {upstream: a}, fallback: {upstream: b}", ["a"]),
        ("compose: {one: {upstream: a, path: /, secondary: b}}", []),
        ("compose: {one: {upstream: a, path: /, secondary: b, method: POST}}", ["a"]),
    ],
)
async def test_a_write_cannot_live_without_its_first_upstream(route, requires, cli):
    assert json.loads((await cli("check", ROUTE % route, "--json")).stdout)["routes"][0]["requires"] == requires


@pytest.mark.parametrize(
    ("fallback", "statuses"), [("{upstream: b}", {"502", "503", "504"}), ("{body: 1, methods: POST}", set())]
)
def test_the_document_lists_the_errors_that_a_fallback_leaves(fallback, statuses):
    config = load(ROUTE % f"methods: POST, proxy: {{upstream: a}}, fallback: {fallback}")
    assert set(add_routes({}, config)["paths"]["/"]["post"]["responses"]) == {"default", "400", "503", *statuses}


@pytest.mark.parametrize("level", ["EDGE", "ROUTE", "STEP", "SPLIT", "UPSTREAM", "ENDPOINT"])
def test_the_manual_shows_the_order_of_the_lists(level):
    line = re.search(rf"^{level.lower()}: +(.*)", (ROOT / "docs/policies/README.md").read_text(), re.MULTILINE)[1]
    keys = [layer.key for layer in getattr(stack, level) if layer.__name__ != "StartDeadlineLayer"]
    names = {"balance": "pool", "upstream": "call"}
    assert re.findall(r"\w+", line) == [
        names.get(key, key) for key in keys if key not in ("telemetry", "statuses", "outage", "writes")
    ]


def test_a_layer_that_would_never_run_is_refused(monkeypatch):
    monkeypatch.setattr(stack, "UPSTREAM", [*stack.UPSTREAM, PauseLayer])
    with pytest.raises(TypeError, match="PauseLayer must be listed before PoolLayer"):
        plan_for(load(COMPOSED)).upstream("a")

"""Work grows in proportion to a configuration's size. It is counted in calls, which a busy machine does not change."""

import cProfile
import gc
import json
import pstats
import socket
import tracemalloc

import pytest
from typer.testing import CliRunner

from gateway.admin.report import WorkerId
from gateway.cli import app
from gateway.config import load_config
from gateway.features.auth import api_keys
from gateway.http.messages import Response
from gateway.model.plan import Plan
from gateway.process.worker import Worker
from gateway.runtime.stack import plan_for
from gateway.tools.simulation import Simulated, StandIn, simulate
from loadtests.sizes import Files, key_file
from tests.virtual import virtual
from tests.wire import eventually

KINDS = ["path", "host", "wildcard", "header", "query"]


def calls(profile):
    """By function, of the gateway's own."""
    return {place: row[1] for place, row in pstats.Stats(profile).stats.items() if "/gateway/" in place[0]}


def run(arguments):
    api_keys._in_use.clear()  # or the count would depend on when the last run's keys are collected
    with cProfile.Profile() as profile:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0 or "To review" in result.output, result.output
    return calls(profile)


def commands(files, folder):
    files.write(folder / "old")
    files.write(folder / "new", edition=1)
    return files.commands(folder / "old", folder / "new")


@pytest.mark.parametrize("command", ["check", "explain", "openapi", "test", "diff"])
def test_a_command_compares_no_routes_pair_by_pair(command, tmp_path):
    sizes = [commands(Files(KINDS, size), tmp_path / str(size))[command] for size in (30, 10, 20, 30)]
    _, small, middle, large = map(run, sizes)  # the first fills the caches
    excess = {place: count - 2 * middle.get(place, 0) + small.get(place, 0) for place, count in large.items()}
    assert {place: count for place, count in excess.items() if count >= 16} == {}


@pytest.mark.parametrize("kind", KINDS)
@virtual
async def test_a_request_costs_the_same_among_any_number_of_routes(kind, tmp_path):
    async def respond(request):
        return Response(200, [], b"{}")

    async def cost(size):
        (files := Files([kind], size)).write(tmp_path / str(size))
        config = load_config(tmp_path / str(size) / "gateway.yaml")
        gateway = Simulated(plan_for(config, "stubbed"), lambda name: StandIn(respond))
        method, target, headers = files.asked(size - 1)
        await simulate(gateway, target, method, headers)
        with cProfile.Profile() as profile:
            assert (await simulate(gateway, target, method, headers)).status == 200
        return sum(calls(profile).values())

    assert await cost(40) <= await cost(10) + 5


def test_a_drill_builds_only_the_routes_that_it_asks_for(tmp_path, monkeypatch):
    built, stack_of = set(), Plan.route
    monkeypatch.setattr(Plan, "route", lambda plan, route: built.add(route.host) or stack_of(plan, route))
    drill = commands(Files(["host"], 20), tmp_path)["drill"]
    answers = {"version": 1, "recordings": [{"upstream": "up0", "path": "/items/1", "body": {}}]}
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    counted = run([*drill, "--answers", str(tmp_path / "answers.json")])
    assert built == {"t0.test"}
    assert sum(count for place, count in counted.items() if place[2] == "route_to") == 20 + 10


def test_more_than_a_thousand_files_can_be_included(tmp_path):
    for n in range(1100):
        (tmp_path / f"{n}.yml").write_text("{}" if n else "routes: [{path: /, respond: {}}]")
    (tmp_path / "first").mkdir()
    (tmp_path / "first/gateway.yaml").write_text("version: 1\ninclude: ../*.yml")
    assert len(load_config(tmp_path / "first/gateway.yaml").routes) == 1


@pytest.mark.parametrize("text", [key_file(50), key_file(50) + "  - sha256: short\n"], ids=["sound", "broken"])
def test_routes_that_share_a_key_file_read_it_once(text, tmp_path):
    check = commands(Files(["host"], 10), tmp_path)["check"]
    (tmp_path / "old/keys.yaml").write_text(f"{text}# {tmp_path}")
    with cProfile.Profile() as profile:
        CliRunner().invoke(app, check)
    counts = {
        place[2]: count for place, count in calls(profile).items() if place[0].endswith(("sources.py", "keys.py"))
    }
    assert (counts["_parse"], counts["read_text"]) == (1, 1 + 10 + 1 + 1)  # with the teams' files and the schemas


def test_diff_goes_through_a_key_file_as_often_for_any_number_of_routes(tmp_path):
    def lookups(size):
        counted = run(commands(Files(["host"], size, keys=100 + size), tmp_path / str(size))["diff"])
        return sum(count for place, count in counted.items() if place[2] == "__getitem__" and "keys" in place[0])

    assert 0 < lookups(12) < 1.2 * lookups(2)


def test_reading_keys_takes_little_more_memory_than_holding_them(tmp_path):
    (tmp_path / "keys.yaml").write_text(key_file(3000))
    tracemalloc.start()
    keys = api_keys.read_keys(tmp_path / "keys.yaml")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert keys.claims_of(b"key2999") == {"sub": "u2999"}
    assert peak < 800 * len(keys)


async def test_one_copy_of_the_keys_stays_after_reloads(tmp_path):
    files, file = Files(["host"], 2, keys=37), tmp_path / "gateway.yaml"
    files.write(tmp_path)
    gc.disable()
    try:
        with socket.socket() as unbound:
            worker = Worker(file, load_config(file), unbound, None, WorkerId.new())
            for edition in (1, 2, 3):
                files.write(tmp_path, edition)
                assert await worker.reload() == []
            await eventually(lambda: [len(keys) for keys in api_keys._in_use.values()].count(37) == 1)
            worker.tasks.cancel()
            await worker.gateway.stop()
    finally:
        gc.enable()

"""What outlives a restart, old request ids, slowdowns and light traffic."""

import asyncio
import itertools
import random
import sqlite3
from contextlib import closing

import pytest

from gateway.admin import bodies, episodes, outlines
from gateway.admin.node import ClusterNode
from gateway.admin.report import Reporter
from gateway.telemetry import requests
from tests.admin.test_incidents import EPOCH, Worker
from tests.admin.test_incidents import clocks as virtual_clocks  # noqa: F401
from tests.virtual import virtual


@pytest.fixture(autouse=True)
def seldom_polled(monkeypatch):
    monkeypatch.setattr("gateway.admin.node.POLL_INTERVAL", 600)
    monkeypatch.setattr(ClusterNode, "_measure_loop_lag", lambda self: asyncio.sleep(600))
    monkeypatch.setattr(Reporter, "_gauges", lambda self: {})


async def timeline(worker):
    return [each["message"] for each in await worker.node.past.timeline.events(await worker.node.reports())]


@virtual
async def test_an_incident_and_its_requests_outlive_a_restart_in_its_last_second(tmp_path):
    before = Worker(top=f"store: {tmp_path}/s.db")
    before.stock.status = 500
    await before.traffic(2, "/count")
    await before.simulated.get("/count", headers={"x-request-id": "last"})
    await before.stop()
    after = Worker(top=f"store: {tmp_path}/s.db", replica="b")
    (incident,) = await after.incidents()
    assert (incident.failures, incident.state) == (5, "unknown")
    assert (await after.node.past.find(incident.samples[0].id))["attempts"][0]["status"] == 500
    assert (await after.node.past.find("last"))["incidents"][0]["start"] == incident.start
    assert await timeline(after) == ["the gateway restarted", "the gateway started"]
    await after.traffic(1, "/count")
    await after.stop()
    assert [each.state for each in await Worker(top=f"store: {tmp_path}/s.db", replica="c").incidents()] == ["ended"]


@virtual
async def test_a_start_after_a_kill_says_so(tmp_path):
    Worker(top=f"store: {tmp_path}/s.db")
    await asyncio.sleep(2)
    after = Worker(top=f"store: {tmp_path}/s.db", replica="b")
    await asyncio.sleep(1)
    assert (await timeline(after))[0] == "the gateway restarted, and had not been shut down"


@pytest.mark.parametrize("obstacle", ["no folder", "not a database", "a later format"])
@virtual
async def test_a_store_that_cannot_be_used_costs_one_warning(tmp_path, caplog, obstacle):
    folder = tmp_path / "state"
    folder.touch() if obstacle == "no folder" else folder.mkdir()
    if obstacle == "not a database":
        (folder / "s.incidents.db").write_text("text " * 100)
    if obstacle == "a later format":
        with closing(sqlite3.connect(folder / "s.incidents.db")) as database:
            database.execute("PRAGMA user_version = 99")
    worker = Worker(top=f"store: {folder}/s.db")
    worker.stock.status = 500
    await worker.traffic(2, "/count")
    assert [each.failures for each in await worker.incidents()] == [4]
    assert len([line for line in caplog.messages if "may not outlive a restart" in line]) == 1


@virtual
async def test_healthy_traffic_writes_nothing(tmp_path):
    worker = Worker(top=f"store: {tmp_path}/s.db")
    await asyncio.sleep(2)
    before = (tmp_path / "s.incidents.db-wal").read_bytes()
    await worker.traffic(130, "/count")
    assert (tmp_path / "s.incidents.db-wal").read_bytes() == before
    assert len(worker.node.past.incidents.tracker.calm["stock"]) <= 90


@virtual
async def test_an_id_that_was_pushed_out_still_has_its_outline_and_its_incident(monkeypatch):
    monkeypatch.setattr(requests, "KEPT", 2)
    worker = Worker()
    worker.stock.status = 500
    await worker.traffic(2, "/count")
    await worker.simulated.get("/count", headers={"x-request-id": "chosen/1"})
    await worker.traffic(3, "/count")
    await asyncio.sleep(1)
    found = bodies.RequestOutline(**await worker.node.past.find("chosen/1"))
    assert (found.at - EPOCH, found.route, found.status, found.upstreams) == (2, "/count", 500, ["stock"])
    assert [each.failures for each in found.incidents] == [11]
    assert await worker.node.past.find("chosen/2") is None


@virtual
async def test_outlines_cover_two_hours_at_25_a_second_and_are_bounded():
    kept = outlines.Outlines("a", [])
    outcome, most = outlines.Outcome("/", 502, None, ()), outlines.PAGE_SIZE * outlines.MAX_PAGES
    for number in range(most + 1):
        kept.by_kind["failed"].add(str(number), outcome)
    assert await kept.find(str(most - 2 * 3600 * 25))
    assert await kept.find("0") is None


@pytest.mark.parametrize(("usual", "slow"), [(0.01, 0.3), (0.01, 0.9), (0.3, 0.9), (None, 0.9)])
@virtual
async def test_a_long_slowdown_under_the_timeout_is_an_incident(usual, slow):
    worker = Worker()
    worker.stock.delay = usual
    await worker.traffic(5 if usual else 0, "/count")
    worker.stock.delay = slow
    await worker.traffic(60, "/count")
    worker.stock.delay = usual or 0
    await worker.traffic(15, "/count")
    (incident,) = await worker.incidents(0)
    assert (incident.cause, incident.state) == ("Calls took much longer than usual.", "ended")
    assert (incident.failures, incident.reasons) == (0, {"slowed": 120})
    assert 60 <= incident.end - incident.start <= 61
    assert [route.slow for route in incident.routes] == [120] * (slow > 0.5)


@pytest.mark.parametrize(
    "delays",
    [[0.45], [0.01, 0.9], [0.01] * 40 + [0.9] * 20, [0.001] * 20 + [0.1] * 100],
    ids=["always slow", "mixed", "brief", "still fast"],
)
@virtual
async def test_an_ordinary_pace_is_no_incident(delays):
    worker, cycle = Worker(), itertools.cycle(delays)
    worker.stock.delay = lambda request: next(cycle)
    await worker.traffic(60, "/count")
    assert await worker.incidents() == []


@pytest.mark.parametrize(("workers", "pause", "share"), [(1, 15, 0.5), (3, 6, 0.3), (1, 310, 1)])
@virtual
async def test_light_traffic_is_one_incident_with_its_true_share(tmp_path, workers, pause, share):
    chance, fleet = random.Random(workers), [Worker(folder=tmp_path, number=number) for number in range(workers)]
    fails = [True, *(chance.random() < share for _ in range(1 + 120 // pause)), True]
    await asyncio.sleep(0.5)
    for has_failed in fails:
        worker = chance.choice(fleet)
        worker.stock.status = 500 if has_failed else 200
        await worker.simulated.get("/count")
        await asyncio.sleep(pause)
    (incident,) = await fleet[0].incidents(100)
    assert (incident.failures, incident.calls) == (sum(fails), len(fails))


@virtual
async def test_the_calls_of_a_worker_that_saw_no_failure_count(tmp_path):
    one, other = Worker(folder=tmp_path), Worker(folder=tmp_path, number=1)
    one.stock.status = 500
    await asyncio.gather(one.traffic(20, "/count"), other.traffic(30, "/count"))
    (incident,) = await one.incidents(100)
    assert (incident.failures, incident.calls) == (40, 80)


@virtual
async def test_the_worst_comes_first_and_is_the_last_to_be_pushed_out(monkeypatch):
    monkeypatch.setattr(episodes, "KEPT", 3)
    worker = Worker()
    for seconds in (5, 2, 4, 3):
        worker.stock.status = 500
        await worker.traffic(seconds, "/count")
        worker.stock.status = 200
        await worker.traffic(12, "/count")
    listed = worker.node.past.incidents.listed
    assert [each["failures"] for each in await listed(9)] == [10, 8, 6]
    assert [each["failures"] for each in await listed(9, 1, "latest")] == [8, 10]


@virtual
async def test_calls_that_a_forced_breaker_never_let_run_are_no_failures():
    worker = Worker("{}")
    await worker.node.submit("breaker stock", mode="open")
    await worker.traffic(10, "/count")
    await worker.node.submit("breaker stock", mode="auto")
    await worker.traffic(12, "/count")
    (incident,) = await worker.incidents(0)
    assert (incident.cause, incident.failures) == ("Its breaker was forced open.", 0)
    assert incident.reasons == {"forced_open": 20}

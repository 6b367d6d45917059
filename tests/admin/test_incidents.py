"""Incidents and the hour of charts, on the virtual clock."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from gateway.admin import bodies, episodes, views
from gateway.admin.node import ClusterNode, Siblings
from gateway.admin.report import WorkerId
from gateway.telemetry import requests
from tests.virtual import Service, Simulated, load, now, virtual

EPOCH = 1_800_000_000
TEXT = """
    admin: true
    upstreams:
      stock: {urls: 'http://stock', timeout: 1s, breaker: %s}
      prices: {urls: 'http://prices'}
    routes:
      - {path: /shelf, compose: {count: {upstream: stock, path: /, fallback: {}}}}
      - {path: /count, proxy: {upstream: stock}}
      - {path: /both, compose: {count: {upstream: stock, path: /}, price: {upstream: prices, path: /}}}
      - {path: /hurried, deadline: 200ms, compose: {count: {upstream: stock, path: /}}}
      - {path: /brief, compose: {count: {upstream: stock, path: /, wait: 100ms, fallback: {}}}}
"""


@pytest.fixture(autouse=True)
def clocks(monkeypatch):
    def read():
        with suppress(RuntimeError):
            return EPOCH + asyncio.get_running_loop().time()
        return EPOCH

    for name in ("time.time", "time.perf_counter", "gateway.telemetry.metrics.perf_counter"):
        monkeypatch.setattr(name, read)


class Worker:
    def __init__(self, breaker="false", folder=None, number=0, top="", replica="a"):
        self.stock = Service({})
        self.simulated = Simulated(TEXT % breaker + f"    {top}", stock=self.stock, prices=Service({}, delay=0.5))
        siblings = folder and Siblings(2, folder)
        self.node = ClusterNode(self.simulated.gateway, WorkerId(replica, number), siblings, None)
        self.task = asyncio.create_task(self.node.run())

    async def traffic(self, seconds, *paths, patience=None):
        """Two requests a second for each path."""
        sent = []
        await asyncio.sleep(0.25)
        for turn in range(2 * seconds):
            await asyncio.sleep(0.5 if turn else 0)
            sent += [asyncio.create_task(asyncio.wait_for(self.simulated.get(path), patience)) for path in paths]
        await asyncio.gather(*sent, return_exceptions=patience is not None)
        await asyncio.sleep(1 - now() % 1)

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def incidents(self, after=12):
        await asyncio.sleep(after)
        return [bodies.Incident(**each) for each in await self.node.past.incidents.listed(100)]


def hurt(incident):
    return {route.name: (route.failed, route.degraded, route.abandoned) for route in incident.routes}


@virtual
async def test_a_delay_is_still_known_two_minutes_later():
    worker = Worker()
    await worker.traffic(5, "/shelf")
    await worker.node.submit("fault stock", fault={"delay": "3s"}, until=EPOCH + 26)
    await worker.traffic(20, "/shelf", "/count")
    await worker.node.submit("fault stock")
    await worker.traffic(120, "/shelf")
    (incident,) = await worker.incidents(0)
    assert incident.upstream == "stock"
    assert incident.state == "ended"
    assert (incident.start - EPOCH, incident.end - EPOCH) == (6, 26)
    assert incident.cause == "Calls timed out. A fault was injected."
    assert hurt(incident) == {"/shelf": (0, 40, 0), "/count": (40, 0, 0)}


@virtual
async def test_an_error_rate_that_opens_no_breaker_has_an_end_and_a_size():
    worker, statuses = Worker("{}"), itertools.cycle([200] * 6 + [500] * 2)
    worker.stock.status = lambda request: next(statuses)
    await worker.traffic(1, "/count", "/count", "/count", "/count")
    await worker.traffic(29, "/count", "/count", "/count", "/count")
    assert [each.state for each in await worker.incidents(0)] == ["ongoing"]
    worker.stock.status = 200
    await worker.traffic(15, "/count")
    (incident,) = await worker.incidents(0)
    assert incident.end - incident.start == 30
    assert (incident.failures, incident.calls) == (60, 240)
    assert incident.cause == "It responded with errors."


@virtual
async def test_a_long_outage_is_one_incident_whose_samples_outlast_the_other_requests(monkeypatch):
    monkeypatch.setattr(requests, "KEPT", 5)
    worker = Worker("{consecutive_failures: 3}")
    worker.stock.status = 503
    await worker.traffic(300, "/count")
    (incident,) = await worker.incidents()
    assert (incident.start - EPOCH, incident.end - EPOCH) == (0, 300)
    assert incident.cause == "It responded with errors. Its breaker opened."
    assert incident.state == "unknown"
    found = [await worker.node.past.find(sample.id) for sample in incident.samples]
    assert [(each["status"], each["at"] - EPOCH) for each in found] == [(503, 0.25), (503, 1.75)]
    assert len(await worker.node.past.requests.latest(100, None, None)) == 5 + len(found)


@pytest.mark.parametrize(
    ("path", "patience", "cause", "counts"),
    [
        ("/count", 0.6, "Calls hung until clients gave up.", (0, 0, 10)),
        ("/hurried", None, "Calls ran past their deadline.", (10, 0, 0)),
        ("/brief", None, "Calls took longer than steps wait.", (0, 10, 0)),
    ],
)
@virtual
async def test_calls_that_are_given_up_on_are_an_incident(path, patience, cause, counts):
    worker = Worker()
    worker.stock.delay = 0.9
    await worker.traffic(5, path, patience=patience)
    (incident,) = await worker.incidents()
    assert incident.cause == cause
    assert hurt(incident) == {path: counts}


@virtual
async def test_an_upstream_whose_calls_are_cancelled_by_anothers_failure_is_not_blamed():
    worker = Worker()
    worker.stock.status, worker.stock.delay = 500, 0.1
    await worker.traffic(5, "/both")
    assert [each.upstream for each in await worker.incidents()] == ["stock"]


@pytest.mark.parametrize("statuses", [[404], [500] + [200] * 99], ids=["client errors", "one in a hundred"])
@virtual
async def test_ordinary_errors_are_no_incident(statuses):
    worker, cycle = Worker(), itertools.cycle(statuses)
    worker.stock.status = lambda request: next(cycle)
    await worker.traffic(4, *["/count", "/shelf"] * 25)
    assert await worker.incidents() == []


@virtual
async def test_a_forced_breaker_is_an_incident_even_with_no_calls():
    worker = Worker("{}")
    await worker.node.submit("breaker stock", mode="open")
    (incident,) = await worker.incidents(30)
    assert incident.cause == "Its breaker was forced open."
    assert incident.state == "ongoing"


@virtual
async def test_workers_add_up_and_their_records_survive_a_reload_and_a_replacement(tmp_path):
    one, other = Worker(folder=tmp_path), Worker(folder=tmp_path, number=1)
    one.stock.status = other.stock.status = 500
    await one.traffic(1, "/count")
    assert await other.incidents(1) == []
    await other.traffic(1, "/count")
    await other.simulated.gateway.apply(load(TEXT % "{}"))
    await asyncio.sleep(2)
    one.task.cancel()
    replacement = Worker(folder=tmp_path)
    await replacement.traffic(1, "/count")
    (incident,) = await other.incidents(30)
    assert incident.failures == 4
    assert incident.state == "ended"
    assert (await replacement.node.past.find(incident.samples[0].id))["status"] == 500
    points = views.hour_history(await other.node.last_hour.read("stock", views.last_second()))
    assert points[-1]["outcomes"] == {"bad_status": 4, "success": 2}


@virtual
async def test_only_the_latest_of_equals_are_kept_and_stray_failures_push_none_out(monkeypatch):
    monkeypatch.setattr(episodes, "KEPT", 2)
    worker = Worker()
    for seconds in (2, 2, 2, 1, 1, 1):
        worker.stock.status = 500
        await worker.traffic(seconds, "/count")
        worker.stock.status = 200
        await worker.traffic(13 - seconds, "/count")
    assert [each.start - EPOCH for each in await worker.incidents()] == [26, 13]
    assert len(worker.simulated.gateway.requests.samples) == 4


@virtual
async def test_the_charts_reach_back_an_hour(monkeypatch):
    monkeypatch.setattr("gateway.admin.node.POLL_INTERVAL", 600)
    monkeypatch.setattr(ClusterNode, "_measure_loop_lag", lambda self: asyncio.sleep(600))
    worker = Worker()
    await worker.traffic(60, "/count")
    await asyncio.sleep(3575)
    points = views.hour_history(await worker.node.last_hour.read("stock", views.last_second()))
    assert [point["rate"] for point in points] == [2] + [0] * 119

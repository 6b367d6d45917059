"""Sampling and the text format, with no server."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.admin import views
from gateway.admin.metrics import exposition
from gateway.admin.report import WINDOW, Reporter, WorkerId
from gateway.config import load_config
from gateway.http import pacing
from gateway.runtime.gateway import Gateway
from gateway.telemetry.metrics import BOUNDS, Meter

PATH = '/a"b\\c,é'
CONFIG = {"version": 1, "admin": True, "routes": [{"path": path, "respond": {"body": {}}} for path in (PATH, "/b")]}


@pytest.fixture
def gateway():
    return Gateway(load_config(CONFIG))


@pytest.fixture
def reporter(gateway):
    return Reporter(gateway, WorkerId("here"))


def report(reporter):
    return reporter.report(False, {}, [], {})


async def test_a_report_has_what_happened_since_the_last_sample(gateway, reporter):
    meter = gateway.metrics.route("/b")
    meter.record("2xx answered", 0.5)
    reporter.sample(100)
    meter.tally("cache hit")
    assert report(reporter).routes["/b"].totals["cache hit"] == 1


async def test_history_has_each_busy_seconds_increments_until_they_are_old(gateway, reporter):
    for second, count in ((100, 2), (101, 0), (102, 1), (102, 2)):
        for _ in range(count):
            gateway.metrics.route("/b").record("2xx answered", 0.5)
        reporter.sample(second)
    history = report(reporter).routes["/b"].history
    assert {second: counts["outcome 2xx answered"] for second, counts in history.items()} == {100: 2, 102: 3}
    reporter.sample(105 + WINDOW)
    assert report(reporter).routes["/b"].history == {}


async def test_an_upstream_is_silent_while_calls_are_in_flight_and_none_is_answered():
    gateway = Gateway(load_config(CONFIG | {"upstreams": {"up": {"urls": "http://127.0.0.1:1"}}}))
    reporter, meter = Reporter(gateway, WorkerId("here")), gateway.metrics.upstream("up")
    meter.running = 1
    for second in range(100, 107):
        reporter.sample(second)
    assert report(reporter).upstreams["up"].silent_for == 6
    meter.record("success", 0.5)
    reporter.sample(107)
    assert report(reporter).upstreams["up"].silent_for == 0


def test_few_latencies_fall_in_the_same_buckets_as_many():
    few, many = Meter(), Meter()
    for seconds in (0, *BOUNDS, *(bound * 1.01 for bound in BOUNDS)):
        few.record("success", seconds)
        few.latencies()
        many.record("success", seconds)
    assert few.latencies()[0] == many.latencies()[0]
    assert few.latencies()[1] == pytest.approx(many.latencies()[1])


async def test_a_label_is_escaped(gateway, reporter):
    gateway.metrics.route(PATH).record("2xx answered", 0.5)
    families = text_string_to_metric_families((await exposition([report(reporter)], label_replicas=True)).decode())
    assert {sample.labels.get("route") for family in families for sample in family.samples} == {PATH, None}


@pytest.mark.parametrize("name", ["reload", "metrics", "overview"])
async def test_long_work_lets_other_tasks_run(gateway, reporter, monkeypatch, name):
    monkeypatch.setattr(pacing, "SLICE", -1)
    gateway.metrics.route("/b").record("2xx answered", 0.5)
    work = {
        "reload": lambda: gateway.apply(gateway.config),
        "metrics": lambda: exposition([report(reporter)], label_replicas=False),
        "overview": lambda: views.overview(gateway.config, [report(reporter)], {}),
    }
    other = asyncio.Event()
    asyncio.get_running_loop().call_soon(other.set)
    await work[name]()
    assert other.is_set()

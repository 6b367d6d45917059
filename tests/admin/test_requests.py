"""The record of failed, degraded and slow requests."""

import asyncio
import logging

import pytest

from gateway.telemetry import requests
from tests.virtual import Service, Simulated, virtual
from tests.wire import reply

TEXT = """
    admin: {listen: "127.0.0.1:0", slow_request: 1m}
    server_timing: true
    upstreams:
      good: {urls: "%s"}
      bad: {urls: "%s", retry: {attempts: 2, delay: 1ms, statuses: 503}}
    routes:
      - path: /degraded
        forward_headers: Authorization
        compose:
          user: {upstream: good, path: "/user?token={{ query.token }}"}
          tips: {upstream: bad, path: /tips, needs: user, fallback: {}}
      - {path: /failed, compose: {tips: {upstream: bad, path: /tips}}}
      - {path: /healthy, proxy: {upstream: good}}
"""


@pytest.fixture
async def start(serve, upstream):
    good, bad = await upstream(reply(200, {"name": "private"})), await upstream(reply(503))
    return lambda more="": serve(TEXT % (good.url, bad.url) + more), bad


async def test_a_degraded_request_is_found_by_its_id_with_its_steps_and_attempts(start):
    gateway = await start[0]()
    await gateway.get("/degraded?token=private", "GET", b"X-Request-Id: r1", b"Authorization: private")
    response = await gateway.admin("/requests/r1")
    found = response.json()
    assert found["degraded"] == [{"part": "tips", "reason": "bad_status", "source": "fallback"}]
    assert [step["name"] for step in found["steps"]] == ["user", "tips"]
    assert [(each["step"], each["outcome"], each["status"]) for each in found["attempts"]] == [
        ("user", "success", 200),
        *[("tips", "bad_status", 503)] * 2,
    ]
    assert found["attempts"][1]["endpoint"] == start[1].url
    assert "private" not in response.text


async def test_neither_healthy_traffic_nor_another_kind_pushes_a_record_out(start, monkeypatch):
    monkeypatch.setattr(requests, "KEPT", 2)
    gateway = await start[0]()
    for path in ["/failed", *["/healthy", "/degraded?token=1", "/nowhere"] * 3]:
        await gateway.get(path)
    assert {each["kind"] for each in (await gateway.admin("/requests")).json()} == {"degraded", "failed"}
    assert len(gateway.worker.gateway.requests.by_kind["degraded"]) == 2  # an incident may list one more


async def test_a_request_is_found_through_another_replica(start, redis, monkeypatch):
    monkeypatch.setattr("gateway.admin.past.INTERVAL", 0.2)
    one, other = [await start[0](f"    redis: {redis.url}") for _ in range(2)]
    await one.get("/failed", "GET", b"X-Request-Id: r2")
    for _ in range(50):
        if (response := await other.admin("/requests/r2")).status_code == 200:
            break
    assert response.json()["reason"] == "bad_status"
    assert len((await one.admin("/requests")).json()) == 1


async def test_an_error_has_server_timing_and_the_log_names_the_slowest_step(start, caplog):
    caplog.set_level(logging.INFO, "gateway.access")
    response = await (await start[0]()).get("/failed")
    assert response["server-timing"].endswith(';desc="bad_status"')
    assert [each.fields["slowest_step"] for each in caplog.records if each.name == "gateway.access"] == ["tips"]


@pytest.fixture
def virtual_times(monkeypatch):
    def now():
        return asyncio.get_running_loop().time() + 1

    for name in (
        "time",
        "gateway.features.compose.composition",
        "gateway.telemetry.metrics",
        "gateway.features.bulkhead.layer",
    ):
        monkeypatch.setattr(f"{name}.perf_counter", now)


@virtual
async def test_a_slow_fan_out_keeps_its_slowest_attempts_with_their_waits(virtual_times):
    text = """
        admin: true
        upstreams: {a: {urls: 'http://a', bulkhead: {max_concurrent: 1, max_queue: 99, max_wait: 1m}}}
        routes:
          - {path: /, methods: POST, compose: {all: {upstream: a, path: "/{{ item }}", each: "{{ body }}", concurrency: 50, into: x}}}
    """
    simulated = Simulated(text, a=Service({}, delay=0.1))
    await simulated.get(method="POST", body=str(list(range(50))).encode())
    found = simulated.gateway.requests.by_kind["slow"][0].json
    assert found["attempts_left_out"] == 10
    assert max((each["wait_ms"], each["duration_ms"]) for each in found["attempts"]) == (4900, 5000)

"""Shedding, on a virtual clock that each call to the upstream advances as if it had used the processor."""

import asyncio
import logging
from collections import Counter

import httpx
import pytest

from gateway import create_app
from gateway.tools.openapi.document import add_routes
from tests.overloading import SMALL, overloading
from tests.virtual import Service, Simulated, load, now, virtual

CAPACITY = 200
ROUTES = """
routes:
  - {path: /, proxy: {upstream: up}}
  - {path: /low, priority: low, proxy: {upstream: up}}
  - {path: /critical, priority: critical, proxy: {upstream: up}}
"""


def block(seconds):
    asyncio.get_running_loop().clock.now += seconds


class Busy(Simulated):
    def __init__(self, top="", capacity=CAPACITY):
        self.up = Service(lambda request: block(1 / capacity))
        super().__init__(f"access_log: false\n{top}{ROUTES}", up=self.up)

    async def offer(self, load, seconds, target="/", **options):
        """Open-loop requests, at `load` times the capacity."""
        began, tasks = now(), []
        for number in range(int(load * CAPACITY * seconds)):
            if (early := began + number / (load * CAPACITY) - now()) > 0:
                await asyncio.sleep(early)
            tasks.append(asyncio.create_task(self.get(target, **options)))
        return await asyncio.gather(*tasks)


def statuses(responses):
    return Counter(response.status for response in responses)


@pytest.mark.parametrize("load", [2, 5])
@virtual
async def test_the_capacity_is_served_promptly_and_the_excess_never_reaches_the_upstream(load):
    gateway = Busy()
    responses = await gateway.offer(load, 4)
    served = [response.seconds for response in responses if response.status == 200]
    assert statuses(responses).keys() == {200, 503}
    assert len(served) >= 4 * CAPACITY
    assert len(gateway.up.requests) == len(served)
    assert max(served) < 1
    assert max(served[-CAPACITY:]) == pytest.approx(0.25, abs=0.03)


@virtual
async def test_a_refusal_comes_after_the_delay_says_when_to_retry_and_can_be_read_across_origins():
    responses = await Busy("cors: true").offer(3, 3, headers={"origin": "https://app.test"})
    refusal = [response for response in responses if response.status == 503][-1]
    assert refusal.json()["reason"] == "overloaded"
    assert refusal.header("retry-after") == "1"
    assert refusal.header("access-control-allow-origin") == "*"
    assert refusal.seconds == pytest.approx(0.25, abs=0.03)


@virtual
async def test_preflights_are_not_shed():
    gateway, headers = Busy("cors: true"), {"origin": "https://app.test", "access-control-request-method": "PUT"}
    _, preflights = await asyncio.gather(gateway.offer(3, 3), gateway.offer(1, 3, method="OPTIONS", headers=headers))
    assert statuses(preflights).keys() == {204}


@pytest.mark.parametrize(("flooded", "spared"), [("/low", "/"), ("/low", "/critical"), ("/", "/critical")])
@virtual
async def test_a_higher_priority_is_spared(flooded, spared):
    gateway = Busy()
    lower, higher = await asyncio.gather(gateway.offer(2, 3, flooded), gateway.offer(0.5, 3, spared))
    assert 503 in statuses(lower)
    assert statuses(higher).keys() == {200}


@virtual
async def test_critical_requests_are_shed_when_they_alone_are_too_many():
    assert 503 in statuses(await Busy().offer(2, 3, "/critical"))


@virtual
async def test_a_burst_is_served_in_full():
    gateway = Busy()
    assert statuses(await asyncio.gather(*(gateway.get() for _ in range(2 * CAPACITY)))).keys() == {200}


@virtual
async def test_the_backlog_of_one_slow_turn_is_served_in_full():
    asyncio.get_running_loop().call_later(1, block, 1.5)
    assert statuses(await Busy().offer(0.6, 6)).keys() == {200}


@pytest.mark.parametrize(("connections", "capacity"), [(50, 5000), (1000, 5000), (1000, 2000)])
@virtual
async def test_a_closed_loop_sheds_nothing_even_across_a_slow_turn(connections, capacity):
    gateway, seen = Busy(capacity=capacity), set()
    asyncio.get_running_loop().call_later(0.3, block, 1.5)

    async def client():
        while now() < 2.7:
            seen.add((await gateway.get()).status)

    await asyncio.gather(*(client() for _ in range(connections)))
    assert seen == {200}


@virtual
async def test_a_slight_overload_is_shed_before_waits_grow_long():
    responses = await Busy().offer(1.15, 12)
    assert 503 in statuses(responses)
    assert max(response.seconds for response in responses) < 1.2


@virtual
async def test_clients_that_retry_at_once_do_not_prolong_an_overload():
    gateway, refused_at = Busy(), []

    async def client():
        while now() < 5:
            if (await gateway.get()).status == 503:
                refused_at.append(now())

    await asyncio.gather(gateway.offer(3, 2), *(client() for _ in range(45)))
    assert 1 < refused_at[-1] < 3


@virtual
async def test_turns_stay_short_so_that_other_work_is_prompt():
    offering, lags = asyncio.create_task(Busy().offer(5, 3)), []
    await asyncio.sleep(1)
    while not offering.done():
        began = now()
        await asyncio.sleep(0)
        lags.append(now() - began)
    assert max(lags) < 0.05


@virtual
async def test_it_logs_the_start_and_the_end_and_then_serves_a_burst_again(caplog):
    caplog.set_level(logging.INFO, "gateway.overload")
    gateway = Busy()
    low, normal = await asyncio.gather(gateway.offer(1, 4, "/low"), gateway.offer(2, 4))
    await asyncio.sleep(1.1)
    start, end = caplog.messages
    assert start.startswith("overloaded: shedding")
    assert end.startswith(f"no longer overloaded: shed {statuses(low + normal)[503]} requests")
    assert statuses(await asyncio.gather(*(gateway.get() for _ in range(CAPACITY)))).keys() == {200}


@pytest.mark.parametrize("delay", ["false", "5s"])
@virtual
async def test_a_reload_changes_the_delay(delay):
    gateway = Busy()
    await gateway.gateway.apply(
        load(f"limits: {{queue_delay: {delay}}}\nupstreams: {{up: {{urls: 'http://up'}}}}{ROUTES}")
    )
    assert statuses(await gateway.offer(2, 3)).keys() == {200}


async def test_explain_and_the_document_know_of_it(cli):
    text = "routes: [{path: /, priority: low, respond: {status: 204}}]"
    assert "overload  priority=low" in (await cli("explain", text, "GET", "/")).stdout
    assert "overloaded" in add_routes({}, load(text))["paths"]["/"]["get"]["responses"]["503"]["description"]


async def test_it_sheds_under_another_server(asgi):
    route = {"path": "/", "respond": {"status": 204}}
    url = httpx.URL(await asgi(create_app({"version": 1, "limits": {"queue_delay": "1ms"}, "routes": [route]})))
    async with overloading(url.port, "/") as refusal:
        assert refusal.json()["reason"] == "overloaded"


async def test_our_server_sheds_by_priority_counts_it_and_answers_probes(serve):
    gateway = await serve(SMALL)
    async with overloading(gateway.port, "/low") as refusal:
        assert refusal["access-control-allow-origin"] == "*"
        assert (await gateway.get("/")).status == 204
        assert (await gateway.admin("/health/ready")).status_code == 200
        metrics = (await gateway.admin("/metrics")).text
    assert 'gateway_shedding{worker="0"} 1.0' in metrics
    assert 'gateway_shed_requests_total{priority="low",route="/low",worker="0"}' in metrics
    assert 'gateway_requests_total{outcome="overloaded",route="/low",status="5xx",worker="0"}' in metrics

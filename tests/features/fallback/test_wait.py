import asyncio
import itertools
import json

import pytest

from gateway import ConfigError
from tests.virtual import Service, composed, load, virtual

STEP = "a: {upstream: a, path: /, into: a, wait: 50ms, fallback: none, %s}"


async def arriving(gateway, count, gap):
    async def ask(number):
        await asyncio.sleep(number * gap)
        return await gateway.get()

    return await asyncio.gather(*map(ask, range(count)))


@virtual
async def test_a_slow_step_falls_back_at_its_wait_and_the_late_response_refreshes_stale():
    numbers = itertools.count(1)
    a = Service(lambda request: next(numbers), delay=2)
    gateway = composed(STEP % "stale: 1m", "deadline: 1s", a=a)
    for value, source in (("none", "fallback"), (1, "stale"), (2, "stale")):
        response = await gateway.get()
        assert response.json() == {"a": value}
        assert response.seconds == pytest.approx(0.05)
        assert response.header("gateway-degraded") == f"a;reason=slow;source={source}"
        await asyncio.sleep(3)
    assert a.cancelled == 0
    assert gateway.gateway.compiled.build.kept("buffers").used == 0


@virtual
async def test_a_late_refusal_drops_the_stale_value():
    a = Service("mine")
    gateway = composed(STEP % "stale: 1m", a=a)
    await gateway.get()
    a.status, a.delay = 403, 1
    await gateway.get()
    await asyncio.sleep(2)
    assert (await gateway.get()).json() == {"a": "none"}


@virtual
async def test_a_hung_upstream_gets_few_calls_and_its_breaker_still_opens():
    a = Service({}, delay=60)
    gateway = composed(STEP % "", a=a)
    responses = await arriving(gateway, 200, 0.011)
    assert len(a.requests) == 24
    assert responses[-1].seconds == 0
    await asyncio.sleep(4)
    assert "reason=circuit_open" in (await gateway.get()).header("gateway-degraded")


@pytest.mark.parametrize("gap", [0, 0.001])
@virtual
async def test_an_upstream_with_a_slow_tail_gets_every_call(gap):
    delays = itertools.cycle([0.01, 0.01, 0.01, 3])
    a = Service({}, delay=lambda request: next(delays))
    gateway = composed(STEP % "", a=a)
    for _ in range(2):
        await arriving(gateway, 400, gap)
    assert len(a.requests) == 800


@virtual
async def test_the_items_of_a_list_share_one_wait():
    a = Service(1, delay=0.03)
    step = STEP % "each: '{{ `[1, 2, 3]` }}', query: {n: '{{ item }}'}, concurrency: 1"
    response = await composed(step, a=a).get()
    assert response.json() == {"a": [1, "none", "none"]}
    assert response.seconds == pytest.approx(0.05)
    assert len(a.requests) == 2


@pytest.mark.parametrize(("a", "value"), [(Service(1, delay=1), "none"), (Service(1, 500), 2)])
@virtual
async def test_a_secondary_stands_in_for_a_failure_and_not_for_a_slow_call(a, value):
    assert (await composed(STEP % "secondary: b", a=a, b=Service(2)).get()).json() == {"a": value}


@virtual
async def test_a_client_that_leaves_within_the_wait_cancels_the_call():
    a = Service({}, delay=1)
    asking = asyncio.create_task(composed(STEP % "", a=a).get())
    await asyncio.sleep(0.01)
    asking.cancel()
    await asyncio.sleep(0.01)
    assert a.cancelled == 1


FILE = "upstreams: {a: {urls: 'http://a', timeout: %s}}\nroutes: [{path: /, compose: {%s}}]"


def test_a_required_step_cannot_have_a_wait():
    with pytest.raises(ConfigError, match="`wait` needs a `fallback`"):
        load(FILE % ("1s", "a: {upstream: a, path: /, wait: 50ms}"))


async def test_the_tools_know_the_wait(cli, tmp_path):
    text = FILE % ("1s", STEP % "each: '{{ `[1]` }}'")
    checked = json.loads((await cli("check", text, "--json")).stdout)
    assert checked["routes"][0]["worst_seconds"] == 0.05
    assert checked["warnings"] == []
    assert "`wait` never applies" in (await cli("check", FILE % ("40ms", STEP % ""))).stdout
    assert "wait  for=50ms" in (await cli("explain", text, "GET", "/")).stdout
    (tmp_path / "a.json").write_text('{"version": 1, "recordings": [{"upstream": "a", "path": "/", "body": 1}]}')
    rows = (await cli("drill", text, "/", "--answers", "a.json")).stdout
    assert "a slow 200 50ms a: slow > fallback" in " ".join(rows.split())

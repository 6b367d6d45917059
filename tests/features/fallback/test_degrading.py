"""Deadlines, fallbacks, caches and breakers behave the same wherever they are applied."""

import asyncio
from collections import Counter

import pytest

from tests.virtual import Fleet, Service, Simulated, composed, load, virtual

OWN = "tests.features.policies.own_policies"


@virtual
async def test_failing_endpoints_open_the_breaker_however_seldom_they_are_called():
    fleet = Fleet("breaker: {consecutive_failures: 3, cooldown: 1m}")
    fleet.a.status = fleet.b.status = fleet.c.status = 500
    for _ in range(3):
        await fleet.ask()
        await asyncio.sleep(6)
    assert await fleet.ask() == ["circuit_open"]


@virtual
async def test_after_the_cooldown_there_is_one_probe_even_if_another_endpoint_was_good_lately():
    fleet = Fleet("breaker: {cooldown: 1s, failures: {bulkhead_full: 1}}, bulkhead: {max_concurrent: 1}")
    await fleet.ask(3)
    await asyncio.gather(fleet.ask(), fleet.ask())  # the second opens the breaker
    fleet.a.status = fleet.b.status = fleet.c.status = 500
    await asyncio.sleep(1)
    assert await fleet.ask(4) == ["b", *["circuit_open"] * 3]


@pytest.mark.parametrize(
    ("steps", "route"),
    [
        ("a: {upstream: a, path: /, tolerate: 404}", f"response: {{python: '{OWN}:slow'}}"),
        (f"a: {{upstream: a, path: /, tolerate: 404, fallback: {{python: '{OWN}:slow'}}}}", ""),
        (f"a: {{python: '{OWN}:slow'}}", ""),
    ],
)
@virtual
async def test_a_python_function_ends_at_the_deadline(steps, route):
    response = await composed(steps, f"deadline: 1s, {route}", a=Service({}, 404)).get()
    assert response.json()["reason"] == "deadline"
    assert response.seconds == 1


@pytest.mark.parametrize(("function", "status", "seconds"), [("brief", 200, 1.01), ("slow", 504, 1.1)])
@virtual
async def test_a_function_that_starts_at_the_deadline_has_a_short_grace(function, status, seconds):
    step = f"a: {{upstream: a, path: /, fallback: {{python: '{OWN}:{function}'}}}}"
    response = await composed(step, "deadline: 1s", a=Service({}, delay=3)).get()
    assert response.status == status
    assert response.seconds == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("step", "value"),
    [
        ("when: '{{ length(steps.a.ids) }}'", 0),
        ("when: '{{ length(steps.a.ids) }}', each: '{{ steps.a.ids }}'", []),
        ("each: '{{ sort(steps.a.ids) }}'", []),
        ("each: '{{ [steps.a] }}', batch: {param: ids, key: '{{ sort(item.ids) }}'}", [0]),
    ],
)
@virtual
async def test_an_optional_step_falls_back_when_its_template_meets_a_null(step, value):
    steps = "a: {upstream: a, path: /, fallback: {}}, b: {upstream: b, path: /, into: b, %s}"
    services = {"a": Service({}, 500), "b": Service({})}
    response = await composed(steps % f"{step}, fallback: 0", **services).get()
    assert response.json() == {"b": value}
    assert "b;reason=bad_body;source=fallback" in response.header("gateway-degraded")
    assert (await composed(steps % step, **services).get()).status == 502


@pytest.mark.parametrize(("method", "calls"), [("GET", 1), ("POST", 2), ("PUT", 2), ("DELETE", 2)])
@virtual
async def test_equal_items_are_merged_only_for_a_safe_method(method, calls):
    a = Service(1)
    step = f"a: {{upstream: a, path: '/{{{{ item }}}}', method: {method}, each: '{{{{ `[7, 7]` }}}}', into: all}}"
    assert (await composed(step, "methods: POST", a=a).get("/", "POST")).json() == {"all": [1, 1]}
    assert len(a.requests) == calls


CACHED = "routes: [{path: /, proxy: {upstream: up}, cache: {ttl: 1s, stale_if_error: 1h}}]"


@pytest.mark.parametrize(("between", "status"), [(429, 200), (408, 200), (403, 500)])
@virtual
async def test_only_a_response_about_the_resource_drops_the_stale_one(between, status):
    up = Service({})
    gateway = Simulated(CACHED, up=up)
    for up.status in (200, between, 500):
        response = await gateway.get()
        await asyncio.sleep(2)
    assert response.status == status


@pytest.mark.parametrize(("status", "delay", "seconds"), [(500, 1, 1), (200, 60, 5)])
@virtual
async def test_clients_on_an_expired_entry_share_one_failing_call(status, delay, seconds):
    up = Service("old")
    gateway = Simulated(CACHED, up=up)
    await gateway.get()
    await asyncio.sleep(2)
    up.status, up.delay = status, delay
    responses = await asyncio.gather(*(gateway.get() for _ in range(200)))
    assert Counter((each.json(), each.seconds) for each in responses) == {("old", seconds): 200}
    assert all("source=stale" in each.header("gateway-degraded") for each in responses)
    assert len(up.requests) == 2


@pytest.mark.parametrize(("change", "status"), [("urls: 'http://new'", 502), ("urls: 'http://old', timeout: 1s", 200)])
@pytest.mark.parametrize("route", ["stale: 1h}}", "}}, cache: {ttl: 1s, stale_if_error: 1h}"])
@virtual
async def test_stale_data_survives_a_reload_unless_the_upstream_is_repointed(route, change, status):
    text = "upstreams: {up: {%s}}\nroutes: [{path: /, compose: {a: {upstream: up, path: /, " + route + "}]"
    up = Service({})
    gateway = Simulated(text % "urls: 'http://old'", up=up)
    await gateway.get()
    await gateway.gateway.apply(load(text % change))
    await asyncio.sleep(2)
    up.status = 500
    assert (await gateway.get()).status == status


@virtual
async def test_one_endpoint_that_fails_before_the_others_respond_does_not_open_the_breaker():
    fleet = Fleet()
    fleet.a.status, fleet.b.delay, fleet.c.delay = 500, 0.3, 0.3
    await asyncio.gather(*(fleet.ask() for _ in range(75)))
    assert "circuit_open" not in await fleet.ask(3)

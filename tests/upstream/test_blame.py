"""The breaker opens for an upstream in trouble, and not for one record, one client or a scrap of a deadline."""

import asyncio

import pytest

from gateway.tools.simulation import simulate
from tests.virtual import Service, Simulated, composed, virtual

HANGS = 3600


async def reasons(gateway, target="/"):
    """Of one request that follows 25 others."""
    await asyncio.gather(*(gateway.get(target) for _ in range(25)))
    return (await gateway.get(target)).json().get("reason")


@pytest.mark.parametrize("options", ["", "hedge: {delay: 100ms}", "retry: true", "timeout: false"])
@pytest.mark.parametrize("route", ["proxy: {upstream: a}", "compose: {a: {upstream: a, path: /}}"])
@virtual
async def test_an_upstream_that_hangs_past_the_deadline_opens_its_breaker(options, route):
    text = f"upstreams: {{a: {{urls: 'http://a', {options}}}}}\nroutes: [{{path: /, deadline: 1s, {route}}}]"
    gateway = Simulated(text, a=Service({}, delay=HANGS))
    assert (await gateway.get()).json()["reason"] == "deadline"
    assert await reasons(gateway) == "circuit_open"
    await asyncio.sleep(5)
    assert [(await gateway.get()).json()["reason"] for _ in range(2)] == ["deadline", "circuit_open"]


@pytest.mark.parametrize(("first", "reason"), [(0.5, "circuit_open"), (0.9, "deadline")])
@virtual
async def test_an_upstream_is_not_blamed_for_the_last_scrap_of_a_deadline(first, reason):
    steps = "a: {upstream: a, path: /}, b: {upstream: b, path: /, needs: a}"
    gateway = composed(steps, "deadline: 1s", a=Service({}, delay=first), b=Service({}, delay=HANGS))
    assert await reasons(gateway) == reason


@virtual
async def test_a_route_with_too_short_a_deadline_does_not_cut_off_the_others():
    routes = "routes: [{path: /, proxy: {upstream: a}}, {path: /short, deadline: 100ms, proxy: {upstream: a}}]"
    gateway = Simulated(routes, a=Service({}, delay=0.3))
    await gateway.get()
    assert await reasons(gateway, "/short") == "deadline"


@virtual
async def test_clients_that_leave_do_not_open_the_breaker():
    gateway = composed("a: {upstream: a, path: /}", "deadline: 1s", a=Service({}, delay=HANGS))
    await asyncio.gather(*(asyncio.wait_for(gateway.get(), 0.9) for _ in range(25)), return_exceptions=True)
    assert (await gateway.get()).json()["reason"] == "deadline"


@pytest.mark.parametrize("body", [b'{"n": NaN}', b'{"n": "\xff"}', b"[" * 200 + b"]" * 200])
@pytest.mark.parametrize(("breaker", "reason"), [("true", "bad_body"), ("{failures: {bad_body: 9}}", "circuit_open")])
@virtual
async def test_an_unreadable_record_opens_only_a_breaker_that_lists_it(body, breaker, reason):
    text = f"upstreams: {{a: {{urls: 'http://a', breaker: {breaker}}}}}\n"
    text += "routes: [{path: /, compose: {a: {upstream: a, path: /}}}]"
    assert await reasons(Simulated(text, a=Service(body))) == reason


@pytest.mark.parametrize(
    ("status", "failing", "is_open"),
    [
        (500, lambda n: ("/bad", f"10.0.0.{n}"), False),
        (500, lambda n: (f"/bad{n}", "10.0.0.1"), False),
        (500, lambda n: (f"/bad{n}", f"10.0.0.{n}"), True),
        (503, lambda n: ("/bad", "10.0.0.1"), True),
    ],
    ids=["one record", "one client", "many", "unavailable"],
)
@virtual
async def test_errors_of_one_request_or_client_do_not_cut_off_those_that_succeed(status, failing, is_open):
    a = Service({}, lambda request: status if b"bad" in request.path else 200)
    gateway = Simulated("routes: [{path: /**, proxy: {upstream: a}}]", a=a).gateway

    async def get(target, client):
        class From:
            async def serve(self, scope, *channels):
                await gateway.compiled.asgi.serve(scope | {"client": (client, 0)}, *channels)

        return (await simulate(gateway, target, asgi=From())).status

    for n in range(1, 60):
        await get(*failing(n))
        if n % 10 == 0:
            await get("/good", "10.0.1.1")
    assert await get("/good", "10.0.1.1") == (503 if is_open else 200)

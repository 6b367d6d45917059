import asyncio

import pytest

from tests.virtual import Service, Simulated, composed, virtual

STALE = "a: {upstream: a, path: '/{{ query.n || `0` }}', stale: 1m, fallback: {from: fallback}}"


def who(request):
    return {"from": dict(request.headers).get(b"authorization", b"nobody").decode()}


@virtual
async def test_a_step_degrades_from_live_to_stale_to_secondary_to_fallback():
    a, b = Service({"from": "live"}), Service({"from": "secondary"})
    gateway = composed(STALE.replace("stale:", "secondary: b, stale:"), a=a, b=b)

    async def ask():
        answer = await gateway.get()
        return answer.json()["from"], answer.header("gateway-degraded")

    assert await ask() == ("live", None)
    a.status = 500
    assert await ask() == ("live", "a;reason=bad_status;source=stale")
    await asyncio.sleep(61)
    assert await ask() == ("secondary", "a;reason=bad_status;source=secondary")
    b.delay = 60
    assert await ask() == ("fallback", "a;reason=bad_status;source=fallback")


@virtual
async def test_a_stale_answer_never_crosses_users():
    a = Service(who)
    gateway = composed(STALE, "forward_headers: Authorization", a=a)
    await gateway.get(headers={"authorization": "one"})
    a.status = 500
    users = ({"authorization": "one"}, {"authorization": "two"}, {})
    assert [(await gateway.get(headers=user)).json()["from"] for user in users] == ["one", "fallback", "fallback"]


@virtual
async def test_what_was_refused_since_is_not_served_stale():
    a = Service({"from": "live"})
    gateway = composed(STALE, a=a)
    for a.status in (200, 403, 500):
        answer = await gateway.get()
    assert answer.json() == {"from": "fallback"}


@virtual
async def test_stale_answers_are_bounded_in_bytes():
    a = Service({"from": "x" * 1000})
    gateway = Simulated(f"limits: {{stale: 5KiB}}\nroutes: [{{path: /, compose: {{{STALE}}}}}]", a=a)
    for n in range(8):
        await gateway.get(f"/?n={n}")
    a.status = 500
    assert [len((await gateway.get(f"/?n={n}")).body) > 1000 for n in range(8)] == [False] * 5 + [True] * 3


@virtual
async def test_a_write_that_was_sent_does_not_go_to_the_secondary():
    b = Service({})
    answer = await composed("a: {upstream: a, path: /, method: POST, secondary: b}", a=Service({}, 500), b=b).get()
    assert answer.status == 502
    assert b.requests == []


@virtual
async def test_a_composition_can_fall_back_as_a_whole():
    answer = await composed("a: {upstream: a, path: /}", "fallback: {body: []}", a=Service({}, 500)).get()
    assert answer.json() == []
    assert answer.header("gateway-degraded") == "a;reason=bad_status;source=fallback"


@virtual
async def test_a_routes_fallback_covers_a_value_that_an_upstream_left_out_and_not_one_that_the_client_did():
    steps = "a: {upstream: a, path: /}, b: {upstream: a, path: '/{{ %s }}'}"
    answers = [
        await composed(steps % name, "fallback: {body: 1}", a=Service({})).get() for name in ("steps.a.id", "query.id")
    ]
    assert [answer.status for answer in answers] == [200, 400]


@pytest.mark.parametrize(("headers", "source"), [("{}", "fallback"), ("{X-Forwarded-For: null}", "live")])
@virtual
async def test_a_stale_answer_is_for_one_address_unless_the_address_is_not_sent(headers, source):
    a, step = Service({"from": "live"}), STALE.replace("stale:", f"headers: {headers}, stale:")
    gateway = Simulated(f"trusted_proxies: 127.0.0.1\nroutes: [{{path: /, compose: {{{step}}}}}]", a=a)
    await gateway.get(headers={"x-forwarded-for": "192.0.2.1"})
    a.status = 500
    assert (await gateway.get(headers={"x-forwarded-for": "192.0.2.2"})).json() == {"from": source}

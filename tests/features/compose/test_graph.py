import asyncio
import itertools

import pytest

from gateway.http.errors import ConnectionLost
from tests.virtual import Service, composed, virtual

TWO = "a: {upstream: a, path: /}, b: {upstream: b, path: /}"


@virtual
async def test_a_step_starts_the_moment_its_own_inputs_are_ready():
    a, b, c, d = (
        Service({"a": 1}, delay=1),
        Service({"b": 2}, delay=3),
        Service({"c": 3}, delay=1),
        Service({}, delay=1),
    )
    steps = TWO + ", c: {upstream: c, path: '/{{ steps.a.a }}'}, d: {upstream: d, path: '/{{ steps.c.c }}', needs: b}"
    answer = await composed(steps, a=a, b=b, c=c, d=d).get()
    assert [service.times for service in (a, b, c, d)] == [[0], [0], [1], [3]]
    assert answer.json() == {"a": 1, "b": 2, "c": 3}
    assert answer.seconds == 4
    assert d.targets == ["/3"]


@pytest.mark.parametrize("delays", [(1, 2), (2, 1)])
@virtual
async def test_the_later_step_wins_a_key_whichever_answers_first(delays):
    answer = await composed(
        TWO, a=Service({"k": "a", "x": 1}, delay=delays[0]), b=Service({"k": "b"}, delay=delays[1])
    ).get()
    assert answer.body == b'{"k":"b","x":1}'


@pytest.mark.parametrize("delays", list(itertools.permutations((1, 2, 3))))
@virtual
async def test_when_several_fail_the_status_does_not_depend_on_timing(delays):
    a, b, c = Service({}, 404, delays[0]), Service({}, 500, delays[1]), Service({}, 403, delays[2])
    answer = await composed(TWO + ", c: {upstream: c, path: /}", a=a, b=b, c=c).get()
    assert answer.status == 404
    assert answer.seconds == delays[0]


@virtual
async def test_a_required_failure_cancels_the_rest_and_names_its_step():
    optional, later, dependent = Service({}, delay=4), Service({}, delay=4), Service({})
    steps = "o: {upstream: o, path: /, fallback: {}}, " + TWO + ", d: {upstream: d, path: /, needs: a}"
    answer = await composed(steps, o=optional, a=Service(ConnectionLost(), delay=1), b=later, d=dependent).get()
    await asyncio.sleep(0)
    assert answer.status == 502
    assert answer.seconds == 1
    assert optional.cancelled == 1
    assert later.cancelled == 1
    assert dependent.requests == []
    assert answer.json().items() >= {"reason": "connection_lost", "step": "a", "upstream": "a"}.items()


@virtual
async def test_a_4xx_is_an_answer_even_with_a_fallback_unless_it_is_tolerated():
    refusing = Service({"why": "no"}, 404, headers=[(b"set-cookie", b"x"), (b"content-type", b"application/json")])
    answer = await composed("a: {upstream: a, path: /, fallback: {}}", a=refusing).get()
    assert answer.status == 404
    assert answer.json() == {"why": "no"}
    assert answer.header("set-cookie") is None
    answer = await composed("a: {upstream: a, path: /, tolerate: 404}", a=refusing).get()
    assert answer.status == 200
    assert answer.json() == {}
    assert answer.header("gateway-degraded") is None
    answer = await composed("a: {upstream: a, path: /, tolerate: 404, fallback: {x: 1}}", a=refusing).get()
    assert answer.json() == {"x": 1}
    assert answer.header("gateway-degraded") == "a;reason=bad_status;source=fallback"


@virtual
async def test_a_skipped_step_adds_nothing_and_is_null_to_others():
    a, b = Service({"x": 1}), Service({"y": 2})
    gateway = composed(
        "a: {upstream: a, path: /, when: '{{ query.full }}', into: a},"
        "b: {upstream: b, path: '/{{ steps.a.x || `0` }}'}",
        a=a,
        b=b,
    )
    assert [(await gateway.get(target)).json() for target in ("/", "/?full=1")] == [{"y": 2}, {"a": {"x": 1}, "y": 2}]
    assert b.targets == ["/0", "/1"]


@virtual
async def test_a_step_sees_its_inputs_fallback_and_fails_on_a_missing_value():
    b = Service({})
    steps = "a: {upstream: a, path: /, fallback: {id: 7}}, b: {upstream: b, path: '/{{ steps.a.%s }}'}"
    assert (await composed(steps % "id", a=Service({}, 500), b=b).get()).status == 200
    answer = await composed(steps % "other", a=Service({}, 500), b=b).get()
    assert answer.status == 502
    assert answer.json()["reason"] == "bad_body"
    assert b.targets == ["/7"]


@virtual
async def test_at_the_deadline_optional_steps_fall_back_and_the_client_gets_its_200():
    late = Service({})
    steps = "a: {upstream: a, path: /}, b: {upstream: b, path: /, fallback: {b: 0}}, c: {upstream: c, path: /, needs: b, fallback: {}}"
    answer = await composed(steps, "deadline: 1s", a=Service({"a": 1}, delay=0.5), b=Service({}, delay=3), c=late).get()
    assert answer.status == 200
    assert answer.json() == {"a": 1, "b": 0}
    assert answer.seconds == 1
    assert late.requests == []
    assert answer.header("gateway-degraded") == "b;reason=deadline;source=fallback, c;reason=deadline;source=fallback"
    assert answer.header("cache-control") == "no-store"


@virtual
async def test_at_the_deadline_a_required_step_gives_504():
    answer = await composed(TWO, "deadline: 1s", a=Service({}), b=Service({}, delay=3)).get()
    assert answer.status == 504
    assert answer.json()["reason"] == "deadline"
    assert answer.seconds == 1


@virtual
async def test_a_client_that_leaves_cancels_every_step():
    a, b = Service({}, delay=3), Service({}, delay=3)
    asking = asyncio.create_task(composed(TWO, a=a, b=b).get())
    await asyncio.sleep(1)
    asking.cancel()
    await asyncio.sleep(0.1)
    assert a.cancelled == 1
    assert b.cancelled == 1
    assert len(asyncio.all_tasks()) == 1

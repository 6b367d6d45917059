import asyncio

import pytest

from tests.features.compose.test_incomplete import IDS, NEXT, marks
from tests.virtual import Fleet, Service, composed, virtual


async def charge(context):
    await context.call("bank", "/balance")
    return (await context.call("bank", "/", method="POST", json=sum(context.steps["a"]))).json()


@pytest.mark.parametrize(("headers", "sent"), [([], ["GET", "POST"]), (NEXT, ["GET"])])
@virtual
async def test_a_function_can_read_but_not_write_with_an_incomplete_input(headers, sent):
    steps = f"a: {{upstream: a, path: /, into: a}}, b: {{python: '{__name__}:charge', needs: a}}"
    bank = Service(rb'{"note": "\ud83d"}')
    response = await composed(steps, "methods: POST", a=Service([1], headers=headers), bank=bank).get("/", "POST")
    assert [request.method for request in bank.requests] == sent
    assert response.status == (502 if headers else 200)


@virtual
async def test_a_step_that_wants_one_page_does_not_hide_the_cut_from_another_through_the_cache():
    step = "upstream: a, path: /, into: false, cache: {ttl: 1m}"
    gateway = composed(f"a: {{{step}, pages: false}}, b: {{{step}, needs: a}}", a=Service([1], headers=NEXT))
    assert marks(await gateway.get()) == "b;reason=truncated;source=partial"


@virtual
async def test_a_batch_follows_its_pages():
    a = Service(lambda request: {"rows": [{"id": 2}]} if b"at=" in request.query else {"rows": [{"id": 1}], "at": "x"})
    pages = "pages: {items: '{{ response.body.rows }}', next: '{{ response.body.at }}', param: at}"
    response = await composed(f"a: {{{IDS}, batch: {{param: ids}}, {pages}}}", a=a).get("/?id=1&id=2")
    assert (response.json(), marks(response)) == ({"a": [{"id": 1}, {"id": 2}]}, None)
    assert a.targets == ["/?ids=1,2", "/?at=x&ids=1,2"]


@virtual
async def test_endpoints_that_hang_past_the_deadline_are_ejected_and_the_breaker_stays_closed():
    fleet = Fleet(route="deadline: 1s")
    fleet.a.delay = fleet.b.delay = 60
    await asyncio.gather(*(fleet.ask() for _ in range(30)))
    assert await fleet.ask(5) == ["c"] * 5

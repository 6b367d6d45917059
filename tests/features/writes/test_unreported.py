"""A write that the response does not report is undone or listed, unless it may stay."""

import pytest

from gateway.features.writes.journal import Journal
from tests.features.writes.test_outcomes import DEBIT, System, in_turn
from tests.virtual import virtual

READ = "read: {upstream: b, path: /r"
FATES = [
    ("undo: {path: /d}", ["/debits", "/d"], []),
    ("undo: false", ["/debits"], []),
    ("", ["/debits"], [("not_undone", ["written"])]),
]


@pytest.mark.parametrize(("undo", "sent", "doubts"), FATES)
@pytest.mark.parametrize(
    ("route", "step"), [("deadline: 1s,", ""), ("", "wait: 1s,"), ("", "pick: {sum: 'id + $.body.n'},")]
)
@virtual
async def test_an_optional_write_that_is_made_though_its_step_fell_back(route, step, undo, sent, doubts):
    system = System(f"idempotency: true, {route} compose: {{{DEBIT}, fallback: null, {step} {undo}}}}}")
    system.a.delay = in_turn(2, 0)
    response = await system.send()
    assert (response.status, response.json()) == (200, {"debit": None})
    assert await system.doubts() == doubts
    assert (await system.send()).json() == {"debit": None}
    assert system.a.targets == sent


@virtual
async def test_only_the_items_that_fell_back_are_undone():
    step = "each: '{{ `[1, 2]` }}', query: {n: '{{ item }}'}, fallback: null, undo: {path: '/d/{{ item }}'}"
    system = System(f"deadline: 1s, compose: {{{DEBIT}, {step}}}}}")
    system.a.delay = in_turn(0, 2, 0)
    assert (await system.send()).json() == {"debit": [{"id": 1}, None]}
    assert await system.doubts() == []
    assert system.a.targets[2:] == ["/d/2"]


@pytest.mark.parametrize("read", [f"{READ}, needs: debit}}", f"{READ}}}"])
@virtual
async def test_a_lone_write_is_listed_when_a_read_then_fails(read):
    system = System(f"compose: {{{DEBIT}}}, {read}}}")
    system.b.status, system.b.delay = 500, 0.1
    assert (await system.send()).status == 502
    assert await system.doubts() == [("not_undone", ["written"])]


@pytest.mark.parametrize("step", ["needs: read", "undo: false", "safe: true"])
def test_a_lone_write_needs_no_store_if_it_is_last_or_may_stay(step):
    system = System(f"compose: {{{DEBIT}, {step}}}, {READ}}}}}")
    assert not system.gateway.compiled.build.running(Journal)

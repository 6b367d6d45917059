"""Takeovers, the store's own trouble and undos that wait, on the virtual clock."""

import asyncio
import gc
import itertools
import logging
import random
import sys

import pytest

from gateway.core.build import Build
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import Pending, Record, Write, decode
from gateway.http.errors import ConnectionLost
from gateway.http.messages import Response
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.writes.simulation.store import SharedStore
from tests.virtual import Service, load, virtual

FILE = """
    upstreams: {orders: {urls: 'http://orders', breaker: false}, payments: {urls: 'http://payments', breaker: false}}
    routes:
      - {path: /proxied, proxy: {upstream: payments}, idempotency: true}
      - path: /
        methods: POST
        idempotency: true
        compose:
          order: {upstream: orders, method: POST, path: /orders, undo: {path: '/orders/{{ steps.order.id }}'}}
          charge: {upstream: payments, method: POST, path: /charges, needs: order, into: charge, undo: {path: /refund}}
      - path: /refunded
        methods: POST
        compose:
          charge: {upstream: payments, method: POST, path: /charges, undo: {method: POST, path: /refund}}
          order: {upstream: orders, method: POST, path: /orders, needs: charge, into: order}
      - path: /optional
        methods: POST
        idempotency: {max_response: 1B}
        compose:
          order: {upstream: orders, method: POST, path: /orders}
          points: {upstream: payments, method: POST, path: /points, needs: order, into: points, fallback: null}
"""


async def started(orders, payments):
    gateway = Gateway(load(FILE), {"orders": StandIn(orders), "payments": StandIn(payments)}, "test")
    await gateway.start()
    return gateway, *gateway.compiled.build.running(Journal)


def post(gateway, path="/", key="k"):
    return simulate(gateway, path, "POST", {"idempotency-key": key} if key else {}, b"{}")


def share_a_store(monkeypatch):
    store = SharedStore(asyncio.get_running_loop(), random.Random(0), lambda *_: None)
    monkeypatch.setattr(Build, "store", lambda *_, **__: store)
    return store


def before_each_swap(store, check):
    swap = store.swap

    async def checked(key, expected, new):
        check(new.value)
        return await swap(key, expected, new)

    store.swap = checked


@pytest.mark.parametrize("path", ["/", "/proxied"])
@pytest.mark.parametrize("swap", [0, 1], ids=["at the claim", "at the first write"])
@virtual
async def test_a_write_that_a_frozen_store_kept_from_running_leaves_its_key_free(path, swap, monkeypatch):
    store, orders, payments = share_a_store(monkeypatch), Service({"id": 1}), Service({"id": 2})
    (one, journal), (other, _) = await started(orders, payments), await started(orders, payments)
    await post(one, path, "earlier")
    calls, swaps = len(orders.requests + payments.requests), itertools.count()
    before_each_swap(store, lambda _: next(swaps) == swap and store.suffer("frozen", 45))
    assert (await post(one, path)).status == 503
    await asyncio.sleep(50)
    assert len(orders.requests + payments.requests) == calls
    assert await journal.in_doubt() == []
    assert (await post(other, path)).status == 200


@pytest.mark.parametrize("path", ["/", "/proxied"])
@virtual
async def test_a_success_whose_response_finds_no_room_is_kept_and_not_listed(path, monkeypatch):
    def refuse_a_large_row(value):
        if len(value) > 10_000:
            raise OSError("the disk is full")

    before_each_swap(share_a_store(monkeypatch), refuse_a_large_row)
    orders, payments = Service({"id": 1}), Service({"receipt": "x" * 20_000})
    gateway, journal = await started(orders, payments)
    assert (await post(gateway, path)).status == 200
    await asyncio.sleep(60)
    assert await journal.in_doubt() == []
    assert "was carried out" in (await post(gateway, path)).json()["detail"]
    assert len(payments.requests) == 1


@virtual
async def test_memory_does_not_grow_with_the_undos_that_wait(caplog):
    """The store is SQLite, whose memory is not Python's."""

    async def orders(request):
        return Response(200 if request.method == "POST" else 503, [], b'{"id": 1}')

    async def payments(request):
        return Response(402, [], b"")

    async def blocks_after(count):
        await asyncio.gather(*(post(gateway, key=None) for _ in range(count)))
        await asyncio.sleep(13)  # between the quick attempts and the next
        gc.collect()
        return sys.getallocatedblocks()

    caplog.set_level(logging.CRITICAL, "gateway")
    gateway, journal = await started(orders, payments)
    few = await blocks_after(200)
    many = await blocks_after(400)
    assert journal.waiting_count == 600
    assert many - few < 400  # a record alone takes dozens


@virtual
async def test_a_thousand_of_a_dead_owners_records_are_taken_over_in_35_seconds_though_their_undos_fail(
    monkeypatch, caplog
):
    caplog.set_level(logging.CRITICAL, "gateway")
    store, orders = (
        share_a_store(monkeypatch),
        Service({"id": 1}, lambda request: 200 if request.method == "POST" else 503),
    )
    gateway, _ = await started(orders, Service(delay=1))
    asking = asyncio.create_task(post(gateway))
    await asyncio.sleep(0.5)
    (record,) = store.records("running")
    await asking
    for number in range(1000):
        record.id = str(number)
        store.rows[record.id] = record.row()
    await asyncio.sleep(33)
    assert not [each.id for each in store.records("running") if each.owner == record.owner]


@virtual
async def test_resolving_a_doubt_about_an_optional_write_does_not_let_a_complete_request_run_again():
    orders = Service({"id": 1})
    gateway, journal = await started(orders, Service(ConnectionLost()))
    assert (await post(gateway, "/optional")).status == 200
    (record,) = await journal.in_doubt()
    assert await journal.resolve(record.id)
    assert (await post(gateway, "/optional")).status == 409
    assert len(orders.requests) == 1


@virtual
async def test_an_undo_that_was_recorded_and_never_sent_is_no_doubt(monkeypatch):
    store, orders, payments = share_a_store(monkeypatch), Service(status=409), Service({"id": 1})
    swap, cut_off = store.swap, []

    async def lose_the_owner_at_its_undo(key, expected, new):
        record = decode(new.value) if new.listed_in == "held" else None
        if record and record.owner in cut_off:
            raise OSError("cut off")
        had = await swap(key, expected, new)
        if record and any(write.undo and write.undo.may_have_arrived for write in record.calls):
            cut_off.append(record.owner)
            if len(cut_off) == 1:
                raise OSError("the answer was lost")
            cut_off.pop()
        return had

    store.swap = lose_the_owner_at_its_undo
    (one, journal), _ = await started(orders, payments), await started(orders, payments)
    await post(one, "/refunded")
    await asyncio.sleep(45)
    assert [record.cause for record in await journal.in_doubt()] == ["undo_failed"]
    store.swap = swap
    await asyncio.sleep(10)
    assert await journal.in_doubt() == []
    assert [request.path for request in payments.requests] == [b"/charges", b"/refund"]


SENT, UNSENT = (Pending("POST", "/", None, may_have_arrived=each) for each in (True, False))


@pytest.mark.parametrize(
    ("stored", "known", "is_news"),
    [
        ({}, "written", True),
        ({"resend": UNSENT}, "not_written", True),
        ({"resend": SENT}, "not_written", False),
        ({"undo": SENT, "may_arrive_late": True}, "written", False),
        ({"undo": SENT, "outcome": "undo_failed"}, "undone", True),
    ],
)
def test_a_former_owner_cannot_take_back_what_was_sent_after_it(stored, known, is_news):
    ours = Record("id", "route", "request", b"", 60, "in_doubt", started=1, calls=[Write("a", "POST", "/", **stored)])
    theirs = Record("id", "route", "request", b"", 60, started=1, calls=[Write("a", "POST", "/", outcome=known)])
    assert ours.learn_from(theirs) == is_news
    assert (ours.calls[0].outcome == known) == is_news


@pytest.mark.parametrize("is_a_day_later", [True, False])
@virtual
async def test_a_missing_record_is_stored_again_unless_another_process_could_have_ended_it(is_a_day_later, monkeypatch):
    store, orders = share_a_store(monkeypatch), Service({"id": 1})
    gateway, _ = await started(orders, Service({"id": 2}, delay=1))
    asking = asyncio.create_task(post(gateway))
    await asyncio.sleep(0.5)
    store.rows.clear()
    asyncio.get_running_loop().epoch += 25 * 3600 * is_a_day_later
    assert (await asking).status == (503 if is_a_day_later else 200)
    assert len(store.records("done")) == (not is_a_day_later)

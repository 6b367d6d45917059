"""`idempotency` and `undo`, on the virtual clock."""

import asyncio
import itertools

import pytest

from gateway import ConfigError
from gateway.features.writes.journal import Journal
from gateway.http.errors import ConnectionLost
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import Service, load, virtual

CHECKOUT = """
    upstreams: {orders: {urls: 'http://orders'}, payments: {urls: 'http://payments'}}
    routes:
      - {path: /proxied, proxy: {upstream: orders}, idempotency: {required: true, max_response: 1kB}}
      - path: /
        methods: POST
        idempotency: true
        deadline: 2s
        compose:
          order: {upstream: orders, method: POST, path: /orders, undo: {path: '/orders/{{ steps.order.id }}'}}
          stock: {upstream: orders, method: POST, path: /holds, needs: order, into: false, undo: {path: '/holds/{{ steps.stock.id }}'}}
          charge: {upstream: payments, method: POST, path: /charges, needs: stock, into: charge, undo: {method: POST, path: /refunds}}
"""


class Shop:
    def __init__(self, undo=""):
        numbers = itertools.count(1)
        self.orders, self.payments = Service(lambda request: {"id": next(numbers)}), Service({"paid": True})
        self.gateway = Gateway(
            load(CHECKOUT.replace("undo: {", "undo: {" + undo)),
            {"orders": StandIn(self.orders), "payments": StandIn(self.payments)},
            "test",
        )
        (self.journal,) = self.gateway.compiled.build.running(Journal)

    async def post(self, target="/", key="k", body=b"{}", **headers):
        return await simulate(self.gateway, target, "POST", headers | ({"idempotency-key": key} if key else {}), body)

    @property
    def undone(self):
        return [sent.path.decode() for sent in self.orders.requests if sent.method == "DELETE"]


def keys(service):
    return [sent.header("idempotency-key") for sent in service.requests]


@pytest.mark.parametrize("target", ["/", "/proxied"])
@virtual
async def test_a_duplicate_is_refused_in_flight_and_replayed_afterwards(target):
    shop = Shop()
    shop.orders.delay = 0.1
    first, in_flight = await asyncio.gather(shop.post(target), shop.post(target))
    calls = len(shop.orders.requests)
    assert in_flight.status == 409
    replayed = await shop.post(target, key='"k"')
    assert replayed.body == first.body
    assert replayed.header("idempotent-replayed") == "true"
    assert (await shop.post(target, body=b"[]")).status == 422
    assert len(shop.orders.requests) == calls
    assert (await shop.post(target, authorization="other")).status == 409
    assert len(shop.orders.requests) == calls


@pytest.mark.parametrize("key", [None, "x" * 256, "a b"])
@virtual
async def test_a_missing_or_malformed_key_is_refused(key):
    assert (await Shop().post("/proxied", key)).status == 400


@virtual
async def test_a_response_that_is_too_large_to_keep_still_runs_only_once():
    shop = Shop()
    shop.orders.value = "x" * 2000
    assert [(await shop.post("/proxied")).status for _ in range(2)] == [200, 409]


@pytest.mark.parametrize(
    ("status", "retry_after", "calls"),
    [
        (400, False, 2),
        (307, False, 2),
        (308, False, 2),
        (503, True, 2),
        (503, False, 1),
        (500, True, 1),
        (504, False, 1),
        (303, False, 1),
    ],
)
@virtual
async def test_a_proxied_write_runs_again_only_if_nothing_can_have_been_written(status, retry_after, calls):
    shop = Shop()
    shop.orders.headers = [(b"retry-after", b"1")] * retry_after
    shop.orders.status = status
    await shop.post("/proxied")
    await shop.post("/proxied")
    assert len(shop.orders.requests) == calls


@pytest.mark.parametrize("status", [402, 503])
@virtual
async def test_a_failure_undoes_the_writes_in_reverse_and_frees_the_key(status):
    shop = Shop()
    shop.payments.status, shop.payments.headers = status, [(b"retry-after", b"1")]
    assert (await shop.post()).status == (402 if status == 402 else 502)
    assert shop.undone == ["/holds/2", "/orders/1"]
    shop.payments.status = 200
    assert (await shop.post()).status == 200
    assert len(set(keys(shop.orders))) == 6  # an upstream that deduplicates must not give back the deleted order


@virtual
async def test_a_retry_that_undid_nothing_sends_the_same_key_upstream():
    shop = Shop()
    for shop.orders.status in (429, 200):
        await shop.post()
    assert keys(shop.orders)[0] == keys(shop.orders)[1] != "k"


@virtual
async def test_a_write_that_succeeds_after_the_deadline_is_undone_too():
    shop = Shop()
    shop.payments.delay = lambda request: 3 if request.path == b"/charges" else 0
    response = await shop.post()
    assert response.status == 504
    assert response.seconds == 2
    assert (await shop.post()).status == 409
    await asyncio.sleep(2)
    assert shop.payments.targets == ["/charges", "/refunds"]
    assert shop.undone == ["/holds/2", "/orders/1"]
    assert await shop.journal.in_doubt() == []


@pytest.mark.parametrize("payments", [{"delay": 60}, {"value": ConnectionLost()}, {"status": 500}, {"status": 503}])
@virtual
async def test_an_unanswered_write_is_in_doubt_and_never_runs_again_by_itself(payments, caplog):
    shop = Shop()
    vars(shop.payments).update(payments)
    await shop.post(**{"x-request-id": "r1"})
    await asyncio.sleep(10)
    (record,) = await shop.journal.in_doubt()
    assert list(record.writes.values()) == ["undone", "undone", "in_doubt"]
    assert "request r1 on POST / is in doubt (unanswered)" in caplog.text
    assert (await shop.post()).status == 409
    assert len(shop.payments.requests) == 1
    assert await shop.journal.resolve(record.id)
    await shop.post()
    assert len(shop.payments.requests) == 2


@pytest.mark.parametrize(
    ("undo", "attempts", "seconds"), [("attempts: 5,", 5, 10), ("retry_for: 1m,", 8, 65), ("", 67, 3605)]
)
@virtual
async def test_an_undo_is_retried_and_one_that_keeps_failing_is_in_doubt(undo, attempts, seconds):
    shop = Shop(undo)
    await shop.gateway.start()
    shop.payments.status = 402
    shop.orders.status = lambda request: 500 if request.path.startswith(b"/holds/") else 200
    assert (await shop.post()).seconds == 1
    await asyncio.sleep(seconds - 7)
    assert await shop.journal.in_doubt() == []
    await asyncio.sleep(7)
    assert shop.undone == ["/holds/2"] * attempts + ["/orders/1"]
    assert [record.cause for record in await shop.journal.in_doubt()] == ["undo_failed"]


@virtual
async def test_a_client_that_leaves_does_not_stop_a_sequence_that_has_begun_to_write():
    shop = Shop()
    shop.orders.delay = 0.5
    asking = asyncio.create_task(shop.post())
    await asyncio.sleep(0.1)
    asking.cancel()
    await shop.gateway.start()
    await shop.gateway.stop()
    assert shop.payments.targets == ["/charges"]
    assert shop.undone == []


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ("compose: {a: {upstream: a, method: POST, path: /, undo: {path: /}}}", "cannot take GET"),
        ("methods: POST, compose: {a: {upstream: a, path: /, undo: {path: /}}}", "a step that writes"),
        ("compose: {a: {upstream: a, path: /}}, idempotency: true", "takes writes"),
        ("compose: {a: {upstream: a, method: DELETE, path: /}}", "give the route `methods: DELETE`"),
        ("methods: [GET, PUT], compose: {a: {upstream: a, method: PUT, path: /}}", "a GET of this route would send"),
        ("methods: PUT, compose: {a: {upstream: a, method: PUT, path: /, safe: true}}", "a POST that only reads"),
        ("compose: {a: {upstream: a, method: POST, path: /, safe: false, stale: 1m}}", "`stale` on a write"),
        ("methods: POST, proxy: {upstream: a}, fallback: {body: {}}", "covers only reads"),
        ("methods: GET, proxy: {upstream: a}, fallback: {body: {}, methods: POST}", "does not take POST"),
        ("proxy: {upstream: a}, idempotency: {ignore_headers: Cookie}", "ignoring credentials"),
    ],
)
def test_a_setting_that_could_not_work_is_refused(route, message):
    with pytest.raises(ConfigError, match=message):
        load(f"upstreams: {{a: {{urls: 'http://a'}}}}\nroutes: [{{path: /, {route}}}]")

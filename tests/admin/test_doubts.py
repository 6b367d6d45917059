"""What an operator sees of `idempotency` and `undo`."""

import asyncio
import math
from datetime import UTC, datetime

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.admin import bodies
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import Record
from tests.wire import eventually, reply

TEXT = """
    admin: {listen: "127.0.0.1:0", %s}
    upstreams: {orders: {urls: "%s"}, payments: {urls: "%s"}}
    routes:
      - path: /
        methods: POST
        idempotency: true
        compose:
          order: {upstream: orders, method: POST, path: /orders, undo: {path: '/orders/{{ steps.order.id }}'}}
          charge: {upstream: payments, method: POST, path: /charges, needs: order, body: "{{ body }}"}
"""


@pytest.fixture
def start(serve, upstream, monkeypatch):
    monkeypatch.setattr("gateway.features.writes.journal.SWEEP_INTERVAL", 0.02)

    async def start(admin="", more=""):
        orders, payments = await upstream(reply(200, {"id": 7})), await upstream(reply(504))
        return await serve(TEXT % (admin, orders.url, payments.url) + more)

    return start


async def check_out(gateway):
    async with httpx.AsyncClient(trust_env=False) as client:
        return await client.post(
            gateway.url, json={"card": "4242"}, headers={"idempotency-key": "k", "x-request-id": "r1"}
        )


def journal_of(gateway):
    return gateway.worker.gateway.compiled.build.running(Journal)[0]


async def samples(gateway):
    families = text_string_to_metric_families((await gateway.admin("/metrics")).text)
    return {
        (sample.name, *(value for name, value in sample.labels.items() if name != "worker")): sample.value
        for family in families
        for sample in family.samples
    }


async def test_a_doubt_is_listed_with_its_writes_and_nothing_that_the_client_sent(start):
    gateway, before = await start(), datetime.now(UTC)
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    (doubt,) = (await gateway.admin("/doubts")).json()
    assert before <= datetime.fromisoformat(doubt.pop("started")) <= datetime.now(UTC)
    assert len(doubt.pop("id")) == 32
    assert doubt == {
        "request_id": "r1",
        "route": "POST /",
        "cause": "unanswered",
        "writes": {"1. order: POST /orders": "undone", "2. charge: POST /charges": "in_doubt"},
    }


async def test_resolving_a_doubt_is_logged_and_lets_its_key_run_again(start, caplog):
    gateway = await start()
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    assert (await check_out(gateway)).status_code == 409
    (doubt,) = (await gateway.admin("/doubts")).json()
    assert (await gateway.admin(f"/doubts/{doubt['id']}", "DELETE")).status_code == 204
    assert "127.0.0.1 resolved the doubt about request r1 on POST /" in caplog.text
    assert (await gateway.admin("/doubts")).json() == []
    assert (await gateway.admin(f"/doubts/{doubt['id']}", "DELETE")).status_code == 404
    assert (await check_out(gateway)).status_code == 502


async def test_writes_undos_and_doubts_are_counted(start):
    gateway = await start()
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    await check_out(gateway)
    found = await samples(gateway)
    assert found["gateway_idempotency_requests_total", "ran", "POST /"] == 1
    assert found["gateway_idempotency_requests_total", "conflict", "POST /"] == 1
    assert found["gateway_undos_total", "success", "POST /", "order"] == 1
    assert found["gateway_doubts_total", "unanswered", "POST /"] == 1
    assert found["gateway_unresolved_doubts",] == 1


async def test_a_process_that_has_served_nothing_reports_the_doubt_that_it_finds(start, monkeypatch):
    gateway = await start()
    monkeypatch.setattr("gateway.features.writes.lease.LEASE", 0)
    await journal_of(gateway).claim(Record("id", "POST /", "r1", b"", 60))
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    assert (await samples(gateway))["gateway_doubts_total", "interrupted", "POST /"] == 1


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/writes"),
        ("GET", "/writes/1"),
        ("GET", "/doubts"),
        ("GET", "/doubts/1"),
        ("POST", "/doubts/1/retry"),
        ("DELETE", "/doubts/1"),
    ],
)
async def test_doubts_need_the_token_and_a_store_that_answers(start, redis, method, path):
    gateway = await start("token: sixteen-characters", f"    redis: {redis.url}")
    redis.kill()
    assert (await gateway.admin(path, method)).status_code == 401
    assert (
        await gateway.admin(path, method, headers={"authorization": "Bearer sixteen-characters"})
    ).status_code == 503


async def test_a_gateway_with_no_store_has_no_doubts(serve):
    gateway = await serve("admin: {listen: '127.0.0.1:0'}")
    assert (await gateway.admin("/doubts")).json() == []
    assert (await gateway.admin("/doubts/1", "DELETE")).status_code == 404


@pytest.mark.parametrize("key", ["", "store_key: the-sealing-key-of-a-test"])
async def test_a_failed_undo_is_shown_without_secrets_and_can_be_tried_again(serve, upstream, monkeypatch, key):
    monkeypatch.setattr("gateway.features.writes.journal.SWEEP_INTERVAL", 0.02)
    monkeypatch.setenv("SHOP_KEY", "the-shops-own-secret")
    payments = await upstream(reply(402))
    answers = iter([reply(201, {"id": 7}), reply(403), reply(200, {})])

    async def in_turn(request, peer):
        return next(answers)

    orders = await upstream(in_turn)
    text = TEXT.replace("steps.order.id }}", "steps.order.id }}?k=${SHOP_KEY}") % ("", orders.url, payments.url)
    gateway = await serve(f"{text}    {key}")
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    (doubt,) = (await gateway.admin("/doubts")).json()
    detail = (await gateway.admin(path := f"/doubts/{doubt['id']}")).json()
    assert [(each["path"], each["status"], each["outcome"], each["undo"]) for each in detail["calls"]] == [
        (
            "/orders",
            201,
            "undo_failed",
            {"method": "DELETE", "path": "/orders/7?k=${SHOP_KEY}", "attempts": 1, "result": "403"},
        ),
        ("/charges", 402, "not_written", None),
    ]
    assert (await gateway.admin(path + "/retry", "POST")).status_code == 202
    await eventually(lambda: len(orders.requests) == 3 and not len(journal_of(gateway).sequences))
    assert (await gateway.admin(path)).status_code == 404
    assert (await gateway.admin("/doubts")).json() == []
    assert (await samples(gateway))["gateway_undos_total", "success", "POST /", "order"] == 1


async def test_a_write_in_doubt_is_not_sent_again_to_an_upstream_that_does_not_deduplicate(start):
    gateway = await start()
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    (doubt,) = (await gateway.admin("/doubts")).json()
    assert (await gateway.admin(f"/doubts/{doubt['id']}/retry", "POST")).status_code == 409
    assert (await gateway.admin("/doubts")).json() == [doubt]


async def test_writes_lists_the_oldest_doubts_with_what_can_be_done(start):
    gateway = await start()
    await check_out(gateway)
    await eventually(lambda: journal_of(gateway).in_doubt_count)
    (found,) = (await gateway.admin("/writes?limit=1")).json()
    assert (found["state"], found["cause"], found["can_retry"]) == ("in_doubt", "unanswered", False)
    assert [(each["path"], each["fate"]) for each in found["calls"]] == [
        ("/orders", "undone"),
        ("/charges", "in_doubt"),
    ]
    assert (await gateway.admin(f"/writes/{found['id']}")).json() == found
    assert "4242" not in str(found)
    assert (await gateway.admin("/writes?limit=1001")).status_code == 422


@pytest.mark.parametrize(("method", "action", "undos"), [("POST", "/retry", 2), ("DELETE", "", 1)])
async def test_an_undo_that_waits_in_a_process_can_be_retried_or_resolved(
    serve, upstream, monkeypatch, method, action, undos
):
    monkeypatch.setattr("gateway.features.writes.recovery.FIRST_WAIT", 60)
    monkeypatch.setattr("gateway.features.writes.lease.LEASE", 1)
    statuses = [200, 503, 200]

    async def answer(request, peer):
        return reply(statuses.pop(0), {"id": 7})

    orders = await upstream(answer)
    gateway = await serve(TEXT % ("", orders.url, (await upstream(reply(402))).url))
    await check_out(gateway)
    async with asyncio.timeout(10):
        while (found := (await gateway.admin("/writes")).json()[0])["state"] != "waiting":
            await asyncio.sleep(0.01)
    assert found["can_retry"]
    assert len(journal_of(gateway).sequences) == 1
    assert (await gateway.admin(f"/doubts/{found['id']}{action}", method)).status_code in (202, 204)
    await eventually(lambda: not len(journal_of(gateway).sequences))
    assert (await gateway.admin("/writes")).json() == []
    assert len(orders.requests) == 1 + undos


async def test_an_outage_of_redis_blames_no_store_of_writes_if_no_route_needs_one(serve, dead_url, caplog):
    gateway = await serve(
        f"redis: {dead_url.replace('http', 'redis')}\nroutes: [{{path: /, respond: {{status: 204}}}}]"
    )
    await eventually(lambda: journal_of(gateway)._grace_ends == math.inf)  # a sweep has failed
    assert "store of writes" not in caplog.text


async def test_a_request_whose_undo_is_on_its_way_is_listed_and_cannot_be_changed(serve, upstream):
    may_answer = asyncio.Event()

    async def slow_to_undo(request, peer):
        if request.method == "DELETE":
            await may_answer.wait()
        return reply(200, {"id": 7})

    orders = await upstream(slow_to_undo)
    gateway = await serve(TEXT % ("", orders.url, (await upstream(reply(402))).url))
    await check_out(gateway)
    (found,) = (await gateway.admin("/writes")).json()
    assert (found["state"], found["can_retry"], found["calls"][0]["fate"]) == ("held", False, "undoing")
    assert (await gateway.admin(f"/doubts/{found['id']}", "DELETE")).status_code == 409
    assert (await gateway.admin(f"/doubts/{found['id']}/retry", "POST")).status_code == 409
    assert (await gateway.admin("/requests/r1")).json()["fates"] == {"order": "undoing"}

    may_answer.set()
    await eventually(lambda: not len(journal_of(gateway).sequences))
    assert (await gateway.admin("/writes")).json() == []
    recorded = (await gateway.admin("/requests/r1")).json()
    assert (recorded["status"], recorded["kind"], recorded["fates"]) == (402, "failed", {"order": "undone"})
    assert [(each["step"], each["result"], each["is_done"]) for each in recorded["undos"]] == [("order", "200", True)]
    bodies.FullRequest.model_validate(recorded)

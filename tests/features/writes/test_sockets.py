"""`idempotency` and `undo` beside the other features, on real sockets and a real file."""

import asyncio

import pytest

from gateway import UpstreamFailure
from gateway.features.writes import sequence
from gateway.store.redis import Redis
from tests.features.writes import functions
from tests.features.writes.sockets import CHARGE, CHECKOUT, KEY, ORDER, PROXY, begin, post, settled
from tests.wire import CHUNKED, chunk, eventually, hang_up, reply, then_close

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("route", "held", "calls"), [(CHECKOUT, "/orders", 2), (PROXY, "/", 1)])
async def test_a_client_that_left_gets_the_response_when_it_retries(shop, serve, route, held, calls):
    gateway = await serve(shop.text(route))
    (await begin(gateway, shop, held)).writer.transport.abort()
    await eventually(lambda: not gateway.worker.listener.server_state.tasks)
    shop.go.set()
    assert (await settled(gateway))["idempotent-replayed"] == "true"
    assert len(shop.calls) == calls
    await eventually(gateway.is_idle)


async def test_a_sequence_is_undone_after_a_reload_has_removed_its_route(shop, serve):
    gateway = await serve(shop.text(CHECKOUT))
    shop.answers["/charges"] = [reply(402)]
    client = await begin(gateway, shop, "/charges")
    assert await gateway.reload("routes: [{path: /other, respond: {status: 204}}]") == []
    shop.go.set()
    assert (await client.answer()).status == 402
    await eventually(lambda: "DELETE /orders/1" in shop.calls)


async def test_sigterm_waits_for_a_sequence_whose_client_has_left(shop, launch):
    gateway = await launch(shop.text(CHECKOUT))
    shop.answers["/charges"] = [reply(402)]
    (await begin(gateway, shop, "/orders")).writer.transport.abort()
    gateway.process.terminate()
    await eventually(lambda: "draining" in gateway.log)
    await asyncio.sleep(0.3)  # without the sequence, the process would have ended by now
    shop.go.set()
    assert await gateway.ended() == 0
    assert shop.calls == ["POST /orders", "POST /charges", "DELETE /orders/1"]


async def doubts_after_a_restart(shop, serve):
    await serve(shop.text(PROXY))
    async with asyncio.timeout(15):
        while not (records := await shop.in_doubt()):
            await asyncio.sleep(0.02)
    return records


async def test_a_sequence_that_outlasts_the_drain_is_undone_and_listed_by_the_next_process(shop, serve):
    gateway = await serve(shop.text(CHECKOUT, "timeout: 1m", "limits: {drain: 100ms}"))
    await begin(gateway, shop, "/charges")
    gateway.worker.drain()
    await gateway.task
    (record,) = await doubts_after_a_restart(shop, serve)
    assert record.cause == "interrupted"
    assert record.writes == {"1. order: POST /orders": "undone", "2. charge: POST /charges": "in_doubt"}
    assert shop.calls == ["POST /orders", "POST /charges", "DELETE /orders/1"]


async def test_the_time_to_drain_counts_from_the_signal(shop, serve):
    gateway = await serve(shop.text(CHECKOUT, "timeout: 1m", "limits: {drain: 1m}"))
    (await begin(gateway, shop, "/charges")).writer.transport.abort()
    gateway.worker.drain()
    gateway.worker.gateway.drain_ends -= 60  # as if other requests had used it all
    await gateway.task
    assert [record.cause for record in await doubts_after_a_restart(shop, serve)] == ["interrupted"]


async def test_each_item_has_its_own_key_and_its_own_undo(shop, serve):
    undo = "undo: {path: '/holds/{{ item }}/{{ steps.order.id }}'}"
    each = "each: '{{ `[7, 7, 8]` }}', concurrency: 1, into: holds"
    holds = f"order: {{upstream: shop, method: POST, path: /holds, {each}, {undo}}}"
    gateway = await serve(shop.text(f"compose: {{{holds}, {CHARGE}}}"))
    shop.answers["/charges"] = [reply(402)]
    assert (await post(gateway)).status == 402
    await eventually(lambda: len(shop.calls) == 7)
    assert shop.calls[4:] == ["DELETE /holds/8/3", "DELETE /holds/7/2", "DELETE /holds/7/1"]
    assert len(set(shop.keys)) == 7


@pytest.mark.parametrize(("second", "doubts"), [(200, 0), (503, 1)])
async def test_attempts_share_a_key_and_only_a_success_ends_the_doubt_of_a_lost_one(shop, serve, second, doubts):
    gateway = await serve(shop.text(f"compose: {{{ORDER}}}", "retry: {attempts: 2, delay: 1ms, methods: POST}"))
    shop.answers["/orders"] = [hang_up, reply(second, {"id": 1})]
    await post(gateway)
    await settled(gateway)
    assert shop.keys == [shop.keys[0]] * 2
    assert len(await shop.in_doubt()) == doubts


@pytest.mark.parametrize("idempotency", ["true", "false"])
async def test_a_put_whose_reused_connection_dies_is_not_taken_for_unsent(shop, serve, transport, idempotency):
    async def commit_and_die(message, peer):
        shop.server.server.close()

    gateway = await serve(shop.text(PROXY, f"transport: {transport}", idempotency=idempotency))
    await gateway.get("/", "PUT", body=b"{}")
    await eventually(gateway.is_idle)
    shop.answers["/"] = [commit_and_die]
    assert (await post(gateway, method="PUT")).json()["reason"] == "connection_lost"
    assert shop.server.connections == 1
    assert len(await shop.in_doubt()) == (idempotency == "true")


async def test_the_records_move_to_a_redis_that_is_added(shop, serve, redis):
    first = await post(gateway := await serve(shop.text(PROXY)))
    shop.answers["/"] = [hang_up]
    await gateway.get("/", "POST", b"Idempotency-Key: lost", body=b"{}")
    gateway = await serve(shop.text(PROXY, top=f"redis: '{redis.url}'\nadmin: {{listen: '127.0.0.1:0'}}"))
    assert (await post(gateway)).body == first.body
    assert len((await gateway.admin("/doubts")).json()) == 1
    assert await shop.in_doubt() == []


@pytest.mark.parametrize(
    ("policy", "memory", "accepted", "status"),
    [
        ("volatile-lru", "64mb", False, 503),
        ("volatile-lru", "64mb", True, 200),
        ("allkeys-lru", "0", False, 200),
        ("noeviction", "64mb", False, 200),
    ],
)
async def test_a_redis_that_evicts_takes_no_writes(shop, serve, redis, policy, memory, accepted, status, caplog):
    client = Redis(redis.url)
    await client.command("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", memory)
    await client.close()
    gateway = await serve(shop.text(PROXY, top=f"redis: '{redis.url}'\nredis_may_evict: {accepted}"))
    assert (await post(gateway)).status == status
    assert ("redis_may_evict" in caplog.text) == (status == 503)


async def test_a_write_to_a_secondary_is_undone_there(shop, serve):
    gateway = await serve(shop.text(CHECKOUT.replace("upstream: shop", "upstream: down, secondary: shop", 1)))
    shop.answers["/charges"] = [reply(402)]
    await post(gateway)
    await eventually(lambda: len(shop.calls) == 3)
    assert shop.calls[2] == "DELETE /orders/1"


async def test_a_token_request_is_no_write_and_an_undo_carries_the_token(shop, serve):
    oauth2 = f"oauth2: {{token_url: '{shop.server.url}/token', client_id: a, client_secret: b}}"
    gateway = await serve(shop.text(CHECKOUT, oauth2))
    shop.answers = {"/token": [reply(200, {"access_token": "t", "token_type": "Bearer"})], "/charges": [reply(402)]}
    await post(gateway)
    assert (await settled(gateway)).status == 200
    assert shop.calls[3] == "DELETE /orders/2"
    assert shop.server.requests[3]["authorization"] == "Bearer t"


async def test_a_route_fallback_does_not_keep_the_writes_or_the_key(shop, serve):
    gateway = await serve(shop.text(f"{CHECKOUT}, fallback: {{status: 202, methods: POST}}"))
    shop.answers["/charges"] = [reply(503, b"", b"Retry-After: 1")]
    assert (await post(gateway)).status == 202
    assert (await settled(gateway)).status == 200
    assert shop.calls[2] == "DELETE /orders/1"


async def test_a_route_fallback_does_not_let_a_proxied_500_run_again(shop, serve):
    gateway = await serve(shop.text(f"{PROXY}, fallback: {{status: 202, methods: POST}}"))
    shop.answers["/"] = [reply(500)]
    await post(gateway)
    assert (await settled(gateway)).status == 409
    assert len(shop.calls) == 1


async def test_a_write_of_a_python_function_has_a_key_and_can_be_in_doubt(shop, serve):
    gateway = await serve(shop.text(f"compose: {{a: {{python: '{functions.__name__}:orders'}}}}"))
    shop.answers["/orders"] = [hang_up]
    assert (await post(gateway)).status == 502
    assert (await settled(gateway)).status == 409
    assert len(shop.keys) == 1


async def test_a_python_function_cannot_write_once_its_request_is_recorded(shop, serve):
    await post(await serve(shop.text(f"compose: {{a: {{python: '{functions.__name__}:leaves_a_task'}}}}")))
    go, task = functions.strays.pop()
    go.set()
    with pytest.raises(UpstreamFailure):
        await task
    assert shop.calls == []


@pytest.mark.parametrize(("size", "again"), [(200_000, 200), (400_000, 409)])
async def test_a_chunked_response_arrives_whole_and_is_kept_if_it_fits(shop, serve, size, again):
    gateway = await serve(shop.text(PROXY, idempotency="{max_response: 300kB}"))
    shop.answers["/"] = [CHUNKED + chunk(bytes(size)) + chunk(b"")]
    upload = bytes(300_000)
    assert (await gateway.get("/", "POST", KEY, body=upload)).body == bytes(size)
    assert shop.server.requests[0].body == upload
    retried = await gateway.get("/", "POST", KEY, body=upload)
    assert retried.status == again
    assert (retried.body == bytes(size)) == (again == 200)
    await eventually(gateway.is_idle)


@pytest.mark.parametrize("leaves_early", [False, True])
async def test_an_endless_response_is_closed_with_its_client_and_runs_once(shop, serve, monkeypatch, leaves_early):
    async def endless(message, peer):
        peer.write(CHUNKED + chunk(b"first"))
        await peer.closed()

    monkeypatch.setattr(sequence, "BODY_TIMEOUT", 0.02)
    gateway = await serve(shop.text(PROXY))
    shop.answers["/"] = [endless]
    client = await begin(gateway, shop, "/")
    shop.go.set()
    if not leaves_early:
        await client.head()
        assert await client.chunk() == b"first"
    client.writer.transport.abort()
    assert (await settled(gateway)).status == 409
    await eventually(gateway.is_idle)


async def test_a_success_whose_body_was_cut_is_not_replayed_as_a_failure(shop, serve):
    gateway = await serve(shop.text(PROXY))
    shop.answers["/"] = [then_close(CHUNKED + chunk(b"half"))]
    assert (await post(gateway)).status == 502
    assert "was carried out" in (await settled(gateway)).json()["detail"]

"""Checkouts on real processes that are killed or stopped, with a lease of four seconds."""

import asyncio
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.features.writes.sockets import CHARGE, ORDER, Shop, begin, post, settled
from tests.wire import eventually

pytestmark = pytest.mark.anyio

LOOK = "look: {upstream: shop, path: /stock, needs: order, into: stock}"
STEPS = f"compose: {{{ORDER}, {LOOK}, {CHARGE.replace('needs: order', 'needs: look')}}}, deadline: 1m"
"""A read between the two writes, so that a test can hold the request there."""


@pytest.fixture
async def shop(upstream, dead_url, tmp_path):
    shop = Shop(tmp_path)
    shop.server, shop.dead_url = await upstream(shop), dead_url
    yield shop
    shop.go.set()


@pytest.fixture
def start(launch, shop, backend):
    def start(route=STEPS):
        text = shop.text(route, "timeout: 1m", backend.setting)
        return launch(text, module="loadtests.short_lease", cwd=Path(__file__).parents[3])

    return start


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


async def between_the_writes(gateway, shop, backend):
    """Once the order's answer is stored."""
    client = await begin(gateway, shop, "/orders")
    shop.held = "/stock"
    shop.go.set()
    shop.go.clear()
    store = backend.connect()
    async with asyncio.timeout(15):
        while b"/orders/1" not in b"".join(await store.listed("held", float("inf"), 1)):
            await asyncio.sleep(0.01)
    await eventually(lambda: "GET /stock" in shop.calls)
    return client


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
async def test_after_a_kill_between_two_writes_a_restart_without_the_route_undoes_the_first(start, shop, backend):
    first = await start()
    await between_the_writes(first, shop, backend)
    first.process.kill()
    await start("proxy: {upstream: down}")
    await eventually(lambda: "DELETE /orders/1" in shop.calls, 30)
    assert shop.calls == ["POST /orders", "GET /stock", "DELETE /orders/1"]
    assert await backend.journal().in_doubt() == []


@pytest.mark.parametrize("backend", ["redis"], indirect=True)
async def test_an_owner_that_was_stopped_past_its_lease_does_not_go_on(start, shop, backend):
    owner, other = await asyncio.gather(start(), start())
    client = await between_the_writes(owner, shop, backend)
    with stopped(owner.process):
        await eventually(lambda: "DELETE /orders/1" in shop.calls, 30)
        shop.go.set()
    assert (await client.answer()).status == 503
    assert shop.calls == ["POST /orders", "GET /stock", "DELETE /orders/1"]
    assert (await settled(other)).status == 200
    assert shop.calls[3:] == ["POST /orders", "GET /stock", "POST /charges"]
    assert await backend.journal().in_doubt() == []


@pytest.mark.parametrize("backend", ["redis"], indirect=True)
async def test_a_redis_that_is_frozen_past_the_lease_makes_no_doubt(start, shop, backend):
    gateway = await start("proxy: {upstream: shop}")
    assert (await gateway.get("/", "POST", b"Idempotency-Key: connects", body=b"{}")).status == 200
    shop.held = "/?slow"
    running = asyncio.create_task(gateway.get("/?slow", "POST", b"Idempotency-Key: running", body=b"{}"))
    await eventually(lambda: "POST /?slow" in shop.calls)
    with stopped(backend.server.process):
        assert (await post(gateway)).status == 503
        shop.go.set()
        await asyncio.sleep(5)
    assert (await running).status == 200
    assert (await settled(gateway)).status == 200
    store = backend.connect()
    async with asyncio.timeout(15):
        while await store.count("held"):
            await asyncio.sleep(0.02)
    retried = await gateway.get("/?slow", "POST", b"Idempotency-Key: running", body=b"{}")
    assert retried["idempotent-replayed"] == "true"
    assert shop.calls == ["POST /", "POST /?slow", "POST /"]
    assert await backend.journal().in_doubt() == []

"""What every store does, in memory, in a SQLite file and in Redis."""

import asyncio
import math
from contextlib import AsyncExitStack

import pytest

from gateway.core.build import Build
from gateway.resilience import clock
from gateway.store.records import Row, Table
from gateway.store.redis import Redis
from tests.command import RedisServer

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def store(request, tmp_path, program, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 5)
    async with AsyncExitStack() as stack:
        redis = None
        if request.param == "redis":
            await (server := RedisServer(program("redis-server"), tmp_path)).start()
            stack.callback(server.kill)
            stack.push_async_callback((redis := Redis(server.url)).close)
        file = tmp_path / "rows.db" if request.param == "sqlite" else None
        store = Build(redis).store(Table("parcels", ("due", "late", "lost")), file)
        stack.push_async_callback(store.close)
        await store.open()
        await store.require_lasting()
        yield store


async def test_a_swap_writes_only_over_the_expected_value(store):
    assert await store.swap("k", b"a", Row(b"x")) is None
    assert await store.swap("k", None, Row(b"a\0\xff")) is None
    assert await store.swap("k", None, Row(b"x")) == b"a\0\xff"
    assert await store.swap("k", b"a\0\xff", Row(b"b")) == b"a\0\xff"
    assert await store.get("k") == b"b"


async def test_of_concurrent_swaps_one_wins(store):
    had = await asyncio.gather(*(store.swap("k", None, Row(b"%d" % number)) for number in range(10)))
    assert had.count(None) == 1
    assert await store.get("k") == b"%d" % had.index(None)


async def test_a_row_expires_unless_it_is_replaced_by_one_that_does_not(store):
    await store.swap("kept", None, Row(b"a", expires=clock.now() + 60))
    await store.swap("kept", b"a", Row(b"b"))
    await store.swap("old", None, Row(b"a", expires=clock.now() - 1))
    await asyncio.sleep(0.005)  # Redis keeps a key for at least a millisecond
    assert await store.get("old") is None
    await store.remove_expired()
    assert await store.swap("old", None, Row(b"new")) is None
    assert await store.get("kept") == b"b"


async def test_an_index_lists_its_rows_in_order(store):
    for at in (3, 1, 2, 4):
        await store.swap(f"k{at}", None, Row(b"%d" % at, listed_in="due", at=at))
    assert await store.listed("due", 3, 10) == [b"1", b"2", b"3"]
    assert await store.listed("due", math.inf, 2) == [b"1", b"2"]
    await store.swap("k1", b"1", Row(b"moved", listed_in="lost"))
    await store.swap("k2", b"2", Row(b"unlisted"))
    assert [await store.count(index) for index in ("due", "late", "lost")] == [2, 0, 1]
    assert await store.listed("lost", math.inf, 10) == [b"moved"]

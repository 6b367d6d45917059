"""Sentinel and Cluster, on real servers that demand a password and a client certificate."""

import asyncio
import logging
import math
from contextlib import AsyncExitStack, suppress

import pytest
from redis.crc import key_slot

from gateway.store.records import Row, Table
from gateway.store.redis import Redis, RedisDown
from gateway.store.redis_store import RedisStore
from loadtests.redis_fleet import Cluster, Sentinel
from loadtests.rig import Rig
from tests.features.cache.shop import TAGGED, Shop, version, written
from tests.features.login.conftest import provider, site  # noqa: F401
from tests.features.login.site import ROUTES
from tests.store.test_redis import STEERED, admitted, patient  # noqa: F401
from tests.wire import eventually

pytestmark = pytest.mark.usefixtures("patient")
NEVER = 60_000
"""Milliseconds of patience, so that a busy machine causes no failover."""


@pytest.fixture(scope="module")
def sentinel(program):
    program("redis-server")
    with Rig() as rig:
        yield Sentinel(rig, NEVER, sentinels=1)


@pytest.fixture(scope="module")
def cluster(program):
    program("redis-server")
    with Rig() as rig:
        yield Cluster(rig, 4000)  # its nodes gossip twice in that time


@pytest.fixture(params=["sentinel", "cluster"])
def fleet(request):
    fleet = request.getfixturevalue(request.param)
    yield fleet
    fleet.resume_replication()
    for server in getattr(fleet, "primaries", [fleet.primary]):
        fleet.ask(server, "FLUSHALL")


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        def connect(url):
            stack.push_async_callback((client := Redis(url)).close)
            return client

        yield connect


async def retried(call):
    async with asyncio.timeout(30):
        while True:
            with suppress(OSError):
                return await call()
            await asyncio.sleep(0.02)


async def test_replicas_share_limits_alone_together_and_by_name(fleet, serve, caplog):
    own, named = "{limit: 10, per: 1h, key: 'header:X-Key'}", "{name: all, limit: 25, per: 1h, key: global}"
    for limits, expected in ((own, [10, 10, 10]), (f"[{own}, {named}]", [10, 10, 5])):
        text = f"redis: '{fleet.url}'\nroutes: [{{path: /, respond: {{}}, rate_limit: {limits}}}]"
        replicas = [await serve(text) for _ in range(2)]
        assert [await admitted(replicas, b"%d%d" % (len(limits), key), 6) for key in range(3)] == expected
    assert "unavailable" not in caplog.text


async def test_a_write_runs_once_and_an_order_reaches_every_replica(fleet, serve, upstream):
    up = await upstream()
    text = STEERED.replace("path: /,", "path: /, idempotency: true,") % (fleet.url, up.url)
    one, other = await serve(text), await serve(text)
    for key in range(6):
        answers = [await each.get("/", "POST", b"Idempotency-Key: %d" % key, body=b"") for each in (one, other)]
        assert [answer.status for answer in answers] == [200, 200]
    assert len(up.requests) == 6
    await one.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})
    await eventually(lambda: other.upstream().breaker.snapshot()["state"] == "open")


async def test_replicas_share_the_cache_and_its_purges(fleet, serve, upstream, caplog, monkeypatch):
    monkeypatch.setattr("gateway.features.cache.shared.READ_TIMEOUT", 5)
    shop = await Shop().start(upstream)
    one, other = await serve(shop.file(fleet)), await serve(shop.file(fleet))
    for expected in (0, 1):
        for gateway in (one, other):
            assert [await version(gateway, f"{prefix}/1") for prefix in TAGGED] == [expected] * 5
            await written(gateway)
        await other.get("/products/1", "PUT")
    assert shop.reads == 10 and "unavailable" not in caplog.text


async def test_a_logout_is_answered_only_once_the_replica_has_it(sentinel, site):  # noqa: F811
    async with site.running(f"redis: '{sentinel.url}'{ROUTES}", count=2) as browser:
        stolen = (await browser.log_in()).copy()
        assert await stolen.status(at=1) == 200
        sentinel.hold_back_replication()
        try:
            assert [await stolen.copy().status("/auth/logout", "POST") for _ in range(2)] == [503, 503]
        finally:
            sentinel.resume_replication()
        assert await browser.status("/auth/logout", "POST") == 200
        assert await stolen.status(at=1) == 401


async def test_a_login_on_a_cluster_holds_on_every_replica_until_its_logout(cluster, site):  # noqa: F811
    async with site.running(f"redis: '{cluster.url}'{ROUTES}", count=2) as browser:
        stolen = (await browser.log_in()).copy()
        assert await stolen.status(at=1) == 200
        assert await browser.status("/auth/logout", "POST") == 200
        assert await stolen.status(at=1) == 401


async def test_an_index_is_in_order_although_its_rows_are_on_every_node(cluster, connect):
    store = RedisStore(connect(cluster.url), Table("parcels", ("due", "late")))
    for at in reversed(range(40)):
        await store.swap(f"{{k}}{at}", None, Row(b"%d" % at, listed_in="due", at=at))
    assert await store.listed("due", 30, 25) == [b"%d" % at for at in range(25)]
    assert (await store.count("due"), await store.listed("late", math.inf, 5)) == (40, [])
    assert all(cluster.ask(node, "KEYS", "gateway:parcels:*") for node in cluster.primaries)


async def test_one_node_that_evicts_is_enough_to_refuse_writes(cluster, connect):
    cluster.ask(cluster.primaries[2], "CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(OSError, match="noeviction"):
            await RedisStore(connect(cluster.url), Table("parcels")).require_lasting()
    finally:
        cluster.ask(cluster.primaries[2], "CONFIG", "SET", "maxmemory", 0)


async def test_a_key_is_followed_while_its_slot_moves(cluster, connect, caplog):
    client, (_, old, new) = connect(cluster.url), cluster.primaries
    key = next(key for n in range(99) if 5461 <= key_slot(key := b"gateway:moving:%d" % n) <= 10922)
    assert await client.command("GET", key) is None
    cluster.ask(new, "CLUSTER", "SETSLOT", key_slot(key), "IMPORTING", cluster.id_of(old))
    cluster.ask(old, "CLUSTER", "SETSLOT", key_slot(key), "MIGRATING", cluster.id_of(new))
    assert await client.command("INCR", key, is_durable=True) == 1
    for node in (new, old):
        cluster.ask(node, "CLUSTER", "SETSLOT", key_slot(key), "NODE", cluster.id_of(new))
    assert await client.command("INCR", key) == 2
    assert (cluster.ask(new, "GET", key), caplog.text) == (b"2", "")


async def test_while_the_replica_is_behind_writes_are_refused_and_reads_go_on(fleet, connect):
    client, key = connect(fleet.url), "gateway:{b}"  # in the first third of a cluster's slots
    await client.command("INCR", key, is_durable=True)
    fleet.hold_back_replication()
    writes = [client.command("INCR", key, is_durable=True) for _ in range(100)]
    assert all(isinstance(each, RedisDown) for each in await asyncio.gather(*writes, return_exceptions=True))
    assert (await client.command("GET", key), client.is_down) == (b"101", False)  # and none was sent twice
    fleet.resume_replication()
    await retried(lambda: client.command("INCR", key, is_durable=True))


@pytest.mark.parametrize(
    ("right", "wrong", "remedy"),
    [
        ("swordfish", "swordfish2", "sentinel_password"),
        ("/shop", "/other", "name"),
        ("hunter2", "hunter22", "password"),
    ],
)
async def test_a_wrong_password_or_name_is_logged_without_the_password(sentinel, connect, caplog, right, wrong, remedy):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(RedisDown):
        await connect(sentinel.url.replace(right, wrong)).command("GET", "gateway:k")
    await eventually(lambda: remedy in caplog.text)
    assert "hunter2" not in caplog.text and "swordfish" not in caplog.text


async def test_a_plain_url_for_a_cluster_is_logged_with_the_remedy(cluster, connect, caplog):
    url = cluster.url.replace("+cluster", "").replace(f"127.0.0.1:{cluster.primary.port},", "")
    with pytest.raises(RedisDown):
        await connect(url).command("GET", "gateway:{b}")
    assert "redis+cluster://" in caplog.text


async def test_a_primary_that_was_replaced_and_does_not_know_it_acknowledges_nothing(program, connect, monkeypatch):
    program("redis-server")
    monkeypatch.setattr("gateway.store.redis_discovery.Sentinels.max_age", math.inf)
    with Rig() as rig:
        fleet = Sentinel(rig, NEVER, sentinels=1)
        store = RedisStore(connect(fleet.url), Table("parcels"))
        await store.swap("before", None, Row(b"a"))
        fleet.ask(fleet.sentinels[0], "SENTINEL", "FAILOVER", "shop")
        fleet.await_promotion()
        await retried(lambda: store.swap("after", None, Row(b"b")))
        fleet.kill_primary()
        assert [await retried(lambda key=key: store.get(key)) for key in ("before", "after")] == [b"a", b"b"]


async def test_writes_resume_without_a_replica_that_has_gone_silent(sentinel, connect, monkeypatch, caplog):
    monkeypatch.setattr("gateway.store.redis_replicas.GONE_AFTER", 2)
    client = connect(sentinel.url)
    await retried(lambda: client.command("INCR", "gateway:n", is_durable=True))
    sentinel.replica.process.suspend()
    try:
        await retried(lambda: client.command("INCR", "gateway:n", is_durable=True))
    finally:
        sentinel.replica.process.resume()
    assert "lost its replica" in caplog.text

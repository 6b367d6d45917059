import asyncio
import math
import os
import signal
import subprocess
import sys

import pytest

from gateway.features.cache import purge_log
from gateway.features.cache.purge_log import PurgeLog
from gateway.features.cache.purges import CURRENT, IN_DOUBT, PURGED, lenient, next_moment
from gateway.store.redis import Redis, RedisDown
from tests.features.cache.shop import BESIDE, BY_PATH, ROUTES, TAGGED, Shop, version, written
from tests.wire import eventually, reply

pytestmark = pytest.mark.anyio


@pytest.fixture
async def shop(upstream):
    return await Shop().start(upstream)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy test machine must not pass for a slow Redis."""
    monkeypatch.setattr("gateway.features.cache.shared.READ_TIMEOUT", 5)
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 1)


@pytest.fixture
def brisk(monkeypatch):
    for name, seconds in {"LEASE": 0.4, "ROUND": 0.05, "PATIENCE": 0.6, "SETTLING": 0, "GONE_AFTER": 0.3}.items():
        monkeypatch.setattr(purge_log, name, seconds)
    monkeypatch.setattr("gateway.store.redis.RETRY_INTERVAL", 0.05)


@pytest.fixture
async def client(redis):
    yield (client := Redis(redis.url))
    await client.close()


@pytest.fixture
async def replica(client, brisk):
    """Starts a replica's log of purges. Its link to Redis can be cut."""
    started = []

    class Link:
        is_cut = False

        async def command(self, *arguments, **options):
            if self.is_cut:
                raise RedisDown
            return await client.command(*arguments, **options)

    async def start():
        started.append(log := PurgeLog(link := Link()))
        log.link = link
        await log.start()
        return log

    yield start
    for each in started:
        await each.stop(0)


def standing(log, stamp):
    return log.standing(stamp, stamp.slots, next_moment())


async def entries(client):
    return [await client.command("HVALS", f"gateway:{{cache:{part}}}:entries") for part in range(16)]


async def test_one_miss_serves_all_replicas_until_it_is_purged(redis, serve, shop):
    one, other = await serve(shop.file(redis)), await serve(shop.file(redis, top="admin: {listen: 127.0.0.1:0}"))
    for expected in (0, 1):
        assert [await version(one, f"{prefix}/1") for prefix in TAGGED] == [expected] * 5
        await written(one)
        reads = shop.reads
        assert [await version(other, f"{prefix}/1") for prefix in TAGGED * 2] == [expected] * 10
        assert shop.reads == reads
        assert "gateway-purge" not in await other.get("/products/1", "PUT")
    metrics = (await other.admin("/metrics")).text
    assert 'gateway_cache_redis_hits_total{route="GET /products/{id}",step="",worker="0"} 2' in metrics
    assert 'gateway_cache_purges_total{result="delivered",route="PUT /products/{id}",worker="0"} 2' in metrics
    assert 'gateway_cache_undelivered_purges{worker="0"} 0' in metrics


async def test_a_deploy_starts_warm_unless_it_changes_the_route_or_its_upstream(redis, serve, shop):
    first = await serve(shop.file(redis))
    await version(first, "/products/1")
    await first.stop()
    await version(await serve(shop.file(redis, ROUTES.replace("/plain", "/other"))), "/products/1")
    assert shop.reads == 1
    await version(await serve(shop.file(redis, ROUTES.replace("stale_if_error: 1h", "per_user: true"))), "/products/1")
    await version(await serve(shop.file(redis).replace("retry: false", "headers: {X-Key: other}")), "/products/1")
    assert shop.reads == 3


def test_a_fingerprint_is_the_same_in_every_process_and_follows_secrets_and_code(tmp_path):
    (tmp_path / "g.yaml").write_text(
        "version: 1\nupstreams: {a: {urls: [http://a.test, http://b.test, http://c.test], headers: {X-Key: '${KEY}'}}}\n"
        "routes: [{path: /, cache: {ttl: 1s}, request: {query: {type: object}}, compose: {a: {python: 'own:step'}}}]"
    )
    (tmp_path / "own.py").write_text("import near\nasync def step(): return near.X")
    (tmp_path / "near.py").write_text("X = 1")
    program = f"""
import os, pathlib
from gateway.config import load_config
from gateway.features.cache.fingerprint import fingerprint
folder = pathlib.Path({str(tmp_path)!r})
for key, text in (("a", "X = 1"), ("b", "X = 1"), ("b", "X = 22")):
    os.environ["KEY"] = key
    (folder / "near.py").write_text(text)
    config = load_config(folder / "g.yaml")
    print(fingerprint(config.routes[0], config.upstreams["a"].data_source))
"""

    def run(seed):
        return subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()

    runs = list(map(run, "12"))  # in turn, since both rewrite one file
    assert runs[0] == runs[1] and len(set(runs[0])) == 3


async def test_a_steps_stale_has_what_another_replica_fetched(redis, serve, shop):
    routes = "- {path: /, compose: {a: {upstream: shop, path: /products/1, stale: 1h, cache: {ttl: 1h}}}}"
    one, other = await serve(shop.file(redis, routes)), await serve(shop.file(redis, routes))
    await version(one, "/")
    await written(one)
    await version(other, "/")
    assert shop.reads == 1
    await other.reload(shop.file(redis, routes.replace("ttl: 1h", "ttl: 1ms")))
    await asyncio.sleep(0.005)
    shop.status["GET"] = 500
    assert "source=stale" in (await other.get("/"))["gateway-degraded"]


async def test_a_private_response_is_sealed_in_redis_and_reaches_only_its_caller(redis, serve, upstream, client):
    async def echo(request, peer):
        return reply(200, b"for " + request["authorization"].encode())

    up = await upstream(echo)
    text = f"redis: '{redis.url}'\nupstreams: {{up: {{urls: {up.url}}}}}\n"
    text += "routes: [{path: /, methods: GET, proxy: {upstream: up}, cache: {ttl: 1h, per_user: true}}]"
    one, other = await serve(text), await serve(text)
    await one.get("/", "GET", b"Authorization: secret-of-ann")
    await written(one)
    stored = repr([await entries(client), await client.command("KEYS", "*")])
    assert "cache:" in stored and "secret-of-ann" not in stored
    for name in (b"secret-of-ann", b"secret-of-bob"):
        assert (await other.get("/", "GET", b"Authorization: " + name)).body == b"for " + name
    assert len(up.requests) == 2


@pytest.mark.parametrize(("top", "maxmemory"), [("limits: {shared_cache: 1MiB}", 0), ("", 4 * 2**20)])
async def test_the_cache_stays_within_its_share_of_redis(redis, serve, upstream, client, top, maxmemory):
    await client.command("CONFIG", "SET", "maxmemory", maxmemory)
    up = await upstream(reply(200, bytes(20_000)))
    text = f"{top}\nredis: '{redis.url}'\nupstreams: {{up: {{urls: {up.url}}}}}\n"
    gateway = await serve(text + "routes: [{path: /**, methods: GET, proxy: {upstream: up}, cache: {ttl: 1h}}]")
    for number in range(120):
        await gateway.get(f"/{number}")
    await written(gateway)
    assert 2**18 < sum(len(value) for part in await entries(client) for value in part) <= 2**20


async def test_the_cache_can_have_a_redis_of_its_own(redis, serve, shop, dead_url):
    top = f"cache_redis: '{redis.url}'\nredis: {dead_url.replace('http', 'redis')}"
    one, other = await serve(shop.file(top=top)), await serve(shop.file(top=top))
    await version(one, "/products/1")
    await written(one)
    await version(other, "/products/1")
    assert shop.reads == 1


async def test_without_redis_only_what_no_write_reaches_is_served_as_fresh(redis, serve, shop, brisk, monkeypatch):
    routes = ROUTES + BESIDE
    one, other = await serve(shop.file(redis, routes)), await serve(shop.file(redis, routes))
    prefixes = (*TAGGED, "/beside", "/plain")
    for prefix in prefixes:
        await version(other, f"{prefix}/1")
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 0.1)
    monkeypatch.setattr("gateway.store.redis_pool.SILENCE", 0.1)
    redis.process.send_signal(signal.SIGSTOP)
    answer = await one.get("/products/1", "PUT")
    assert (answer.status, answer["gateway-purge"]) == (200, "deferred")
    assert [await version(other, f"{prefix}/1") for prefix in prefixes] == [1, 1, 1, 1, 1, 1, 0]
    shop.status["GET"] = 500
    for prefix in ("/products", "/step"):
        assert "source=stale" in (await other.get(f"{prefix}/1"))["gateway-degraded"]
    redis.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("prefix", ["/by-path", "/step"])
async def test_without_redis_requests_share_a_call_that_began_after_they_came(redis, serve, shop, brisk, prefix):
    redis.kill()
    gateway, release = await serve(shop.file(redis, ROUTES + BY_PATH)), asyncio.Event()
    shop.delay = release.wait
    first = asyncio.create_task(version(gateway, f"{prefix}/1"))
    await eventually(lambda: shop.reads == 1)
    shop.versions["1"] = 1  # through another replica
    rest = asyncio.gather(*(version(gateway, f"{prefix}/1") for _ in range(10)))
    await eventually(lambda: len(gateway.worker.listener.server_state.tasks) == 11)
    release.set()
    assert (await first, await rest, shop.reads) == (0, [1] * 10, 2)


async def test_a_purge_waits_out_the_lease_of_a_replica_that_does_not_answer(replica):
    writer, reader = await replica(), await replica()
    await writer.purge([9])
    stamp = reader.stamp((7,))
    await reader._tasks.stop()
    await reader._sync()
    assert standing(reader, stamp) is CURRENT
    assert await writer.purge([7])
    assert standing(reader, stamp) is IN_DOUBT


async def test_no_replica_serves_what_one_that_is_cut_off_has_purged(replica, monkeypatch):
    monkeypatch.setattr(purge_log, "GONE_AFTER", 3600)
    writer, reader = await replica(), await replica()
    stamp, other = reader.stamp((7,)), reader.stamp((6,))
    await eventually(lambda: standing(reader, stamp) is CURRENT)
    writer.link.is_cut = True
    assert not await writer.purge([7])
    assert standing(reader, stamp) is IN_DOUBT
    await reader._sync()
    assert standing(reader, stamp) is IN_DOUBT
    writer.link.is_cut = False
    await eventually(lambda: (standing(reader, stamp), standing(reader, other)) == (PURGED, CURRENT))


async def test_a_replica_that_says_that_it_leaves_costs_the_others_no_entry(replica, monkeypatch):
    monkeypatch.setattr(purge_log, "GONE_AFTER", 3600)
    leaving, reader = await replica(), await replica()
    stamp = reader.stamp((7,))
    await leaving.stop(0)
    await asyncio.sleep(purge_log.PATIENCE)
    await eventually(lambda: standing(reader, stamp) is CURRENT)


async def test_a_purge_is_delivered_at_once_if_redis_has_just_come_back(replica):
    log = await replica()
    await log._tasks.stop()
    log._down_since = -math.inf
    assert await log.purge([7]) and not log.undelivered


@pytest.mark.parametrize(("slots", "of_others"), [([7], CURRENT), (range(7, 5000), IN_DOUBT)])
async def test_a_purge_that_could_not_be_delivered_is_delivered_later(replica, monkeypatch, slots, of_others):
    monkeypatch.setattr(purge_log, "GONE_AFTER", 60)
    writer, reader = await replica(), await replica()
    stamp, other = reader.stamp((7,)), reader.stamp((6,))
    writer.link.is_cut = True
    assert not await writer.purge(slots) and writer.undelivered == 1
    writer.link.is_cut = False
    await eventually(lambda: not writer.undelivered and reader.latest((7,)) and reader.is_informed())
    assert standing(reader, stamp) is not CURRENT and standing(reader, other) is of_others


@pytest.mark.parametrize(("slots", "expected"), [([8], CURRENT), ([7], PURGED), (range(7, 5000), IN_DOUBT)])
async def test_without_redis_a_replica_still_obeys_its_own_purge_of_a_location(replica, monkeypatch, slots, expected):
    monkeypatch.setattr(purge_log, "PATIENCE", 0)
    log = await replica()
    stamp = log.stamp((lenient(7),))
    log.link.is_cut = True
    assert not await log.purge(slots)
    assert standing(log, stamp) is expected


async def test_a_purge_holds_its_response_for_a_bounded_time(replica, monkeypatch):
    monkeypatch.setattr(purge_log, "MAX_WAIT", 0.01)
    log = await replica()
    async with log._syncing:  # as while a command waits behind others
        assert await log.purge([7]) is False
    await eventually(lambda: not log.undelivered)


async def test_the_purges_of_a_replica_that_died_are_not_forgotten(replica):
    writer, reader = await replica(), await replica()
    stamp = reader.stamp((7,))
    writer.link.is_cut = True
    await writer.purge([7])
    await writer.stop(0)
    await eventually(lambda: reader.is_informed() and standing(reader, stamp) is IN_DOUBT)


async def test_a_redis_that_lost_a_purge_brings_back_no_entry(redis, replica, client):
    log = await replica()
    stamp = log.stamp((7,))
    await client.command("SAVE")
    await log.purge([7])
    assert standing(log, stamp) is PURGED
    await log.stop(0)
    redis.kill()
    await redis.start()
    later = await replica()
    await eventually(later.is_informed)
    assert standing(later, stamp) is IN_DOUBT


async def test_a_replica_that_is_far_behind_doubts_what_is_older_than_its_news(replica, monkeypatch):
    writer = await replica()
    old = writer.stamp((7,))
    for slot in range(7, 12):
        await writer.purge([slot])
    new = writer.stamp((7,))
    monkeypatch.setattr(purge_log, "MAX_NEWS", 3)
    late = await replica()
    assert (standing(late, old), standing(late, new)) == (IN_DOUBT, CURRENT)

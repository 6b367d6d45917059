"""Checkouts while workers and Redis are killed, and what `idempotency` costs a request."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from statistics import median

from gateway.features.writes.journal import Journal
from gateway.features.writes.record import HELD, TABLE, WAITING
from gateway.store.redis import Redis
from gateway.store.redis_store import RedisStore
from gateway.store.sqlite_store import SqliteStore
from loadtests.load import Check, Client, Reply, failed, offer
from loadtests.rig import Rig, Server, program

SEED = 1
CARTS_PER_SECOND = 30
SECONDS = 25
MAX_SETTLING = 60
"""Seconds for the last undos, and for the records of killed workers to be taken over."""

CHECKOUT = """
    %(store)s
    store_key: the-sealing-key-of-a-load-test
    upstreams:
      orders: {urls: '%(shop)s', timeout: 1s, breaker: false, deduplicates: %(deduplicates)s}
      payments: {urls: '%(shop)s', timeout: 1s, breaker: false, deduplicates: %(deduplicates)s}
    routes:
      - path: /checkout/{cart}
        methods: POST
        deadline: 500ms
        idempotency: %(idempotency)s
        compose:
          order:
            upstream: orders
            method: POST
            path: /orders/{{ path.cart }}
            undo: {path: '/cancel/{{ steps.order.id }}'}
          charge:
            upstream: payments
            method: POST
            path: /charges/{{ path.cart }}/{{ steps.order.id }}
            undo: {path: '/refund/{{ steps.order.id }}'}
"""


def durable_redis(rig: Rig, port: int) -> Server:
    options = ("--save", "", "--appendonly", "yes", "--appendfsync", "always", "--appendfilename", f"{port}.aof")
    return rig.start(port, program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), *options)


class Checkouts:
    """Two replicas with two workers each, their store, the shop, and its customers."""

    def __init__(self, rig: Rig, store: str, *, deduplicates: bool = False, idempotency: bool = True) -> None:
        self._rig = rig
        self._redis = durable_redis(rig, rig.port()) if store == "Redis" else None
        self._shop = rig.service("loadtests.shop", "deduplicating" if deduplicates else "app")
        setting = f"redis: redis://127.0.0.1:{self._redis.port}" if self._redis else "store: writes.db"
        values = {"store": setting, "shop": self._shop.url, "idempotency": idempotency, "deduplicates": deduplicates}
        text = CHECKOUT % values
        self._replicas = [rig.gateway(text, "--workers", "2", module="loadtests.short_lease") for _ in range(2)]
        self._clients = [Client(replica) for replica in self._replicas]
        self._carts = itertools.count()
        self.events: Counter[str] = Counter()

    async def run(self, seconds: float) -> None:
        await asyncio.gather(offer(self._customer, CARTS_PER_SECOND, seconds), self._break_things(seconds))
        for client in self._clients:
            client.close()

    async def _customer(self) -> Reply:
        """Tries up to six times, on either replica. It often leaves early, and sometimes repeats a success."""
        cart = next(self._carts)
        rng, reply = random.Random(f"{SEED} {cart}"), Reply(0, 0)
        for _ in range(6):
            with suppress(TimeoutError):
                async with asyncio.timeout(rng.uniform(0, 0.08) if rng.random() < 0.3 else 5):
                    key = f"Idempotency-Key: {cart}"
                    reply = await rng.choice(self._clients).send(f"/checkout/{cart}", "POST", key, body=b"")
                self.events["replays"] += b"idempotent-replayed" in reply.head
                if reply.status == 200 and rng.random() < 0.7:
                    break
            await asyncio.sleep(rng.uniform(0, 0.6))
        return reply

    async def _break_things(self, seconds: float) -> None:
        rng = random.Random(SEED)
        for number in range(int(seconds / 2.5)):
            await asyncio.sleep(rng.uniform(1.5, 3))
            if number % 4 == 1 and self._redis:
                self._redis.process.kill()
                await asyncio.to_thread(self._redis.stop)
                await asyncio.sleep(rng.uniform(0, 0.5))
                self._redis = await asyncio.to_thread(durable_redis, self._rig, self._redis.port)
                self.events["restarts"] += 1
            else:
                children = self._replicas[number % 2].process.children()
                alive = (child for child in children if child.status() != "zombie")
                rng.choice([child for child in alive if "--multiprocessing-fork" in child.cmdline()]).kill()
                self.events["kills"] += 1

    async def books(self) -> tuple[list[dict[str, object]], int]:
        """The shop's orders, and the number of carts that have more than one charge that was not refunded."""
        client = Client(self._shop)
        books = json.loads((await client.send("/books")).body)
        client.close()
        return books["orders"], sum(count > 1 for count in books["charges"].values())

    async def settle(self) -> tuple[dict[str, str], int]:
        """Wait for the records to end. Returns each doubt's cause by its request, and how many have not ended."""
        redis = Redis(f"redis://127.0.0.1:{self._redis.port}") if self._redis else None
        store = RedisStore(redis, TABLE) if redis else SqliteStore(self._rig.folder / "writes.db")
        try:
            for _ in range(MAX_SETTLING):
                await asyncio.sleep(1)
                if not (unfinished := sum([await store.count(index) for index in (HELD, WAITING, HELD)])):
                    break
            doubts = await Journal(store, print, print).in_doubt()
            return {record.request_id: record.cause for record in doubts}, unfinished
        finally:
            await (redis or store).close()

    def errors(self) -> int:
        return sum(replica.log.read_text().count("Traceback") for replica in self._replicas)


async def _chaos(rig: Rig, store: str, *, deduplicates: bool) -> AsyncIterator[Check]:
    system = Checkouts(rig, store, deduplicates=deduplicates)
    await system.run(SECONDS)
    (doubts, unfinished), (orders, twice), events = await system.settle(), await system.books(), system.events
    faults = f"{events['kills']} workers" + (f" and {events['restarts']} Redis servers" if events["restarts"] else "")
    measure = f"{store}, {'a deduplicating' if deduplicates else 'a plain'} shop, {faults} killed: keys charged twice"
    figure = f"{twice} of {len({order['cart'] for order in orders})}, with {events['replays']} replays"
    yield Check(measure, figure, "none", not twice and events["replays"] > 0)

    def fate(order: dict[str, object]) -> str:
        if order["request_id"] in doubts:
            return "in doubt"
        return "lost" if order["paid"] == order["cancelled"] else "kept" if order["paid"] else "undone"

    fates = Counter(map(fate, orders))
    figure = ", ".join(f"{fates[name]} {name}" for name in ("kept", "undone", "in doubt", "lost"))
    causes = ", ".join(f"{count} {cause}" for cause, count in Counter(doubts.values()).most_common())
    figure += f"; listed as {causes}" if causes else ""
    passed = not fates["lost"] and fates["kept"] > len(orders) / 2 and not (deduplicates and doubts)
    target = "none lost or in doubt" if deduplicates else "none lost"
    yield Check(f"What became of its {len(orders)} orders", figure, target, passed)
    errors = system.errors()
    yield Check("Its unfinished records, and exceptions", f"{unfinished}, {errors}", "none", not (unfinished or errors))


async def _chaos_with_each_shop(store: str) -> AsyncIterator[Check]:
    for deduplicates in (True, False):
        with Rig() as rig:
            async for check in _chaos(rig, store, deduplicates=deduplicates):
                yield check


async def checkout_chaos_sqlite(rig: Rig) -> AsyncIterator[Check]:
    async for check in _chaos_with_each_shop("SQLite"):
        yield check


async def checkout_chaos(rig: Rig) -> AsyncIterator[Check]:
    async for check in _chaos_with_each_shop("Redis"):
        yield check
    control = Checkouts(rig, "Redis", idempotency=False)
    await control.run(5)
    orders, twice = await control.books()
    figure = f"{twice} of {len({order['cart'] for order in orders})}"
    yield Check("Keys charged twice in 5 s with a plain shop, without `idempotency`", figure, "some", twice > 0)


async def _closed_loop(gateway: Server, target: str, connections: int, seconds: float) -> list[Reply]:
    client, replies, ends = Client(gateway), [], time.monotonic() + seconds

    async def connection() -> None:
        while time.monotonic() < ends:
            replies.append(await client.send(target, "POST", f"Idempotency-Key: {random.getrandbits(96)}", body=b"{}"))

    await asyncio.gather(*(connection() for _ in range(connections)))
    client.close()
    return replies


async def idempotency_cost(rig: Rig) -> AsyncIterator[Check]:
    routes = f"""
upstreams: {{up: {{urls: '{rig.service().url}'}}}}
routes: [{{path: /on, proxy: {{upstream: up}}, idempotency: true}}, {{path: /off, proxy: {{upstream: up}}}}]
"""
    stores = {"SQLite": "", "Redis": f"redis: redis://127.0.0.1:{durable_redis(rig, rig.port()).port}"}
    for name, setting in stores.items():
        gateway, latency, rate, errors = rig.gateway(setting + routes), {}, {}, 0
        await _closed_loop(gateway, "/on", 20, 0.3)
        for target in ("/on", "/off"):
            alone, together = await _closed_loop(gateway, target, 1, 1.5), await _closed_loop(gateway, target, 20, 2)
            latency[target], rate[target] = 1000 * median(reply.seconds for reply in alone), len(together) / 2
            errors += failed(alone + together)
        figure = f"{latency['/on']:.2f} ms; {latency['/off']:.2f} without"
        yield Check(f"Median time of a proxied POST with `idempotency` on {name}", figure)
        figure = f"{rate['/on']:,.0f} a second; {rate['/off']:,.0f} without"
        yield Check("Its rate on one worker, with 20 connections", figure, "no failures", not errors)
        gateway.stop()

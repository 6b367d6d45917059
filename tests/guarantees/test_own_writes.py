"""Once a write's response has left, no replica serves what it purged without saying that it is stale."""

import asyncio
import json
import random
from collections import Counter

import pytest

from gateway.features.cache import purge_log
from gateway.store.redis import Redis
from tests.features.cache.shop import BY_PATH, ROUTES, TAGGED, Shop

pytestmark = pytest.mark.anyio

MISHAPS = [("FLUSHALL",), ("CLIENT", "KILL", "TYPE", "normal"), ("CLIENT", "PAUSE", 400)]


@pytest.mark.parametrize(("seed", "mishap"), list(enumerate([None, *MISHAPS])))
async def test_every_replica_reads_every_answered_write(redis, serve, upstream, monkeypatch, seed, mishap):
    for name, seconds in {"LEASE": 0.3, "ROUND": 0.05, "PATIENCE": 0.45, "SETTLING": 0.2}.items():
        monkeypatch.setattr(purge_log, name, seconds)
    monkeypatch.setattr("gateway.store.redis.RETRY_INTERVAL", 0.1)
    draw, shop, operator = random.Random(seed), await Shop().start(upstream), Redis(redis.url)
    delays = random.Random(seed)
    shop.delay = lambda: asyncio.sleep(delays.choice([0, 0, 0.002, 0.02]))
    replicas = [await serve(shop.file(redis, ROUTES + BY_PATH)) for _ in range(2)]
    answered, hits = Counter(), 0

    async def write(gateway, prefix, id):
        answer = await gateway.get(f"{prefix}/{id}", "PUT")
        answered[id] = max(answered[id], json.loads(answer.body)["version"])

    async def read(gateway, prefix, id):
        nonlocal hits
        least = answered[id]
        answer = await gateway.get(f"{prefix}/{id}?page={least % 2}")
        hits += "cache-status" in answer and answer["cache-status"].endswith("hit")
        assert json.loads(answer.body)["version"] >= least, (prefix, id)

    async def user(draw, is_unlucky):
        for turn in range(12):
            if is_unlucky and mishap and turn == 6:
                await operator.command(*mishap)
            id = draw.choice("12p")
            if draw.random() < 0.4:
                await write(draw.choice(replicas), "/by-path" if id == "p" else "/products", id)
            for _ in range(5):
                await read(draw.choice(replicas), "/by-path" if id == "p" else draw.choice(TAGGED), id)

    try:
        await asyncio.gather(*(user(random.Random(draw.random()), number == 0) for number in range(4)))
    finally:
        await operator.close()
    assert answered.total() > 5 and (mishap or hits > 0)

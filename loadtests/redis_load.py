"""What one process asks of Redis while it is idle, and for each kind of request, as Redis's INFO counts it."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import cast

import httpx
from redis import Redis

from loadtests.bench import peers
from loadtests.bench.logins import Provider
from loadtests.load import Check, Client
from loadtests.rig import Rig
from loadtests.writes import durable_redis

REQUESTS = 500
IDLE_SECONDS = 10

ROUTES = """
    redis: redis://127.0.0.1:%(redis)d
    login: {issuer: '%(issuer)s', client_id: shop, client_secret: unused, url: 'http://127.0.0.1:%(port)d'}
    upstreams:
      up: {urls: '%(up)s'}
    routes:
      - {path: /plain, proxy: {upstream: up}}
      - {path: /limited, proxy: {upstream: up}, rate_limit: {limit: 100000, per: 1s}}
      - {path: /login, proxy: {upstream: up}, auth: {login: true}}
      - {path: '/cached/{n}', proxy: {upstream: up}, cache: {ttl: 10m}}
      - {path: /keyed, methods: POST, proxy: {upstream: up}, idempotency: true}
      - path: /checkout
        methods: POST
        idempotency: true
        compose:
          order: {upstream: up, method: POST, path: /order, undo: {path: /cancel}}
          charge: {upstream: up, method: POST, path: /charge, needs: order, undo: {path: /refund}}
"""


class Meter:
    """Commands are counted by name, with those that a script runs."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._idle: dict[str, float] = {}

    def _read(self) -> dict[str, float]:
        info = self._redis.info("all")
        totals = {name: value["calls"] for name, value in info.items() if name.startswith("cmdstat_")}
        del totals["cmdstat_info"]
        return totals | {
            "bytes": info["total_net_input_bytes"] + info["total_net_output_bytes"],
            "cpu": info["used_cpu_sys"] + info["used_cpu_user"],
            "memory": info["used_memory_dataset"],
            "seconds": time.monotonic(),
        }

    async def _during(self, work: Awaitable[object]) -> dict[str, float]:
        self._redis.info()
        first, before = self._read(), self._read()
        await work
        used = {name: value - before.get(name, 0) for name, value in self._read().items()}
        return used | {"bytes": used["bytes"] - (before["bytes"] - first["bytes"])}  # less INFO's own answer

    async def idle(self) -> str:
        used = await self._during(asyncio.sleep(IDLE_SECONDS))
        self._idle = {name: value / used["seconds"] for name, value in used.items()} | {"memory": 0}
        return _figure(self._idle)

    async def each(self, send: Callable[[int], Awaitable[int]]) -> tuple[str, bool]:
        """For one request, less the idle load, and whether all were answered with 200."""
        statuses = Counter([await send(REQUESTS)])  # it may open a connection or load a script

        async def one_by_one() -> None:
            statuses.update([await send(number) for number in range(REQUESTS)])

        used = await self._during(one_by_one())
        net = {name: (value - self._idle.get(name, 0) * used["seconds"]) / REQUESTS for name, value in used.items()}
        return _figure(net), set(statuses) == {200}


def _figure(used: dict[str, float]) -> str:
    calls = {name[8:]: value for name, value in used.items() if name.startswith("cmdstat_") and value >= 0.05}
    names = ", ".join(f"{count:.1f} {name.upper()}" for name, count in sorted(calls.items())) or "none"
    size, cpu, kept = (max(0, used[name]) for name in ("bytes", "cpu", "memory"))
    return f"{sum(calls.values()):.1f} commands ({names}); {size:.0f} bytes; {1e6 * cpu:.0f} µs of CPU; {kept:.0f} kept"


async def redis_load(rig: Rig) -> AsyncIterator[Check]:
    store, provider, port = durable_redis(rig, rig.port()), Provider(rig, peers.upstream(rig)), rig.port()
    text = ROUTES % {"redis": store.port, "issuer": provider.issuer, "port": port, "up": rig.service().url}
    gateway = rig.gateway(text, port=port)
    redis = rig.enter_context(Redis("127.0.0.1", store.port))
    meter, client, cookie = Meter(redis), Client(gateway), f"Cookie: {provider.log_in(gateway)}"
    rig.callback(client.close)
    admin = rig.enter_context(httpx.Client(base_url=gateway.admin_url, trust_env=False))

    async def get(path: str, number: int) -> int:
        return (await client.send(path.format(number), "GET", *[cookie] * (path == "/login"))).status

    async def post(path: str, number: int) -> int:
        return (await client.send(path.format(number), "POST", f"Idempotency-Key: {number}", body=b"{}")).status

    async def scrape(number: int) -> int:
        return admin.get("/metrics").status_code

    kinds: dict[str, Callable[[int], Awaitable[int]]] = {
        "A proxied request": partial(get, "/plain"),
        "With `rate_limit`": partial(get, "/limited"),
        "With a login": partial(get, "/login"),
        "A miss in the cache, of 1 KB": partial(get, "/cached/{}?json=1000"),
        "A hit in memory": partial(get, "/cached/{}?json=1000"),
        "A write with `idempotency`": partial(post, "/keyed"),
        "Its replay": partial(post, "/keyed"),
        "Two writes with `undo`": partial(post, "/checkout"),
        "A scrape of `/metrics`": scrape,
    }
    await asyncio.sleep(6)  # the first sweeps do less
    yield Check("Redis's work for an idle process, each second", await meter.idle())
    for name, send in kinds.items():
        figure, is_served = await meter.each(send)
        yield Check(name, figure, "no failures", is_served)
    yield Check("An idle process that has served all those, each second", await meter.idle())
    yield Check("Its connections", str(len(cast(list[object], redis.client_list())) - 1))

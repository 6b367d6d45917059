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
from loadtests.rig import Rig, Server
from loadtests.writes import durable_redis

Send = Callable[[int], Awaitable[int]]
"""Sends the request of that number, and returns its status."""

CACHED = "/cached/{}?json=1000"
REQUESTS = 500
IDLE_SECONDS = 10
WARM_UP = 6
"""Seconds, since the first sweeps of the store do less."""

ROUTES = """
    redis: redis://127.0.0.1:%(redis)d
    login: {issuer: '%(issuer)s', client_id: shop, client_secret: unused, url: 'http://127.0.0.1:%(port)d'}
    upstreams:
      up: {urls: '%(up)s'}
    routes:
      - {path: /plain, proxy: {upstream: up}}
      - {path: /limited, proxy: {upstream: up}, rate_limit: {limit: 100000, per: 1s}}
      - {path: /login, proxy: {upstream: up}, auth: {login: true}}
      - {path: '/cached/{n}', methods: GET, proxy: {upstream: up}, cache: {ttl: 10m, tags: ['{{ path.n }}']}}
      - {path: '/cached/{n}', methods: POST, proxy: {upstream: up}, purge: '{{ path.n }}'}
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
        redis.info()  # it is listed only once it has been called

    def _read(self) -> dict[str, float]:
        info = self._redis.info("all")
        totals = {name: value["calls"] for name, value in info.items() if name.startswith("cmdstat_")}
        return totals | {
            "bytes": info["total_net_input_bytes"] + info["total_net_output_bytes"],
            "cpu": info["used_cpu_sys"] + info["used_cpu_user"],
            "memory": info["used_memory_dataset"],
            "seconds": time.monotonic(),
        }

    async def _during(self, work: Awaitable[object]) -> dict[str, float]:
        first, before = self._read(), self._read()
        await work
        used = {name: value - before.get(name, 0) for name, value in self._read().items()}
        used["cmdstat_info"] -= 1  # the meter's own
        used["bytes"] -= before["bytes"] - first["bytes"]
        return used

    async def idle(self) -> str:
        await asyncio.sleep(WARM_UP)
        used = await self._during(asyncio.sleep(IDLE_SECONDS))
        self._idle = {name: value / used["seconds"] for name, value in used.items()} | {"memory": 0}
        return _figure(self._idle)

    async def each(self, measure: str, send: Send) -> Check:
        """For one request, less the idle load."""
        statuses = Counter([await send(REQUESTS)])  # it may open a connection or load a script

        async def one_by_one() -> None:
            statuses.update([await send(number) for number in range(REQUESTS)])

        used = await self._during(one_by_one())
        net = {name: (value - self._idle.get(name, 0) * used["seconds"]) / REQUESTS for name, value in used.items()}
        return Check(measure, _figure(net), "no failures", set(statuses) == {200})


def _figure(used: dict[str, float]) -> str:
    calls = {name[8:]: value for name, value in used.items() if name.startswith("cmdstat_") and value >= 0.05}
    names = ", ".join(f"{count:.1f} {name.upper()}" for name, count in sorted(calls.items())) or "none"
    size, cpu, kept = (max(0, used[name]) for name in ("bytes", "cpu", "memory"))
    return f"{sum(calls.values()):.1f} commands ({names}); {size:.0f} bytes; {1e6 * cpu:.0f} µs of CPU; {kept:.0f} kept"


def _requests(rig: Rig, gateway: Server, method: str, target: str, *headers: str) -> Send:
    client, body = Client(gateway), None if method == "GET" else b"{}"
    rig.callback(client.close)

    async def send(number: int) -> int:
        key = () if body is None else (f"Idempotency-Key: {number}",)
        return (await client.send(target.format(number), method, *headers, *key, body=body)).status

    return send


async def redis_load(rig: Rig) -> AsyncIterator[Check]:
    store, provider, port = durable_redis(rig, rig.port()), Provider(rig, peers.upstream(rig)), rig.port()
    text = ROUTES % {"redis": store.port, "issuer": provider.issuer, "port": port, "up": rig.service().url}
    gateway, redis = rig.gateway(text, port=port), rig.enter_context(Redis("127.0.0.1", store.port))
    meter, first = Meter(redis), partial(_requests, rig, gateway)
    admin = rig.enter_context(httpx.Client(base_url=gateway.admin_url, trust_env=False))

    async def scrape(number: int) -> int:
        return admin.get("/metrics").status_code

    yield Check("Redis's work for an idle process, each second", await meter.idle())
    for name, send in {
        "A proxied request": first("GET", "/plain"),
        "With `rate_limit`": first("GET", "/limited"),
        "With a login": first("GET", "/login", f"Cookie: {provider.log_in(gateway)}"),
        "A write with `idempotency`": first("POST", "/keyed"),
        "Its replay": first("POST", "/keyed"),
        "Two writes with `undo`": first("POST", "/checkout"),
        "A purge, with one process": first("POST", "/cached/{}"),
        "A miss in the cache": first("GET", CACHED),
        "A hit in memory": first("GET", CACHED),
        "A scrape of `/metrics`": scrape,
    }.items():
        yield await meter.each(name, send)
    yield Check("An idle process that has served all those, each second", await meter.idle())
    yield Check("Its connections", str(len(cast(list[object], redis.client_list())) - 1))

    other = rig.gateway(text)
    yield Check("Two idle processes, each second", await meter.idle())
    yield await meter.each("A hit in Redis", _requests(rig, other, "GET", CACHED))
    hits = other.metric("gateway_cache_redis_hits_total")
    yield Check("Those that were hits", f"{hits:.0f} of {REQUESTS + 1}", "all", hits > REQUESTS)
    yield await meter.each("A purge, with two processes", first("POST", "/cached/{}"))

"""Every byte that a request holds is bounded."""

import asyncio
import gzip
import json
import tracemalloc

import pytest

from tests.virtual import Service, Simulated, load, virtual
from tests.wire import eventually, reply, request

PART = json.dumps({"text": "x" * 100_000}).encode()
THOUSAND = f"each: '{{{{ `{[1] * 1000}` }}}}', into: all"


def limited(limits, steps, route="", **services):
    return Simulated(f"limits: {{{limits}}}\nroutes: [{{path: /, compose: {{{steps}}}, {route}}}]", **services)


@pytest.mark.parametrize(
    ("step", "body"),
    [(THOUSAND, PART), (THOUSAND + ", batch: {param: ids}", b'{"1": %b}' % PART), (THOUSAND + ", pick: text", PART)],
    ids=["each", "batch", "pick"],
)
@virtual
async def test_a_response_past_its_limit_is_refused_before_it_is_built(step, body):
    gateway = limited("", f"a: {{upstream: a, path: /, {step}}}", a=Service(body))
    tracemalloc.start()
    response = await gateway.get()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert response.status == 502
    assert "larger than 67108864 bytes" in response.json()["detail"]
    assert peak < 5_000_000


@pytest.mark.parametrize(("limit", "status"), [("100011B", 200), ("100010B", 502)])
@virtual
async def test_the_response_limit_is_exact(limit, status):
    assert (await limited(f"response: {limit}", "a: {upstream: a, path: /}", a=Service(PART)).get()).status == status


TWO = "a: {upstream: a, path: /}, b: {upstream: b, path: /}"


@pytest.mark.parametrize(
    "service", [Service(PART), Service(gzip.compress(PART), headers=[(b"content-encoding", b"gzip")])]
)
@virtual
async def test_requests_past_the_buffers_get_503_and_no_upstream_is_blamed(service):
    gateway = limited("buffers: 350kB", TWO, a=service, b=Service({}, delay=1))
    responses = await asyncio.gather(*(gateway.get() for _ in range(40)))
    assert [response.status for response in responses] == [200] * 3 + [503] * 37
    assert responses[-1].json()["reason"] == "overloaded"
    assert responses[-1].header("retry-after") == "1"
    assert responses[-1].seconds == 0
    assert gateway.gateway.upstreams["a"].breaker.snapshot()["failures"] == 0
    assert gateway.gateway.compiled.build.kept("buffers").used == 0


@virtual
async def test_an_optional_step_with_no_room_falls_back():
    response = await limited("buffers: 50kB", "a: {upstream: a, path: /, fallback: {}}", a=Service(PART)).get()
    assert response.header("gateway-degraded") == "a;reason=overloaded;source=fallback"


@virtual
async def test_request_bodies_count_both_ways():
    step = f"a: {{upstream: a, path: /, method: POST, body: '{{{{ body }}}}', {THOUSAND}}}"
    for limit in ("50kB", "1MB"):
        gateway = limited(f"buffers: {limit}", step, "methods: POST", a=Service({}))
        assert (await gateway.get("/", "POST", body=PART)).json()["reason"] == "overloaded"


def test_the_default_limits_grow_with_the_limit_on_a_part():
    limits = load("limits: {part: 100MiB}").limits
    assert limits.response_size == 400 * 2**20
    assert limits.buffers_size == 1600 * 2**20


@pytest.mark.parametrize(("route", "statuses"), [("", [200, 503, 503]), ("cache: {ttl: 1m}", [200, 200, 200])])
async def test_a_body_counts_until_it_is_read_and_a_shared_one_counts_once(route, statuses, serve, upstream):
    body = json.dumps("x" * 25_000_000).encode()  # more than the kernel buffers for a client
    service = await upstream(reply(200, body))
    gateway = await serve(
        f"limits: {{buffers: 40MB, part: 30MB, cache: 1GB}}\nupstreams: {{up: {{urls: '{service.url}'}}}}\n"
        f"routes: [{{path: /, compose: {{a: {{upstream: up, path: /, into: a}}}}, {route}}}]"
    )
    peers = []
    for expected in statuses:
        peers.append(await gateway.connect(request()))
        assert (await peers[-1].head()).status == expected
    for peer in peers:
        peer.writer.transport.abort()
    await eventually(lambda: gateway.worker.gateway.compiled.build.kept("buffers").used == 0)

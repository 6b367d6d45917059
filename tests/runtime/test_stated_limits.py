"""Each size that the docs state is the limit itself: no smaller buffer on the way decides first."""

import pytest

from tests.wire import reply

KIB = 1024
PROXY = "proxy: {upstream: up}"
JSON = b"Content-Type: application/json"
pytestmark = pytest.mark.parametrize("excess", [0, 1])


def text(server, route, upstream="", top=""):
    return f"upstreams: {{up: {{urls: '{server.url}', {upstream}}}}}\nroutes: [{{path: /, {route}}}]\n{top}"


def json_of(size):
    return b'{"a":"' + b"x" * (size - 8) + b'"}'


@pytest.mark.parametrize(("size", "setting"), [(64 * KIB, ""), (300 * KIB, "replay_buffer: 300KiB")])
async def test_a_body_is_sent_again_up_to_replay_buffer(size, setting, excess, serve, upstream):
    server = await upstream(reply(503))
    gateway = await serve(text(server, PROXY, f"retry: {{attempts: 2, delay: 0s, {setting}}}"))
    await gateway.get("/", "PUT", body=b"x" * (size + excess))
    assert len(server.requests) == 2 - excess


async def test_a_routes_fallback_keeps_its_64_kib_beside_a_smaller_replay_buffer(excess, serve, upstream):
    server, spare = await upstream(reply(500)), await upstream(reply(200))
    gateway = await serve(
        f"upstreams: {{up: {{urls: '{server.url}', retry: {{attempts: 1, replay_buffer: 1KiB}}}}, "
        f"spare: {{urls: '{spare.url}'}}}}\nroutes: [{{path: /, {PROXY}, fallback: {{upstream: spare, methods: PUT}}}}]"
    )
    assert (await gateway.get("/", "PUT", body=b"x" * (64 * KIB + excess))).status == (500 if excess else 200)


async def test_a_write_is_replayed_up_to_1_mib(excess, serve, upstream):
    server = await upstream(reply(200, json_of(KIB * KIB + excess), JSON))
    gateway = await serve(text(server, f"methods: POST, idempotency: true, {PROXY}"))
    statuses = [(await gateway.get("/", "POST", b"Idempotency-Key: k")).status for _ in range(2)]
    assert statuses == [200, 409 if excess else 200]


async def test_an_error_rule_reads_a_body_of_up_to_256_kib(excess, serve, upstream):
    server = await upstream(reply(400, json_of(256 * KIB + excess), JSON))
    gateway = await serve(text(server, PROXY + ", errors: [{body: {read: '{{ error.body != null }}'}}]"))
    assert (await gateway.get()).json() == {"read": not excess}


async def test_a_step_reads_up_to_limits_part(excess, serve, upstream):
    server = await upstream(reply(200, json_of(300 * KIB + excess), JSON))
    gateway = await serve(text(server, "compose: {a: {upstream: up, path: /}}", top="limits: {part: 300KiB}"))
    assert (await gateway.get()).status == (502 if excess else 200)


async def test_a_response_may_take_an_eighth_of_the_cache(excess, serve, upstream):
    """Its headers count too, so this stays a little to each side."""
    server = await upstream(reply(200, json_of((126 + 3 * excess) * KIB), JSON))
    gateway = await serve(text(server, "cache: {ttl: 1m}, " + PROXY, top="limits: {cache: 1MiB}"))
    for _ in range(2):
        await gateway.get()
    assert len(server.requests) == 1 + excess


async def test_a_url_may_have_8_kib(excess, serve, upstream):
    gateway = await serve(text(await upstream(), PROXY))
    assert (await gateway.get("/?" + "x" * (8 * KIB - 2 + excess))).status == (414 if excess else 200)

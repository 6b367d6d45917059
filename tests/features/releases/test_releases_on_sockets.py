"""`split`, `mirror` and `match` with real connections."""

import asyncio
import time

import jwt
import pytest

from tests.wire import CHUNKED, chunk, eventually, hang, reply, request

pytestmark = pytest.mark.anyio

SECRET = "s" * 32
JSON_CHUNKED = CHUNKED.replace(b"\r\n\r\n", b"\r\nContent-Type: application/json\r\n\r\n")
PROXY = "{path: /**, proxy: {upstream: both}}"
STEP = "{path: /**, compose: {s: {upstream: both, path: /s, into: s}}}"


def split(a, b, both="", route=PROXY, weights="a: 1, b: 1", each=""):
    return (
        f"upstreams: {{a: {{urls: '{a.url}', {each}}}, b: {{urls: '{b.url}', {each}}},"
        f" both: {{split: {{{weights}}}, {both}}}}}\nroutes: [{route}]\n"
    )


def mirrored(real, copy, route=PROXY, mirror="", both=""):
    return (
        f"admin: {{listen: '127.0.0.1:0'}}\nupstreams: {{copy: {{urls: '{copy.url}'}},"
        f" both: {{urls: '{real.url}', mirror: {{upstream: copy, {mirror}}}, {both}}}}}\nroutes: [{route}]\n"
    )


async def mirror_results(gateway):
    async with asyncio.timeout(3):
        while True:
            lines = (await gateway.admin("/metrics")).text.splitlines()
            counted = [line for line in lines if line.startswith("gateway_mirror_calls") and not line.endswith(" 0.0")]
            if counted:
                return [line.partition('result="')[2].partition('"')[0] for line in counted]


@pytest.fixture
async def sides(upstream):
    return await upstream(reply(200, "a")), await upstream(reply(200, "b"))


async def sides_of(gateway, headers):
    return [(await gateway.get("/", "GET", header)).body for header in headers]


USERS = [b"Cookie: session=%d" % n for n in range(40)]


async def test_workers_agree_on_each_callers_side(launch, serve, sides):
    text = split(*sides, "sticky: 'cookie:session'")
    workers, single = await launch(text, "--workers", "2"), await serve(text)
    assert await sides_of(workers, USERS) == await sides_of(single, USERS)


async def test_a_reload_that_grows_a_side_takes_no_caller_from_it(serve, sides):
    gateway = await serve(split(*sides, "sticky: 'cookie:session'", weights="a: 3, b: 1"))
    before = await sides_of(gateway, USERS)
    await gateway.reload(split(*sides, "sticky: 'cookie:session'", weights="a: 1, b: 3"))
    moves = set(zip(before, await sides_of(gateway, USERS), strict=True))
    assert moves == {(b'"a"', b'"a"'), (b'"a"', b'"b"'), (b'"b"', b'"b"')}


async def test_a_claim_keeps_a_caller_on_one_side_across_tokens(serve, sides):
    route = STEP.replace("compose", f"auth: {{secret: {SECRET}}}, compose")
    gateway = await serve(split(*sides, "sticky: 'claim:sub'", route))

    def tokens(life):
        claims = ({"sub": str(n), "exp": time.time() + life} for n in range(20))
        return [b"Authorization: Bearer " + jwt.encode(each, SECRET).encode() for each in claims]

    first = await sides_of(gateway, tokens(60))
    assert len(set(first)) == 2
    assert await sides_of(gateway, tokens(90)) == first


async def test_a_chunked_upload_reaches_one_side_whole(serve, sides):
    gateway = await serve(split(*sides))
    body = b"x" * 200_000
    await gateway.send(request("/", "POST", b"Transfer-Encoding: chunked") + chunk(body) + chunk(b""))
    assert [each.body for side in sides for each in side.requests] == [body]


async def test_an_undo_goes_to_the_side_that_took_the_write_even_if_its_breaker_opened(serve, upstream):
    async def fail_second(message, peer):
        return reply(503) if message.target == "/second" else reply(200, {})

    a, b = await upstream(fail_second), await upstream(fail_second)
    steps = (
        "one: {upstream: both, method: POST, path: /first, undo: {path: /first}},"
        "two: {upstream: both, method: POST, path: /second, needs: one}"
    )
    route = f"{{path: /, methods: POST, compose: {{{steps}}}}}"
    gateway = await serve(split(a, b, route=route, each="breaker: {consecutive_failures: 1, cooldown: 100ms}"))
    await gateway.get("/", "POST", body=b"")
    await eventually(lambda: len(a.requests) + len(b.requests) == 3)
    assert sorted([each.method for each in side.requests] for side in (a, b)) == [[], ["POST", "POST", "DELETE"]]


async def test_all_pages_come_from_one_side(serve, upstream):
    def paged(name):
        async def behave(message, peer):
            link = (
                [] if "page" in message.target else [b"Link: <http://%b/s?page=2>; rel=next" % message["host"].encode()]
            )
            return reply(200, [name], *link)

        return upstream(behave)

    route = STEP.replace("into: s", "into: s, pages: {next: link}")
    gateway = await serve(split(await paged("a"), await paged("b"), route=route))
    assert {tuple((await gateway.get()).json()["s"]) for _ in range(30)} == {("a", "a"), ("b", "b")}


@pytest.mark.parametrize("route", [PROXY, STEP])
async def test_chunked_json_is_compared(serve, upstream, route):
    real = await upstream(JSON_CHUNKED + chunk(b'{"a":1,') + chunk(b'"b":2}') + chunk(b""))
    copy = await upstream(JSON_CHUNKED + chunk(b'{"b":2,"a":1}') + chunk(b""))
    gateway = await serve(mirrored(real, copy, route))
    await gateway.get()
    assert await mirror_results(gateway) == ["same"]


@pytest.mark.parametrize("policy", ["retry: {attempts: 2}", "hedge: {delay: 10ms}"])
async def test_a_call_with_two_attempts_is_copied_once(serve, upstream, policy):
    async def second_time(message, peer):
        if len(real.requests) > 1:
            return reply(200, {})
        return reply(503) if "retry" in policy else await hang(message, peer)

    real, copy = await upstream(second_time), await upstream(reply(200, {}))
    gateway = await serve(mirrored(real, copy, both=policy))
    await gateway.get()
    assert await mirror_results(gateway) == ["same"]
    assert len(copy.requests) == 1


async def test_a_proxied_write_with_a_small_body_is_copied(serve, upstream):
    real, copy = await upstream(reply(200, {})), await upstream(reply(200, {}))
    gateway = await serve(mirrored(real, copy, mirror="methods: POST"))
    await gateway.get("/", "POST", body=b"[1]")
    assert await mirror_results(gateway) == ["same"]
    assert copy.requests[0].body == b"[1]"


async def test_a_call_that_was_never_sent_is_not_copied(serve, upstream):
    real, copy = await upstream(reply(500)), await upstream(reply(200, {}))
    gateway = await serve(mirrored(real, copy, both="breaker: {consecutive_failures: 1}"))
    await gateway.get("/sent")
    await gateway.get("/rejected")
    assert await mirror_results(gateway) == ["status_differs"]
    assert [each.target for each in copy.requests] == ["/sent"]


async def test_a_match_cannot_lead_past_auth(serve, sides):
    routes = (
        f"{{path: '/a/{{x}}', auth: {{secret: {SECRET}}}, proxy: {{upstream: a}}}},"
        "{path: '/{y}/b', match: {headers: {X-Beta: '1'}}, proxy: {upstream: b}}"
    )
    gateway = await serve(split(*sides, route=routes))
    assert (await gateway.get("/a/b", "GET", b"X-Beta: 1")).status == 401
    assert (await gateway.get("/c/b", "GET", b"X-Beta: 1")).json() == "b"


async def test_a_query_value_that_is_not_ascii_matches(serve, sides):
    routes = "{path: /, proxy: {upstream: a}}, {path: /, match: {query: {city: Köln}}, proxy: {upstream: b}}"
    gateway = await serve(split(*sides, route=routes))
    assert (await gateway.get("/?city=K%C3%B6ln")).json() == "b"


async def test_a_websocket_passes_a_split_and_is_not_copied(serve, asgi, upstream):
    from websockets.asyncio.client import connect

    async def greet(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "text": "hello"})
            await receive()

    copy = await upstream()
    upstreams = f"a: {{urls: '{await asgi(greet)}'}}, copy: {{urls: '{copy.url}'}}, both: {{split: {{a: 1}}, mirror: {{upstream: copy}}}}"
    gateway = await serve(f"upstreams: {{{upstreams}}}\nroutes: [{{path: /**, proxy: {{upstream: both}}}}]")
    async with connect(gateway.url.replace("http", "ws"), proxy=None) as socket:
        assert await socket.recv() == "hello"
    assert copy.connections == 0


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("size", "is_copied"), [(65 * 1024, True), (256 * 1024, True), (256 * 1024 + 1, False)])
async def test_a_body_is_copied_up_to_the_stated_limit(size, is_copied, is_chunked, serve, sides):
    (real, copy), body = sides, b"x" * size
    gateway = await serve(mirrored(real, copy, mirror="methods: POST"))
    if is_chunked:
        await gateway.send(request("/", "POST", b"Transfer-Encoding: chunked") + chunk(body) + chunk(b""))
    else:
        await gateway.get("/", "POST", body=body)
    assert (await mirror_results(gateway) != ["dropped"]) == is_copied
    assert [each.body for each in real.requests] == [body]
    assert [each.body for each in copy.requests] == [body] * is_copied

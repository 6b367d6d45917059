import logging
from contextlib import suppress

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_websockets
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.wire import eventually, request


@pytest.fixture
async def chat():
    seen = []

    async def echo(socket):
        seen.append(socket)
        async for message in socket:
            if message == "leave":
                await socket.close(4001, "bye")
            elif message == "crash":
                socket.transport.abort()
            elif message == "large":
                await socket.send(b"x" * 2**24)
            elif message == "garble":
                await socket.send(b"\xff", text=True)
            elif message == "break off":
                socket.protocol.send_text(b"half", fin=False)
                await socket.close(4003)
            else:
                await socket.send(message)

    async def converse(socket):
        with suppress(ConnectionClosed):  # or this server would log each abnormal close
            await echo(socket)

    def guard(socket, request):
        if request.path == "/locked":
            refusal = socket.respond(401, "who are you?")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None

    def choose(socket, offered):
        return "v2" if "v2" in offered else None

    def seat(socket, request, response):
        response.headers["Set-Cookie"] = "seat=1; Path=/chat"

    hooks = {"process_request": guard, "process_response": seat, "select_subprotocol": choose}
    async with serve_websockets(converse, "127.0.0.1", 0, **hooks) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", seen
        yield server


def dial(gateway, path="/", **options):
    return connect(f"ws://127.0.0.1:{gateway.port}{path}", proxy=None, **options)


async def test_messages_subprotocol_and_headers_pass(proxy, chat):
    gateway = await proxy(chat)
    async with dial(gateway, "/a%2Fb?x=1", subprotocols=["v1", "v2"], additional_headers={"Cookie": "a=1"}) as socket:
        for message in ("olá", b"\x00\xff", "", b"", b"x" * 500_000):
            await socket.send(message)
            assert await socket.recv() == message
        assert socket.subprotocol == "v2"
        assert "x-request-id" in socket.response.headers
        assert gateway.upstream().bulkhead.snapshot()["in_flight"] == 1
        await socket.close(4002, "done")
    (theirs,) = chat.seen
    await theirs.wait_closed()
    assert (theirs.close_code, theirs.close_reason) == (4002, "done")
    assert theirs.request.path == "/a%2Fb?x=1"
    assert theirs.request.headers["cookie"] == "a=1"
    await eventually(gateway.is_idle)


@pytest.mark.parametrize(
    ("message", "code", "reason"), [("leave", 4001, "bye"), ("crash", 1014, ""), ("break off", 4003, "")]
)
async def test_the_client_sees_how_the_upstream_ended(proxy, chat, message, code, reason):
    gateway = await proxy(chat)
    async with dial(gateway) as socket:
        await socket.send(message)
        with pytest.raises(ConnectionClosed):
            await socket.recv()
        assert (socket.close_code, socket.close_reason) == (code, reason)
    await eventually(gateway.is_idle)


async def test_a_client_that_vanishes_frees_the_upstream(proxy, chat):
    gateway = await proxy(chat)
    (await dial(gateway)).transport.abort()
    await eventually(lambda: gateway.is_idle() and not chat.connections)


async def test_a_refusal_reaches_the_client(proxy, chat):
    with pytest.raises(InvalidStatus) as raised:
        await dial(await proxy(chat), "/locked")
    refusal = raised.value.response
    assert refusal.status_code == 401
    assert refusal.body == b"who are you?"
    assert refusal.headers["www-authenticate"] == "Bearer"


async def test_a_dead_upstream_is_a_problem_document(proxy, dead_url):
    with pytest.raises(InvalidStatus) as raised:
        await dial(await proxy(dead_url))
    assert raised.value.response.status_code == 502
    assert b"connect_failed" in raised.value.response.body


async def test_a_message_past_the_limit_closes_the_socket(proxy, chat):
    async with dial(await proxy(chat, top="limits: {websocket_message: 1KiB}")) as socket:
        await socket.send(b"x" * 2000)
        await socket.wait_closed()
        assert socket.close_code == 1009


HANDSHAKE = (
    b"Upgrade: websocket",
    b"Connection: Upgrade",
    b"Sec-WebSocket-Version: 13",
    b"Sec-WebSocket-Key: " + b"A" * 22 + b"==",
)


@pytest.mark.parametrize(
    ("frame", "idle"),
    [(b"\x82\xfe\xff\xff" + bytes(4 + 0xFFFF), "200ms"), ((b"\x89\xfd" + bytes(4 + 125)) * 500, "1m")],
    ids=["messages", "pings"],
)
async def test_a_client_that_sends_and_never_reads_is_cut_off(serve, chat, frame, idle):
    text = f"upstreams: {{up: {{urls: '{chat.url}'}}}}\nroutes: [{{path: /, proxy: {{upstream: up, preserve_host: true}}}}]\n"
    gateway = await serve(text + f"limits: {{body_idle: {idle}, websocket_message: 64KiB}}")
    peer = await gateway.connect(request("/", "GET", *HANDSHAKE).replace(b"front.test", b"odd..host"))
    assert (await peer.head()).status == 101
    peer.writer.transport.pause_reading()
    peer.write(frame * 300)
    await eventually(gateway.is_idle)


async def test_a_client_that_is_still_sending_a_large_message_gets_its_close_code(proxy, chat):
    gateway = await proxy(chat)
    peer = await gateway.connect(request("/", "GET", *HANDSHAKE))
    await peer.head()
    peer.write(b"\x82\xff" + (2**24).to_bytes(8) + bytes(4 + 2**24))
    await peer.writer.drain()
    assert close_code(await peer.closed()) == 1009
    await eventually(gateway.is_idle)


def masked(first_byte, payload):
    return bytes([first_byte, 0x80 | len(payload), 0, 0, 0, 0]) + payload


def close_code(data):
    assert data[0] == 0x88
    return int.from_bytes(data[2:4])


def complaints(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


CLOSE = masked(0x88, (1000).to_bytes(2))


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        (masked(0x01, b"half") + CLOSE, 1000),
        (masked(0x81, b"\xff"), 1007),
        (masked(0x01, b"a") + masked(0x80, b"\xc3"), 1007),
        (masked(0x81, b"\xff") + masked(0x81, b"\xff") + masked(0x83, b""), 1002),
        (masked(0x83, b""), 1002),
    ],
    ids=["close mid-message", "bad text", "bad text in fragments", "several faults", "unknown opcode"],
)
async def test_both_ends_get_the_close_code_and_the_log_stays_quiet(proxy, chat, caplog, frames, code):
    gateway = await proxy(chat)
    peer = await gateway.connect(request("/", "GET", *HANDSHAKE))
    await peer.head()
    peer.write(frames)
    assert close_code(await peer.closed()) == code
    await chat.seen[0].wait_closed()
    assert chat.seen[0].close_code == code
    await eventually(gateway.is_idle)
    assert complaints(caplog) == []


@pytest.mark.parametrize(("message", "code"), [("large", 1009), ("garble", 1007)])
async def test_a_bad_message_from_the_upstream_closes_the_client(proxy, chat, message, code):
    async with dial(await proxy(chat)) as socket:
        await socket.send(message)
        await socket.wait_closed()
        assert socket.close_code == code


async def test_compression_is_declined_on_both_hops(proxy, chat):
    async with dial(await proxy(chat), compression="deflate") as socket:
        assert "sec-websocket-extensions" not in socket.response.headers
        assert "sec-websocket-extensions" not in chat.seen[0].request.headers


async def test_a_handshake_under_a_prefix_is_rewritten_both_ways(serve, chat):
    gateway = await serve(f"""
        upstreams: {{up: {{urls: "{chat.url}/chat"}}}}
        routes: [{{path: /app/**, proxy: {{upstream: up, strip_prefix: true}}}}]
    """)
    async with dial(gateway, "/app?room=1") as socket:
        assert chat.seen[0].request.path == "/chat?room=1"
        assert chat.seen[0].request.headers["x-forwarded-prefix"] == "/app"
        assert socket.response.headers["set-cookie"] == "seat=1; Path=/app"

import asyncio
import gzip
import random

import pytest

from tests.wire import CHUNKED, OK, begin_with, chunk, eventually, hang, reply, request, then_close


@pytest.mark.parametrize("segment", ["a%2Fb", "a%252Fb"])
async def test_an_escaped_slash_stays_in_its_segment(serve, upstream, transport, segment):
    server = await upstream()
    gateway = await serve(f"""
        upstreams: {{up: {{urls: {server.url}, transport: {transport}}}}}
        routes:
          - {{path: "/item/{{x}}", proxy: {{upstream: up}}}}
          - {{path: "/item/{{x}}/{{y}}", respond: {{status: 202}}}}
    """)
    assert (await gateway.get(f"/item/{segment}")).status == 200
    assert server.requests[0].target == f"/item/{segment}"


async def test_the_query_arrives_as_the_same_bytes(proxy, upstream):
    server, target = await upstream(), "/x?a=1%2B2&b=x%26y&c=p+q&z=&flag&t=1&t=2&q={[|]}"
    await (await proxy(server)).get(target)
    assert server.requests[0].target == target


@pytest.mark.parametrize("method", ["GET", "DELETE", "PATCH", "OPTIONS", "PROPFIND", "QUERY", "FROBNICATE", "GETS"])
async def test_any_method_passes_with_its_body(proxy, upstream, method):
    server = await upstream()
    peer = await (await proxy(server)).connect()
    for body in (b"data", b"", None):
        peer.write(request("/", method, body=body))
        assert (await peer.answer()).body == b"ok"
    assert [(sent.method, sent.all("content-length"), sent.body) for sent in server.requests] == [
        (method, [b"4"], b"data"),
        (method, [b"0"], b""),
        (method, [], b""),
    ]


@pytest.mark.parametrize("status", [201, 299, 302, 404, 418, 500, 503, 599, 799])
async def test_any_status_passes_with_its_body(proxy, upstream, status):
    answer = await (await proxy(await upstream(reply(status, b"theirs")))).get()
    assert answer.status == status
    assert answer.body == b"theirs"


async def test_header_bytes_pass_in_order_both_ways(proxy, upstream):
    lines = [
        b"set-cookie: a=1; Expires=Wed, 21 Oct 2026 07:28:00 GMT",
        b"x-a: caf\xe9\tx",
        b"set-cookie: b=2",
        b"x-e: ",
    ]
    server = await upstream(reply(200, b"", *lines))
    answer = await (await proxy(server)).get("/", "GET", *lines)
    for message in (answer, server.requests[0]):
        assert [b": ".join(pair) for pair in message.fields if pair[0] in (b"set-cookie", b"x-a", b"x-e")] == lines


async def test_one_users_cookie_is_not_sent_for_the_next(proxy, upstream):
    server = await upstream(reply(200, b"", b"Set-Cookie: session=alice"))
    gateway = await proxy(server)
    await gateway.get(), await gateway.get()
    assert {name for name, _ in server.requests[1].fields} == {b"host", b"via", b"x-request-id"} | {
        b"x-forwarded-" + name for name in (b"for", b"host", b"port", b"proto")
    }


async def test_hop_by_hop_headers_are_dropped_both_ways(proxy, upstream):
    hops = [b"Connection: X-Hop, x-forwarded-for", b"X-Hop: 1", b"Keep-Alive: timeout=5", b"TE: trailers"]
    hops += [b"Proxy-Authorization: secret", b"Proxy-Connection: x", b"Trailer: X", b"Upgrade: x"]
    server = await upstream(reply(200, b"", *hops))
    answer = await (await proxy(server)).get("/", "GET", *hops)
    for message in (answer, server.requests[0]):
        assert not [hop for hop in hops if hop.split(b":")[0].decode().lower() in message]
    assert server.requests[0]["x-forwarded-for"] == "127.0.0.1"


async def test_a_gzip_body_keeps_its_bytes_encoding_and_length(proxy, upstream):
    packed = gzip.compress(b"text" * 1000)
    answer = await (await proxy(await upstream(reply(200, packed, b"Content-Encoding: gzip")))).get()
    assert answer.body == packed
    assert answer["content-encoding"] == "gzip"
    assert answer["content-length"] == str(len(packed))


async def test_there_is_one_date_server_request_id_and_cors_header(proxy, upstream):
    theirs = [b"Date: then", b"Server: theirs", b"Access-Control-Allow-Origin: http://x.test", b"X-Request-Id: other"]
    gateway = await proxy(await upstream(reply(200, b"", *theirs)), top="cors: true")
    answer = await gateway.get("/", "GET", b"Origin: http://a.test", b"X-Request-Id: mine")
    names = ("date", "server", "access-control-allow-origin", "x-request-id")
    assert [answer[name] for name in names] == ["then", "theirs", "*", "mine"]


@pytest.mark.parametrize(("method", "status", "length"), [("HEAD", 200, 5000), ("GET", 304, 5000), ("GET", 204, None)])
async def test_a_bodiless_answer_keeps_its_length_and_the_connection(proxy, upstream, method, status, length):
    server = await upstream(b"HTTP/1.1 %d X\r\n%b\r\n" % (status, b"Content-Length: 5000\r\n" if length else b""))
    peer = await (await proxy(server)).connect(request("/", method))
    first = await peer.head()
    assert first.status == status
    assert first.all("content-length") == ([b"5000"] if length else [])
    server.behaviour = OK
    peer.write(request())
    second = await peer.answer()
    assert second.line == b"HTTP/1.1 200 OK"
    assert second.body == b"ok"


@pytest.mark.parametrize("size", [10, 3_000_000])
@pytest.mark.parametrize("chunked", [False, True])
async def test_a_multipart_upload_arrives_as_the_same_bytes(proxy, upstream, size, chunked):
    server = await upstream()
    part = '--b\r\nContent-Disposition: form-data; name="f"; filename="履歴書.pdf"\r\n\r\n'.encode()
    body = part + random.Random(1).randbytes(size) + b"\r\n--b--\r\n"
    framed = request("/", "POST", b"Transfer-Encoding: chunked") + chunk(body) + chunk(b"")
    assert (await (await proxy(server)).send(framed if chunked else request("/", "POST", body=body))).status == 200
    assert server.requests[0].body == body


async def test_an_event_arrives_while_the_stream_stays_open(proxy, upstream):
    server = await upstream(begin_with(CHUNKED))
    peer = await (await proxy(server)).connect(request())
    assert (await peer.head()).status == 200
    next(iter(server.peers.values())).write(chunk(b"data: 1\n\n"))
    assert await peer.chunk() == b"data: 1\n\n"


async def fill(peer):
    """Write until the other end stops reading, and return how much went."""
    sent = 0
    try:
        while sent < 200 * 2**20:
            peer.write(chunk(b"x" * 2**20))
            sent += 2**20
            await asyncio.wait_for(peer.writer.drain(), 0.5)
    except TimeoutError:
        pass
    return sent


async def test_a_reader_that_stops_holds_the_upstream_back(proxy, upstream):
    server = await upstream(begin_with(CHUNKED))
    peer = await (await proxy(server)).connect(request())
    await peer.head()
    sent = await fill(next(iter(server.peers.values())))
    assert sent < 64 * 2**20
    while sent:
        sent -= len(await peer.chunk())


async def test_an_upstream_that_stops_reading_holds_the_client_back(proxy, upstream):
    server = await upstream(lambda *_: asyncio.Event().wait(), reads_body=False)
    gateway = await proxy(server, upstream="timeout: 3s", top="limits: {body: false, drain: 0s}")
    assert await fill(await gateway.connect(request("/", "POST", b"Transfer-Encoding: chunked"))) < 64 * 2**20


async def test_a_slow_upload_does_not_use_up_the_timeout(proxy, upstream):
    server = await upstream()
    gateway = await proxy(server, upstream="timeout: 500ms")
    peer = await gateway.connect(request("/", "POST", b"Transfer-Encoding: chunked") + chunk(b"a"))
    await asyncio.sleep(0.7)
    peer.write(chunk(b"b") + chunk(b""))
    assert (await peer.answer()).status == 200
    assert server.requests[0].body == b"ab"


async def test_a_body_that_is_cut_is_cut_for_the_client_too(proxy, upstream):
    gateway = await proxy(await upstream(then_close(CHUNKED + chunk(b"half"))))
    received = await (await gateway.connect(request())).closed()
    assert not received.endswith(chunk(b""))
    with pytest.raises(ConnectionResetError):  # with no framing, a plain close would pass for the end
        await gateway.send(b"GET / HTTP/1.0\r\n\r\n")


@pytest.mark.parametrize("stage", ["before the answer", "during the answer", "during the upload"])
async def test_clients_that_leave_hold_nothing_and_count_for_nothing(proxy, upstream, stage):
    server = await upstream(begin_with(CHUNKED + chunk(b"x")) if stage == "during the answer" else hang, False)
    gateway = await proxy(server, upstream="breaker: {consecutive_failures: 1}, timeout: 1m")
    sent = request("/", "POST", b"Transfer-Encoding: chunked") + chunk(b"x") if "upload" in stage else request()
    peers = [await gateway.connect(sent) for _ in range(10)]
    await eventually(lambda: len(server.requests) == 10)
    for peer in peers:
        if stage == "during the answer":
            await peer.head()
        peer.writer.close()
    await eventually(lambda: not server.peers and gateway.is_idle())
    assert gateway.upstream().breaker.snapshot()["failures"] == 0


async def test_a_permit_is_held_until_the_stream_ends(proxy, upstream):
    server = await upstream(begin_with(CHUNKED))
    gateway = await proxy(server, upstream="bulkhead: {max_concurrent: 1}")
    peer = await gateway.connect(request())
    await peer.head()
    assert (await gateway.get()).json()["reason"] == "bulkhead_full"
    next(iter(server.peers.values())).write(chunk(b""))
    assert await peer.chunk() == b""
    await eventually(gateway.is_idle)


@pytest.mark.parametrize(
    ("policy", "fallback"),
    [("retry: {attempts: 3, delay: 0s}", "fallback: {body: spare}"), ("", "fallback: {body: spare}")],
)
async def test_slow_500s_that_are_discarded_free_their_connections(proxy, upstream, policy, fallback):
    server = await upstream(begin_with(CHUNKED.replace(b"200", b"500") + chunk(b"slow")))
    gateway = await proxy(server, upstream=policy, route=fallback)
    assert (await gateway.get()).body == b"spare"
    assert len(server.requests) == (3 if policy else 1)
    await eventually(lambda: not server.peers and gateway.is_idle())


async def test_an_http_1_0_client_gets_no_chunks_and_may_keep_alive(proxy, upstream):
    async def streamed(message, peer):
        peer.write(CHUNKED + chunk(b"o"))
        await asyncio.sleep(0.02)
        return chunk(b"k") + chunk(b"")

    server = await upstream()
    peer = await (await proxy(server)).connect(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert (await peer.answer())["connection"] == "keep-alive"
    server.behaviour = streamed
    peer.write(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    answer = await peer.answer()
    assert answer.body == b"ok"
    assert "transfer-encoding" not in answer


async def test_max_forwards_counts_down_and_stops(proxy, upstream):
    server = await upstream()
    gateway = await proxy(server)
    await gateway.get("/", "OPTIONS", b"Max-Forwards: 2")
    assert (await gateway.get("/", "OPTIONS", b"Max-Forwards: 0")).status == 204
    assert [sent["max-forwards"] for sent in server.requests] == ["1"]

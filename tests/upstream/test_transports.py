"""The contract of a transport, on both."""

import asyncio
import ssl

import httpcore
import pytest

from gateway.http.errors import BadBody, ConnectFailed, ConnectionLost, UpstreamTimeout
from gateway.http.streams import Pipe
from gateway.upstream.transport import ConnectionOptions
from tests.upstream.exchanges import Source, call, fetch, opened
from tests.wire import CHUNKED, OK, begin_with, chunk, eventually, hang, hang_up, reply, then_close

END = b"0\r\n\r\n"


async def test_the_request_goes_out_exactly_as_given(transport, upstream):
    server = await upstream()
    async with opened(transport, server.url + "/base/") as carrier:
        headers = [(b"x-a", b"1"), (b"x-b", b"caf\xe9"), (b"x-a", b"2")]
        await fetch(carrier, call("PURGE", b"/a/../%2F//b", b"x=%2B+&&y", headers, b"body"))
    (sent,) = server.requests
    assert sent.line == b"PURGE /base/a/../%2F//b?x=%2B+&&y HTTP/1.1"
    assert sent.fields == [(b"host", server.url[7:].encode()), *headers, (b"content-length", b"4")]
    assert sent.body == b"body"


@pytest.mark.parametrize(
    ("answer", "status", "body"),
    [
        (OK, 200, b"ok"),
        (reply(200), 200, b""),
        (reply(799, b"odd"), 799, b"odd"),
        (b"HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok", 200, b"ok"),
        (CHUNKED + chunk(b"o") + chunk(b"k") + END, 200, b"ok"),
        (CHUNKED + b"2;ext=1\r\nok\r\n0\r\nX-Trailer: 1\r\n\r\n", 200, b"ok"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, 200, b"ok"),
        (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
        (b"HTTP/1.1 304 Not Modified\r\n\r\n", 304, b""),
        (reply(200, b"x" * 1_000_000), 200, b"x" * 1_000_000),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_whole_answer_leaves_the_connection_for_the_next(transport, upstream, answer, status, body):
    server = await upstream(answer)
    async with opened(transport, server.url) as carrier:
        for _ in range(3):
            got = await fetch(carrier)
            assert got.status == status
            assert got.body == body
            assert not {b"link", b"x-trailer"} & dict(got.headers).keys()
    assert server.connections == 1


@pytest.mark.parametrize("head", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"])
async def test_a_body_with_no_length_ends_at_the_close(transport, upstream, head):
    async with opened(transport, (await upstream(then_close(head + b"ok"))).url) as carrier:
        assert [(await fetch(carrier)).body for _ in range(2)] == [b"ok", b"ok"]


@pytest.mark.parametrize("answer", [reply(200, b"ok", b"Connection: close"), OK.replace(b"1.1", b"1.0")])
async def test_a_connection_that_is_to_close_is_not_reused(transport, upstream, answer):
    server = await upstream(answer)
    async with opened(transport, server.url) as carrier:
        await fetch(carrier), await fetch(carrier)
    assert server.connections == 2


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304), ("GET", 204)])
@pytest.mark.parametrize("framing", [b"Content-Length: 5000", b"Transfer-Encoding: chunked"])
async def test_an_announced_body_that_cannot_come_is_not_awaited(transport, upstream, method, status, framing):
    server = await upstream(b"HTTP/1.1 %d X\r\n%b\r\n\r\n" % (status, framing))
    async with opened(transport, server.url) as carrier:
        got = await fetch(carrier, call(method))
        assert got.status == status
        assert got.body == b""
        server.behaviour = OK
        assert (await fetch(carrier)).body == b"ok"


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (b"", ConnectionLost),
        (b"HTTP/1.1 200 OK\r\nContent-Le", ConnectionLost),
        (OK[:-1], ConnectionLost),
        (CHUNKED + chunk(b"ok"), ConnectionLost),
        (b"SSH-2.0-OpenSSH\r\n\r\n", BadBody),
        (b"HTTP/1.1 20 OK\r\n\r\n", BadBody),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -2\r\n\r\nok", BadBody),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok", BadBody),
        (reply(200, chunk(b"ok") + END, b"Transfer-Encoding: chunked"), BadBody),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n" + END, BadBody),
        (b"HTTP/1.1 200 OK\r\nBad Name: 1\r\n\r\n", BadBody),
        (b"HTTP/1.1 200 OK\r\nX: a\0b\r\n\r\n", BadBody),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", BadBody),
        (b"HTTP/1.1 200 OK\r\nX: " + b"a" * 1_000_000, BadBody),
        (CHUNKED + b"zz\r\nok\r\n" + END, BadBody),
    ],
    ids=lambda value: str(value)[:60],
)
async def test_a_broken_answer_is_an_error_and_never_a_short_body(transport, upstream, answer, error):
    server = await upstream(then_close(answer))
    async with opened(transport, server.url) as carrier:
        with pytest.raises(error):
            await fetch(carrier)
        server.behaviour = OK
        assert (await fetch(carrier)).body == b"ok"


@pytest.mark.parametrize("surplus", [reply(200, b"planted"), b"junk", b"HTTP/1.1 200"])
@pytest.mark.parametrize("late", [False, True])
async def test_bytes_after_an_answer_never_reach_the_next_caller(transport, upstream, surplus, late):
    server = await upstream(OK if late else OK + surplus)
    async with opened(transport, server.url) as carrier:
        assert (await fetch(carrier)).body == b"ok"
        if late:
            next(iter(server.peers.values())).write(surplus)
            await asyncio.sleep(0.02)
        server.behaviour = reply(200, b"second")
        assert (await fetch(carrier)).body == b"second"
    assert server.connections == 2


async def test_a_body_sent_late_after_head_never_reaches_the_next_caller(transport, upstream):
    planted = reply(200, b"planted")

    async def broken(message, peer):
        if message.method != "HEAD":
            return OK
        peer.write(reply(200, planted).removesuffix(planted))
        await peer.head()
        return planted

    async with opened(transport, (await upstream(broken)).url) as carrier:
        await fetch(carrier, call("HEAD"))
        assert (await fetch(carrier)).body == b"ok"


async def test_a_refused_connection_says_that_nothing_was_sent(transport, dead_url):
    async with opened(transport, dead_url) as carrier:
        with pytest.raises(ConnectFailed):
            await fetch(carrier)


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_an_idle_connection_that_the_upstream_closed_is_not_used(transport, upstream, method):
    server = await upstream(then_close(OK))
    async with opened(transport, server.url) as carrier:
        await fetch(carrier)
        await eventually(lambda: not server.peers)
        await asyncio.sleep(0.02)
        assert (await fetch(carrier, call(method))).body == b"ok"


async def test_a_close_just_as_a_request_arrives_repeats_a_get_and_not_a_post(transport, upstream):
    async def once(message, peer):
        peer.write(OK)
        server.requests.append(await peer.head())

    server = await upstream(once)
    async with opened(transport, server.url) as carrier:
        await fetch(carrier)
        assert (await fetch(carrier)).body == b"ok"
        with pytest.raises(ConnectionLost):
            await fetch(carrier, call("POST"))
    assert [sent.method for sent in server.requests] == ["GET", "GET", "GET", "POST"]


async def test_a_drop_on_a_new_connection_is_not_repeated(transport, upstream):
    server = await upstream(hang_up)
    async with opened(transport, server.url) as carrier:
        with pytest.raises(ConnectionLost):
            await fetch(carrier)
    assert len(server.requests) == 1


async def test_cancelling_closes_the_connection(transport, upstream):
    server = await upstream(hang)
    async with opened(transport, server.url) as carrier:
        task = asyncio.create_task(fetch(carrier))
        await eventually(lambda: server.requests)
        task.cancel()
        await eventually(lambda: not server.peers)


@pytest.mark.parametrize("read", [False, True])
async def test_closing_an_unfinished_answer_closes_the_connection(transport, upstream, read):
    server = await upstream(begin_with(CHUNKED + chunk(b"first")))
    async with opened(transport, server.url) as carrier:
        response = await carrier.send(call())
        assert not read or await response.body.read() == b"first"
        response.close()
        await eventually(lambda: not server.peers)


async def test_closing_a_finished_answer_leaves_the_connections_next_user_alone(transport, upstream):
    server = await upstream(CHUNKED)
    async with opened(transport, server.url) as carrier:
        first = await carrier.send(call())
        (peer,) = server.peers.values()
        peer.write(END)
        assert await first.body.read() == b""
        second = await carrier.send(call())
        first.close()
        peer.write(chunk(b"still here"))
        assert await second.body.read() == b"still here"
        second.close()


async def test_a_silent_body_times_out(transport, upstream):
    async with opened(
        transport, (await upstream(begin_with(CHUNKED))).url, ConnectionOptions(idle_timeout=0.05)
    ) as carrier:
        with pytest.raises(UpstreamTimeout):
            await fetch(carrier)


@pytest.mark.parametrize("length", [None, 6])
async def test_an_upload_is_streamed(transport, upstream, length):
    server = await upstream()
    body = Pipe(length, Source(), None, TimeoutError)
    async with opened(transport, server.url) as carrier:
        task = asyncio.create_task(fetch(carrier, call("POST", body=body)))
        body.feed(b"abc")
        await eventually(lambda: server.connections)
        body.feed(b"def")
        body.end()
        assert (await task).body == b"ok"
        await fetch(carrier)
    assert server.requests[0].body == b"abcdef"
    assert server.connections == 1


async def test_an_upload_that_breaks_is_never_completed(transport, upstream):
    server = await upstream()
    body = Pipe(None, Source(), None, TimeoutError)
    body.feed(b"abc")
    body.end(KeyError())
    async with opened(transport, server.url) as carrier:
        with pytest.raises(KeyError):
            await fetch(carrier, call("POST", body=body))
        await eventually(lambda: server.connections and not server.peers)
    assert not server.requests


async def test_an_answer_before_the_upload_ends_is_delivered_and_the_connection_dropped(upstream):
    """httpx reads nothing until it has sent everything."""
    server = await upstream(reply(413), reads_body=False)
    async with opened("native", server.url) as carrier:
        assert (await fetch(carrier, call("POST", body=Pipe(9, Source(), None, TimeoutError)))).status == 413
        await eventually(lambda: not server.peers)


@pytest.mark.parametrize("link", [ConnectionOptions(keep_idle=0.02), ConnectionOptions(max_age=0.02)])
async def test_an_old_connection_is_replaced(transport, upstream, link):
    server = await upstream()
    async with opened(transport, server.url, link) as carrier:
        await fetch(carrier)
        await asyncio.sleep(0.05)
        await fetch(carrier), await fetch(carrier)
    assert server.connections >= 2
    await eventually(lambda: not server.peers)


async def test_tls_verifies_the_chain_and_the_name(transport, upstream, authority):
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("service.test").configure_cert(serving)
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    server = await upstream(tls=serving)
    async with opened(transport, server.url, ConnectionOptions(tls=trusting, server_name="service.test")) as carrier:
        assert [(await fetch(carrier)).body for _ in range(2)] == [b"ok", b"ok"]
    assert server.connections == 1
    for link in (
        ConnectionOptions(tls=trusting),
        ConnectionOptions(tls=ssl.create_default_context(), server_name="service.test"),
    ):
        async with opened(transport, server.url, link) as carrier:
            with pytest.raises(ConnectFailed):
                await fetch(carrier)


async def test_a_burst_takes_each_idle_connection_once(transport, upstream, monkeypatch):
    """httpx's own pool offers one idle connection to all, at a cost that grows with the square of the burst."""
    tries, together = [], asyncio.Barrier(10)
    send = httpcore.AsyncHTTPConnection.handle_async_request
    monkeypatch.setattr(httpcore.AsyncHTTPConnection, "handle_async_request", lambda *a: tries.append(1) or send(*a))

    async def answer(message, peer):
        await together.wait()
        return OK

    server = await upstream(answer)
    async with opened(transport, server.url) as carrier:
        for _ in range(2):
            await asyncio.gather(*(fetch(carrier, call()) for _ in range(10)))
    assert (server.connections, len(tries)) == (10, 20 if transport == "httpx" else 0)

"""A success that repeats the gateway's credentials."""

import asyncio
import base64
import gzip
import random
import zlib

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_sockets
from websockets.exceptions import ConnectionClosed

from gateway.features.credentials.screening import OwnCredentials
from gateway.http.context import Context
from gateway.http.errors import BadBody
from gateway.http.messages import Request, Response
from gateway.http.streams import Stream
from tests.features.credentials.test_own_credentials import KEY, KEYED, PLACES, PROXY, STEP, shown, system
from tests.virtual import Service, virtual
from tests.wire import CHUNKED, chunk

ECHO = b'{"key": "s3cret\\/key+1", "next": "/?api_key=s3cret%2Fkey%2B1", "n": 1.10}'
IN_URL = [
    ("", "proxy: {upstream: up, rewrite: '/?api_key=s3cret%2Fkey%2B1'}"),
    ("", f"compose: {{a: {{upstream: up, path: /, query: {{api_key: {KEY}}}}}}}"),
]
PACK = {b"identity": bytes, b"gzip": gzip.compress, b"deflate": zlib.compress}


class Chunks(Stream):
    def __init__(self, chunks, length=None):
        super().__init__(length)
        self.chunks = iter(chunks)

    async def _next(self):
        return next(self.chunks, b"")


def screened(body, *headers):
    response = Response(200, list(headers), body)
    request = Request("GET", b"/", b"", [], None, Context(b""))
    OwnCredentials([(b"x-api-key", KEY.encode())]).echoes.screen(request, response)
    return response.body


async def read(stream):
    return b"".join([each async for each in pieces(stream)])


async def pieces(stream):
    while piece := await stream.read():
        yield piece


@pytest.mark.parametrize(("upstream", "route"), PLACES + IN_URL)
@pytest.mark.parametrize("coding", [b"identity", b"gzip"])
@virtual
async def test_no_success_repeats_the_gateways_credential(upstream, route, coding, caplog):
    up = Service(PACK[coding](ECHO), headers=[(b"content-encoding", coding), (b"x-seen", KEY.encode())])
    response = await system(upstream, route, up).get()
    assert (response.status, response.body.count(b"REDACTED") >= 2) == (200, True)
    assert b"s3cret" not in shown(response)
    assert b"1.1" in response.body
    assert "repeats the gateway's credentials" in caplog.text


@pytest.mark.parametrize("coding", PACK)
@virtual
async def test_however_a_stream_is_cut_only_its_secrets_change(coding):
    chance, key = random.Random(1), KEY.encode()
    for _ in range(200):
        text = b"".join(chance.choices([key, key[:5], key[:-1], key[1:], b"s", b" and "], k=chance.randint(1, 9)))
        sent, size = PACK[coding](text), chance.randint(1, 20)
        chunks = Chunks(sent[at : at + size] for at in range(0, len(sent), size))
        got = await read(screened(chunks, (b"content-encoding", coding)))
        assert (got if coding == b"identity" else zlib.decompress(got, 47)) == text.replace(key, b"REDACTED")


@virtual
async def test_a_stream_keeps_its_promised_length_and_no_event_is_held_back():
    assert await read(screened(Chunks([b"a s3cr", b"et/key+1."], 15))) == b"a REDACTED****."
    assert await screened(Chunks([b"data: s\n\n", b"more"])).read() == b"data: s\n\n"


@virtual
async def test_a_dense_body_is_searched_in_slices():
    body = screened(gzip.compress(b" " * 2**22 + KEY.encode()) + gzip.compress(b"."), (b"content-encoding", b"gzip"))
    assert gzip.decompress(await read(body)) == b" " * 2**22 + b"REDACTED."


@pytest.mark.parametrize(
    ("body", "header"),
    [
        (KEY.encode(), (b"content-type", b"application/zip")),
        (b"anything", (b"content-encoding", b"br")),
        (gzip.compress(b"text", mtime=0)[:-3], (b"content-encoding", b"gzip")),
    ],
)
@virtual
async def test_a_body_that_cannot_be_mended_or_searched_fails(body, header):
    for form in (body, Chunks([body])):
        with pytest.raises(BadBody):
            await read(screened(form, header))


@pytest.mark.parametrize("route", [PROXY, STEP])
@virtual
async def test_what_only_names_an_account_stays_in_the_data(route):
    headers = "X-Source: gateway, X-Auth-Email: ann@shop.test, Cookie: lang=english, Authorization: Basic bXlzaG9wOg=="
    data = {"text": "gateway ann@shop.test english myshop"}
    assert (await system(f"headers: {{{headers}, X-Api-Key: {KEY}}}", route, Service(data)).get()).json() == data


@virtual
async def test_an_ordinary_parameter_stays_in_the_data():
    data = {
        "keyword": "laptops",
        "sort_key": "created",
        "key": "colours",
        "shelf": "550e8400-e29b-41d4-a716-446655440000",
    }
    step = f"compose: {{a: {{upstream: up, path: /, query: {data}}}}}"
    assert (await system("", step, Service(data)).get()).json() == data


@virtual
async def test_pages_follows_a_link_that_holds_the_key():
    up = Service(lambda request: {"items": [2]} if request.query else {"items": [1], "next": f"/?api_key={KEY}"})
    step = (
        "upstream: up, path: /, into: a, pages: {items: '{{ response.body.items }}', next: '{{ response.body.next }}'}"
    )
    assert (await system(KEYED, f"compose: {{a: {{{step}}}}}", up).get()).json() == {"a": [1, 2]}
    assert up.targets[1] == f"/?api_key={KEY}"


async def test_a_proxied_stream_is_searched_across_its_chunks(proxy, upstream):
    raw = CHUNKED + chunk(b" " * 2**20 + b"s3cr") + chunk(b"et/key+1") + chunk(b"")
    response = await (await proxy(await upstream(raw), upstream=KEYED)).get("/")
    assert (response.status, response.body) == (200, b" " * 2**20 + b"REDACTED")


async def test_a_websockets_messages_are_searched(proxy):
    async def tell(socket):
        await socket.send("it is " + socket.request.headers["x-api-key"])
        await socket.send(KEY.encode())
        await socket.wait_closed()

    async with serve_sockets(tell, "127.0.0.1", 0) as server:
        gateway = await proxy(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", upstream=KEYED)
        async with connect(gateway.url.replace("http", "ws"), proxy=None) as socket:
            assert await socket.recv() == "it is REDACTED"
            with pytest.raises(ConnectionClosed):
                await asyncio.wait_for(socket.recv(), 5)
        assert socket.close_code == 1011


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", [b"", b"k", b"k=", b"Key: "])
@pytest.mark.parametrize("after", [b"", b"&", b"\r\n"])
@pytest.mark.parametrize("status", [200, 400])
@virtual
async def test_a_credential_is_found_in_base64_at_any_alignment(encode, before, after, status):
    echo = encode(before + b"s3~~~cret???key" + after)
    up = Service(b'{"request": "%b"}' % echo, status, headers=[(b"x-request", echo)])
    response = await system("headers: {X-Api-Key: 's3~~~cret???key'}", PROXY, up).get()
    for shown_echo in (response.json()["request"], response.header("x-request")):
        left, right = shown_echo.split("REDACTED")
        assert len(left) <= len(before) * 4 / 3 + 1 and len(right.rstrip("=")) <= len(after) * 4 / 3 + 2


@pytest.mark.parametrize("echo", [b"s3cret%2fkey%2b1", b"s3cret%252Fkey%252B1", b"s3cret/key%2B1"])
def test_a_credential_is_found_however_a_url_spells_it(echo):
    assert screened(b"/?key=" + echo) == b"/?key=REDACTED"


@virtual
async def test_a_fixed_header_that_is_no_secret_stays_in_a_cursor():
    cursor = base64.b64encode(b"tenant:acme-europe:20")
    up = Service({}, headers=[(b"x-cursor", cursor)])
    response = await system(f"headers: {{X-Api-Key: {KEY}, X-Tenant: acme-europe}}", PROXY, up).get()
    assert response.header("x-cursor") == cursor.decode()

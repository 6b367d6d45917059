"""Compression, as httpx and curl see it."""

import asyncio
import gzip
import json
import zlib

import brotli
import httpx
import pytest
from starlette.applications import Starlette
from starlette.staticfiles import StaticFiles

from gateway import create_app
from gateway.features.compress import layer as compress
from gateway.features.compress.codings import CompressedStream, negotiate
from gateway.http.writing import SLICE_SIZE
from tests.wire import begin_with, chunk, eventually, reply, then_close

ON = "compress: true\nadmin: {listen: '127.0.0.1:0'}"
JSON = b"Content-Type: application/json"
BODY = json.dumps({"items": [{"id": n} for n in range(500)]}, separators=(",", ":")).encode()
LARGE = json.dumps({"items": [{"id": n} for n in range(50_000)]}, separators=(",", ":")).encode()
NDJSON = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
GZIP = b"Accept-Encoding: gzip"


async def fetch(url, coding, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with httpx.AsyncClient(trust_env=False) as client:
        return await client.request(method, url, headers={"accept-encoding": coding, **headers})


def composition(up, route=""):
    return f"upstreams: {{up: {{urls: '{up.url}'}}}}\nroutes: [{{path: /, compose: {{a: {{upstream: up, path: /}}}}, {route}}}]\n{ON}"


@pytest.mark.parametrize(
    ("accepted", "coding"),
    [
        (None, None),
        (b"", None),
        (b"gzip, deflate, br, zstd", b"br"),
        (b"GZIP ; Q=0.5", b"gzip"),
        (b"x-gzip", b"gzip"),
        (b"br;q=0.2, gzip;q=0.8", b"gzip"),
        (b"br;q=0, *", b"gzip"),
        (b"gzip;q=0.000", None),
        (b"*", b"br"),
        (b"*;q=0", None),
        (b"identity, gzip;q=0.5", None),
        (b"gzip;q=nan, br;q=-1, deflate", None),
    ],
)
def test_the_preferred_coding_is_chosen(accepted, coding):
    choice = negotiate(accepted)
    assert (choice and choice.coding) == coding


@pytest.mark.parametrize("body", [BODY, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("kind", ["proxy", "compose"])
async def test_real_clients_read_both_codings_and_head_agrees(serve, upstream, program, kind, body):
    async def respond(message, peer):
        return reply(200, body, JSON).removesuffix(body if message.method == "HEAD" else b"")

    text = composition(await upstream(respond))
    gateway = await serve(
        text if kind == "compose" else text.replace("compose: {a: {upstream: up, path: /}}", "proxy: {upstream: up}")
    )
    for coding in ("gzip", "br"):
        response, head = await fetch(gateway.url, coding), await fetch(gateway.url, coding, "HEAD")
        assert response.content == body
        assert response.num_bytes_downloaded < len(body) / 3
        assert response.headers["content-encoding"] == head.headers["content-encoding"] == coding
        assert response.headers["vary"] == head.headers["vary"] == "Accept-Encoding"
        assert head.headers.get("content-length") in (None, str(response.num_bytes_downloaded))
        arguments = ["-sS", "--noproxy", "*", "--compressed", "-H", f"Accept-Encoding: {coding}", gateway.url]
        curl = await asyncio.create_subprocess_exec(program("curl"), *arguments, stdout=asyncio.subprocess.PIPE)
        assert (await curl.communicate())[0] == body
    await eventually(gateway.is_idle)


@pytest.mark.parametrize(
    ("status", "body", "headers", "vary"),
    [
        (200, b"{}", [JSON], [b"Accept-Encoding"]),
        (200, b"{}", [JSON, b"Vary: Cookie"], [b"Cookie, Accept-Encoding"]),
        (200, b"{}", [JSON, b"Vary: *"], [b"*"]),
        (200, BODY, [JSON, b"Cache-Control: public, no-transform"], [b"Accept-Encoding"]),
        (200, BODY, [JSON, b"Content-Encoding: zstd", b"Vary: accept-encoding"], [b"accept-encoding"]),
        (206, BODY, [JSON, b"Content-Range: bytes 0-%d/99999" % (len(BODY) - 1)], [b"Accept-Encoding"]),
        (200, BODY, [b"Content-Type: image/png"], []),
        (200, BODY, [b"Content-Type: text/event-stream"], []),
        (200, BODY, [], []),
    ],
    ids=["small", "vary", "vary-any", "no-transform", "encoded", "range", "image", "events", "untyped"],
)
async def test_what_is_sent_as_it_is(proxy, upstream, status, body, headers, vary):
    gateway = await proxy(await upstream(reply(status, body, *headers)), top=ON)
    response = await gateway.get("/", "GET", GZIP)
    assert response.body == body
    assert response.all("vary") == vary


async def test_a_client_that_refuses_identity_gets_a_small_body_compressed(proxy, upstream):
    gateway = await proxy(await upstream(reply(200, b"{}", JSON)), top=ON)
    assert gzip.decompress((await gateway.get("/", "GET", GZIP + b", identity;q=0")).body) == b"{}"


async def test_headers_about_the_original_bytes_are_removed(proxy, upstream):
    up = await upstream(
        reply(200, BODY, JSON, b"Accept-Ranges: bytes", b"Content-Digest: sha-256=:AA==:", b"ETag: bare")
    )
    response = await (await proxy(up, top=ON)).get("/", "GET", GZIP)
    assert [name for name in ("accept-ranges", "content-digest", "etag") if name in response] == []


@pytest.mark.parametrize("coding", [b"gzip", b"br"])
async def test_each_line_of_a_stream_arrives_before_the_next_is_written(proxy, upstream, coding):
    up = await upstream(begin_with(NDJSON))
    gateway = await proxy(up, top=ON)
    client = await gateway.connect(b"GET / HTTP/1.1\r\nHost: a\r\nAccept-Encoding: %b\r\n\r\n" % coding)
    await client.head()
    decode = zlib.decompressobj(31).decompress if coding == b"gzip" else brotli.Decompressor().process
    for line in (b'{"n":1}\n', b'{"n":2}\n'):
        next(iter(up.peers.values())).write(chunk(line))
        assert decode(await client.chunk()) == line
    client.writer.close()
    await eventually(gateway.is_idle)


async def test_a_truncated_stream_stays_truncated(proxy, upstream):
    gateway = await proxy(await upstream(then_close(NDJSON + chunk(LARGE))), top=ON)
    with pytest.raises(httpx.RemoteProtocolError):
        await fetch(gateway.url, "gzip")


async def test_past_the_limit_streams_are_not_compressed_until_one_ends(proxy, upstream, monkeypatch):
    monkeypatch.setattr(compress, "MAX_STREAMS", 1)
    gateway = await proxy(await upstream(begin_with(NDJSON)), top=ON)
    request = b"GET / HTTP/1.1\r\nHost: a\r\n%b\r\n\r\n" % GZIP
    first = await gateway.connect(request)
    assert "content-encoding" in await first.head()
    second = await gateway.connect(request)
    assert "content-encoding" not in await second.head()
    first.writer.close()
    second.writer.close()
    await eventually(gateway.is_idle)
    assert "content-encoding" in await (await gateway.connect(request)).head()
    assert (
        'gateway_compressed_responses_total{result="skipped",route="/**",worker="0"} 1'
        in (await gateway.admin("/metrics")).text
    )


@pytest.mark.parametrize("coding", [b"gzip", b"br"])
async def test_other_tasks_run_between_the_slices_of_a_large_body(coding):
    async def read_all(stream):
        while await stream.read():
            pass

    task, turns = asyncio.create_task(read_all(CompressedStream(LARGE, coding))), 0
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns > len(LARGE) // SLICE_SIZE


@pytest.mark.parametrize("route", ["", "cache: {ttl: 1m}"])
async def test_conditions_work_against_a_real_file_server(proxy, asgi, tmp_path, route):
    (tmp_path / "a.json").write_bytes(BODY)
    app = Starlette()
    app.mount("/", StaticFiles(directory=tmp_path))
    url = (await proxy(await asgi(app), route=route, top=ON)).url + "/a.json"
    tags = {coding: (await fetch(url, coding)).headers["etag"] for coding in ("identity", "gzip", "br")}
    assert len(set(tags.values())) == 3
    for coding, tag in tags.items():
        response = await fetch(url, coding, if_none_match=tag)
        assert response.status_code == 304
        assert response.headers["etag"] == tag
        assert response.headers["vary"] == "Accept-Encoding"
    assert (await fetch(url, "gzip", if_none_match=tags["br"])).status_code == 200
    assert (await fetch(url, "gzip", range="bytes=5-", if_range=tags["identity"])).content == BODY[5:]
    assert (await fetch(url, "gzip", range="bytes=5-", if_range=tags["gzip"])).content == BODY


async def test_a_write_is_guarded_by_the_upstreams_own_tag(proxy, upstream):
    up = await upstream(reply(200, BODY, JSON, b'ETag: "v1"'))
    gateway = await proxy(up, top=ON)
    await fetch(gateway.url, "identity", "PUT", if_match=(await fetch(gateway.url, "br")).headers["etag"])
    assert up.requests[-1]["if-match"] == '"v1"'


@pytest.mark.parametrize("body", [BODY, LARGE], ids=["small", "large"])
async def test_it_works_with_etag_and_cors_under_another_server(upstream, asgi, tmp_path, body):
    text = composition(await upstream(reply(200, body, JSON)), "etag: true").replace(ON, "compress: true\ncors: true")
    (tmp_path / "g.yaml").write_text("version: 1\n" + text)
    url = await asgi(create_app(tmp_path / "g.yaml"))
    response = await fetch(url, "br")
    assert response.content == body
    assert response.headers["content-encoding"] == "br"
    assert (await fetch(url, "br", "HEAD")).headers["etag"] == response.headers["etag"]
    again = await fetch(url, "br", if_none_match=response.headers["etag"])
    assert again.status_code == 304
    assert "ETag" in again.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("name", "coding", "status"), [("a.json", "gzip", 200), ("a.json", "identity", 206), ("a.zip", "gzip", 206)]
)
async def test_a_date_resumes_only_a_download_that_is_not_compressed(name, coding, status, asgi, proxy, tmp_path):
    (tmp_path / name).write_bytes(BODY)
    gateway = await proxy(await asgi(StaticFiles(directory=tmp_path)), top=ON)
    date = (await fetch(f"{gateway.url}/{name}", coding)).headers["last-modified"]
    resumed = await fetch(f"{gateway.url}/{name}", coding, range="bytes=100-", if_range=date)
    assert (resumed.status_code, resumed.content) == (status, BODY if status == 200 else BODY[100:])
    await eventually(gateway.is_idle)


@pytest.mark.parametrize("condition", ["if-range", "if-match", "if-unmodified-since"])
@pytest.mark.parametrize("coding", ["gzip", "br", "identity"])
async def test_no_condition_joins_plain_bytes_to_compressed_ones(condition, coding, asgi, proxy, tmp_path):
    (tmp_path / "a.json").write_bytes(BODY)
    gateway = await proxy(await asgi(StaticFiles(directory=tmp_path)), top=ON)
    first = await fetch(f"{gateway.url}/a.json", coding)
    validator = first.headers["last-modified" if "since" in condition else "etag"]
    resumed = await fetch(f"{gateway.url}/a.json", coding, range="bytes=100-", **{condition: validator})
    assert (resumed.status_code, resumed.content) == ((206, BODY[100:]) if coding == "identity" else (200, BODY))


@pytest.mark.parametrize(
    ("coding", "asked", "content"),
    [("gzip", "100-", BODY), ("identity", "100-", BODY[100:]), ("gzip", "100-199", BODY[100:200])],
    ids=["resumed", "plain", "read"],
)
async def test_a_download_resumed_with_no_condition_starts_again(coding, asked, content, asgi, proxy, tmp_path):
    (tmp_path / "a.json").write_bytes(BODY)
    gateway = await proxy(await asgi(StaticFiles(directory=tmp_path)), top=ON)
    got = await fetch(f"{gateway.url}/a.json", coding, range=f"bytes={asked}")
    assert (got.status_code, got.content) == (200 if content == BODY else 206, content)

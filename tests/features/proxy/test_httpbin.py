"""httpbin's answers are the same direct and proxied."""

import json
import threading

import httpbin
import httpx
import pytest
from werkzeug.serving import make_server

CALLS = [
    *(("GET", f"/{path}", {}) for path in ["html", "xml", "json", "encoding/utf8", "image/png", "robots.txt", "deny"]),
    *(("GET", f"/status/{status}", {}) for status in (204, 304, 401, 418, 500)),
    ("HEAD", "/html", {}),
    ("OPTIONS", "/get", {}),
    ("GET", "/bytes/100000?seed=1", {}),
    ("GET", "/stream-bytes/100000?seed=1&chunk_size=999", {}),
    ("GET", "/drip?duration=0.2&numbytes=4&delay=0", {}),
    ("GET", "/range/1000", {"headers": {"range": "bytes=10-19"}}),
    ("GET", "/etag/a", {"headers": {"if-none-match": "a"}}),
    ("GET", "/basic-auth/u/p", {"auth": ("u", "p")}),
    ("GET", "/response-headers?a=1&a=2", {}),
    ("GET", "/cookies/set?a=1&b=2", {}),
    ("GET", "/redirect-to?url=http://other.test/x", {}),
    ("GET", "/anything/a%20b?x=%2B&x=+&flag", {}),
    ("POST", "/post", {"data": {"nome": "João"}}),
    ("PUT", "/put", {"json": {"a": [1.5, None]}}),
    ("PATCH", "/patch", {"content": bytes(range(256)) * 999}),
    ("DELETE", "/delete", {}),
    ("GET", "/gzip", {}),
    ("GET", "/deflate", {}),
]


@pytest.fixture(scope="module")
def httpbin_url():
    server = make_server("127.0.0.1", 0, httpbin.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def comparable(response):
    """All but what the gateway is meant to change, or what differs between any two calls."""
    varying = {"date", "connection", "x-request-id", "transfer-encoding", "allow"}
    body = response.content
    if body.startswith(b"{") and "headers" in (body := json.loads(body)):
        varying.add("content-length")
        body["url"] = body.get("url", "").split("/", 3)[-1]
        added = ("Host", "Connection", "Via", "X-Forwarded-Host", "X-Request-Id")
        body["headers"] = {name: value for name, value in body["headers"].items() if name not in added}
    headers = [pair for pair in response.headers.multi_items() if pair[0] not in varying]
    return (
        response.status_code,
        [pair for pair in headers if pair[0] != "content-length" or "stream" not in response.url.path],
        body,
    )


async def test_answers_are_the_same_direct_and_proxied(proxy, httpbin_url):
    gateway = await proxy(httpbin_url)
    async with httpx.AsyncClient(trust_env=False) as client:
        for method, path, options in CALLS:
            direct = await client.request(method, httpbin_url + path, **options)
            client.cookies.clear()
            proxied = await client.request(method, gateway.url + path, **options)
            client.cookies.clear()
            assert comparable(proxied) == comparable(direct), path

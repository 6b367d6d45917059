"""A key that a step sends outside its headers."""

import pytest

from tests.wire import reply

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("call", ["path: '/w?appid=${WEATHER_KEY}'", "path: /w, query: {appid: '${WEATHER_KEY}'}"])
@pytest.mark.parametrize(("status", "expected"), [(401, 502), (404, 404)])
async def test_an_error_that_quotes_the_url_shows_no_key(upstream, serve, monkeypatch, call, status, expected):
    async def quoting(message, peer):
        return reply(status, {"url": message.target})

    monkeypatch.setenv("WEATHER_KEY", "sunny-secret")
    server = await upstream(quoting)
    gateway = await serve(
        f"upstreams: {{up: {{urls: '{server.url}'}}}}\nroutes: [{{path: /, compose: {{w: {{upstream: up, {call}}}}}}}]"
    )
    response = await gateway.get("/")
    assert server.requests[0].target == "/w?appid=sunny-secret"
    assert response.status == expected
    assert b"sunny-secret" not in response.body

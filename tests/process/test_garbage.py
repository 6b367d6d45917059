"""The collector runs seldom, so good requests and their connections must be freed without it, bodies and all."""

import gc

import pytest

from gateway.http.messages import Request, Response
from gateway.server.connection import ClientConnection
from tests.wire import eventually, reply, request

CONFIG = """
admin: {listen: 127.0.0.1:0}
upstreams:
  up: {urls: URL}
  insistent: {urls: URL, retry: {attempts: 2}, hedge: {delay: 4s}}
routes:
  - {path: /proxied, proxy: {upstream: up}}
  - {path: /insistent, proxy: {upstream: insistent}}
  - {path: /cached, proxy: {upstream: up}, cache: {ttl: 1s}, fallback: {body: {}}}
  - path: /composed
    deadline: 9s
    compose: {a: {upstream: up, path: /}, b: {upstream: up, path: /, fallback: {}}}
  - path: /each
    compose: {a: {upstream: up, each: "{{ `[1, 2]` }}", path: "/{{ item }}", into: a}}
"""


@pytest.fixture
def garbage():
    """Gives what only the collector could free, of the things that grow with traffic."""

    def collect():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        found = [each for each in gc.garbage if type(each) in (Request, Response, ClientConnection)]
        gc.garbage.clear()
        return found

    gc.collect()
    gc.disable()
    yield collect
    gc.enable()


@pytest.mark.parametrize("size", [1, 1_000_000])
async def test_good_requests_and_their_connections_leave_no_cycle(size, serve, upstream, garbage):
    gateway = await serve(CONFIG.replace("URL", (await upstream(reply(200, {"a": "x" * size}))).url))
    for path in ["/proxied", "/insistent", "/cached", "/cached", "/composed", "/each"]:
        assert (await gateway.get(path)).status == 200
        await (await gateway.connect(request(path, "GET", b"Connection: close"))).closed()
    await eventually(gateway.is_idle)
    assert not garbage()

"""The collector runs seldom and holds up the loop, so requests must be freed without it, however they end."""

import asyncio
import gc
from collections import Counter

import pytest

from gateway.process.runtime import gc_postponed, tune_gc
from tests.virtual import virtual
from tests.wire import begin_with, eventually, hang, hang_up, reply, request, then_close

CONFIG = """
admin: {listen: 127.0.0.1:0}
limits: {part: 2MB}
upstreams:
  up: {urls: URL, POLICIES}
  pair: {urls: [URL/a, URL/b], POLICIES}
  insistent: {urls: URL, retry: {attempts: 2, delay: 1ms}, hedge: {delay: SOON}, POLICIES}
  narrow: {urls: URL, bulkhead: {max_concurrent: 1}, POLICIES}
routes:
  - {path: /proxied, methods: [GET, POST], proxy: {upstream: up}}
  - {path: /pair, proxy: {upstream: pair}}
  - {path: /insistent, proxy: {upstream: insistent}}
  - {path: /narrow, proxy: {upstream: narrow}}
  - {path: /cached, proxy: {upstream: up}, cache: {ttl: 1s}, fallback: {body: {}}}
  - {path: /elsewhere, proxy: {upstream: up}, fallback: {upstream: pair}}
  - {path: /hurried, deadline: DEADLINE, proxy: {upstream: up}}
  - {path: /limited, rate_limit: {limit: 1, per: 1h}, proxy: {upstream: up}}
  - {path: /guarded, require: [{that: "{{ query.key == 'a' }}"}], proxy: {upstream: up}}
  - path: /composed
    methods: [GET, POST]
    compose: {a: {upstream: up, path: /}, b: {upstream: up, path: /}, c: {upstream: up, path: /, needs: a}}
  - path: /degraded
    deadline: DEADLINE
    compose:
      a: {upstream: up, path: /, fallback: {}}
      b: {upstream: insistent, path: /, fallback: {}}
      c: {upstream: up, path: /, cache: {ttl: 1s}, stale: 1m, fallback: {}}
      d: {upstream: up, path: /, secondary: pair, fallback: {}}
      e: {upstream: up, each: "{{ `[1, 2]` }}", path: "/{{ item }}", into: e, stale: 1m, fallback: {}}
      f: {upstream: up, path: /, wait: SOON, fallback: {}}
  - path: /covered
    fallback: {body: {}}
    compose: {a: {upstream: up, path: /, stale: 1m}, b: {upstream: up, each: "{{ `[1]` }}", path: /, into: b}}
  - path: /each
    errors: [{body: {code: "{{ error.reason }}"}}]
    compose: {a: {upstream: up, each: "{{ `[1, 2]` }}", path: "/{{ item }}", into: a}}
"""
PATHS = [line.split("path: ")[1].split(",")[0] for line in CONFIG.splitlines() if line.startswith("  - ")]
PATIENT = "timeout: 20s, breaker: false", "20s", "15s"
HASTY = "timeout: 30ms, idle_timeout: 40ms, breaker: false", "20ms", "5ms"
LARGE = reply(200, {"a": "x" * 1_000_000})


@pytest.fixture
def garbage():
    """Gives what only the collector could free, of the gateway's objects and the frames of its code."""

    def collect():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        names = Counter(
            each.f_globals["__name__"] + ":" + each.f_code.co_name if hasattr(type(each), "f_code") else str(type(each))
            for each in gc.garbage
        )
        found = {name: count for name, count in names.items() if name.removeprefix("<class '").startswith("gateway.")}
        gc.garbage.clear()
        gc.collect()
        return found

    gc.disable()
    yield collect
    gc.enable()


@pytest.fixture
def start(serve, garbage, caplog):
    async def start(url, policies, deadline, soon):
        text = CONFIG.replace("URL", url).replace("POLICIES", policies)
        gateway = await serve(text.replace("DEADLINE", deadline).replace("SOON", soon))
        caplog.set_level("CRITICAL", "gateway")  # pytest would keep each record, and what it refers to
        gc.collect()
        return gateway

    return start


async def call_all(gateway):
    """Two at a time, so that one waits for the other's call, or finds no room. Gives the statuses."""
    requests = [request(path, "GET", b"Connection: close") for path in [*PATHS, "/missing", "/%zz"]]
    requests += [request(path, "POST", b"Connection: close", body=bytes(100_000)) for path in ("/proxied", "/composed")]
    peers = [await gateway.connect(each) for each in [*requests, b"nonsense\r\n\r\n"] * 2]
    answers = [await peer.closed() for peer in peers]
    for peer in peers:
        peer.writer.close()
    await settled(gateway)
    return {int(answer[9:12]) for answer in answers if answer}


async def settled(gateway):
    await eventually(lambda: gateway.is_idle() and not gateway.worker.listener.server_state.connections)
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("behaviour", "times", "status"),
    [
        pytest.param(reply(200, {"a": 1}), PATIENT, 200, id="small"),
        pytest.param(LARGE, PATIENT, 200, id="large"),
        pytest.param(hang, HASTY, 504, id="hangs"),
        pytest.param(begin_with(LARGE[:999]), HASTY, 200, id="stalls"),
        pytest.param(hang_up, PATIENT, 502, id="hangs up"),
        pytest.param(then_close(LARGE[:999]), PATIENT, 502, id="cut short"),
        pytest.param(b"nonsense\r\n\r\n", PATIENT, 502, id="not HTTP"),
        pytest.param(reply(200, b"<"), PATIENT, 502, id="not JSON"),
        pytest.param(reply(200, bytes(2_100_000)), PATIENT, 502, id="too large"),
        pytest.param(reply(404), PATIENT, 404, id="404"),
        pytest.param(reply(429), PATIENT, 429, id="429"),
        pytest.param(reply(503), PATIENT, 503, id="503"),
        pytest.param(
            reply(502), ("timeout: 20s, breaker: {consecutive_failures: 2}", *PATIENT[1:]), 503, id="open breaker"
        ),
        pytest.param(None, PATIENT, 502, id="refuses to connect"),
    ],
)
async def test_requests_and_their_connections_leave_no_cycle(
    behaviour, times, status, start, upstream, dead_url, garbage
):
    gateway = await start((await upstream(behaviour)).url if behaviour else dead_url, *times)
    assert status in await call_all(gateway) | await call_all(gateway)
    assert not garbage()


@pytest.mark.parametrize("behaviour", [hang, begin_with(LARGE[:999])], ids=["before the head", "in the body"])
async def test_clients_that_leave_leave_no_cycle(behaviour, start, upstream, garbage):
    up = await upstream(behaviour)
    gateway = await start(up.url, *PATIENT)
    peers = [await gateway.connect(request(path)) for path in PATHS * 2]
    peers.append(await gateway.connect(request("/proxied", "POST", body=bytes(100))[:-1]))
    await eventually(lambda: len(up.requests) >= 2 * len(PATHS))
    for peer in peers:
        peer.writer.close()
    await settled(gateway)
    assert not garbage()


@virtual
async def test_the_threshold_follows_the_connections_except_during_a_reload():
    connections = []
    with gc_postponed():  # as at the start
        tune_gc(connections)
        connections += range(300)
        await asyncio.sleep(0.15)
        assert gc.get_threshold()[0] == 50_000
        with gc_postponed():
            await asyncio.sleep(0.1)
            assert gc.get_threshold()[0] == 10_000_000
        connections.clear()
        await asyncio.sleep(0.1)
        assert gc.get_threshold()[0] == 20_000

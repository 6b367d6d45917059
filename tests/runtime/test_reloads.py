"""What a reload lets go of, and what a refused one leaves alone."""

import asyncio
import gc
import weakref

import pytest

from gateway import Response
from gateway.features.limits.bodies_layer import Buffers
from gateway.runtime.gateway import Gateway
from gateway.server.admission import Admission
from gateway.tools.simulation import StandIn, simulate
from tests.features.auth.tokens import SECRET
from tests.virtual import load, virtual


def config(number, more="", route=""):
    return load(f"""
        admin: {{listen: '127.0.0.1:0'}}
        {more}
        upstreams:
          changing: {{urls: 'http://a', timeout: {number + 1}s, mirror: {{upstream: shadow}}}}
          shadow: {{urls: 'http://b', health: {{path: /}}}}
          steady: {{urls: 'http://c', oauth2: {{token_url: 'https://id.test', client_id: a, client_secret: b}}}}
        routes:
          - {{path: /a, proxy: {{upstream: changing}}, cache: {{ttl: 1m}}, rate_limit: {{limit: 100, per: 1s}}, {route}}}
          - {{path: /b, compose: {{b: {{upstream: steady, path: /, cache: {{ttl: 1m}}}}}}}}
          - {{path: /c, proxy: {{upstream: changing}}, auth: {{secret: {SECRET}, issuer: us, audience: api}}}}
          - {{path: /d, proxy: {{upstream: changing}}, policies: [{{python: 'tests.features.policies.own_policies:Canned'}}]}}
          - {{path: /e, proxy: {{upstream: changing}}, idempotency: {str(number > 0).lower()}}}
    """)


async def answer(request):
    """It keeps no request, since one refers to its configuration."""
    return Response(200, [], b'{"access_token": "t"}')


async def started(mode):
    service = StandIn(answer)
    gateway = Gateway(config(0), dict.fromkeys(("changing", "shadow", "steady"), service), mode)
    await gateway.start()
    return gateway


@pytest.mark.parametrize("mode", ["live", "test"])
@virtual
async def test_a_reload_lets_go_of_the_old_configuration(mode, tmp_path):
    gateway, earlier = await started(mode), []
    for number in range(1, 5):
        assert [(await simulate(gateway, path)).status for path in ("/a", "/b", "/c", "/d")] == [200, 200, 401, 200]
        earlier += map(weakref.ref, (gateway.config, gateway.compiled.build, gateway.upstreams["changing"]))
        await gateway.apply(config(number, f"store: {tmp_path / 'writes.db'}"))
    await asyncio.sleep(60)
    gc.collect()
    assert [type(each()).__name__ for each in earlier if each()] == []
    await gateway.stop()


@virtual
async def test_a_refused_file_changes_nothing_that_is_live(tmp_path):
    gateway = await started("live")
    (file := tmp_path / "notes").write_text("this is no store")

    def live():
        (buffers,), (admission,) = map(gateway.compiled.build.running, (Buffers, Admission))
        upstreams = [dict(vars(each)) for each in gateway.upstreams.values()]
        settings = buffers.limit, admission.delay, admission.size, admission.classify, gateway.requests.slow_after
        return gateway.compiled, settings, upstreams, asyncio.all_tasks()

    await asyncio.sleep(0.1)  # for the first health check
    before = live()
    limits = f"store: {file}\n        limits: {{buffers: 100MiB, queue_delay: 3s, connections: 7}}"
    with pytest.raises(OSError, match="not a database"):
        await gateway.apply(config(1, limits, "priority: critical"))
    await asyncio.sleep(0.1)
    assert live() == before
    await gateway.stop()

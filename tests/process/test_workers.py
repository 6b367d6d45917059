import asyncio
import json
import re
import signal
from hashlib import sha256

import psutil
import pytest

from tests.process.workers import seen, workers
from tests.wire import eventually

pytestmark = pytest.mark.slow

TEXT = """
    admin: {listen: "127.0.0.1:0"}
    upstreams: {up: {urls: "%s"}}
    routes:
      - {path: /, respond: {body: %d}, rate_limit: {limit: 100000}}
      - {path: /up, proxy: {upstream: up}}
"""


@pytest.fixture
async def pair(launch, upstream):
    server = await upstream()
    gateway = await launch(TEXT % (server.url, 1), "--workers", "2")
    gateway.change = lambda body: gateway.write(TEXT % (server.url, body))
    while len(await workers(gateway)) < 2:
        await asyncio.sleep(0.1)
    return gateway


async def test_reloads_orders_and_figures_cover_every_worker(pair):
    assert "rate limits are kept by this gateway alone" in pair.log
    assert await seen(pair) == {(200, b"1")}
    pair.change(2)
    pair.process.send_signal(signal.SIGHUP)
    await eventually(lambda: pair.log.count("reloaded") == 2)
    assert await seen(pair) == {(200, b"2")}
    pair.change(3)
    assert (await pair.admin("/reload", "POST")).json()["applied"] == 2
    assert await seen(pair) == {(200, b"3")}
    await pair.admin("/upstreams/up/fault", "PUT", json={"status": 418})
    counts = re.findall(r'gateway_requests_total\{.*worker="(\d)"\} (\d+)', (await pair.admin("/metrics")).text)
    assert [worker for worker, _ in counts] == ["0", "1"]
    assert sum(int(count) for _, count in counts) == 120
    assert await seen(pair, "/up") == {(418, b"{")}
    pids = await workers(pair)
    pair.process.terminate()
    assert await pair.ended() == 0
    assert not any(map(psutil.pid_exists, pids))
    assert all(json.loads(line)["level"] != "error" for line in pair.log.splitlines())


async def test_a_dead_worker_is_replaced_on_the_configuration_in_force_and_none_outlives_the_supervisor(pair):
    pair.change(2)
    await pair.admin("/reload", "POST")
    pair.file.write_text("not: [valid")
    first, second = await workers(pair)
    psutil.Process(first).kill()
    await eventually(lambda: "is being replaced" in pair.log)
    assert await seen(pair) == {(200, b"2")}
    children = psutil.Process(pair.process.pid).children()
    assert second in [child.pid for child in children]
    pair.process.kill()
    await eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


async def test_a_replacement_has_the_api_keys_in_force_while_their_file_is_broken(launch, tmp_path):
    (keys := tmp_path / "keys.yaml").write_text(f"version: 1\nkeys: [{{sha256: {sha256(b'key').hexdigest()}}}]")
    route = f"{{path: /, auth: {{api_keys: {{file: {keys}}}}}, respond: {{}}}}"
    gateway = await launch(f"admin: {{listen: '127.0.0.1:0'}}\nroutes: [{route}]", "--workers", "2")
    keys.write_text("not: [valid")
    psutil.Process((await workers(gateway))[0]).kill()
    await eventually(lambda: "is being replaced" in gateway.log)
    assert {(await gateway.get("/", "GET", b"X-Api-Key: key")).status for _ in range(20)} == {200}


@pytest.mark.parametrize("store", ["none", "down"])
async def test_workers_share_a_limit_through_a_reload_and_a_crash(launch, store, tmp_path):
    top = f"redis: 'unix://{tmp_path}/missing'" if store == "down" else ""
    route = "{path: /, respond: {}, rate_limit: [{limit: 5, per: 1h}, {limit: 9, per: 1h, key: client}]}"
    gateway = await launch(f"admin: {{listen: '127.0.0.1:0'}}\nroutes: [{route}]\n{top}", "--workers", "2")

    async def admitted():
        return [answer.status for answer in await asyncio.gather(*(gateway.get() for _ in range(40)))].count(200)

    while len(pids := await workers(gateway)) < 2:
        await asyncio.sleep(0.1)
    assert await admitted() == 5
    assert (await gateway.admin("/reload", "POST")).json()["applied"] == 2
    for pid in pids:
        psutil.Process(pid).kill()
    await eventually(lambda: gateway.log.count("is being replaced") == 2)
    assert await admitted() == 0

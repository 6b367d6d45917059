"""Workers that freeze, reloads that meet a starting worker, and background tasks that fail."""

import asyncio
import signal
import socket

import psutil
import pytest

from gateway.config import ConfigError
from gateway.server.sockets import CannotStart, bind, bind_each
from tests.command import Process
from tests.process.workers import seen, workers
from tests.virtual import load
from tests.wire import eventually, request

pytestmark = pytest.mark.slow

TEXT = """
    admin: {listen: "127.0.0.1:0"}
    limits: {worker_timeout: 2s, drain: 100ms}
    routes:
      - {path: /, respond: {body: %d}}
      - {path: /block, compose: {a: {python: "trouble:block"}}}
      - {path: /work, compose: {a: {python: "trouble:work"}}}
"""
TROUBLE = """
import pathlib, time

folder = pathlib.Path(__file__).parent
while (folder / "hold").exists():
    (folder / "held").touch()
    time.sleep(0.01)

async def block(scope):
    (folder / "blocked").touch()
    time.sleep(60)

async def work(scope):
    time.sleep(0.02)
    return {}
"""
SLOW_TO_LOAD = """
import ctypes

ctypes.PyDLL(None).sleep(3)  # holds the GIL, as parsing and collecting do

def step(scope):
    return {}
"""
FAILING_ONCE = """
import asyncio, sys

from gateway.admin.node import ClusterNode
from gateway.process.worker import Worker
from gateway.upstream.discovery import Discovery
from gateway.upstream.health import HealthCheck

def fail_once(owner, name, error):
    real, errors = getattr(owner, name), [error]

    async def replacement(*arguments):
        if errors:
            raise errors.pop()
        setattr(owner, name, real)
        print("running again:", owner.__name__, name, file=sys.stderr, flush=True)
        await real(*arguments)

    setattr(owner, name, replacement)

fail_once(HealthCheck, "run", asyncio.CancelledError())
fail_once(Discovery, "run", KeyError())
fail_once(Worker, "_watch", OSError())
for name in ("_poll", "_sample", "_measure_loop_lag"):
    fail_once(ClusterNode, name, ValueError())

def step(scope):
    return {}
"""


@pytest.fixture
def start(launch, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "trouble.py").write_text(TROUBLE)
    return lambda *options: launch(TEXT % 1, *options)


@pytest.fixture
async def pair(start):
    return await start("--workers", "2")


async def processes(gateway):
    while len(pids := await workers(gateway)) < 2:
        await asyncio.sleep(0.05)
    return [psutil.Process(pid) for pid in pids]


async def block_a_loop(gateway):
    await gateway.connect(request("/block"))
    await eventually(gateway.file.with_name("blocked").exists)


async def stop_a_worker(gateway):
    (await processes(gateway))[0].suspend()


async def hold_a_starting_worker(gateway):
    """Kill a worker. Its replacement has the active configuration, and waits until the returned file is removed."""
    hold = gateway.file.with_name("hold")
    hold.touch()
    (await processes(gateway))[0].kill()
    await eventually(gateway.file.with_name("held").exists, 60)
    return hold


@pytest.mark.parametrize("freeze", [stop_a_worker, block_a_loop])
async def test_a_frozen_worker_is_replaced_and_the_connections_waiting_for_it_are_served(pair, freeze):
    before = await processes(pair)
    await freeze(pair)
    assert await seen(pair) == {(200, b"1")}
    assert pair.log.count("has been frozen for 2s") == 1
    assert sum(process.is_running() for process in before) == 1


async def test_a_worker_that_is_overloaded_loading_or_paused_with_its_supervisor_is_left_alone(pair):
    before = await processes(pair)
    await asyncio.gather(*(pair.get("/work") for _ in range(250)))

    pair.file.with_name("slow_to_load.py").write_text(SLOW_TO_LOAD)
    pair.write((TEXT % 2).replace("trouble:work", "slow_to_load:step"))
    assert (await pair.admin("/reload", "POST")).json()["applied"] == 2

    await asyncio.sleep(0.5)  # for a heartbeat with the usual timeout
    family = [psutil.Process(pair.process.pid), *before]
    for process in family:
        process.suspend()
    await asyncio.sleep(2.5)
    for process in family:
        process.resume()
        await asyncio.sleep(0.15)
    assert await seen(pair) == {(200, b"2")}
    assert all(process.is_running() for process in before)
    assert "frozen" not in pair.log


async def test_the_drain_ends_although_a_worker_is_frozen(pair):
    before = await processes(pair)
    before[0].suspend()
    pair.process.terminate()
    assert await pair.ended() == 0
    assert "worker 0 did not finish draining" in pair.log
    assert not any(process.is_running() for process in before)


async def test_a_blocked_process_with_no_supervisor_ends_after_the_drain_and_says_where_it_was(start):
    gateway = await start()
    await block_a_loop(gateway)
    gateway.process.terminate()
    assert await gateway.ended() == 1
    assert "in block" in gateway.log


async def test_a_blocked_worker_does_not_outlive_a_killed_supervisor(pair):
    before = await processes(pair)
    await block_a_loop(pair)
    pair.process.kill()
    await eventually(lambda: not any(map(is_alive, before)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_the_receipt_of_a_reload_waits_for_a_starting_worker(pair):
    hold = await hold_a_starting_worker(pair)
    pair.write(TEXT % 2)
    for report in pair.file.parent.glob("gateway-*/reports.*"):  # as when the dead worker's report has expired
        report.unlink()
    reloading = asyncio.create_task(pair.admin("/reload", "POST"))
    await eventually(lambda: "reloaded" in pair.log)
    hold.unlink()
    assert (await reloading).json() == {"processes": 2, "applied": 2, "problems": []}
    assert await seen(pair) == {(200, b"2")}


@pytest.mark.parametrize("cause", ["SIGHUP", "--watch"])
async def test_a_reload_reaches_a_starting_worker(start, cause):
    pair = await start("--workers", "2", *["--watch"] * (cause == "--watch"))
    hold = await hold_a_starting_worker(pair)
    pair.write(TEXT % 2)
    if cause == "SIGHUP":
        pair.process.send_signal(signal.SIGHUP)
    await eventually(lambda: "reloaded" in pair.log)
    hold.unlink()
    await eventually(lambda: pair.log.count("reloaded") == 2)
    assert await seen(pair) == {(200, b"2")}


async def test_sighup_while_the_file_is_first_loaded_is_a_reload(start, tmp_path):
    (tmp_path / "hold").touch()
    gateway = Process(tmp_path / "gateway.yaml", TEXT % 1)
    starting = asyncio.create_task(gateway.start("--workers", "2"))
    try:
        await eventually((tmp_path / "held").exists, 60)
        gateway.write(TEXT % 2)
        gateway.process.send_signal(signal.SIGHUP)
        (tmp_path / "hold").unlink()
        await starting
        await eventually(lambda: gateway.log.count("reloaded") >= 2)
        assert await seen(gateway) == {(200, b"2")}
    finally:
        await gateway.stop()


def test_the_port_is_never_free_between_the_check_and_the_workers(monkeypatch):
    create_server, taken = socket.create_server, []

    def let_a_rival_try_first(address, **options):
        if options["reuse_port"]:
            with pytest.raises(CannotStart, match="the port is in use"):
                bind(address, "listen").close()
            taken.append(address)
        return create_server(address, **options)

    monkeypatch.setattr(socket, "create_server", let_a_rival_try_first)
    socks = bind_each(("127.0.0.1", 0), "listen", 3)
    addresses = {sock.getsockname() for sock in socks}
    for sock in socks:
        sock.close()
    assert set(taken) == addresses


async def test_background_tasks_that_fail_are_logged_and_restarted(launch, upstream, tmp_path):
    server = await upstream()
    (tmp_path / "failing_once.py").write_text(FAILING_ONCE)
    text = f"""
        admin: {{listen: "127.0.0.1:0"}}
        upstreams: {{up: {{urls: "{server.url}", health: {{path: /health}}, discovery: dns}}}}
        routes: [{{path: /, compose: {{a: {{python: "failing_once:step"}}}}}}]
    """
    gateway = await launch(text, "--watch")
    await eventually(lambda: gateway.log.count("running again") == 6)
    assert gateway.log.count("failed, and will be restarted") == 6
    await eventually(lambda: server.requests)
    gateway.write(text + "\n")
    await eventually(lambda: "reloaded" in gateway.log)


def test_a_worker_timeout_that_healthy_workers_would_miss_is_refused():
    with pytest.raises(ConfigError, match="must be at least 1s"):
        load("limits: {worker_timeout: 100ms}")

import asyncio
import contextlib
import gc
import importlib.util
import os
import shutil
import textwrap

import pytest
import trustme
import uvicorn
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from eats.ports import reserved_port
from gateway.cli import app
from tests.command import Process, RedisServer
from tests.running import Running
from tests.wire import OK, Upstream, eventually

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """As in the gateway: the garbage collector would spend much of the run looking through what never changes."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": importlib.util.find_spec("uvloop") is not None}


@pytest.fixture(scope="session")
def program():
    """Finds a program by name, or skips the test. With NO_SKIPS set, as in CI, it fails the test instead."""

    def find(name):
        path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
        if path is None:
            (pytest.fail if os.environ.get("NO_SKIPS") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(params=["native", "httpx"])
def transport(request):
    return request.param


@pytest.fixture
async def upstream():
    """Starts upstreams that record what they get."""
    started = []

    async def start(behaviour=OK, reads_body=True, **where):
        started.append(await Upstream(behaviour, reads_body).start(**where))
        return started[-1]

    yield start
    for each in started:
        await each.stop()


@pytest.fixture
def dead_url():
    with reserved_port() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
async def serve(tmp_path):
    """Starts gateways on real sockets, in this process."""
    started = []

    async def start(text):
        started.append(await Running(tmp_path / f"gateway{len(started)}.yaml", text).start())
        return started[-1]

    yield start
    for each in started:
        await each.stop()


@pytest.fixture
async def launch(tmp_path):
    """Starts gateways as processes."""
    started = []

    async def start(text, *arguments, **options):
        started.append(Process(tmp_path / f"process{len(started)}.yaml", text))
        return await started[-1].start(*arguments, **options)

    yield start
    for each in started:
        await each.stop()


@pytest.fixture
async def asgi():
    """Serves ASGI applications on a plain uvicorn, and gives their URLs."""
    started = []

    async def start(app):
        server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, http="httptools"))
        server.capture_signals = contextlib.nullcontext
        started.append((server, asyncio.create_task(server.serve())))
        await eventually(lambda: server.started)
        return f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"

    yield start
    for server, _ in started:
        server.should_exit = True
    await asyncio.gather(*(task for _, task in started))


@pytest.fixture
def proxy(serve, transport):
    """Starts a gateway that sends everything to one upstream, on each transport in turn."""

    async def start(*urls, upstream="", route="", top=""):
        listed = ", ".join(f"'{getattr(url, 'url', url)}'" for url in urls)
        return await serve(
            f"upstreams: {{up: {{urls: [{listed}], transport: {transport}, {upstream}}}}}\n"
            f"routes: [{{path: /**, proxy: {{upstream: up}}, {route}}}]\n{top}"
        )

    return start


@pytest.fixture
async def redis(program, tmp_path):
    server = RedisServer(program("redis-server"), tmp_path)
    await server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command on `text`, as g.yaml in an empty directory. It runs in a thread, as it has its own event loop."""
    monkeypatch.chdir(tmp_path)

    async def run(command, text, *arguments):
        (tmp_path / "g.yaml").write_text("version: 1\n" + textwrap.dedent(text))
        return await asyncio.to_thread(CliRunner().invoke, app, [command, "g.yaml", *arguments], catch_exceptions=False)

    return run

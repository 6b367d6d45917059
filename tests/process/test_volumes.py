"""`--watch` on volumes that the kubelet updates."""

import asyncio
import gc
import sys
import weakref

import pytest

from gateway.admin.report import WorkerId
from gateway.config import load_config
from gateway.openapi.files import read_file
from gateway.process import worker
from gateway.process.channel import Reading
from gateway.server.sockets import bind
from tests.kubelet import project
from tests.wire import Peer, eventually, request

TOP = "version: 1\nlisten: 127.0.0.1:0\nadmin: false\n"


@pytest.fixture
async def watch(monkeypatch):
    """Serves a file. The function that it gives updates a volume, and returns the body of `/` after the reload."""
    monkeypatch.setattr(worker, "WATCH_INTERVAL", 0.01)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the volume is read-only
    started = []

    async def start(file):
        reading = Reading.begin(file)
        with reading.sources.recording():
            config = load_config(file)
        sock, reloads = bind(config.listen, "listen"), []
        address, running = sock.getsockname(), worker.Worker(file, config, sock, None, WorkerId.new(), reading=reading)
        running.after_reload = lambda reading, loaded: reloads.append(reading)
        started.append((running, asyncio.create_task(running.serve(watch=True))))
        await running.listener.ready.wait()

        async def update(volume, files):
            reloads.clear()
            project(volume, files)
            await eventually(lambda: reloads)
            assert not reloads[-1].sources.changes()
            peer = Peer(*await asyncio.open_connection(*address))
            peer.write(request())
            answer = await peer.answer()
            peer.writer.close()
            return answer.body.decode()

        return update

    yield start
    for running, task in started:
        running.listener.should_exit = True
        await task


def answering(text):
    return f"routes: [{{path: /, respond: {{body: '{text}'}}}}]"


async def test_the_configuration_is_followed_past_an_invalid_one(watch, tmp_path):
    project(tmp_path, {"gateway.yaml": TOP + answering("one")})
    update = await watch(tmp_path / "gateway.yaml")
    assert await update(tmp_path, {"gateway.yaml": TOP + answering("two")}) == "two"
    assert await update(tmp_path, {"gateway.yaml": TOP + "rootes: []"}) == "two"
    assert await update(tmp_path, {"gateway.yaml": TOP + answering("six")}) == "six"


async def test_a_secret_is_followed_in_a_volume_of_its_own(watch, tmp_path):
    project(tmp_path / "config", {"gateway.yaml": TOP + answering("${file:../secrets/word}")})
    project(secrets := tmp_path / "secrets", {"word": "one"})
    update = await watch(tmp_path / "config/gateway.yaml")
    assert await update(secrets, {"word": "two"}) == "two"
    assert await update(secrets, {"another": "key"}) == "two"
    assert await update(secrets, {"word": "six"}) == "six"


async def test_a_glob_finds_each_file_once_as_keys_come_and_go(watch, tmp_path):
    first = {"gateway.yaml": TOP + "include: '**/team-*.yaml'"}
    project(tmp_path, first | {"team-a.yaml": answering("one")})
    update = await watch(tmp_path / "gateway.yaml")
    assert await update(tmp_path, first | {"team-b.yaml": answering("two")}) == "two"
    assert await update(tmp_path, first | {"more/team-c.yaml": answering("six")}) == "six"


@pytest.mark.parametrize("folder", ["", "inner/"])
async def test_a_python_module_is_imported_afresh(watch, tmp_path, folder):
    module = f"projected_{len(folder)}"
    route = f"routes: [{{path: /, compose: {{a: {{python: '{module}:word'}}}}, response: '{{{{ steps.a }}}}'}}]"

    def files(word):
        code = f"async def word(*_):\n    return '{word}'"
        return {f"{folder}gateway.yaml": TOP + route, f"{folder}{module}.py": code}

    project(tmp_path, files("one"))
    update = await watch(tmp_path / folder / "gateway.yaml")
    assert "two" in await update(tmp_path, files("two"))
    assert "six" in await update(tmp_path, files("six"))


def test_the_documents_of_an_earlier_update_are_let_go(tmp_path):
    def read(title):
        project(tmp_path, {"api.yaml": f"title: {title}"})
        return read_file(tmp_path / "api.yaml")

    first, second = weakref.ref(read("one")), read("two")
    gc.collect()
    assert first() is None
    assert read_file(tmp_path / "api.yaml") is second

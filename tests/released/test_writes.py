import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from redis.asyncio import Redis

from tests.wire import reply

pytestmark = pytest.mark.anyio

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/writes.json"))


class Upgraded:
    """Today's gateway, on the store that a release left."""

    def __init__(self, gateway, bank, writes):
        self.gateway, self.bank, self._writes = gateway, bank, writes

    def writes(self, *states):
        found = [write for write in self._writes if write["state"] in states]
        assert len(found) == 10 * len(states)
        return found

    async def retry(self, write, **changed):
        write = write | changed
        headers = [f"{name}: {value}".encode() for name, value in write["headers"].items()]
        return await self.gateway.get(write["path"], "POST", *headers, body=write["body"].encode())

    async def doubts(self):
        """Once the first sweep has found the requests that were running."""
        for _ in range(1000):
            if len(listed := (await self.gateway.admin("/doubts")).json()) >= 20:
                break
        return {doubt["request_id"]: doubt for doubt in listed}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
async def old_file(release, tmp_path):
    shutil.copy(release / "writes.db", tmp_path)
    return "store: writes.db"


@pytest.fixture
async def old_redis(release, redis):
    async with Redis.from_url(redis.url) as client:
        for command in json.loads((release / "writes.redis.json").read_text()):
            await client.execute_command(*(word.encode("latin-1") for word in command))
    return f"redis: {redis.url}"


@pytest.fixture(params=["old_file", "old_redis"])
def store(request, release, anyio_backend):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def upgraded(release, store, upstream, serve, tmp_path, monkeypatch):
    bank = await upstream(reply(201, {"charged": "again"}))
    monkeypatch.setenv("BANK_URL", bank.url)
    shutil.copy(release / "keys.yaml", tmp_path)
    gateway = await serve(f"{store}\n{(release / 'writes.yaml').read_text()}")
    return Upgraded(gateway, bank, json.loads((release / "writes.json").read_text()))


async def test_a_finished_write_is_replayed_with_no_call(upgraded):
    for write in upgraded.writes("done"):
        answer = await upgraded.retry(write)
        assert {"status": answer.status, "body": answer.body.decode()} == write["response"], write["name"]
        assert answer["idempotent-replayed"] == "true"
        assert (await upgraded.retry(write, body="{}")).status == 422, write["name"]
    assert upgraded.bank.requests == []


async def test_a_stored_response_goes_to_no_other_caller(upgraded):
    for write in upgraded.writes("done"):
        if write["path"].startswith("/open/"):
            answer = await upgraded.retry(write, headers=write["headers"] | {"Cookie": "session=another"})
            assert answer.body.decode() != write["response"]["body"], write["name"]


async def test_a_write_in_doubt_or_left_running_is_listed_and_does_not_run_again(upgraded):
    unfinished = upgraded.writes("in_doubt", "running")
    doubts = await upgraded.doubts()
    causes = {"in_doubt": "unanswered", "running": "interrupted"}
    assert {name: doubt["cause"] for name, doubt in doubts.items()} == {
        write["name"]: causes[write["state"]] for write in unfinished
    }
    for write in unfinished:
        assert (await upgraded.retry(write)).status == 409, write["name"]
    assert upgraded.bank.requests == []


async def test_a_free_key_and_a_resolved_doubt_run_once(upgraded):
    for doubt in (await upgraded.doubts()).values():
        assert (await upgraded.gateway.admin(f"/doubts/{doubt['id']}", "DELETE")).status_code == 204
    for calls, write in enumerate(upgraded.writes("free", "in_doubt", "running"), 1):
        for _ in range(2):
            assert (await upgraded.retry(write)).json() == {"charged": "again"}, write["name"]
        assert len(upgraded.bank.requests) == calls


@pytest.mark.parametrize("store", ["old_file"], indirect=True)
async def test_the_file_takes_a_format_that_its_release_refuses(upgraded, release, tmp_path):
    def format_of(folder, options=""):
        with closing(sqlite3.connect(f"file:{folder / 'writes.db'}{options}", uri=True)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    assert (format_of(release, "?immutable=1"), format_of(tmp_path)) == (1, 2)


async def test_an_old_doubt_can_be_read_and_has_nothing_to_try_again(upgraded):
    for doubt in (await upgraded.doubts()).values():
        assert (await upgraded.gateway.admin(f"/doubts/{doubt['id']}")).json()["cause"] == doubt["cause"]
        assert (await upgraded.gateway.admin(f"/doubts/{doubt['id']}/retry", "POST")).is_client_error
    assert len(await upgraded.doubts()) == 20
    assert upgraded.bank.requests == []


@pytest.mark.parametrize("store", ["old_redis"], indirect=True)
async def test_a_replica_of_the_release_finds_each_key_taken_that_has_run_here(upgraded, redis):
    async with Redis.from_url(redis.url) as client:

        async def states(keys):
            return [msgspec.msgpack.decode(value)["state"] for value in await client.mget(keys)]

        keys = await client.keys("gateway:writes:v1:record:" + "?" * 32)
        free = [key for key, state in zip(keys, await states(keys), strict=True) if state == "free"]
        for write in upgraded.writes("free"):
            assert (await upgraded.retry(write)).status < 300
        assert len(free) == 10
        assert "free" not in await states(free)


async def test_an_api_key_still_admits_its_holder_and_nobody_else(upgraded):
    write = next(write for write in upgraded.writes("done") if "X-Api-Key" in write["headers"])
    headers = write["headers"] | {"Idempotency-Key": "new"}
    assert (await upgraded.retry(write, headers=headers)).status == 201
    assert (await upgraded.retry(write, headers=headers | {"X-Api-Key": "gw_other"})).status == 401
    assert len(upgraded.bank.requests) == 1

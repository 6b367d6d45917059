"""The journal on a SQLite file and on Redis."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from gateway.features.writes import journal
from gateway.features.writes.record import Record
from gateway.store import records as stores
from gateway.store import redis
from gateway.store.records import Row
from tests.command import command
from tests.wire import eventually

pytestmark = pytest.mark.anyio

only_sqlite = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(journal, "SWEEP_INTERVAL", 0)
    monkeypatch.setattr(journal, "LAST_WRITE_TIMEOUT", 0)
    monkeypatch.setattr(redis, "RETRY_INTERVAL", 0)
    monkeypatch.setattr(redis, "TIMEOUT", 5)


def record(id="k"):
    return Record(id, "route", "request", b"fingerprint", 60)


def guarded(url, setting, route="idempotency: true"):
    return f"{setting}\nupstreams: {{up: {{urls: '{url}'}}}}\nroutes: [{{path: /, proxy: {{upstream: up}}, {route}}}]"


def post(gateway, key="k"):
    return gateway.get("/", "POST", f"Idempotency-Key: {key}".encode(), body=b"{}")


async def test_of_concurrent_claims_on_two_connections_one_wins(backend):
    journals = [backend.journal(), backend.journal()]
    for generation in range(3):  # a new key, and then one that was freed
        asked = [record() for _ in range(10)]
        holders = await asyncio.gather(*(journals[n % 2].claim(each) for n, each in enumerate(asked)))
        (winner,) = [held for held, each in zip(holders, asked, strict=True) if held.owner == each.owner]
        assert winner.generation == generation
        await journals[0].finish(winner, replace(winner, state="free", generation=generation + 1))


async def test_a_lease_that_runs_out_is_reported_once_and_holds_its_key_until_resolved(backend, monkeypatch):
    one, other = backend.journal(), backend.journal()
    await one.claim(record("alive"))
    monkeypatch.setattr(journal, "LEASE", -1)
    await one.claim(record())
    await asyncio.gather(one.sweep(), other.sweep())
    assert backend.events == ["interrupted"]
    assert [each.id for each in await other.in_doubt()] == ["k"]
    assert (await other.claim(record())).state == "in_doubt"
    assert not await other.resolve("alive")
    assert await other.resolve("k")
    assert (await other.claim(again := record())).owner == again.owner


async def test_a_request_that_was_taken_for_dead_still_records_its_outcome(backend, monkeypatch):
    one = backend.journal()
    with monkeypatch.context() as patch:
        patch.setattr(journal, "LEASE", -1)
        claimed = await one.claim(record())
    await one.sweep()
    assert one.in_doubt_count == 1
    await one.finish(claimed, replace(claimed, state="done"))
    assert await one.in_doubt() == []
    assert (await one.claim(record())).state == "done"


async def test_a_held_lease_is_renewed(backend, monkeypatch):
    one, store = backend.journal(), backend.connect()
    monkeypatch.setattr(journal, "LEASE", 0.04)
    claimed = await one.claim(record())
    holding = asyncio.create_task(one.hold(claimed))
    async with asyncio.timeout(15):
        while await store.listed("running", claimed.lease_ends, 1):
            await asyncio.sleep(0.005)
    holding.cancel()
    assert await store.count("running") == 1


async def test_records_in_doubt_past_the_listing_do_not_hide_a_dead_request(backend, monkeypatch):
    one = backend.journal()
    monkeypatch.setattr(journal, "LEASE", -1)
    monkeypatch.setattr(journal, "MAX_LISTED", 1)
    for number in range(12):
        await one.claim(record(str(number)))
        await one.sweep()
    assert one.in_doubt_count == 12
    assert await one.resolve("11")


@pytest.mark.parametrize("turns", [1, 3, 6])
async def test_a_cancelled_claim_leaves_its_key_free(backend, turns):
    one = backend.journal()
    await one.claim(record("connects"))
    claiming = asyncio.create_task(one.claim(record()))
    for _ in range(turns):
        await asyncio.sleep(0)
    was_cancelled = claiming.cancel()
    await asyncio.wait([claiming])
    await eventually(lambda: not one._releasing)
    assert ((await one.claim(again := record())).owner == again.owner) == was_cancelled


async def test_a_response_is_replayed_after_a_restart(backend, serve, upstream):
    service = await upstream()
    first = await serve(guarded(service.url, backend.setting))
    await post(first)
    await first.stop()
    assert (await post(await serve(guarded(service.url, backend.setting))))["idempotent-replayed"] == "true"
    assert len(service.requests) == 1


async def test_a_store_that_is_down_or_locked_refuses_the_write(backend, serve, upstream, monkeypatch, caplog):
    monkeypatch.setattr(stores, "TIMEOUT", 0.4)
    service = await upstream()
    gateway = await serve(guarded(service.url, backend.setting))
    async with backend.outage():
        refused = await post(gateway)
    assert refused.status == 503
    assert refused.json()["reason"] == "store_unavailable"
    assert service.requests == []
    assert "the store of writes is unavailable" in caplog.text


async def test_a_full_store_refuses_the_write(backend, serve, upstream, monkeypatch):
    if hasattr(backend, "server"):
        await backend.client().command("CONFIG", "SET", "maxmemory", 1)
    else:
        monkeypatch.setattr(stores, "MAX_FILE", 4096)
        store = backend.connect()
        with pytest.raises(OSError, match="full"):
            for number in range(1000):
                await store.swap(str(number), None, Row(bytes(100)))
    service = await upstream()
    gateway = await serve(guarded(service.url, backend.setting))
    assert (await post(gateway)).status == 503
    assert service.requests == []


@only_sqlite
async def test_other_requests_are_served_while_a_write_waits_for_the_file(backend, serve, upstream, monkeypatch):
    monkeypatch.setattr(stores, "TIMEOUT", 20)
    gateway = await serve(guarded((await upstream()).url, backend.setting))
    async with backend.outage():
        writing = asyncio.create_task(post(gateway))
        assert [(await gateway.get()).status for _ in range(5)] == [200] * 5
        assert not writing.done()
    assert (await writing).status == 200


async def test_the_file_is_private_and_made_only_when_a_route_needs_it(serve, upstream, tmp_path):
    url = (await upstream()).url
    gateway = await serve(guarded(url, "", route=""))
    await post(gateway)
    assert not (tmp_path / "state").exists()
    await gateway.reload(guarded(url, ""))
    assert (tmp_path / "state/gateway.sqlite3").stat().st_mode & 0o077 == 0


@only_sqlite
async def test_a_file_of_another_format_is_refused_at_start(backend, tmp_path, dead_url):
    with closing(sqlite3.connect(backend.path)) as database:
        database.execute("PRAGMA user_version = 2")
    (file := tmp_path / "g.yaml").write_text("version: 1\nlisten: 127.0.0.1:0\n" + guarded(dead_url, backend.setting))
    result = await asyncio.to_thread(command, "run", file)
    assert result.returncode != 0
    assert "its format is 2, and this release reads format 1; set `store`" in result.stderr
    assert "Traceback" not in result.stderr


async def test_a_reload_to_a_file_that_is_no_store_is_refused_and_leaves_it_alone(serve, dead_url, tmp_path):
    (file := tmp_path / "notes").write_text("some notes")
    gateway = await serve(guarded(dead_url, "", route=""))
    (problem,) = await gateway.reload(guarded(dead_url, "store: notes"))
    assert "not a database" in problem
    assert file.read_text() == "some notes"

"""The journal on a SQLite file and on Redis."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from gateway.features.writes import journal, lease
from gateway.features.writes.lease import Lease
from gateway.features.writes.record import HELD, VERSION, Record, Write
from gateway.features.writes.recovery import Recovery
from gateway.resilience import clock
from gateway.store import redis, redis_pool, sqlite_file
from gateway.store.records import Row
from gateway.store.sqlite_file import prepare_file
from tests.command import command
from tests.wire import eventually, reply

pytestmark = pytest.mark.anyio

only_sqlite = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(journal, "SWEEP_INTERVAL", 0)
    monkeypatch.setattr(journal, "LAST_WRITE_TIMEOUT", 0)
    monkeypatch.setattr(redis, "RETRY_INTERVAL", 0)
    monkeypatch.setattr(redis_pool, "TIMEOUT", 5)


def record(id="k", **fields):
    return Record(id, "route", "request", b"fingerprint", 60, version=VERSION, is_proxied=True, **fields)


def journal_on(backend):
    """These records have nothing to send, so it needs no upstreams."""
    made = backend.journal()
    made.recovery = Recovery({}, frozenset(), None, 0, print, print)
    return made


async def writing(one, id="k"):
    return await one.claim(record(id, calls=[Write("up", "POST", "/")]))


def let_leases_end(monkeypatch):
    later = clock.now() + lease.LEASE + 1
    monkeypatch.setattr(clock, "now", lambda: later)


async def sweep(*journals):
    """Until what they took over has ended, and has been counted."""
    for _ in range(2):
        await asyncio.gather(*(each.sweep() for each in journals))
        await asyncio.gather(*(each.sequences.wait(15) for each in journals))


def guarded(url, setting, route="idempotency: true"):
    return f"{setting}\nupstreams: {{up: {{urls: '{url}'}}}}\nroutes: [{{path: /, proxy: {{upstream: up}}, {route}}}]"


def post(gateway, key="k"):
    return gateway.get("/", "POST", f"Idempotency-Key: {key}".encode(), body=b"{}")


async def test_of_concurrent_claims_on_two_connections_one_wins(backend):
    journals = [backend.journal(), backend.journal()]
    for generation in range(3):  # a new key, and then one that was freed
        holders = await asyncio.gather(*(journals[n % 2].claim(record()) for n in range(10)))
        (winner,) = [held for held in holders if isinstance(held, Lease)]
        assert winner.record.generation == generation
        winner.record.state, winner.record.generation = "free", generation + 1
        await winner.save()


async def test_a_lease_that_runs_out_is_reported_once_and_holds_its_key_until_resolved(backend, monkeypatch):
    one, other = journal_on(backend), journal_on(backend)
    await writing(one)
    let_leases_end(monkeypatch)
    await writing(one, "alive")
    await sweep(one, other)
    assert backend.events == ["interrupted"]
    assert [each.id for each in await other.in_doubt()] == ["k"]
    assert (await other.claim(record())).state == "in_doubt"
    assert not await other.resolve("alive")
    assert await other.resolve("k")
    assert isinstance(await other.claim(record()), Lease)


async def test_a_request_that_died_before_it_sent_anything_leaves_its_key_free(backend, monkeypatch):
    one = journal_on(backend)
    await one.claim(record())
    let_leases_end(monkeypatch)
    await sweep(one)
    assert await one.in_doubt() == []
    assert isinstance(await one.claim(record()), Lease)


async def test_a_request_that_was_taken_for_dead_still_records_its_outcome(backend, monkeypatch):
    one, other = journal_on(backend), journal_on(backend)
    held = await writing(one)
    let_leases_end(monkeypatch)
    await sweep(other)
    assert other.in_doubt_count == 1
    held.record.calls[0].outcome, held.record.has_ended = "written", True
    await one.run(held, lambda: one.finish(held, one.recovery))
    await eventually(lambda: not one._releasing)
    await sweep(other)
    assert await one.in_doubt() == []
    assert (await one.claim(record())).state == "done"


async def test_a_held_lease_is_renewed(backend, monkeypatch):
    one, store = backend.journal(), backend.connect()
    monkeypatch.setattr(lease, "LEASE", 0.4)
    held = await one.claim(record())
    first_ends = held.record.lease_ends
    with held:
        async with asyncio.timeout(15):
            while await store.listed(HELD, first_ends, 1):
                await asyncio.sleep(0.005)
    assert await store.count(HELD) == 1


async def test_records_in_doubt_past_the_listing_do_not_hide_a_dead_request(backend, monkeypatch):
    one = journal_on(backend)
    monkeypatch.setattr(journal, "MAX_LISTED", 1)
    monkeypatch.setattr(journal, "MAX_TAKEN", 1)
    for number in range(12):
        await writing(one, str(number))
        let_leases_end(monkeypatch)
        await sweep(one)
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
    assert isinstance(await one.claim(record()), Lease) == was_cancelled


async def test_a_response_is_replayed_after_a_restart(backend, serve, upstream):
    service = await upstream()
    first = await serve(guarded(service.url, backend.setting))
    await post(first)
    await first.stop()
    assert (await post(await serve(guarded(service.url, backend.setting))))["idempotent-replayed"] == "true"
    assert len(service.requests) == 1


async def test_a_store_that_is_down_or_locked_refuses_the_write(backend, serve, upstream, monkeypatch, caplog):
    monkeypatch.setattr(sqlite_file, "TIMEOUT", 0.4)
    service = await upstream()
    gateway = await serve(guarded(service.url, backend.setting))
    async with backend.outage():
        refused = await post(gateway)
    assert refused.status == 503
    assert refused.json()["reason"] == "store_unavailable"
    assert service.requests == []
    assert "the store of writes is unavailable" in caplog.text


async def fill(backend):
    if hasattr(backend, "server"):
        await backend.client().command("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(OSError, match="full"):
        store = backend.connect()
        for number in range(1000):
            await store.swap(str(number), None, Row(bytes(4000)))


@pytest.fixture
def small_file(monkeypatch):
    monkeypatch.setattr(sqlite_file, "MAX_FILE", 300_000)
    monkeypatch.setattr(sqlite_file, "HEADROOM", 200_000)
    monkeypatch.setattr(sqlite_file, "CHECKPOINT_AFTER", 1)


async def test_a_full_store_refuses_the_write(small_file, backend, serve, upstream):
    await fill(backend)
    service = await upstream()
    gateway = await serve(guarded(service.url, backend.setting))
    assert (await post(gateway)).status == 503
    assert service.requests == []


@pytest.mark.parametrize("size", [20_000, 500_000])
async def test_a_write_that_began_before_the_store_filled_is_no_doubt(small_file, backend, serve, upstream, size):
    async def fill_and_answer(message, peer):
        await fill(backend)
        assert (await post(gateway, "another")).status == 503
        return reply(200, bytes(size))

    service = await upstream(fill_and_answer)
    gateway = await serve(guarded(service.url, backend.setting))
    assert (await post(gateway)).body == bytes(size)
    store = backend.connect()
    async with asyncio.timeout(15):
        while await store.count(HELD):
            await asyncio.sleep(0.005)
    retried = await post(gateway)
    if size > sqlite_file.MAX_FILE and not hasattr(backend, "server"):
        assert "was carried out" in retried.json()["detail"]
    else:
        assert retried.body == bytes(size)
    assert await backend.journal().in_doubt() == []
    assert len(service.requests) == 1


@only_sqlite
async def test_other_requests_are_served_while_a_write_waits_for_the_file(backend, serve, upstream, monkeypatch):
    monkeypatch.setattr(sqlite_file, "TIMEOUT", 20)
    gateway = await serve(guarded((await upstream()).url, backend.setting))
    async with backend.outage():
        waiting = asyncio.create_task(post(gateway))
        assert [(await gateway.get()).status for _ in range(5)] == [200] * 5
        assert not waiting.done()
    assert (await waiting).status == 200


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
        database.execute("PRAGMA user_version = 3")
    (file := tmp_path / "g.yaml").write_text("version: 1\nlisten: 127.0.0.1:0\n" + guarded(dead_url, backend.setting))
    result = await asyncio.to_thread(command, "run", file)
    assert result.returncode != 0
    assert "its format is 3, and this release reads formats 1 to 2; set `store`" in result.stderr
    assert "Traceback" not in result.stderr


async def test_a_reload_to_a_file_that_is_no_store_is_refused_and_leaves_it_alone(serve, dead_url, tmp_path):
    (file := tmp_path / "notes").write_text("some notes")
    gateway = await serve(guarded(dead_url, "", route=""))
    (problem,) = await gateway.reload(guarded(dead_url, "store: notes"))
    assert "not a database" in problem
    assert file.read_text() == "some notes"


def test_a_file_that_others_can_read_is_made_private_with_its_log(tmp_path):
    prepare_file(path := tmp_path / "store")
    path.chmod(0o644)  # as when it is restored from a backup
    with closing(sqlite3.connect(path)) as other:
        other.execute("SELECT * FROM sqlite_master")
        prepare_file(path)
        modes = {each.name: each.stat().st_mode & 0o777 for each in tmp_path.glob("store*")}
    assert modes == dict.fromkeys(["store", "store-wal", "store-shm"], 0o600)

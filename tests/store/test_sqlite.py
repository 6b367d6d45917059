"""Group commits, room and checkpoints in the SQLite file."""

import asyncio
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from gateway.store import batches, sqlite_file
from gateway.store.records import Row
from gateway.store.sqlite_store import SqliteStore

pytestmark = pytest.mark.anyio


@pytest.fixture
async def connect(tmp_path):
    opened = []

    async def connect():
        opened.append(SqliteStore(tmp_path / "rows.db"))
        await opened[-1].open()
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


def commits_in(log):
    """A frame that ends a transaction has the file's size in its second field."""
    data = log.read_bytes()
    return sum(any(data[at + 4 : at + 8]) for at in range(32, len(data), 24 + 4096))


async def test_swaps_that_wait_together_are_one_commit(connect, tmp_path):
    store = await connect()
    await store.swap("taken", None, Row(b"first"))
    before = commits_in(tmp_path / "rows.db-wal")
    had = await asyncio.gather(*(store.swap(key, None, Row(b"a")) for key in ["taken", *map(str, range(50))]))
    assert had == [b"first", *[None] * 50]
    assert commits_in(tmp_path / "rows.db-wal") == before + 1


async def test_a_batch_has_the_results_of_its_swaps_in_turn(connect):
    store, rng, model = await connect(), random.Random(1), {}
    for _ in range(20):
        swaps = [(rng.choice("abcdefgh"), rng.choice([None, b"0", b"1"]), rng.choice([b"0", b"1"])) for _ in range(70)]
        had = await asyncio.gather(*(store.swap(key, expected, Row(new)) for key, expected, new in swaps))
        for (key, expected, new), result in zip(swaps, had, strict=True):
            assert result == model.get(key)
            if result == expected:
                model[key] = new
        assert await asyncio.gather(*map(store.get, "abcdefghi")) == [model.get(key) for key in "abcdefghi"]


async def test_a_row_that_does_not_fit_fails_alone(connect, monkeypatch):
    monkeypatch.setattr(sqlite_file, "MAX_FILE", 200_000)
    monkeypatch.setattr(sqlite_file, "HEADROOM", 0)
    store, sizes = await connect(), [10, 10, 300_000, 10, 10]
    swaps = (store.swap(str(at), None, Row(bytes(size))) for at, size in enumerate(sizes))
    results = await asyncio.gather(*swaps, return_exceptions=True)
    assert "full" in str(results.pop(2))
    assert results == [None] * 4
    assert [await store.get(key) for key in "01234"] == [bytes(10), bytes(10), None, bytes(10), bytes(10)]


async def test_a_disk_that_is_nearly_full_takes_changes_and_no_new_key(connect, monkeypatch):
    await (await connect()).swap("begun", None, Row(b"a"))
    store = await connect()
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20))
        with pytest.raises(OSError, match="nearly full"):
            await store.swap("new", None, Row(b"a"))
        assert await store.swap("begun", None, Row(b"x")) == b"a"
        assert await store.swap("begun", b"a", Row(b"b")) == b"a"
    assert await store.swap("new", None, Row(b"a")) is None


async def test_the_log_stays_small_and_is_copied_only_while_nobody_can_write(connect, monkeypatch, tmp_path):
    could_write, real = [], sqlite_file._connect

    def on_statement(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(tmp_path / "rows.db", 0, isolation_level=None)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def traced(path):
        database = real(path)
        assert database.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
        database.set_trace_callback(on_statement)
        return database

    monkeypatch.setattr(sqlite_file, "_connect", traced)
    monkeypatch.setattr(sqlite_file, "CHECKPOINT_AFTER", 500_000)
    stores = [await connect(), await connect()]
    for number in range(100):
        await stores[number % 2].swap(str(number), None, Row(bytes(50_000)))
    assert set(could_write) == {False}
    assert (tmp_path / "rows.db-wal").stat().st_size < 1_500_000
    assert len(await stores[0].rows(1000)) == 100


async def test_only_so_many_swaps_wait(connect, monkeypatch):
    monkeypatch.setattr(batches, "MAX_WAITING", 3)
    store = await connect()
    results = await asyncio.gather(*(store.swap(key, None, Row(b"a")) for key in "abcd"), return_exceptions=True)
    assert results[:3] == [None] * 3
    assert "too many" in str(results[3])

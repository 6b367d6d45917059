"""The SQLite file itself: its format, its statements and its room. All of it blocks.

The thread that runs this must win the GIL back from a busy event loop after each statement and each row. So a batch of
swaps is one statement, which is also one transaction and one sync, and holds the write lock only while it runs.
"""

import shutil
import sqlite3
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 2
"""Format 1 has the same table. Its release must refuse the file, since it would never finish the rows of this one."""
TIMEOUT = 2
"""Seconds for one operation on the file."""
MAX_FILE = 4 * 2**30
HEADROOM = 16 * 2**20
"""The last bytes of the file, or of its disk, are for the rows that it already has."""
CHECKPOINT_AFTER = 8 * 2**20
"""Roughly the bytes that one process adds to the write-ahead log before it copies the log into the file."""
_PAGE = 4096
_ROW_COST = 2 * _PAGE
"""What a commit, a new key or a removal writes beside the values, in the table and its indexes."""
_CHANGE_COST = _PAGE // 2
"""Rows that change together were mostly made together, so they share pages."""
_DOES_NOT_FIT = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_TOOBIG")
_TEMPORARY_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL, listed_in TEXT, at REAL);
CREATE INDEX IF NOT EXISTS by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_time ON records (listed_in, at) WHERE listed_in IS NOT NULL;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_CURRENT = "(SELECT value FROM records WHERE key = wanted.key AND (expires IS NULL OR expires > ?))"


class Swap(NamedTuple):
    key: str
    expected: bytes | None
    value: bytes
    expires: float | None
    listed_in: str | None
    at: float


@cache
def _write_all_or_none(count: int) -> str:
    """An update leaves the index of keys alone, where a replacement would write a page of it for each row."""
    return f"""INSERT INTO records
        WITH wanted ({", ".join(Swap._fields)}) AS (VALUES {", ".join(["(?, ?, ?, ?, ?, ?)"] * count)})
        SELECT key, value, expires, listed_in, at FROM wanted
        WHERE NOT EXISTS (SELECT 1 FROM wanted WHERE expected IS NOT {_CURRENT})
        ON CONFLICT (key) DO UPDATE SET (value, expires, listed_in, at)
            = (excluded.value, excluded.expires, excluded.listed_in, excluded.at)"""


@cache
def _read_unexpected(count: int) -> str:
    return f"""WITH wanted (key, expected) AS (VALUES {", ".join(["(?, ?)"] * count)})
        SELECT key, current FROM (SELECT *, {_CURRENT} AS current FROM wanted) WHERE expected IS NOT current"""


class SqliteFile:
    """Its methods raise sqlite3.Error or OSError. It connects when it is first used."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._logged = self._room = 0

    def read(self, query: str, *values: object) -> list[Any]:
        return self._database().execute(query, values).fetchall()

    def delete(self, keys: str, *values: object) -> int:
        """`keys` is SQL. Returns how many rows it removed."""
        count = self._database().execute(f"DELETE FROM records WHERE key IN ({keys})", values).rowcount
        self._wrote(count * _ROW_COST)
        return count

    def get(self, keys: list[str], now: float) -> list[bytes | None]:
        found = self._unexpected([(key, None) for key in keys], now)
        return [found.get(key) for key in keys]

    def swap(self, swaps: list[Swap], now: float) -> list[bytes | OSError | None]:
        """The value that each one's key had, or why it failed. Those of one key take turns, in order."""
        results: dict[int, bytes | OSError | None] = {}
        while firsts := {swaps[at].key: at for at in reversed(range(len(swaps))) if at not in results}:
            settled = self._settle([swaps[at] for at in sorted(firsts.values())], now)
            results |= {firsts[key]: result for key, result in settled.items()}
        return [results[at] for at in range(len(swaps))]

    def _settle(self, swaps: list[Swap], now: float) -> dict[str, Any]:
        """The results of some of them, by key. A swap that writes nothing is only a read."""
        if (new := [swap.key for swap in swaps if swap.expected is None]) and not self._has_room():
            full = OSError(f"{self._path}: the file or its disk is nearly full")
            return dict.fromkeys(new, full) | self._unexpected([(key, None) for key in new], now)
        try:
            if not self._database().execute(_write_all_or_none(len(swaps)), (*chain(*swaps), now)).rowcount:
                return self._unexpected([swap[:2] for swap in swaps], now)
        except sqlite3.Error as error:
            if not getattr(error, "sqlite_errorname", "").startswith(_DOES_NOT_FIT):
                raise
            if len(swaps) > 1:
                half = len(swaps) // 2
                return self._settle(swaps[:half], now) | self._settle(swaps[half:], now)
            self._checkpoint()  # the log can then be reused, with no need to grow
            return {swaps[0].key: OSError(f"{self._path}: {error}")}
        self._wrote((1 + len(new)) * _ROW_COST + sum([len(swap.value) + _CHANGE_COST for swap in swaps]))
        return {swap.key: swap.expected for swap in swaps}

    def _unexpected(self, pairs: list[tuple[str, bytes | None]], now: float) -> dict[str, bytes | None]:
        return dict(self.read(_read_unexpected(len(pairs)), *chain(*pairs), now))

    def _has_room(self) -> bool:
        """It is measured again only when the estimate runs low, and after a checkpoint."""
        if self._room <= HEADROOM:
            ((pages, free),) = self.read("SELECT * FROM pragma_page_count, pragma_freelist_count")
            on_disk = shutil.disk_usage(self._path).free if self._path else MAX_FILE
            self._room = min(MAX_FILE - pages * _PAGE, on_disk) + free * _PAGE
        return self._room > HEADROOM

    def _wrote(self, size: int) -> None:
        self._room -= size
        self._logged += size
        if self._logged >= CHECKPOINT_AFTER:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Before SQLite 3.51.3, a checkpoint can lose commits if another connection restarts the log as it begins.

        So one connection holds the write lock while a second makes it. SQLite's own modes that take that lock go on
        without it when it is busy. A checkpoint that fails loses nothing, and is made after the next write.
        """
        self._room, database = 0, self._database()
        with suppress(sqlite3.Error), database:
            if self._path is not None:
                with closing(_connect(self._path)) as second:
                    database.execute("BEGIN IMMEDIATE")
                    second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self._logged = 0

    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(self._path)
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def prepare_file(path: Path) -> None:
    """Make the file, or migrate it. Raises OSError if it cannot be used, unless the cause may pass."""
    try:
        _make_private(path)
        _connect(path).close()
    except (sqlite3.Error, OSError) as error:
        if not getattr(error, "sqlite_errorname", "").startswith(_TEMPORARY_ERRORS):
            raise OSError(f"the store {path} cannot be used: {error}; set `store` to another file") from None


def _make_private(path: Path) -> None:
    """A file that was restored or copied in may be open to others, and SQLite gives its log the same mode."""
    real = path.resolve()
    for file in (real.with_name(real.name + suffix) for suffix in ("", "-wal", "-shm")):
        with suppress(FileNotFoundError, PermissionError):  # one that another user owns is theirs to share
            if file.is_file() and (mode := file.stat().st_mode) & 0o077:
                file.chmod(mode & 0o700)


def _connect(path: Path | None) -> sqlite3.Connection:
    if path is not None and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # it holds responses
    database = sqlite3.connect(path or ":memory:", TIMEOUT / 2, isolation_level=None, check_same_thread=False)
    try:
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, tables = database.execute(query).fetchone()
        if not 1 <= version <= VERSION and (version or tables):
            raise sqlite3.DatabaseError(f"its format is {version}, and this release reads formats 1 to {VERSION}")
        database.executescript(
            "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0; PRAGMA temp_store = MEMORY;"
            f"PRAGMA max_page_count = {MAX_FILE // _PAGE}"
        )
        if version < VERSION:
            database.executescript(_SCHEMA)
    except BaseException:
        database.close()
        raise
    return database

"""The contract of a store: a few atomic operations on rows of bytes, kept in memory, in SQLite or in Redis."""

import asyncio
import math
import re
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from gateway.resilience import Bulkhead, Rejected, clock
from gateway.resilience.timeout import Countdown
from gateway.store.redis import Redis

T = TypeVar("T")

VERSION = 1
TIMEOUT = 2
"""Seconds for one operation on the file."""
MAX_FILE = 4 * 2**30
SETTINGS_MAX_AGE = 5
_MAX_WAITING = 1000
_VALUE = "SELECT value FROM records WHERE key = ? AND (expires IS NULL OR expires > ?)"
_TEMPORARY_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")


class Table(NamedTuple):
    """One feature's rows, and the indexes that a row may be listed in."""

    name: str
    indexes: tuple[str, ...] = ()


class Row(NamedTuple):
    """Times are seconds since the epoch."""

    value: bytes
    expires: float | None = None
    listed_in: str | None = None
    at: float = 0
    """The time that orders the row in its index."""


class Store(Protocol):
    """Each method raises OSError if the store cannot be reached. A write that raised may still have been made."""

    async def open(self) -> None:
        """Raises OSError only if the store can never work. One that is down for now is no error."""

    async def require_lasting(self) -> None:
        """Raises OSError if the store may drop a row before it expires."""

    async def get(self, key: str) -> bytes | None: ...

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        """Write the row if the key has the `expected` value, where None is no value. Returns the value that it had."""

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        """The values of the index's rows up to that time, the earliest first."""

    async def count(self, index: str) -> int: ...
    async def remove_expired(self) -> None: ...
    async def close(self) -> None: ...


class SqliteStore:
    """A file that holds one table, and that the workers share. It is used from one thread of its own."""

    def __init__(self, path: Path | None) -> None:
        """With no path, it is in memory."""
        self._path = path
        self._thread = ThreadPoolExecutor(1, "gateway-store")
        self._connection: sqlite3.Connection | None = None
        self._submit = Bulkhead(_MAX_WAITING).wrap(self._in_thread)

    async def open(self) -> None:
        if self._path is not None:
            await asyncio.to_thread(prepare_file, self._path)

    async def require_lasting(self) -> None:
        """A full file refuses new rows, and drops none."""

    async def rows(self, limit: int) -> list[tuple[str, Row]]:
        query = "SELECT * FROM records WHERE expires IS NULL OR expires > ? LIMIT ?"
        rows = await self._query(query, clock.now(), limit)
        return [(key, Row(*columns)) for key, *columns in rows]

    async def remove(self, keys: list[str]) -> None:
        await self._query(f"DELETE FROM records WHERE key IN ({', '.join('?' * len(keys))})", *keys)

    async def get(self, key: str) -> bytes | None:
        return next((value for (value,) in await self._query(_VALUE, key, clock.now())), None)

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        now = clock.now()

        def swap(database: sqlite3.Connection) -> bytes | None:
            with database:
                database.execute("BEGIN IMMEDIATE")
                (current,) = database.execute(_VALUE, (key, now)).fetchone() or (None,)
                if current == expected:
                    database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)", (key, *new))
            return current

        return await self._run(swap)

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        query = "SELECT value FROM records WHERE listed_in = ? AND at <= ? ORDER BY at LIMIT ?"
        return [value for (value,) in await self._query(query, index, until, limit)]

    async def count(self, index: str) -> int:
        return int((await self._query("SELECT count(*) FROM records WHERE listed_in = ?", index))[0][0])

    async def remove_expired(self) -> None:
        """In small batches, so that no request waits long behind it."""
        query = "DELETE FROM records WHERE key IN (SELECT key FROM records WHERE expires <= ? LIMIT 500)"
        now = clock.now()
        while await self._run(lambda database: database.execute(query, (now,)).rowcount):
            pass

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)

    async def _query(self, query: str, *values: object) -> list[Any]:
        return await self._run(lambda database: database.execute(query, values).fetchall())

    async def _run(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with Countdown(TIMEOUT):
                result: T = await self._submit(operation)
                return result
        except sqlite3.Error as error:
            raise OSError(f"{self._path}: {error}") from None
        except Rejected:
            raise OSError(f"{self._path}: too many operations are waiting") from None

    async def _in_thread(self, operation: Callable[[sqlite3.Connection], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, lambda: operation(self._database()))

    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(self._path)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def prepare_file(path: Path) -> None:
    """Make the file, or check its format. Raises OSError if it cannot be used, unless the cause may pass."""
    try:
        _connect(path).close()
    except (sqlite3.Error, OSError) as error:
        if not getattr(error, "sqlite_errorname", "").startswith(_TEMPORARY_ERRORS):
            raise OSError(f"the store {path} cannot be used: {error}; set `store` to another file") from None


def _connect(path: Path | None) -> sqlite3.Connection:
    if path is not None and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # it holds responses
    database = sqlite3.connect(path or ":memory:", TIMEOUT / 2, isolation_level=None, check_same_thread=False)
    try:
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, tables = database.execute(query).fetchone()
        if version != VERSION and (version or tables):
            raise sqlite3.DatabaseError(f"its format is {version}, and this release reads format {VERSION}")
        database.executescript(f"PRAGMA synchronous = FULL; PRAGMA max_page_count = {MAX_FILE // 4096}")
        if not version:
            database.executescript(_SCHEMA)
    except BaseException:
        database.close()
        raise
    return database


_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL, listed_in TEXT, at REAL);
CREATE INDEX IF NOT EXISTS by_expiry ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_time ON records (listed_in, at) WHERE listed_in IS NOT NULL;
PRAGMA user_version = {VERSION};
COMMIT;
"""

_SWAP = """
local key = KEYS[1]
local expected, value, lifetime, listed_in, at = unpack(ARGV)
local current = redis.call('GET', key)
if (current or '') == expected then
    redis.call('SET', key, value)
    if lifetime ~= '' then redis.call('PEXPIRE', key, lifetime) end
    for i = 2, #KEYS do
        if KEYS[i] == listed_in then redis.call('ZADD', KEYS[i], at, key) else redis.call('ZREM', KEYS[i], key) end
    end
end
return current
"""


class RedisStore:
    """Shared by replicas. Each index is a sorted set."""

    def __init__(self, redis: Redis, table: Table, file: Path | None = None, may_evict: bool = False) -> None:
        """`file` is where the records were before there was a Redis."""
        self._redis = redis
        self._record, self._index = (f"gateway:{table.name}:v{VERSION}:{kind}:" for kind in ("record", "index"))
        self._indexes = [self._index + name for name in table.indexes]
        self._file = file
        self._may_evict = may_evict
        self._lasts_until = -math.inf

    async def open(self) -> None:
        """Move the file's records here. The format's version is in each key, so another format is never met."""
        if self._file is None or not self._file.exists():
            return
        file = SqliteStore(self._file)
        try:
            while rows := await file.rows(32):
                await asyncio.gather(*(self.swap(key, None, row) for key, row in rows))
                await file.remove([key for key, _ in rows])
        except OSError as error:
            problem = f"the records in {self._file} could not be moved to Redis: {str(error) or 'it is unavailable'}"
            raise OSError(f"{problem}; start again once it is up, or delete that file to forget them") from None
        finally:
            await file.close()

    async def require_lasting(self) -> None:
        """Managed services block CONFIG, and not INFO."""
        now = asyncio.get_running_loop().time()
        if self._may_evict or now < self._lasts_until:
            return
        settings = dict(re.findall(rb"(maxmemory(?:_policy)?):(\S+)", await self._redis.command("INFO", "memory")))
        policy = settings.get(b"maxmemory_policy", b"noeviction").decode()
        if policy != "noeviction" and settings.get(b"maxmemory") != b"0":
            remedy = "set its maxmemory-policy to noeviction, or accept that with `redis_may_evict: true`"
            raise OSError(f"Redis evicts keys when it is full ({policy}), so a write could run twice; {remedy}")
        self._lasts_until = now + SETTINGS_MAX_AGE

    async def get(self, key: str) -> bytes | None:
        return await self._redis.command("GET", self._record + key) or None

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        lifetime = "" if new.expires is None else max(1, math.ceil((new.expires - clock.now()) * 1000))
        keys = self._record + key, *self._indexes
        arguments = expected or b"", new.value, lifetime, self._index + (new.listed_in or ""), new.at
        return await self._redis.command("EVAL", _SWAP, len(keys), *keys, *arguments) or None

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        keys = await self._redis.command("ZRANGEBYSCORE", self._index + index, "-inf", until, "LIMIT", 0, limit)
        return list(filter(None, await self._redis.command("MGET", *keys))) if keys else []

    async def count(self, index: str) -> int:
        return int(await self._redis.command("ZCARD", self._index + index))

    async def remove_expired(self) -> None:
        """Redis does that itself."""

    async def close(self) -> None:
        """The connection is the gateway's."""

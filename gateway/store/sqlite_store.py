"""The store in a SQLite file that the workers share, or in memory. The file is used from one thread of its own."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gateway.resilience import Bulkhead, Rejected, clock
from gateway.resilience.timeout import Countdown
from gateway.store import sqlite_file
from gateway.store.batches import Batches
from gateway.store.records import Row
from gateway.store.sqlite_file import SqliteFile, Swap, prepare_file

T = TypeVar("T")

_MAX_QUERIES = 1000


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        """With no path, it is in memory."""
        self._path, self._file = path, SqliteFile(path)
        self._thread = ThreadPoolExecutor(1, "gateway-store")
        self._gets = Batches[str, bytes | None](partial(self._run_batch, self._file.get), sqlite_file.TIMEOUT)
        self._swaps = Batches[Swap, bytes | None](partial(self._run_batch, self._file.swap), sqlite_file.TIMEOUT)
        self._submit = Bulkhead(_MAX_QUERIES).wrap(self._in_thread)

    async def open(self) -> None:
        if self._path is not None:
            await asyncio.to_thread(prepare_file, self._path)

    async def require_lasting(self) -> None:
        """A full file refuses new rows, and drops none."""

    async def rows(self, limit: int) -> list[tuple[str, Row]]:
        query = "SELECT * FROM records WHERE expires IS NULL OR expires > ? LIMIT ?"
        rows = await self._run(self._file.read, query, clock.now(), limit)
        return [(key, Row(*columns)) for key, *columns in rows]

    async def remove(self, keys: list[str]) -> None:
        await self._run(self._file.delete, ", ".join("?" * len(keys)), *keys)

    async def get(self, key: str) -> bytes | None:
        return await self._gets.submit(key)

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        return await self._swaps.submit(Swap(key, expected, *new))

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        query = "SELECT value FROM records WHERE listed_in = ? AND at <= ? ORDER BY at LIMIT ?"
        return [value for (value,) in await self._run(self._file.read, query, index, until, limit)]

    async def count(self, index: str) -> int:
        return int((await self._run(self._file.read, "SELECT count(*) FROM records WHERE listed_in = ?", index))[0][0])

    async def remove_expired(self) -> None:
        """In small batches, so that no request waits long behind it."""
        now = clock.now()
        while await self._run(self._file.delete, "SELECT key FROM records WHERE expires <= ? LIMIT 500", now):
            pass

    async def close(self) -> None:
        await self._gets.wait()
        await self._swaps.wait()
        await self._in_thread(self._file.close)

    async def _run(self, operation: Callable[..., T], *arguments: object) -> T:
        try:
            with Countdown(sqlite_file.TIMEOUT):
                result: T = await self._submit(partial(operation, *arguments))
                return result
        except Rejected:
            raise OSError(f"{self._path}: too many operations are waiting") from None

    async def _run_batch(self, operation: Callable[[list[Any], float], T], items: list[Any]) -> T:
        return await self._in_thread(partial(operation, items, clock.now()))

    async def _in_thread(self, operation: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, operation)
        except sqlite3.Error as error:
            raise OSError(f"{self._path}: {error}") from None

"""A backend of the replicated store in a SQLite file, for records that should outlive a restart and may be lost."""

import asyncio
import logging
import math
from pathlib import Path

from gateway.resilience import clock
from gateway.store.records import Row
from gateway.store.sqlite_store import SqliteStore

log = logging.getLogger("gateway")

MAX_ROWS = 10_000


class FileBackend:
    """Each key has one writer. A file that cannot be used costs one warning, and then holds nothing."""

    def __init__(self, path: Path, holds: str) -> None:
        self._store = SqliteStore(path)
        self._holds = holds
        self._opening = asyncio.Lock()
        self._is_usable: bool | None = None
        self._has_warned = False

    async def put(self, table: str, key: str, value: bytes | None) -> None:
        if not await self._open():
            return
        try:
            await self._put(table, f"{table} {key}", value)
        except OSError as error:
            self._warn(error)
            raise

    async def _put(self, table: str, key: str, value: bytes | None) -> None:
        if value is None:
            await self._store.remove([key])
            return
        row = Row(value, listed_in=table, at=clock.now())
        if (current := await self._store.swap(key, None, row)) is not None:
            await self._store.swap(key, current, row)

    async def values(self, table: str) -> list[bytes]:
        return await self._store.listed(table, math.inf, MAX_ROWS) if await self._open() else []

    async def close(self) -> None:
        await self._store.close()

    async def _open(self) -> bool:
        async with self._opening:
            if self._is_usable is None:
                try:
                    await self._store.open()
                except OSError as error:
                    self._warn(error)
                    self._is_usable = False
                else:
                    self._is_usable = True
            return self._is_usable

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s may not outlive a restart: %s", self._holds, str(error) or "the store is too slow")

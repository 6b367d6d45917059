"""A backend of the replicated store that takes, once it is back, what it missed while it was down."""

from contextlib import suppress

from cachetools import LRUCache

from gateway.store.replicated import Backend

MAX_MISSED = 1024


class Retrying:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._missed: LRUCache[tuple[str, str], bytes] = LRUCache(MAX_MISSED)

    async def put(self, table: str, key: str, value: bytes | None) -> None:
        if value is not None:
            self._missed[table, key] = value
        await self._backend.put(table, key, value)
        self._missed.pop((table, key), None)

    async def values(self, table: str) -> list[bytes]:
        return await self._backend.values(table)

    async def catch_up(self) -> None:
        with suppress(OSError):
            for (table, key), value in list(self._missed.items()):
                await self.put(table, key, value)

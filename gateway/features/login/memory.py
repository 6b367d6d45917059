"""Logins in a process's memory, so that a request seldom waits for the store, and a logout still acts at once.

The store has one row that lists the latest endings. A process trusts its memory only for `TRUST` after it began to read
that row, and a logout waits for as long before it answers. By then no process can still let the login in.
"""

import asyncio
import math
import os
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from gateway.features.login.rows import Login, rewrite
from gateway.resilience.tasks import Tasks
from gateway.store.records import Row, Store

TRUST = 0.25
"""Seconds."""
MAX_ENDINGS = 64
"""A process that has missed more forgets all its logins."""
CAPACITY = 32 * 2**20
_KEY = "endings"
_decode = msgspec.json.Decoder(list[tuple[str, list[str]]]).decode


class _Entry(NamedTuple):
    login: Login
    until: float
    keys: frozenset[str]
    """Those of the rows that can end it."""


def _size(entry: _Entry) -> int:
    login = entry.login
    return 2000 + 4 * len(login.id_token) + len(login.access_token) + len(login.refresh_token or "")


class Memory:
    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store, self._tasks = store, tasks
        self._entries: LRUCache[bytes, _Entry] = LRUCache(CAPACITY, getsizeof=_size)
        self._trusted_until = -math.inf
        self._reading: tuple[float, asyncio.Task[bool]] | None = None
        self._one_at_a_time = asyncio.Lock()
        self.position: str | None = None
        """The last ending that it has acted on."""

    async def get(self, secret: bytes, now: float) -> Login | None:
        """Raises OSError."""
        if (time := asyncio.get_running_loop().time()) >= self._trusted_until:
            if self._reading is None or time >= self._reading[0] or self._reading[1].done():
                self._reading = time + TRUST, self._tasks.run("reading the logouts", self._catch_up(time + TRUST))
            if not await asyncio.shield(self._reading[1]):
                raise OSError("the store cannot be read")
        entry = self._entries.get(secret)
        return entry.login if entry and now < entry.until else None

    def put(self, secret: bytes, login: Login, until: float, keys: Collection[str], read_at: str | None) -> None:
        """`read_at` is the position from before the login was read. An ending since then may have been its own."""
        if read_at == self.position:
            self._entries[secret] = _Entry(login, until, frozenset(keys))

    def forget(self, secret: bytes) -> None:
        self._entries.pop(secret, None)

    async def announce(self, keys: list[str]) -> None:
        """Tell every process that these rows have changed. Raises OSError."""
        ending = os.urandom(8).hex(), keys

        def added(value: bytes | None) -> Row:
            return Row(msgspec.json.encode([*_decode(value or b"[]"), ending][-MAX_ENDINGS:]))

        async with self._one_at_a_time:  # or a burst of logouts would fail each other's swaps
            await rewrite(self._store, _KEY, added)

    async def _catch_up(self, trusted_until: float) -> bool:
        try:
            endings = _decode(await self._store.get(_KEY) or b"[]")
        except OSError:
            return False
        if trusted_until < self._trusted_until:  # a later reading has overtaken this one
            return True
        ids = [name for name, _ in endings]
        if (latest := ids[-1] if ids else None) != self.position:
            if self.position in ids:
                ended = {key for _, keys in endings[ids.index(self.position) + 1 :] for key in keys}
                for secret in [secret for secret, entry in self._entries.items() if not ended.isdisjoint(entry.keys)]:
                    del self._entries[secret]
            else:
                self._entries = LRUCache(CAPACITY, getsizeof=_size)
            self.position = latest
        self._trusted_until = trusted_until
        return True

"""One process's hold on a record.

Every change is a compare-and-swap, and nothing is sent before its record is stored. So a process that was paused, or
cut off from the store, learns that another has taken over before it can send anything more.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gateway.features.writes.record import VERSION, Record, decode
from gateway.resilience import clock
from gateway.store.records import Store

LEASE = 20
"""Seconds after which a record that has not been renewed is taken over."""
RETRY_DELAY = 1
_GATHERING = 0.005
"""Seconds that an outcome waits for the next change, which usually follows at once, so that both are one commit."""
_GATHERING_TURNS = 16
"""It then waits this many turns of the event loop too, since on a busy one the next step takes longer to begin."""


class Lost(Exception):
    """Another process has taken the record over."""


class Lease:
    def __init__(self, store: Store, record: Record, stored: bytes | None) -> None:
        self.record = record
        self.is_lost = False
        self._store, self._stored, self._owner = store, stored, record.owner
        self._changes = self._saved_changes = 0
        self._saved_at = record.lease_ends - LEASE
        self._saving = asyncio.Lock()
        self._timer: asyncio.Handle | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._is_held = False

    async def save(self) -> None:
        """Store the record as it is now. Callers that come together share one swap. Raises OSError or Lost."""
        self._changes += 1
        wanted = self._changes
        async with self._saving:
            while self._saved_changes < wanted or self._is_running_out:
                changes = self._changes
                self._renew_in(LEASE / 4)
                await self._swap()
                self._saved_changes = changes

    async def save_patiently(self) -> None:
        """Wait for the store, however long that takes. No new request is admitted meanwhile. Raises Lost."""
        while True:
            with suppress(OSError):
                return await self.save()
            if self.record.response is not None and await self._save_without_response():
                return None
            await asyncio.sleep(RETRY_DELAY)

    async def _save_without_response(self) -> bool:
        """There may be room for all but that. A retry is then refused, and still does not run."""
        response, self.record.response = self.record.response, None
        try:
            await self.save()
        except OSError:
            self.record.response = response
            return False
        try:  # or else the store has just come back
            self.record.response = response
            await self.save()
        except (OSError, Lost):
            self.record.response = None
        return True

    def save_soon(self) -> None:
        self._renew_in(_GATHERING, _GATHERING_TURNS)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Renews the lease."""
        self._is_held = True
        self._renew_in(LEASE / 4)
        try:
            yield
        finally:
            self._is_held = False
            self._renew_in(0)
            if self._renewal is not None:
                self._renewal.cancel()

    @property
    def _is_running_out(self) -> bool:
        """As after a pause in the middle of a swap."""
        record = self.record
        return record.state == "running" and bool(record.owner) and record.lease_ends < clock.now() + LEASE / 2

    def _renew_in(self, seconds: float, turns: int = 0) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._is_held and not self.is_lost:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._start_renewal, turns)

    def _start_renewal(self, turns: int) -> None:
        if turns:
            self._timer = asyncio.get_running_loop().call_soon(self._start_renewal, turns - 1)
        elif self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        else:
            self._renew_in(RETRY_DELAY / 10)

    async def _renew(self) -> None:
        try:
            await self.save()
        except OSError:
            self._renew_in(RETRY_DELAY)
        except Lost:
            pass

    async def _swap(self) -> None:
        """The store may have an earlier swap of ours that seemed to fail, or nothing if it has lost the record."""
        record = self.record
        record.revision += 1
        if record.owner:
            record.lease_ends = clock.now() + LEASE
        row, began = record.row(), clock.now()
        while not self.is_lost:
            if (current := await self._store.swap(record.id, self._stored, row)) in (self._stored, row.value):
                self._stored, self._saved_at = row.value, began
                return
            self._stored = current
            self.is_lost = self._may_have_expired if current is None else not self._is_ours(decode(current))
        raise Lost

    @property
    def _may_have_expired(self) -> bool:
        """Whether there has been time for another process to end the record, and for the store to drop it."""
        return clock.now() >= self._saved_at + LEASE + self.record.ttl_once_taken

    def _is_ours(self, stored: Record) -> bool:
        return stored.owner == self._owner and stored.version == VERSION

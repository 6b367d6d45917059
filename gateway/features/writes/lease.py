"""One process's hold on a record.

Every change is a compare-and-swap, and nothing is sent before its record is stored. So a process that was paused, or
cut off from the store, learns that another has taken over before it can send anything more.
"""

import asyncio
from contextlib import suppress

from gateway.features.writes.record import VERSION, Record, decode
from gateway.resilience import clock
from gateway.resilience.timers import Alarm
from gateway.store.records import Store

LEASE = 20
"""Seconds after which a record that has not been renewed is taken over."""
RETRY_DELAY = 1
_GATHERING = 0.005
"""Seconds that an outcome waits for the next change, which usually follows at once, so that both are one commit."""


class Lost(Exception):
    """Another process has taken the record over."""


class Lease:
    def __init__(self, store: Store, record: Record, stored: bytes | None) -> None:
        self.record = record
        self.is_lost = False
        self._store, self._stored, self._owner = store, stored, record.owner
        self._changes = self._saved_changes = 0
        self._saved_at = record.lease_ends - LEASE
        self._is_saving = self._is_held = False
        self._waiting: list[asyncio.Future[None]] = []
        """For the swap in flight to end."""
        self._timer: asyncio.TimerHandle | None = None
        self._gathering: Alarm | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._waking: asyncio.Event | None = None

    async def save(self) -> None:
        """Store the record as it is now. Callers that come together share one swap. Raises OSError or Lost."""
        self._changes = wanted = self._changes + 1
        while self._is_saving:
            self._waiting.append(ended := asyncio.get_running_loop().create_future())
            await ended
        self._is_saving = True
        try:
            while self._saved_changes < wanted or self._is_running_out():
                changes = self._changes
                self._stop_gathering()
                await self._swap()
                self._saved_changes = changes
        finally:
            self._is_saving = False
            while self._waiting:
                if not (ended := self._waiting.pop(0)).done():
                    ended.set_result(None)

    async def save_patiently(self) -> None:
        """Wait for the store, however long that takes. No new request is admitted meanwhile. Raises Lost."""
        while True:
            try:
                return await self.save()
            except OSError:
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
        if self._is_held and self._gathering is None:
            self._gathering = Alarm(_GATHERING, self._start_renewal)

    async def sleep(self, seconds: float) -> None:
        """An operator may retry or resolve the record meanwhile. The next renewal finds that out, and ends the wait."""
        self.record.sleeps_until, self._waking = clock.now() + seconds, asyncio.Event()
        self.save_soon()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._waking.wait()
        finally:
            self.record.sleeps_until, self._waking = 0, None

    def __enter__(self) -> None:
        """The lease is renewed until the block ends."""
        self._is_held = True
        self._renew_in(LEASE / 4)

    def __exit__(self, *_: object) -> None:
        self._is_held = False
        self._stop_gathering()
        if self._timer is not None:
            self._timer.cancel()
        if self._renewal is not None:
            self._renewal.cancel()

    def _is_running_out(self) -> bool:
        """As after a pause in the middle of a swap."""
        record = self.record
        return record.state == "running" and bool(record.owner) and record.lease_ends < clock.now() + LEASE / 2

    def _stop_gathering(self) -> None:
        if self._gathering is not None:
            self._gathering.pause()
            self._gathering = None

    def _renew_in(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._is_held and not self.is_lost:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._start_renewal)

    def _start_renewal(self) -> None:
        self._stop_gathering()
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renew_in(LEASE / 4)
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
        began = clock.now()
        if record.owner:
            record.lease_ends = began + LEASE
        row = record.row()
        while not self.is_lost:
            if (current := await self._store.swap(record.id, self._stored, row)) in (self._stored, row.value):
                self._stored, self._saved_at = row.value, began
                return
            self._stored = current
            stored = None if current is None else decode(current)
            self.is_lost = self._may_have_expired if stored is None else not self._is_ours(stored)
            if self._waking and (self.is_lost or (stored and 0 < stored.sleeps_until < record.sleeps_until)):
                self._waking.set()
        raise Lost

    @property
    def _may_have_expired(self) -> bool:
        """Whether there has been time for another process to end the record, and for the store to drop it."""
        return clock.now() >= self._saved_at + LEASE + self.record.ttl_once_taken

    def _is_ours(self, stored: Record) -> bool:
        return stored.owner == self._owner and stored.version == VERSION

"""The durable record of each request that writes: who holds its key, and how it ended.

A running request holds a lease, and renews it. If its process dies the lease runs out, and the record is then in
doubt. A record in doubt never expires, and its key never runs again, until an operator resolves it.
"""

import asyncio
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from gateway.features.writes.routes import KnownRoutes, Scope
from gateway.http.context import Degraded
from gateway.http.messages import Headers
from gateway.resilience import clock
from gateway.resilience.tasks import Tasks
from gateway.store.records import Row, Store, Table

log = logging.getLogger("gateway.writes")

TABLE = Table("writes", ("running", "in_doubt"))
LEASE = 30
SWEEP_INTERVAL = 5
MAX_LISTED = 1000
MAX_RELEASING = 1000
LAST_WRITE_TIMEOUT = 0.5
"""Seconds that a process which is stopping has to record what it leaves unfinished."""


class SavedResponse(msgspec.Struct):
    status: int
    headers: Headers
    body: bytes
    degraded: list[Degraded]
    is_failure: bool = False
    """Whether it was made from an UpstreamError, so that a replay reaches policies as one too."""


class Record(msgspec.Struct):
    id: str
    route: str
    request_id: str
    fingerprint: bytes
    ttl: float
    state: Literal["running", "free", "done", "in_doubt"] = "running"
    owner: bytes = msgspec.field(default_factory=lambda: os.urandom(12))
    started: float = msgspec.field(default_factory=clock.now)
    lease_ends: float = 0
    generation: int = 0
    """How many earlier runs under this key undid a write. The keys that are sent upstream depend on it."""
    response: SavedResponse | None = None
    cause: str = ""
    """Why it is in doubt: `unanswered`, `undo_failed`, `not_undone` or `interrupted`."""
    writes: dict[str, str] = {}
    """In doubt, each write's outcome."""
    proof: bytes | None = None
    """A digest of the headers and claims that a retry must share with this request to be given its response."""
    version: int = 1
    """In version 1, the fingerprint is of a body's `repr`, however large the body is."""
    cookies: bytes = b""
    """What a record with no `proof` has in its place: a digest of the cookies of a caller with no claims."""

    def row(self) -> Row:
        value = msgspec.msgpack.encode(self)
        if self.state == "running":
            return Row(value, listed_in="running", at=self.lease_ends)
        if self.state == "in_doubt":
            return Row(value, listed_in="in_doubt", at=self.started)
        return Row(value, expires=clock.now() + self.ttl)


_decode = msgspec.msgpack.Decoder(Record).decode


class Journal:
    def __init__(self, store: Store, count: Callable[[str, str], None]) -> None:
        """`count` takes a route and the cause of a doubt."""
        self._store = store
        self._routes = KnownRoutes(store)
        self._count = count
        self.sequences = Tasks()
        """The requests that are writing, undoing or recording, which `stop` waits for."""
        self._releasing, self._sweeping = Tasks(), Tasks()
        self._is_failing = False
        self.in_doubt_count = 0
        """As of the last sweep."""

    async def start(self) -> None:
        """Raises OSError if the store can never work, as with a file of another format."""
        await self._store.open()
        self._sweeping.repeat("sweeping the journal of writes", self.sweep)

    async def claim(self, record: Record) -> Record:
        """Take the record's key, unless it is taken. Returns the record that holds it. Raises OSError."""
        mine, expected = replace(record, lease_ends=clock.now() + LEASE), None
        with self._noting_failure():
            await self._store.require_lasting()
        try:
            with self._noting_failure():
                while (current := await self._store.swap(mine.id, expected, mine.row())) != expected:
                    earlier = None if current is None else _decode(current)
                    if earlier is not None and earlier.state != "free":
                        return earlier
                    mine.generation = earlier.generation if earlier else 0
                    expected = current
        except (OSError, asyncio.CancelledError):
            # The store may have taken the claim all the same. One that is not released ends up in doubt.
            if len(self._releasing) < MAX_RELEASING:
                self._releasing.run("releasing a key", self._update_patiently(mine, replace(mine, state="free")))
            raise
        return mine

    async def scopes(self, scope: Scope, path: bytes) -> list[Scope]:
        """Where this route keeps its keys, and then where else a request for `path` may have one. Raises OSError."""
        with self._noting_failure():
            own, *others = await self._routes.related_to(scope)
        return [own, *(each for each in others if each.takes(path))]

    async def find(self, id: str) -> Record | None:
        """The record that holds this key, if one does. Raises OSError."""
        with self._noting_failure():
            value = await self._store.get(id)
        record = None if value is None else _decode(value)
        return record if record and record.state != "free" else None

    async def hold(self, record: Record) -> None:
        """Renew the record's lease until cancelled."""
        while True:
            await asyncio.sleep(LEASE / 4)
            with suppress(OSError):
                await self._update(record, replace(record, lease_ends=clock.now() + LEASE))

    async def finish(self, claimed: Record, final: Record) -> None:
        """Record how the request ended. If the store stays down for the time of a lease, the record is in doubt."""
        if final.state == "in_doubt":
            self._report(final)
        if not await self._update_patiently(claimed, final):
            log.error("the outcome of request %s was not stored, so it will be listed as in doubt", final.request_id)

    async def in_doubt(self) -> list[Record]:
        """The oldest, up to MAX_LISTED. Raises OSError."""
        return list(map(_decode, await self._store.listed("in_doubt", math.inf, MAX_LISTED)))

    async def resolve(self, id: str) -> bool:
        """An operator has dealt with this record, so its key may run again. Returns whether it was in doubt."""
        value = await self._store.get(id)
        if value is None or (record := _decode(value)).state != "in_doubt":
            return False
        # The operator may have taken a write back, and an upstream would answer its key with that same write.
        resolved = replace(record, state="done" if record.response else "free", generation=record.generation + 1)
        return await self._store.swap(id, value, resolved.row()) == value

    async def sweep(self) -> None:
        """One round of housekeeping, and the pause before the next."""
        with suppress(OSError), self._noting_failure():
            await self._doubt_the_dead()
            await self._routes.refresh()
            self.in_doubt_count = await self._store.count("in_doubt")
            await self._store.remove_expired()
            self._is_failing = False
        await asyncio.sleep(SWEEP_INTERVAL)

    async def stop(self, timeout: float) -> None:
        """The sequences that outlast `timeout` are cancelled, and have a moment to record that."""
        self._sweeping.cancel()
        await self.sequences.wait(timeout)
        self.sequences.cancel()
        await asyncio.gather(self.sequences.stop(LAST_WRITE_TIMEOUT), self._releasing.stop(LAST_WRITE_TIMEOUT))
        await self._store.close()

    async def _doubt_the_dead(self) -> None:
        """Of all the processes that find a lease run out, the one whose swap succeeds reports it."""
        for value in await self._store.listed("running", clock.now(), MAX_LISTED):
            record = _decode(value)
            if record.state == "running" and record.lease_ends <= clock.now():  # it may have changed since the listing
                doubt = replace(record, state="in_doubt", cause="interrupted")
                if await self._store.swap(record.id, value, doubt.row()) == value:
                    self._report(doubt)

    async def _update_patiently(self, claimed: Record, new: Record) -> bool:
        """Try once a second, for the time of a lease. Returns whether the store was reached."""
        for _ in range(LEASE):
            with suppress(OSError):
                await self._update(claimed, new)
                return True
            await asyncio.sleep(1)
        return False

    async def _update(self, claimed: Record, new: Record) -> None:
        """Replace the record while it is still this request's, even if it was taken for dead or the store lost it."""
        expected: bytes | None = claimed.row().value
        while (current := await self._store.swap(new.id, expected, new.row())) != expected:
            if current is not None:
                stored = _decode(current)
                has_ended = stored.state != "running" and stored.cause != "interrupted"
                if stored.owner != claimed.owner or has_ended:
                    return
            expected = current

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._is_failing:
                cause = str(error) or type(error).__name__
                log.error("the store of writes is unavailable, so the routes that need it refuse them: %s", cause)
            self._is_failing = True
            raise

    def _report(self, record: Record) -> None:
        self._count(record.route, record.cause)
        writes = "; ".join(f"{write} {outcome}" for write, outcome in record.writes.items()) or "its writes are unknown"
        log.error("request %s on %s is in doubt (%s): %s", record.request_id, record.route, record.cause, writes)

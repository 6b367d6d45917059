"""The store of writes as one process sees it: claiming keys, taking over what others left, and the list of doubts.

A record in doubt never expires, and its key never runs again, until an operator has dealt with it.
"""

import asyncio
import logging
import math
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial

from gateway.features.writes import lease as leases
from gateway.features.writes.lease import Lease, Lost
from gateway.features.writes.record import HELD, HELD_BY_VERSION_1, IN_DOUBT, VERSION, WAITING, Record, decode
from gateway.features.writes.recovery import Recovery
from gateway.features.writes.routes import ROUTES, KnownRoutes, Scope
from gateway.features.writes.watch import Watch
from gateway.resilience import clock
from gateway.resilience.tasks import Tasks
from gateway.store.records import Row, Store

log = logging.getLogger("gateway.writes")

SWEEP_INTERVAL = 2
GRACE = 5
"""Seconds after the store comes back in which owners can renew their leases, before any is taken for dead."""
MAX_LISTED = 1000
MAX_TAKEN = 64
"""Records that one process works on at a time, beside those of its own requests."""
MAX_WAITING = 500
"""Records that wait in one process's memory for their next attempt. The rest wait in the store."""
MAX_RELEASING = 1000
MARK_TTL = 3600
"""Seconds for which a replica of version 1 is kept from a key that it knows by another id."""
MAX_HAND_INS = 60
LAST_WRITE_TIMEOUT = 0.5
"""Seconds that a process which is stopping has to record what it leaves unfinished."""


class _Outage:
    """Logs the first of the store's failures that pass through it."""

    is_logged = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not self.is_logged:
            cause = str(error) or type(error).__name__
            log.error("the store of writes is unavailable, so the routes that need it refuse them: %s", cause)
            self.is_logged = True


class Journal:
    def __init__(
        self, store: Store, count_doubt: Callable[[str, str], None], count_takeover: Callable[[str], None]
    ) -> None:
        self._store = store
        self._routes = KnownRoutes(store)
        self._count_doubt, self._count_takeover = count_doubt, count_takeover
        self.recovery: Recovery | None = None
        """That of the configuration in force."""
        self.is_needed = False
        """Whether a route of that configuration records writes. If none does, only what others left is swept."""
        self.sequences = Tasks()
        """The records that this process holds, which `stop` waits for."""
        self._held: set[bytes] = set()
        self._taken = self._finishing = 0
        self._releasing, self._sweeping = Tasks(), Tasks()
        self._has_room = asyncio.Event()
        self._noting_failure, self._is_stopping = _Outage(), False
        self._grace_ends = -math.inf
        self.in_doubt_count = self.waiting_count = 0
        """As of the last sweep."""

    async def start(self) -> None:
        """Raises OSError if the store can never work, as with a file of another format."""
        self._is_stopping = False
        await self._store.open()
        self._sweeping.repeat("sweeping the journal of writes", self.sweep)

    async def stop(self, timeout: float) -> None:
        """The sequences that outlast `timeout` are cancelled, and have a moment to hand their records on."""
        self._is_stopping = True
        self._sweeping.cancel()
        await self.sequences.wait(timeout)
        self.sequences.cancel()
        await asyncio.gather(self.sequences.stop(LAST_WRITE_TIMEOUT), self._releasing.stop(LAST_WRITE_TIMEOUT))
        await self._store.close()

    async def claim(self, record: Record, *, renews_keys: bool = False) -> Lease | Record:
        """Take the record's key, or return the record that holds it. Raises OSError.

        With `renews_keys`, it sends upstreams other keys than an earlier run did, which left nothing written.
        """
        record.lease_ends, expected = clock.now() + leases.LEASE, None
        with self._noting_failure:
            await self._store.require_lasting()
        try:
            with self._noting_failure:
                while (current := await self._store.swap(record.id, expected, row := record.row())) != expected:
                    if current == row.value:
                        break
                    earlier = None if current is None else decode(current)
                    if earlier is not None and earlier.state != "free" and not earlier.is_abandoned:
                        return earlier
                    record.generation, expected = earlier.generation + renews_keys if earlier else 0, current
        except (OSError, asyncio.CancelledError):
            # The store may have taken the claim all the same. One that is not released is free when its lease ends.
            if len(self._releasing) < MAX_RELEASING:
                self._releasing.run("releasing a key", self._release(Lease(self._store, record, expected)))
            raise
        return Lease(self._store, record, row.value)

    async def _release(self, lease: Lease) -> None:
        lease.record.state = "free"
        with suppress(Lost, TimeoutError):
            async with asyncio.timeout(leases.LEASE):
                await lease.save_patiently()

    async def scopes(self, scope: Scope, path: bytes) -> list[Scope]:
        """Where this route keeps its keys, and then where else a request for `path` may have one. Raises OSError."""
        with self._noting_failure:
            own, *others = await self._routes.related_to(scope)
        return [own, *(each for each in others if each.takes(path))] if others else [own]

    async def find(self, id: str) -> Record | None:
        """The record that holds this key, if one does. Raises OSError."""
        with self._noting_failure:
            value = None if id == ROUTES else await self._store.get(id)
        record = None if value is None else decode(value)
        return record if record and record.state != "free" and not record.is_abandoned else None

    async def bar_version_1(self, id: str, record: Record) -> Record | None:
        """Keep a replica of version 1, which knows this key by `id`, from running it. Otherwise it is as `find`.

        That replica takes the mark for a running request, and asks its client to retry. To this one it is abandoned.
        """
        mark, expected = Record(id, record.route, record.request_id, record.fingerprint, 0, version=VERSION), None
        row = Row(mark.row().value, expires=clock.now() + min(record.ttl, MARK_TTL))
        with self._noting_failure:
            while (current := await self._store.swap(id, expected, row)) != expected:
                if current is not None and (earlier := decode(current)).state != "free":
                    return None if earlier.is_abandoned else earlier
                expected = current
        return None

    def run(self, lease: Lease, work: Callable[[], Awaitable[None]], *, inherits: bool = False) -> asyncio.Task[None]:
        """Hold the record while `work` brings it to its end."""
        return self.sequences.run("a sequence of writes", self._hold(lease, work), inherits=inherits)

    async def _hold(self, lease: Lease, work: Callable[[], Awaitable[None]]) -> None:
        record = lease.record
        self._held.add(owner := record.owner)
        try:
            with lease:
                await work()
        except Lost:
            if len(self._releasing) < MAX_RELEASING:
                self._releasing.run("reporting outcomes", self._hand_in(record))
        except asyncio.CancelledError:  # the process is stopping, so the next one need not wait for the lease
            if record.state == "running" and record.owner:
                record.owner, record.lease_ends = b"", clock.now()
            with suppress(OSError, Lost):
                await lease.save()
        finally:
            self._held.discard(owner)

    async def finish(
        self, lease: Lease, recovery: Recovery, watch: Watch | None = None, *, is_taken: bool = False
    ) -> None:
        """Raises Lost."""
        self._finishing += 1
        try:
            await recovery.finish(lease, partial(self._may_wait, is_taken), watch)
        finally:
            self._finishing -= 1
        await lease.save_patiently()
        if lease.record.state == "in_doubt":
            self._report(lease.record)

    def _may_wait(self, is_taken: bool) -> bool:
        """Records that only sleep must not keep a dead process's other records from being taken over."""
        is_crowded = self._finishing > MAX_WAITING or (is_taken and self._taken > MAX_TAKEN // 2)
        return not (is_crowded or self._is_stopping)

    async def sweep(self) -> None:
        """One round of housekeeping, and the pause before the next."""
        has_more = False
        try:
            with self._noting_failure if self.is_needed else nullcontext():
                await self._routes.refresh()
                self._grace_ends = min(self._grace_ends, clock.now() + GRACE)
                if clock.now() >= self._grace_ends:  # these have room of their own, so that they never wait long
                    await self._take_over_from(HELD_BY_VERSION_1, MAX_LISTED)
                    await self._take_over_from(HELD, 4 * MAX_TAKEN)
                has_more = await self._take_over_from(WAITING, MAX_TAKEN)
                self.in_doubt_count, self.waiting_count = [
                    await self._store.count(each) for each in (IN_DOUBT, WAITING)
                ]
                await self._store.remove_expired()
                self._noting_failure.is_logged = False
        except OSError:
            self._grace_ends = math.inf
        with suppress(TimeoutError):
            async with asyncio.timeout(SWEEP_INTERVAL):
                await (self._has_room if has_more else asyncio.Event()).wait()

    async def catch_up(self, within: float) -> bool:
        """What sweeps would do for the next record that waits, without the rounds in between."""
        for value in await self._store.listed(WAITING, clock.now() + within, 1):
            await asyncio.sleep(decode(value).lease_ends - clock.now() + 0.001)
            await self._take_over_from(WAITING, MAX_TAKEN)
            return True
        return False

    async def _take_over_from(self, index: str, most: int) -> bool:
        """Returns whether more may be due than this process had room for."""
        room = max(0, most - self._taken)
        values = await self._store.listed(index, clock.now(), room) if room else []
        results = await asyncio.gather(*map(self._take_over, values), return_exceptions=True)
        if error := next((each for each in results if isinstance(each, BaseException)), None):
            raise error
        return len(values) == room and bool(self._taken)

    async def _take_over(self, value: bytes) -> None:
        """Of all the processes that find a record due, the one whose swap succeeds has it."""
        record = decode(value)
        if record.state != "running" or record.lease_ends > clock.now() or record.owner in self._held:
            return
        if self.recovery is None and record.version != 1:  # the reload that started this journal is not yet in force
            return
        was_held = bool(record.owner)
        record.is_interrupted |= not (record.has_ended or record.is_complete)
        record.revision, record.ttl = record.revision + 1, record.ttl_once_taken
        if record.version == 1:  # its writes are unknown. Its owner may still record the end, and looks for its name.
            record.conclude()
        else:
            record.owner, record.lease_ends = os.urandom(12), clock.now() + leases.LEASE
            record.sleeps_until = 0
        if await self._store.swap(record.id, value, row := record.row()) != value:
            return
        if record.version == 1:
            self._report(record)
            return
        if was_held:
            self._count_takeover(record.route)
            log.warning("request %s on %s was left by its process, and is taken over", record.request_id, record.route)
        self._taken += 1
        self._has_room.clear()
        lease = Lease(self._store, record, row.value)
        assert self.recovery is not None
        self.run(lease, partial(self.finish, lease, self.recovery, is_taken=True)).add_done_callback(self._make_room)

    def _make_room(self, _: object) -> None:
        self._taken -= 1
        if self._taken <= MAX_TAKEN // 2:
            self._has_room.set()

    async def _hand_in(self, known: Record) -> None:
        """A process that has lost its record may know outcomes that the one which took over could not learn."""
        for _ in range(MAX_HAND_INS):
            with suppress(OSError):
                stored, learn = await self.find(known.id), partial(Record.learn_from, known=known)
                if stored is None or stored.state == "done" or stored.started != known.started:
                    return
                if stored.state == "in_doubt" and (not learn(stored) or await self._change_doubt(known.id, learn)):
                    return
            await asyncio.sleep(SWEEP_INTERVAL)

    async def in_doubt(self, most: int = MAX_LISTED) -> list[Record]:
        """The oldest. Raises OSError."""
        return list(map(decode, await self._store.listed(IN_DOUBT, math.inf, most)))

    async def recovering(self, most: int) -> list[Record]:
        """Those whose writes are still being undone or sent again, oldest first. Raises OSError."""
        values = [value for index in (WAITING, HELD) for value in await self._store.listed(index, math.inf, most)]
        by_id = {record.id: record for record in map(decode, values) if record.is_recovering}
        return sorted(by_id.values(), key=lambda record: record.started)[:most]

    async def resolve(self, id: str) -> bool:
        """An operator has dealt with this record, so its key may run again. Returns whether it was open to that."""
        return await self._change_doubt(id, Record.resolve)

    async def retry(self, id: str) -> bool:
        """Returns whether it was open to that, and has anything to try again."""
        return await self._change_doubt(id, Record.retry)

    async def _change_doubt(self, id: str, change: Callable[[Record], bool]) -> bool:
        value = None if id == ROUTES else await self._store.get(id)
        if value is None or not (record := decode(value)).is_open_to_operators or not change(record):
            return False
        record.revision += 1
        return await self._store.swap(id, value, record.row()) == value

    def unveil(self, text: str) -> str:
        """A record's text, as an operator sees it."""
        return self.recovery.vault.unveil(text) if self.recovery else text

    def _report(self, record: Record) -> None:
        self._count_doubt(record.route, record.cause)
        writes = "; ".join(f"{self.unveil(write)} {outcome}" for write, outcome in record.writes.items())
        writes = writes or "its writes are unknown"
        log.error("request %s on %s is in doubt (%s): %s", record.request_id, record.route, record.cause, writes)

"""What becomes of a drilled request's writes, on a route that records them."""

import asyncio

from gateway.features.writes.journal import Journal
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RECOVERY, WRITES
from gateway.features.writes.record import Record, decode
from gateway.http.context import Context
from gateway.http.messages import Request
from gateway.resilience import clock
from gateway.runtime.gateway import Gateway
from gateway.store.sqlite_store import SqliteStore

FATES = {"written": "stay", "undone": "undone", "undo_failed": "undo_failed", "in_doubt": "in_doubt"}
"""A drill's word for each outcome. A write that was not made is left out."""
_WRITE_TIMEOUT = 3600


def is_undo(call: Request) -> bool:
    return (attempts := RECOVERY.get(call.context)) is not None and attempts.is_undo


def stored_during(call: Request) -> bytes | None:
    """All that a process leaves behind if it dies as this call is carried out. None unless it is a recorded write."""
    writes = WRITES.get(call.context)
    return writes.lease.record.row().value if writes and not call.is_safe else None


async def settled_writes(gateway: Gateway, context: Context) -> dict[str, list[str]] | None:
    """Wait for the writes and undos that go on after the response. A write that never ends is in doubt."""
    if (writes := WRITES.get(context)) is None:
        return None
    record, background = writes.lease.record, context.memory.background
    if background is not None:
        await asyncio.wait([background], timeout=_WRITE_TIMEOUT)
        if record.has_ended:
            await asyncio.wait([background])
    if record.has_ended and record.state == "running":
        record = await _finished(gateway, decode(record.row().value))
    return _fates(gateway, record)


async def taken_over(gateway: Gateway, stored: bytes) -> dict[str, list[str]]:
    """What the next process makes of a dead one's record. `listed` has the cause, if that is left to an operator."""
    record = decode(stored)
    record.is_interrupted = True
    await _finished(gateway, record)
    return _fates(gateway, record) | ({"listed": [record.cause]} if record.cause else {})


async def _finished(gateway: Gateway, record: Record) -> Record:
    """Make each attempt when it is due. The journal would too, but it forgets the writes of a record that has ended."""
    recovery, store = gateway.compiled.build.running(Journal)[0].recovery, SqliteStore(None)
    assert recovery is not None
    lease = Lease(store, record, None)
    try:
        while record.state == "running":
            await asyncio.sleep(record.lease_ends - clock.now())
            await recovery.finish(lease, lambda: False)
    finally:
        await store.close()
    return record


def _fates(gateway: Gateway, record: Record) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    journal = gateway.compiled.build.running(Journal)[0]
    for write in record.calls:
        if fate := FATES.get(write.outcome):
            found.setdefault(fate, []).append(journal.unveil(str(write)))
    return found

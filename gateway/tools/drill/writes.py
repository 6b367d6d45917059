"""What becomes of a drilled request's writes, on a route that records them."""

import asyncio

from gateway.features.writes.log import RECOVERY, WRITES
from gateway.http.context import Context
from gateway.http.messages import Request

FATES = {"written": "stay", "undone": "undone", "undo_failed": "undo_failed", "in_doubt": "in_doubt"}
"""A drill's word for each outcome. A write that was not made is left out."""


def is_undo(call: Request) -> bool:
    return (attempts := RECOVERY.get(call.context)) is not None and attempts.is_undo


async def settled_writes(context: Context, timeout: float) -> dict[str, list[str]] | None:
    """Wait for the writes and undos that go on after the response. A write that never ends is in doubt."""
    if (writes := WRITES.get(context)) is None:
        return None
    if context.memory.background is not None:
        await asyncio.wait([context.memory.background], timeout=timeout)
    found: dict[str, list[str]] = {}
    for write in writes.lease.record.calls:
        if fate := FATES.get(write.outcome):
            found.setdefault(fate, []).append(str(write))
    return found

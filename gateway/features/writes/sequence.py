"""Runs a request that writes from its claim to its last undo, whatever becomes of its client."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from msgspec.structs import replace

from gateway.features.writes.journal import Journal, Record, SavedResponse
from gateway.features.writes.log import WRITES, WriteLog
from gateway.http.errors import BadStatus, ClientLeft, UpstreamError, problem_response
from gateway.http.messages import Handler, Request, Response, digest
from gateway.http.streams import buffer
from gateway.resilience import discard
from gateway.resilience.deadline import time_left

SETTLE_WAIT = 1
"""Seconds that a response waits for undos and for its record. The rest goes on in the background."""
BODY_TIMEOUT = 5
"""Seconds to wait for the whole of a proxied response. A slower one is streamed, and not stored."""
_MAX_RECORDED_WRITES = 100


@dataclass(frozen=True)
class Sequences:
    """What the sequences of one route share."""

    inner: Handler
    journal: Journal
    is_proxy: bool
    count_undo: Callable[[str, str], None]

    async def run(self, request: Request, record: Record, max_response: int) -> Response:
        """`record` has been claimed. With `max_response` 0, no response is stored."""
        return await _Sequence(self, request, record, max_response).response()


class _Sequence:
    """One task makes the response, and another then undoes and records. The client's task only waits for them."""

    def __init__(self, route: Sequences, request: Request, record: Record, max_response: int) -> None:
        self._route = route
        self._request = request
        self._record = record
        self._max_response = max_response
        self._outcome: Response | Exception | None = None
        self._saved: SavedResponse | None = None
        seed = digest(record.id, record.fingerprint, record.proof, record.generation)
        self._writes = WriteLog(seed)
        WRITES.set(request.context, self._writes)
        self._responding = asyncio.create_task(self._respond())
        self._finishing = route.journal.sequences.run("a sequence of writes", self._finish())
        request.context.outlived_by(self._finishing)

    async def response(self) -> Response:
        writes, responding = self._writes, self._responding
        try:
            await asyncio.wait([responding])
            may_undo = not writes.is_complete and writes.calls
            patience = max(0, min(SETTLE_WAIT, time_left())) if may_undo else SETTLE_WAIT
            await asyncio.wait([self._finishing], timeout=patience)
        except asyncio.CancelledError:
            if not writes.writes and not writes.calls:
                writes.close()
                responding.cancel()
            responding.add_done_callback(lambda _: discard(self._take_outcome()))
            raise
        if responding.cancelled():
            raise ClientLeft
        if isinstance(self._outcome, Exception):  # it stays an error, for the layers outside to catch
            raise self._take_outcome()
        return cast(Response, self._outcome)

    def _take_outcome(self) -> Any:
        """An error's traceback refers to this object, so keeping the error would make a cycle."""
        outcome, self._outcome = self._outcome, None
        return outcome

    async def _respond(self) -> None:
        try:
            self._outcome = await self._route.inner(self._request)
        except ClientLeft:
            raise asyncio.CancelledError from None
        except Exception as error:
            self._outcome = error
        self._writes.is_complete = self._request.context.outcome.is_complete
        try:
            self._saved = await self._to_save(self._outcome) if self._max_response else None
        except Exception as error:  # it is not stored, since a retry would be told that the write failed
            self._outcome = error

    async def _to_save(self, outcome: Response | Exception) -> SavedResponse | None:
        context, limit = self._request.context, self._max_response
        if isinstance(outcome, BadStatus) and outcome.relayed:
            response = outcome.response
        else:
            response = problem_response(outcome, context) if isinstance(outcome, Exception) else outcome
        response.body = body = await buffer(response.body, limit, BODY_TIMEOUT, context.reserve)
        if not isinstance(body, bytes) or len(body) > limit:
            return None
        degraded, is_failure = list(context.outcome.degraded), isinstance(outcome, UpstreamError)
        return SavedResponse(response.status, list(response.headers), body, degraded, is_failure)

    async def _finish(self) -> None:
        journal, writes = self._route.journal, self._writes
        lease = asyncio.create_task(journal.hold(self._record))
        is_interrupted = False
        try:
            await asyncio.wait([self._responding])
            await writes.settle()
        except asyncio.CancelledError:  # the process is stopping, and what is known so far is recorded
            is_interrupted = True
            writes.close()
            self._responding.cancel()
            await asyncio.gather(*writes.calls, return_exceptions=True)  # each names its step as it ends
        finally:
            lease.cancel()
        for write in writes.having("undone", "undo_failed"):
            self._route.count_undo(write.step or "", "success" if write.outcome == "undone" else "failure")
        await journal.finish(self._record, self._final_record(is_interrupted))

    def _final_record(self, is_interrupted: bool) -> Record:
        writes = self._writes
        record = replace(self._record, generation=self._record.generation + bool(writes.having("undone")))
        if is_interrupted and writes.having("written", "in_doubt", "undo_failed"):
            return self._in_doubt(record, "interrupted")
        if writes.having("in_doubt"):
            return self._in_doubt(record, "unanswered")
        if writes.having("undo_failed"):
            return self._in_doubt(record, "undo_failed")
        staying = writes.having("written")
        has_failed = not (writes.is_complete or self._route.is_proxy)
        if has_failed and not all(write.may_stay for write in staying):
            return self._in_doubt(record, "not_undone")
        if staying or (writes.is_complete and not writes.writes):  # a function may write by itself
            return replace(record, state="done", response=self._saved)
        return replace(record, state="free")

    def _in_doubt(self, record: Record, cause: str) -> Record:
        writes = list(self._writes.writes.values())[:_MAX_RECORDED_WRITES]
        outcomes = {f"{number}. {write}": str(write.outcome) for number, write in enumerate(writes, 1)}
        response = self._saved if self._writes.is_complete else None
        return replace(record, state="in_doubt", cause=cause, writes=outcomes, response=response)

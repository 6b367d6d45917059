"""Runs a request that writes from its claim to its last undo, whatever becomes of its client."""

import asyncio
from typing import Any, NamedTuple, cast

from gateway.features.writes.calls import Credentials
from gateway.features.writes.journal import Journal
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RETRY_SOON, STORE_UNAVAILABLE, WRITES, WriteLog
from gateway.features.writes.record import SavedResponse
from gateway.features.writes.recovery import Recovery
from gateway.http.causes import NOTES_CAUSES
from gateway.http.errors import BadStatus, ClientError, ClientLeft, UpstreamError, cause_of, problem_response
from gateway.http.messages import Handler, Request, Response, digest
from gateway.http.streams import buffer
from gateway.resilience import discard
from gateway.resilience.deadline import time_left

SETTLE_WAIT = 1
"""Seconds that a response waits for undos and for its record. The rest goes on in the background."""
RECORD_WAIT = 3
"""Seconds more that a success waits for its record, if its writes would be undone without one."""
BODY_TIMEOUT = 5
"""Seconds to wait for the whole of a proxied response. A slower one is streamed, and not stored."""


class RecordedRoute(NamedTuple):
    """What the sequences of one route share."""

    inner: Handler
    journal: Journal
    recovery: Recovery
    secret_headers: frozenset[bytes]
    has_python_steps: bool


class Sequence:
    """One task makes the response, and another then undoes and records. The client's task only waits for them."""

    def __init__(self, route: RecordedRoute, request: Request, lease: Lease) -> None:
        self._route, self._request, self._record = route, request, lease.record
        record, credentials = lease.record, Credentials.of(request, route.secret_headers)
        seed = digest(record.id, record.fingerprint, record.proof, record.generation)
        deadline = asyncio.get_running_loop().time() + time_left()
        self._writes = writes = WriteLog(lease, route.recovery.vault, credentials, seed, deadline)
        self._outcome: Response | Exception | None = None
        self._is_kept = asyncio.get_running_loop().create_future()
        """Whether the store says that the writes are kept."""
        self._needs_record = False
        self._is_withdrawn = False
        """Its client was told of no success, and has no key to ask with."""
        WRITES.set(request.context, writes)
        self._responding = asyncio.create_task(self._respond())
        self._finishing = route.journal.run(lease, self._finish)
        self._finishing.add_done_callback(lambda _: None if self._is_kept.done() else self._is_kept.set_result(False))
        request.context.outlived_by(self._finishing)

    async def response(self) -> Response:
        writes, responding, record = self._writes, self._responding, self._record
        try:
            await asyncio.wait([responding])
            if self._needs_record:
                await self._wait_until_kept()
            else:
                may_undo = not (record.is_complete or record.is_proxied) and (writes.tasks or record.calls)
                patience = max(0, min(SETTLE_WAIT, time_left())) if may_undo else SETTLE_WAIT
                await asyncio.wait([self._is_kept], timeout=patience)
        except asyncio.CancelledError:
            if not (record.calls or writes.tasks or responding.done()):
                writes.close()
                responding.cancel()
            responding.add_done_callback(lambda _: discard(self._take_outcome()))
            raise
        if responding.cancelled():
            raise ClientLeft
        if isinstance(self._outcome, Exception):  # it stays an error, for the layers outside to catch
            raise self._take_outcome()
        return cast(Response, self._outcome)

    async def _wait_until_kept(self) -> None:
        """A client is never told of a success that another process could still undo."""
        await asyncio.wait([self._is_kept], timeout=SETTLE_WAIT + RECORD_WAIT)
        if self._is_kept.done() and self._is_kept.result():
            return
        discard(self._take_outcome())
        detail = "The gateway could not record the outcome, so the writes may yet be kept or undone."
        detail += " Repeat the request with the same key to learn which." if self._record.max_response else ""
        self._is_withdrawn = not self._record.max_response
        raise ClientError(STORE_UNAVAILABLE, detail, headers=RETRY_SOON)

    def _take_outcome(self) -> Any:
        """An error's traceback refers to this object, so keeping the error would make a cycle."""
        outcome, self._outcome = self._outcome, None
        return outcome

    async def _respond(self) -> None:
        record, saved = self._record, None
        try:
            if self._route.has_python_steps:
                await self._writes.begin_python()
            self._outcome = await self._route.inner(self._request)
        except ClientLeft:
            raise asyncio.CancelledError from None
        except Exception as error:
            self._outcome = error
        try:
            saved = await self._to_save(self._outcome) if record.max_response else None
        except Exception as error:  # it is not stored, since a retry would be told that the write failed
            self._outcome = error
        record.is_complete = self._request.context.outcome.is_complete
        if record.is_complete or (record.is_proxied and record.having("written")):
            record.response = saved
        elif any(write.may_stay for write in record.calls):
            record.failure = saved
        self._needs_record = record.is_complete and record.can_be_undone

    async def _to_save(self, outcome: Response | Exception) -> SavedResponse | None:
        context, limit = self._request.context, self._record.max_response
        if isinstance(outcome, BadStatus) and outcome.relayed:
            response = outcome.response
        elif isinstance(outcome, Exception):
            response = problem_response(outcome, context)
            if NOTES_CAUSES.get(context):
                cause_of(outcome, context).mark(response)
        else:
            response = outcome
        response.body = body = await buffer(response.body, limit, BODY_TIMEOUT, context.reserve)
        if not isinstance(body, bytes) or len(body) > limit:
            return None
        degraded, is_failure = list(context.outcome.degraded), isinstance(outcome, UpstreamError)
        return SavedResponse(response.status, list(response.headers), body, degraded, is_failure)

    async def _finish(self) -> None:
        writes, record, lease = self._writes, self._record, self._writes.lease
        try:
            await asyncio.wait([self._responding])
            has_more_to_do = record.next_job() or not all(task.done() for task in writes.tasks)
            if record.is_complete and (has_more_to_do or (self._needs_record and not record.max_response)):
                await lease.save_patiently()
                record.is_complete = not self._is_withdrawn
                self._is_kept.set_result(True)
            await writes.settle()
        except BaseException:
            writes.close()
            self._responding.cancel()
            raise
        record.has_ended = True
        await self._route.journal.finish(lease, self._route.recovery)
        if not self._is_kept.done():
            self._is_kept.set_result(True)

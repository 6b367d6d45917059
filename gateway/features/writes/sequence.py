"""Runs a request that writes from its claim to its last undo, whatever becomes of its client."""

import asyncio
from contextvars import Context
from typing import Any, NamedTuple

from gateway.features.writes.journal import Journal
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RETRY_SOON, STORE_UNAVAILABLE, WRITES, WriteLog
from gateway.features.writes.recovery import Recovery
from gateway.features.writes.replay import SavedResponse
from gateway.features.writes.secrecy import ShownUrl
from gateway.features.writes.watch import Watch
from gateway.http.causes import NOTES_CAUSES
from gateway.http.context import Undoing
from gateway.http.errors import BadStatus, ClientError, ClientLeft, UpstreamError, cause_of, problem_response
from gateway.http.messages import Handler, Request, Response, digest
from gateway.http.streams import buffer
from gateway.resilience import discard
from gateway.resilience.deadline import time_left
from gateway.resilience.timers import Alarm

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
    rewrite: ShownUrl | None
    has_python_steps: bool


class Sequence:
    """A task of the journal's makes the response, and then undoes and records. The client's task only waits for it."""

    def __init__(self, route: RecordedRoute, request: Request, lease: Lease, replay_key: bytes) -> None:
        self._route, self._request, self._record = route, request, lease.record
        record = lease.record
        seed = digest(record.id, record.fingerprint, record.proof, record.generation).hex()
        loop = asyncio.get_running_loop()
        self._writes = WriteLog(lease, route.recovery.vault, route.rewrite, replay_key, seed, loop.time() + time_left())
        self._outcome: Response | Exception | None = None
        self._answer: asyncio.Future[bool] = loop.create_future()
        """Ends the client's wait, with whether the store says that the writes are kept."""
        self._patience: Alarm | None = None
        self._is_responding = True
        self._needs_record = self._is_recorded = False
        self._is_abandoned = False
        """Its client left before any write began, and cancelled the task."""
        self._is_withdrawn = False
        """Its client was told of no success, and has no key to ask with."""
        request.context.outcome.undoing = undoing = Undoing()
        self._watch = Watch(record, undoing)
        WRITES.set(request.context, self._writes)

    async def response(self) -> Response:
        writes, record = self._writes, self._record
        task = self._route.journal.run(writes.lease, self._run, inherits=True)
        task.add_done_callback(lambda _: self._release(self._is_recorded))
        self._request.context.outlived_by(task)
        try:
            is_kept = await self._answer
        except asyncio.CancelledError:
            if not self._is_responding:
                discard(self._take_outcome())
            elif not (record.calls or writes.tasks):
                writes.close()
                self._is_abandoned = task.cancel()
            raise
        if self._outcome is None:
            raise ClientLeft
        if self._needs_record and not is_kept:  # a client is never told of a success that could still be undone
            discard(self._take_outcome())
            detail = "The gateway could not record the outcome, so the writes may yet be kept or undone."
            detail += " Repeat the request with the same key to learn which." if record.max_response else ""
            raise ClientError(STORE_UNAVAILABLE, detail, headers=RETRY_SOON)
        if isinstance(self._outcome, Exception):  # it stays an error, for the layers outside to catch
            raise self._take_outcome()
        return self._outcome

    def _wait_for_record(self) -> None:
        """Limit the time for which the response is held back."""
        record, seconds = self._record, float(SETTLE_WAIT)
        if self._needs_record:
            seconds += RECORD_WAIT
        elif not (record.is_complete or record.is_proxied) and (self._writes.tasks or record.calls):
            seconds = max(0, min(seconds, time_left()))
        self._patience = Alarm(seconds, self._stop_waiting)

    def _stop_waiting(self) -> None:
        self._is_withdrawn = self._needs_record and not (self._record.max_response or self._answer.done())
        self._release(False)

    def _release(self, is_kept: bool) -> None:
        if self._patience is not None:
            self._patience.pause()
            self._patience = None
        if not self._answer.done():
            self._answer.set_result(is_kept)

    def _take_outcome(self) -> Any:
        """An error's traceback refers to this object, so keeping the error would make a cycle."""
        outcome, self._outcome = self._outcome, None
        return outcome

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            await self._respond()
        except asyncio.CancelledError:
            discard(self._take_outcome())
        except BaseException:
            self._writes.close()
            raise
        self._is_responding = False
        if self._answer.cancelled():
            discard(self._take_outcome())
        if self._is_abandoned:
            task.uncancel()
        if task.cancelling():  # the process is stopping
            self._writes.close()
            raise asyncio.CancelledError
        self._watch.update()
        self._wait_for_record()
        if self._record.next_job() or self._writes.in_flight():
            await self._finish_apart()
        else:
            await self._finish(has_more_to_do=False)

    async def _finish_apart(self) -> None:
        """An undo has neither the request's deadline nor its trace."""
        try:
            await asyncio.create_task(self._finish(has_more_to_do=True), context=Context())
        finally:
            self._writes.close()  # that task may be cancelled before it begins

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
        saved = SavedResponse(response.status, response.headers, body, degraded, is_failure)
        return saved.close(self._writes.replay_key, self._writes.vault)

    async def _finish(self, *, has_more_to_do: bool) -> None:
        writes, record = self._writes, self._record
        try:
            if record.is_complete and (has_more_to_do or (self._needs_record and not record.max_response)):
                await writes.lease.save_patiently()
                record.is_complete = not self._is_withdrawn
                self._release(True)
            while running := writes.in_flight():
                await asyncio.wait(running)
        finally:
            writes.close()
        record.has_ended = True
        await self._route.journal.finish(writes.lease, self._route.recovery, self._watch)
        self._is_recorded = True

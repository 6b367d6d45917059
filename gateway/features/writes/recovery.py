"""Brings a record to its end: learns what became of writes in doubt, and undoes what must not stay, the latest first.

The process that served the request runs this, and so does any that takes the record over.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from gateway.features.compose.parts import read_whole
from gateway.features.writes.calls import Call
from gateway.features.writes.lease import Lease
from gateway.features.writes.log import RECOVERY, Attempts, is_refusal, is_success
from gateway.features.writes.record import Pending, Record, Write
from gateway.features.writes.replay import SavedResponse
from gateway.features.writes.undo import Resend, Undo, reader_for, undo_template
from gateway.features.writes.vault import NoCredentials, Vault
from gateway.features.writes.watch import Watch
from gateway.http.caller import Caller
from gateway.http.context import Context, Undoing
from gateway.http.errors import FAILURES, BadStatus, ConnectFailed, GatewayError, reason_of
from gateway.http.messages import IDEMPOTENT, TRANSIENT, Handler, Response
from gateway.resilience import clock, discard
from gateway.values import decode

log = logging.getLogger("gateway.writes")

FIRST_WAIT, LONGEST_WAIT = 0.5, 60
QUICK_ATTEMPTS = 5
"""These follow each other in one process. For each later one, a record waits in the store."""
KEYS_LAST = 23 * 3600
"""Upstreams commonly remember a key for a day. A write that was sent again later than that could run twice."""
_STILL_RUNNING = (409, 425)

Verdict: TypeAlias = Literal["done", "again", "failed"]


@dataclass(frozen=True)
class Recovery:
    """All that this needs of a configuration."""

    upstreams: Mapping[str, Handler]
    deduplicating: frozenset[str]
    vault: Vault
    body_limit: int
    count_undo: Callable[[str, str, str], None]
    count_resend: Callable[[str], None]

    async def finish(self, lease: Lease, may_wait: Callable[[], bool], watch: Watch | None = None) -> None:
        """Afterwards the record has ended, or says when to go on. It is yet to be saved. Raises Lost."""
        record = lease.record
        watch = watch or Watch(record, Undoing())
        while found := record.next_job():
            write, job = found
            job.began = job.began or clock.now()
            timed = watch.begin(write, job)
            verdict = await self._attempt(lease, write, job)
            watch.end(timed, self.vault.unveil(job.result), is_done=verdict == "done")
            left = job.began + job.retry_for - clock.now()
            if verdict == "again" and left > 0 and job.attempts != job.max_attempts:
                wait = min(FIRST_WAIT * 2 ** min(job.attempts - 1, 16), LONGEST_WAIT, left)
                is_only_here = not all(each.call.is_stored for each in _jobs(record) if each.call)
                if not (may_wait() and (job.attempts < QUICK_ATTEMPTS or is_only_here)):
                    record.owner, record.lease_ends = b"", clock.now() + wait
                    return
                await lease.sleep(wait)
            elif job is write.undo:
                is_undone = verdict == "done"
                write.outcome = "undo_failed" if not is_undone else "in_doubt" if write.may_arrive_late else "undone"
                self.count_undo(record.route, write.step, "success" if is_undone else "failure")
            else:
                write.is_given_up = verdict != "done"
        record.conclude()
        watch.update()

    async def _attempt(self, lease: Lease, write: Write, job: Pending) -> Verdict:
        if job.call is None:
            log.error(
                "step %s of request %s cannot be undone: %s",
                write.step,
                lease.record.request_id,
                self.vault.unveil(job.result),
            )
            return "failed"
        try:
            if job is write.undo:
                return await self._undo(lease, write, job, self.vault.open(job.call, Undo))
            return await self._resend(lease, write, job, self.vault.open(job.call, Resend))
        except NoCredentials as problem:
            write.lacks_credentials, job.result = True, str(problem)
            return "failed"

    async def _send(self, lease: Lease, write: Write, job: Pending, call: Call, reader: Any) -> Response | Exception:
        record, may_have_arrived = lease.record, job.may_have_arrived
        job.may_have_arrived, job.sender = True, record.owner
        try:
            await lease.save_patiently()
        except BaseException:
            job.may_have_arrived = may_have_arrived
            raise
        job.attempts += 1
        caller = Caller(claims=decode(bytes(call.claims)))
        context = Context(record.request_id.encode(), caller=caller, route=record.route)
        RECOVERY.set(context, attempts := Attempts(is_undo=job is write.undo, purges=record.purges))
        request = call.request(context, write.step)
        request.reader = reader
        try:
            if (upstream := self.upstreams.get(write.upstream)) is None:  # another replica may have it
                raise ConnectFailed("The configuration has no such upstream.")
            response = await upstream(request)
        except Exception as error:
            discard(error)
            if not isinstance(error, (*FAILURES, GatewayError)):
                log.exception("a call for request %s failed", record.request_id)
            job.result = str(error.response.status) if isinstance(error, BadStatus) else reason_of(error)
            return error
        else:
            response.close()
            job.result = str(response.status)
            return response
        finally:
            job.may_have_arrived = may_have_arrived or attempts.may_have_arrived

    async def _undo(self, lease: Lease, write: Write, job: Pending, undo: Undo) -> Verdict:
        deduplicates = write.upstream in self.deduplicating and clock.now() < job.began + KEYS_LAST
        is_repeatable = job.method in IDEMPOTENT or deduplicates
        if job.may_have_arrived and not is_repeatable:
            return "failed"
        reader = reader_for(undo.format, self.body_limit).read if undo.fail_when else None
        response = await self._send(lease, write, job, undo.call, reader)
        is_repeat = job.may_have_arrived
        if isinstance(response, Exception):
            return "again" if is_repeatable or not is_repeat else "failed"
        if response.status < 300:
            with suppress(GatewayError):
                return "failed" if undo.reports_failure(response) else "done"
            return "failed"
        # A first 404 more likely means a wrong path than a write that has gone by itself.
        is_gone = job.method == "DELETE" and (response.status == 410 or (response.status == 404 and is_repeat))
        if is_gone or response.status in undo.tolerate:
            return "done"
        is_running = deduplicates and is_repeat and response.status in _STILL_RUNNING
        return "again" if is_running or response.status in TRANSIENT else "failed"

    async def _resend(self, lease: Lease, write: Write, job: Pending, resend: Resend) -> Verdict:
        """An upstream that has since been declared not to deduplicate is believed."""
        is_allowed = write.upstream in self.deduplicating or write.upstream not in self.upstreams
        if not is_allowed or clock.now() > lease.record.started + KEYS_LAST:
            return "failed"
        self.count_resend(write.upstream)
        response = await self._send(lease, write, job, resend.call, self._read)
        if isinstance(response, Exception) or response.status in (*TRANSIENT, *_STILL_RUNNING):
            return "again"
        if not (is_success(response) or is_refusal(response)):
            return "failed"
        undo = await self._undo_after(resend, response) if is_success(response) else None
        write.outcome = "written" if is_success(response) else "not_written"
        write.status, write.resend, write.undo, write.is_unused = response.status, None, undo, True
        if lease.record.is_proxied and write.outcome == "written":
            _keep_response(lease.record, response, resend.replay_key, self.vault)
        return "done"

    async def _undo_after(self, resend: Resend, response: Response) -> Pending | None:
        if (stored := bytes(resend.step)) == b"null":
            return None
        template = undo_template(stored)
        try:
            return await template.undo_after(resend, response, self.body_limit, self.vault)
        except (*FAILURES, GatewayError) as error:
            return template.unbuilt(error, self.vault)

    async def _read(self, response: Response) -> None:
        await read_whole(response, self.body_limit)


def _jobs(record: Record) -> list[Pending]:
    return [job for write in record.having("in_doubt", "written") for job in (write.resend, write.undo) if job]


def _keep_response(record: Record, response: Response, key: bytes, vault: Vault) -> None:
    """No route is there to screen and rewrite its headers, so only those that describe the body are kept."""
    if isinstance(response.body, bytes) and record.max_response and len(response.body) <= record.max_response:
        headers = [pair for pair in response.headers if pair[0] in (b"content-type", b"content-language")]
        record.response = SavedResponse(response.status, headers, response.body, []).close(key, vault)

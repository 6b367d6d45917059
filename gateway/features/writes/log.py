"""Records each write of a running request: before it is sent, and once it is answered."""

import asyncio
import logging
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct

from gateway.features.writes.calls import MAX_BODY, NO_CLAIMS, Call, text_of
from gateway.features.writes.lease import Lease, Lost
from gateway.features.writes.record import RETRY_FOR, Outcome, Pending, Write
from gateway.features.writes.secrecy import (
    ShownUrl,
    body_holds_credential,
    holds_credential,
    is_anonymous,
    takes_credential,
    without_credentials,
)
from gateway.features.writes.undo import Resend, Sent, UndoTemplate, has_secret
from gateway.features.writes.vault import Vault
from gateway.http.context import Slot
from gateway.http.errors import ClientError, UpstreamTimeout, may_have_run
from gateway.http.messages import Request, Response, digest, header
from gateway.http.reasons import Reason
from gateway.resilience import Rejected
from gateway.templates.expression import Scope
from gateway.templates.needs import Read
from gateway.values import encode

log = logging.getLogger("gateway.writes")

STORE_UNAVAILABLE = Reason("store_unavailable", 503, "The write was not made, because the gateway could not record it.")
RETRY_SOON = [(b"retry-after", b"1")]
_KEY = "idempotency-key"
_NOT_ABOUT_THE_WRITE = frozenset({401, 403, 404, 405, 407, 408, 409, 425, 429})


def is_success(response: Response) -> bool:
    return response.status < 400 and may_have_run(response)


def is_refusal(response: Response) -> bool:
    """Whether an upstream that deduplicates says by this that the key's write was not made, at any attempt.

    Other statuses may come from in front of its record of keys, or mean that the first attempt is still running.
    """
    return 400 <= response.status < 500 and response.status not in _NOT_ABOUT_THE_WRITE


@dataclass
class Attempts:
    """Those of one call that is made for a record, and for no request."""

    is_undo: bool
    purges: list[int]
    may_have_arrived: bool = False

    def end(self, attempt: Response | BaseException, *, was_sent: bool) -> None:
        self.may_have_arrived |= was_sent and may_have_run(attempt)


class WritingStep(Struct):
    """What is known of a step before any request."""

    name: str
    may_stay: bool
    undo: UndoTemplate | None
    url: ShownUrl
    secret_headers: list[str]
    sent_reads: list[Read]
    """What its headers and body are made of."""
    reads_secret: bool
    """Whether a credential is needed to make its body, its value or its undo."""


class StepWrite(Struct):
    """One call of a step."""

    of: WritingStep
    scope: Scope
    calls: list["LiveCall"] = []
    """Those that still wait for their undo."""
    writes: list[Write] = []
    is_unused: bool = False

    def give_up(self) -> None:
        """The step has gone on without its answer, so the response will not say that the write was made."""
        self.is_unused = True
        for write in self.writes:
            write.is_unused = True

    def has_secret(self, resend: Resend, vault: Vault) -> bool:
        step, scope = self.of, self.scope
        return (
            step.reads_secret
            or step.url.is_secret(scope)
            or takes_credential(step.sent_reads, scope)
            or has_secret(resend.call, step.secret_headers, vault)
            or holds_credential(bytes(resend.scope))
        )


STEP = ContextVar[StepWrite | None]("the step that this task writes for", default=None)


class LiveCall(Struct, eq=False):
    """A call in progress. Its `write` is what is stored, which says `in_doubt` until there is more to say."""

    request: Request
    """As its step made it, before the upstream's policies and credentials."""
    step: StepWrite | None
    key: bytes | None = None
    undo_key: str = ""
    claims: Any = None
    """The caller's, if the upstream has policies."""
    write: Write | None = None
    outcome: Outcome = "not_written"
    attempts_running: int = 0


class WriteLog(Struct, eq=False):
    lease: Lease
    vault: Vault
    rewrite: ShownUrl | None
    """The proxy's, if it reads a credential."""
    replay_key: bytes
    """What the response is sealed with."""
    seed: str
    """What the keys that are sent upstream are derived from."""
    deadline: float
    """The request's, on the loop's clock. A step's write runs outside it."""
    tasks: list[asyncio.Future[Any]] = []
    """Steps' writes. One goes on when its step is cancelled, since that would leave it in doubt."""
    _calls: dict[int, LiveCall] = {}
    _is_closed: bool = False
    _sent: dict[object, int] = {}

    def call_of(self, request: Request) -> LiveCall:
        """All attempts of one call share the list `tried`, and the call holds on to it."""
        if (call := self._calls.get(id(request.tried))) is None:
            call = self._calls[id(request.tried)] = LiveCall(request, STEP.get())
        return call

    def key_for(self, upstream: str, request: Request) -> bytes:
        """An Idempotency-Key for one call. It is the same when the client retries, unless something was undone.

        It does not depend on what a step sends, which an earlier read may have changed by the time of the retry.
        """
        call = self.call_of(request)
        call.key = call.key or self._next_key(request.step or (upstream, request.method, request.path))
        return call.key

    def _next_key(self, subject: object) -> bytes:
        self._sent[subject] = count = self._sent.get(subject, 0) + 1
        return digest(self.seed, subject, count)[:16].hex().encode()

    async def begin(self, upstream: str, request: Request, *, deduplicates: bool, has_policies: bool) -> LiveCall:
        """Record that an attempt is about to be sent.

        Raises Rejected once the request has ended, as for a Python function that has outlived its timeout.
        """
        if self._is_closed:
            raise Rejected
        call = self.call_of(request)
        write = call.write = call.write or self._new_write(upstream, call)
        if call.outcome == "not_written":  # a split may have given the call to another side since
            key = header(request.headers, b"idempotency-key") if deduplicates else None
            write.upstream, write.outcome, call.claims = upstream, "in_doubt", request.claims if has_policies else None
            write.resend = self._resend(call, key) if key else None
        call.attempts_running += 1
        try:
            await self.lease.save()
        except BaseException as error:
            call.attempts_running -= 1
            self._publish(call)
            if isinstance(error, OSError | Lost):
                raise ClientError(STORE_UNAVAILABLE, headers=RETRY_SOON) from None
            raise
        return call

    async def begin_python(self) -> None:
        record = self.lease.record
        record.runs_python = True
        try:
            await self.lease.save()
        except (OSError, Lost):
            record.runs_python = False
            raise ClientError(STORE_UNAVAILABLE, headers=RETRY_SOON) from None

    def _new_write(self, upstream: str, call: LiveCall) -> Write:
        request, step = call.request, call.step
        write = Write(upstream, request.method, self._shown(call, text_of(request.path)))
        write.key = call.key.decode() if call.key else None
        if step is not None:
            write.step, write.may_stay, write.is_unused = step.of.name, step.of.may_stay, step.is_unused
            call.undo_key = self._next_key(f"{write.step} undo").decode()
            step.writes.append(write)
            step.calls.append(call)
        self.lease.record.calls.append(write)
        return write

    def _resend(self, call: LiveCall, key: bytes) -> Pending | None:
        request, step, template = call.request, call.step, call.step and call.step.of.undo
        if not isinstance(request.body, bytes | None) or len(request.body or b"") > MAX_BODY:
            return None
        sent = Call.of(request, call.claims)
        sent.body = None if request.body is None else text_of(request.body)
        sent.headers = [*(pair for pair in sent.headers if pair[0] != _KEY), (_KEY, text_of(key))]
        resend = Resend(sent, undo_key=call.undo_key, replay_key=b"" if step else self.replay_key)
        if template and step:
            resend.step, resend.scope = template.stored, template.scope_to_store(step.scope)
        kept = self.vault.keep(resend, is_secret=not self.vault.seals and self._has_secret(call, resend))
        retry_for = template.config.retry_for if template else RETRY_FOR
        return Pending(sent.method, self._shown(call, sent.target), kept, retry_for)

    def _has_secret(self, call: LiveCall, resend: Resend) -> bool:
        """A function's call counts, since nothing says what it was made of."""
        if body_holds_credential(request := call.request):
            return True
        if call.step:
            return call.step.has_secret(resend, self.vault)
        return bool(self.lease.record.runs_python or self.rewrite) or not is_anonymous(request)

    def end(self, call: LiveCall, attempt: Response | BaseException, *, was_sent: bool) -> None:
        """A later failure does not take back an earlier doubt or success."""
        call.attempts_running -= 1
        if self._is_closed or (write := call.write) is None:
            return
        response = getattr(attempt, "response", attempt)
        if isinstance(response, Response):
            write.status = response.status
            if is_success(response):
                call.outcome = "written"
            elif write.resend and call.outcome == "in_doubt" and is_refusal(response):
                call.outcome = "not_written"
        if was_sent and call.outcome == "not_written" and may_have_run(attempt):
            call.outcome = "in_doubt"
        write.may_arrive_late |= isinstance(attempt, UpstreamTimeout) and write.resend is None
        if not (call.outcome == "written" and call.step and call.step.of.undo):  # else it waits for its undo
            self._publish(call)

    def add_undos(self, step: StepWrite, request: Any, outcome: tuple[Any, Any] | Exception) -> None:
        while step.calls:  # each refers to the step, so one that stayed would make a cycle
            self._add_undo(step.calls.pop(), request, outcome)

    def _add_undo(self, call: LiveCall, request: Request, outcome: tuple[Response, Any] | Exception) -> None:
        """An error is what the step made of a response that the upstream meant as a success."""
        step, write = call.step, call.write
        if self._is_closed or call.outcome != "written" or not (write and step and (template := step.of.undo)):
            return
        try:
            if isinstance(outcome, Exception):
                raise outcome
            claims = NO_CLAIMS if call.claims is None else Raw(encode(call.claims))
            sent = Sent(request.headers, step.scope, call.undo_key, claims)
            write.undo = template.undo_of(sent, *outcome, self.vault)
        except Exception as error:
            write.undo = template.unbuilt(error, self.vault)
        self._publish(call)

    def _publish(self, call: LiveCall) -> None:
        if (write := call.write) is not None and not (call.attempts_running and call.outcome == "not_written"):
            write.outcome = call.outcome
            write.resend = write.resend if call.outcome == "in_doubt" else None
            self.lease.save_soon()

    def _shown(self, call: LiveCall, target: str) -> str:
        if (step := call.step) is None:
            target = self.rewrite.of(target, {}) if self.rewrite else target
            target = without_credentials(target, [*call.request.context.caller.headers, *call.request.headers])
        elif step.of.url.is_secret(step.scope):
            target = step.of.url.of(target, step.scope)
        return self.vault.veil(target)

    def in_flight(self) -> list[asyncio.Future[Any]]:
        return [task for task in self.tasks if not task.done()]

    def close(self) -> None:
        """No write may begin from now on, and one that is still in flight stays in doubt."""
        self._is_closed = True
        for task in self.tasks:
            task.cancel()
        self.tasks, self._calls = [], {}  # they refer to the request, and so to this log


WRITES = Slot[WriteLog]()
"""On a route whose writes are recorded."""
RECOVERY = Slot[Attempts]()
"""On an undo, or a write that is sent again once its request has ended."""

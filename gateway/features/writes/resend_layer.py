"""`deduplicates`: a write in doubt is sent again with the same key, while its request has time."""

import asyncio
import os

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.writes.changes import resend_changes
from gateway.features.writes.log import RECOVERY, WRITES, is_refusal, is_success
from gateway.features.writes.recovery_layer import RESENDS
from gateway.http.errors import FAILURES, may_have_run
from gateway.http.messages import Handler, Request, Response
from gateway.model.plan import UpstreamLayer
from gateway.resilience import discard
from gateway.resilience.deadline import time_left
from gateway.resilience.retry import backoff

RESEND_WAITS = tuple(backoff(attempts=4, delay=0.05, multiplier=5, max_delay=1))


class ResendLayer(UpstreamLayer[bool]):
    """It is no `Retry`, which gives the last outcome: a resend that was refused unsent would hide the doubt."""

    key = "deduplicates"
    metrics = (RESENDS,)
    changes = staticmethod(resend_changes)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        count = build.counter(RESENDS, self.place.name)

        async def attempt(request: Request) -> Response | Exception:
            try:
                return await inner(request)
            except FAILURES as error:
                return error

        async def write(request: Request) -> Response:
            now, writes = asyncio.get_running_loop().time, WRITES.get(request.context)
            ends, call = (writes.deadline, writes.call_of(request)) if writes else (now() + time_left(), None)
            if writes is None and request.header("idempotency-key") is None:
                request = request.with_headers({"idempotency-key": os.urandom(16).hex()})
            outcome = await attempt(request)
            is_in_doubt = (
                call.outcome == "in_doubt" if call else isinstance(outcome, Exception) and may_have_run(outcome)
            )
            try:
                for wait in RESEND_WAITS if is_in_doubt and request.replayable else ():
                    if now() + wait >= ends:
                        break
                    await asyncio.sleep(wait)
                    count()
                    again = await attempt(request)
                    if isinstance(again, Response) and (is_success(again) or is_refusal(again)):
                        discard(outcome)
                        return again
                    discard(again)
            except BaseException:
                discard(outcome)
                raise
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        return lambda request: inner(request) if request.is_safe or RECOVERY.get(request.context) else write(request)

    def describe(self, parent: Node, request: Request) -> None:
        if not request.is_safe:
            parent.add(self.key, {"resends": len(RESEND_WAITS)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if case.is_safe:
            return inner
        times = 1 + len(RESEND_WAITS)
        return inner._replace(seconds=times * inner.seconds + sum(RESEND_WAITS), calls=times * inner.calls)

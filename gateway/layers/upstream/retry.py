"""`retry`: tries a failed call again."""

import math
from itertools import accumulate
from typing import Annotated, Any, Self

from pydantic import Field

from gateway.http.errors import UpstreamError, was_never_sent
from gateway.http.messages import IDEMPOTENT, Handler, Request
from gateway.layers.context import BuildContext
from gateway.layers.layer import DrillPhase, UpstreamLayer
from gateway.layers.upstream.budget import budget_for
from gateway.layers.upstream.statuses import is_exempt
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience import Retry
from gateway.resilience.retry import backoff
from gateway.schema.types import Count, ErrorStatus, Many, Method, Section, Size, Wait, default, duration_text


class RetryConfig(Section):
    """Tries a failed call again, on another endpoint if there is one."""

    attempts: Annotated[Count, Field(le=100)] = 3
    """Attempts in all, the first included."""
    delay: Wait = default("100ms")
    """The first wait."""
    multiplier: Annotated[float, Field(ge=1, le=100)] = 2
    """Each wait is this many times the one before."""
    max_delay: Wait = default("10s")
    """The longest wait. A Retry-After beyond it ends the retries."""
    jitter: bool = True
    """Draws each wait between half and all of its length."""
    statuses: Many[ErrorStatus] | None = None
    """The statuses to retry. By default every 5xx is."""
    methods: Many[Method] = tuple(sorted(IDEMPOTENT))
    """The methods that may be sent twice. A request that was never sent is retried whatever its method."""
    replay_buffer: Size = default("64KiB")
    """The largest request body that is kept for another attempt."""

    @property
    def implied(self) -> dict[str, Any]:
        return {"statuses": self.statuses or "5xx"}


class RetryLayer(UpstreamLayer[RetryConfig]):
    key = "retry"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        config, count = self.settings, build.counter(self.place.name)

        def when(error: Exception, request: Request) -> bool:
            is_listed = ("GET" if request.only_reads else request.method) in config.methods
            may_go = request.replayable and (is_listed or was_never_sent(error))
            return may_go and not is_exempt(error, config.statuses)

        waits = config.model_dump(exclude={"statuses", "methods", "replay_buffer"})
        budget = budget_for(self, build)
        return Retry(UpstreamError, **waits, when=when, budget=budget, on_retry=lambda *_: count("retry")).wrap(inner)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        config = self.settings
        waits = list(backoff(config.attempts, config.delay, config.multiplier, config.max_delay))
        if ("GET" if case.only_reads else case.method) not in config.methods:  # then only while it is not sent
            return inner.delayed(sum(inner.unsent_seconds + wait for wait in waits))
        earliest_starts = accumulate(wait / 2 if config.jitter else wait for wait in waits)
        calls = inner.calls * (1 + sum(start < case.deadline for start in earliest_starts))
        seconds = (
            sum(inner.seconds + (config.max_delay if case.retry_after else wait) for wait in waits) + inner.seconds
        )
        worst = inner._replace(seconds=seconds, calls=calls, unsent_seconds=seconds, unsent_calls=calls - 1)
        return self._with_warnings(worst, case) if waits else worst

    def _with_warnings(self, worst: WorstCase, case: Case) -> WorstCase:
        config, name = self.settings, self.place.name
        if case.deadline < worst.seconds:
            take = "have no limit" if worst.seconds == math.inf else f"can take {duration_text(worst.seconds)}"
            deadline = duration_text(case.deadline)
            message = f"{config.attempts} attempts on {name} {take}, and do not fit the deadline of {deadline}"
            remedy = "lower `timeout`, `retry.attempts` or `retry.delay`, or raise the deadline"
            worst = worst.warning("retries_past_deadline", case.keys, message, remedy)
        if not case.only_reads and (writes := sorted(set(case.methods) & set(config.methods) - IDEMPOTENT)):
            message = f"{', '.join(writes)} to {name} is retried, so one request can be carried out twice"
            remedy = "take it out of `retry.methods`, unless the upstream checks an idempotency key"
            worst = worst.warning("retried_write", case.keys, message, remedy)
        return worst

    def in_drill(self, phase: DrillPhase) -> Self | None:
        """Without jitter, so that a drill gives the same result every time."""
        self.settings = self.settings.model_copy(update={"jitter": False})
        return super().in_drill(phase)

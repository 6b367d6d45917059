"""`retry` tries a failed call again, and `hedge` sends a slow one again. They share one `budget`."""

import math
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import Any, Literal, Self

from gateway.core.build import Build
from gateway.core.layer import DRILL, Mode, Problem
from gateway.core.types import duration_text, past_timeout
from gateway.core.worst_case import Case, WorstCase
from gateway.features.retry.changes import retry_changes
from gateway.features.retry.config import BudgetConfig, HedgeConfig, RetryConfig
from gateway.http.errors import BadStatus, UpstreamError, was_never_sent
from gateway.http.messages import IDEMPOTENT, Handler, Request, Response
from gateway.http.streams import Stream
from gateway.model.plan import Place, UpstreamLayer
from gateway.resilience import Budget, Hedge, Retry
from gateway.resilience.retry import backoff
from gateway.telemetry.counters import Counter

HEDGES = Counter("gateway_upstream_hedges", "Attempts started beside a slow one.", ("upstream",), "hedges")
RETRIES = Counter("gateway_upstream_retries", "Attempts that followed a failure.", ("upstream",), "retries")


class RetryLayer(UpstreamLayer[RetryConfig]):
    key = "retry"
    metrics = (RETRIES,)
    changes = staticmethod(retry_changes)

    def ignored(self) -> Iterator[Problem]:
        config = self.settings
        if "delay" in config.model_fields_set and config.delay > config.max_delay:
            yield (
                (self.key, "delay"),
                f"every wait is cut to `max_delay`, {duration_text(config.max_delay)}; raise that",
            )

    def wrap(self, inner: Handler, build: Build) -> Handler:
        config, count = self.settings, build.counter(RETRIES, self.place.name)

        def when(error: Exception, request: Request) -> bool:
            is_listed = ("GET" if request.only_reads else request.method) in config.methods
            may_go = request.replayable and (is_listed or was_never_sent(error))
            return may_go and not is_exempt(error, config.statuses)

        waits = config.model_dump(exclude={"statuses", "methods", "replay_buffer"})
        budget = budget_for(self, build)
        return Retry(UpstreamError, **waits, when=when, budget=budget, on_retry=lambda *_: count()).wrap(inner)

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

    def in_mode(self, mode: Mode) -> Self | None:
        if mode in DRILL:  # so that it gives the same result every time
            self.settings = self.settings.model_copy(update={"jitter": False})
        return super().in_mode(mode)


def budget_for(layer: UpstreamLayer[Any], build: Build) -> Budget | Literal[False]:
    config = layer.upstream.budget
    if config is None:
        return False
    return build.keep(("budget", layer.place.name), lambda: Budget(**config.model_dump()), layer.live(build))


class BudgetLayer(UpstreamLayer[BudgetConfig]):
    key = "budget"

    @classmethod
    def read(cls, place: Place) -> BudgetConfig | None:
        return super().read(place) if place.section.retry or place.section.hedge else None


class HedgeLayer(UpstreamLayer[HedgeConfig]):
    key = "hedge"
    metrics = (HEDGES,)

    def ignored(self) -> Iterator[Problem]:
        if self.settings.delay >= (longest := self.plan.longest_attempt(self.place.name)):
            yield (self.key, "delay"), past_timeout(longest, "so no hedge would be sent")

    def wrap(self, inner: Handler, build: Build) -> Handler:
        count, budget = build.counter(HEDGES, self.place.name), budget_for(self, build)
        hedge = Hedge(**self.settings.model_dump(), when=_may_hedge, budget=budget, on_hedge=lambda _: count())
        return hedge.wrap(inner)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if not case.is_safe:
            return inner
        delay = self.settings.delay

        def hedges_within(seconds: float) -> int:
            return math.floor(min(self.settings.attempts - 1, seconds / delay + 1e-9))

        return inner._replace(
            seconds=inner.seconds + hedges_within(inner.seconds) * delay,
            calls=inner.calls * (1 + hedges_within(inner.seconds)),
            unsent_seconds=inner.unsent_seconds + hedges_within(inner.unsent_seconds) * delay,
        )


def _may_hedge(request: Request) -> bool:
    """The losing copy of a write could land after the client's next one."""
    return request.is_safe and not isinstance(request.body, Stream) and not request.websocket


def is_exempt(error: Exception, statuses: Collection[int] | None) -> bool:
    """Whether the error is a response whose status a policy with these `statuses` does not count as a failure."""
    if not isinstance(error, BadStatus):
        return False
    return error.response.status < 500 if statuses is None else error.response.status not in statuses


class _StatusesLayer(UpstreamLayer[set[int]]):
    """`statuses` on a breaker or a retry says which responses count as failures. A 5xx is always raised as BadStatus.

    A 4xx that either policy lists is raised as one too, below them, and is turned back into a response above them.
    """

    key = "statuses"

    @classmethod
    def read(cls, place: Place) -> set[int] | None:
        policies = filter(None, (place.section.breaker, place.section.retry))
        return {status for policy in policies for status in policy.statuses or () if status < 500} or None


class RaiseStatusesLayer(_StatusesLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        statuses = self.settings

        async def raising(request: Request) -> Response:
            response = await inner(request)
            if response.status in statuses:
                raise BadStatus(response)
            return response

        return raising


class RestoreStatusesLayer(_StatusesLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        async def restoring(request: Request) -> Response:
            try:
                return await inner(request)
            except BadStatus as error:
                if error.response.status >= 500:
                    raise
                return error.response

        return restoring

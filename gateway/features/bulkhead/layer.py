"""`bulkhead`: caps the calls in flight to an upstream."""

from collections.abc import Iterator
from time import perf_counter
from typing import cast

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.bulkhead.config import BulkheadConfig
from gateway.http.context import AttemptTime
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import BULKHEAD_FULL
from gateway.model.plan import UpstreamLayer
from gateway.resilience import Bulkhead


class BulkheadLayer(UpstreamLayer[BulkheadConfig]):
    key = "bulkhead"
    reasons = (BULKHEAD_FULL,)

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        if edit.keys == ("bulkhead",) and edit.new is None:
            yield edit.change("resilience", "protection_removed", "its slow calls can pile up")
        elif edit.keys == ("bulkhead", "max_concurrent") and edit.new < edit.old:
            yield edit.change("resilience", "limit_lowered", "calls are refused sooner")

    def ignored(self) -> Iterator[Problem]:
        config = self.settings
        yield from config.without_partner((self.key, "max_wait"), "max_queue")
        yield from config.without_partner((self.key, "min_concurrent"), "adaptive")
        if config.changes("min_concurrent") and config.min_concurrent > config.max_concurrent:
            yield (self.key, "min_concurrent"), "this is above `max_concurrent`; lower it, or raise that"

    def wrap(self, inner: Handler, build: Build) -> Handler:
        upstream = self.live(build)
        bulkhead = upstream.bulkhead = upstream.bulkhead or Bulkhead(**self.settings.model_dump())
        if not self.settings.max_queue or build.metrics is None:
            return bulkhead.wrap(inner)

        @bulkhead.wrap
        async def admitted(request: Request, timed: AttemptTime) -> Response:
            timed.admitted, timed.first = perf_counter(), len(request.tried)
            return await inner(request)

        # Nothing has been awaited since this attempt was noted, so it is the request's latest.
        return lambda request: admitted(request, cast(list[AttemptTime], request.context.outcome.attempt_times)[-1])

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner.delayed(self.settings.max_wait) if self.settings.max_queue else inner

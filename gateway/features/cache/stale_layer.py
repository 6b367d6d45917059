"""`stale`: when the step's call fails, gives the last good response to the same request."""

from collections.abc import Callable
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.steps import StepCall, StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.stored import StoredResults
from gateway.features.cache.storing_layer import StoringLayer
from gateway.features.compose.call import Answered, Tolerated
from gateway.features.fallback.wait_layer import Slow
from gateway.http.errors import FAILURES, UpstreamError, reason_of
from gateway.http.messages import TRANSIENT, Request
from gateway.resilience import Fallback


class StaleLayer(StoringLayer[float]):
    key = "stale"

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        results = self.stored_results(build, "stale", self.settings)

        def give_stale(error: Exception, call: StepCall) -> Any:
            key = results.key(call)
            if call.keys is not None:
                if results.restore_records(key, call):
                    call.degrade(reason_of(error), "stale")
                if call.keys:  # the other stages are for these
                    raise error
                return {}
            if (entry := results.find(key)) is None:
                raise error
            try:
                value = results.restore(entry, call)
            except UpstreamError:
                raise error from None
            call.degrade(reason_of(error), "stale")
            return value

        return Fallback(give_stale, on=FAILURES).wrap(_remembering(inner, results))

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("stale", {"for": duration_text(self.settings)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return super().worst_case(inner, case)._replace(may_degrade=True, stale_after=inner.stale_after or 0)


def _remembering(inner: StepHandler, results: StoredResults) -> StepHandler:
    async def remembering(call: StepCall) -> Any:
        update = _updater(results, call)
        try:
            value = await inner(call)
        except Slow as slow:
            if slow.pending is not None:
                slow.pending.add_done_callback(
                    lambda task: None if task.cancelled() else update(task.exception() or task.result())
                )
            raise
        except (Answered, Tolerated) as refusal:
            update(refusal)
            raise
        update(value)
        return value

    return remembering


def _updater(results: StoredResults, call: StepCall) -> Callable[[Any], None]:
    key, asked = results.key(call), None if call.keys is None else list(call.keys)

    def update(outcome: Any) -> None:
        if isinstance(outcome, Answered | Tolerated) and outcome.response.status not in TRANSIENT:
            for gone in [key] if asked is None else [(key, text) for text in asked]:
                results.store.remove(gone)  # it no longer exists, or is no longer this user's to see
        elif isinstance(outcome, BaseException):
            return
        elif asked is not None:
            results.save_records(
                key, [text for text in asked if text in outcome or text not in call.known], call, outcome
            )
        elif call.response is not None and call.response.context is not None:  # and not from the step's cache
            results.save(key, call, outcome)

    return update

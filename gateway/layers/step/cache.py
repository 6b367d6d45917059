"""A step's `cache`: reuses the response to an equal request, and makes one call for concurrent misses."""

from contextlib import ExitStack
from typing import Any

from gateway.compose.state import StepCall, StepHandler
from gateway.compose.stored import StoredResults
from gateway.http.errors import FAILURES, UpstreamError
from gateway.layers.context import BuildContext
from gateway.layers.step.storing import StoringLayer
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience.cache import Entry, Lookup
from gateway.schema.types import Duration, Section


class StepCacheConfig(Section):
    """Keeps the step's responses in each process's memory, by all that the call sends. A batch's are kept by key."""

    ttl: Duration
    """The longest that a response is reused. Its own headers can shorten or forbid that."""


class StepCacheLayer(StoringLayer[StepCacheConfig]):
    key = "cache"

    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        results = self.stored_results(build, "cache", self.settings.ttl)
        meter = build.metrics.route(self.route.name) if build.metrics else None

        async def cached(call: StepCall) -> Any:
            result = "miss"
            try:
                if call.keys is not None:
                    value = await _fetch_missing(results, inner, call)
                else:
                    value = await _StepLookup(results, inner, call).run()
                result = "hit" if call.response is None or call.response.context is None else result
                return value
            finally:
                if meter is not None:
                    meter.tally(f"step_cache {call.step} {result}")

        return cached

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A call may wait for another request's miss, and then have to be made anyway."""
        return super().worst_case(inner, case).delayed(inner.seconds)._replace(stale_after=self.settings.ttl)


class _StepLookup(Lookup[Any]):
    errors = FAILURES

    def __init__(self, results: StoredResults, inner: StepHandler, call: StepCall) -> None:
        self._results, self._inner, self._call = results, inner, call
        self.store, self.key = results.store, results.key(call)

    def find(self) -> Entry | None:
        """Steps that send the same request share an entry, if they can use its shape."""
        entry = self._results.find(self.key)
        try:
            self._value = entry and self._results.restore(entry, self._call)
        except UpstreamError:
            return None
        return entry

    def is_fresh(self, entry: Entry) -> bool:
        return True

    def hit(self, entry: Entry) -> Any:
        return self._value

    async def load(self) -> Any:
        value = await self._inner(self._call)
        self._results.save(self.key, self._call, value)
        return value


async def _fetch_missing(results: StoredResults, inner: StepHandler, call: StepCall) -> dict[str, Any]:
    """A batch asks only for the keys that are neither stored nor being fetched for another request."""
    key, flights = results.key(call), results.store.flights
    results.restore_records(key, call)
    if fetching := [(key, text) for text in call.keys or () if (key, text) in flights]:
        await flights.wait_for_all(fetching)
        results.restore_records(key, call)
    if not (asked := list(call.keys or ())):
        return {}
    with ExitStack() as leading:
        for text in asked:
            leading.enter_context(flights.leading((key, text)))
        records: dict[str, Any] = await inner(call)
        results.save_records(key, asked, call, records)
    return records

"""A step's `cache`: reuses the response to an equal request, and makes one call for concurrent misses."""

from contextlib import ExitStack
from typing import Any

from gateway.core.build import Build
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.config import StepCacheConfig
from gateway.features.cache.stored import StoredResults
from gateway.features.cache.storing_layer import StoringLayer
from gateway.http.errors import FAILURES, UpstreamError
from gateway.resilience.cache import Entry, Lookup
from gateway.telemetry.counters import Counter

STEP_CACHE_REQUESTS = Counter(
    "gateway_step_cache_requests", "Calls to a step's cache, by result.", ("route", "step", "result")
)


class StepCacheLayer(StoringLayer[StepCacheConfig]):
    key = "cache"
    metrics = (STEP_CACHE_REQUESTS,)

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        results = self.stored_results(build, "cache", self.settings.ttl)
        count = build.counter(STEP_CACHE_REQUESTS, self.route.name, self.place.name)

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
                count(result)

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

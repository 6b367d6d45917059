"""A step's `cache` reuses the response to an equal request, and makes one call for concurrent misses.

Its `stale` gives the last good response to the same request, when the call fails.
"""

import json
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Branch, Node, S
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.features.cache.config import StepCacheConfig
from gateway.features.cache.fingerprint import fingerprint
from gateway.features.cache.purge_layer import most_waits, purges_of
from gateway.features.cache.purges import CURRENT
from gateway.features.cache.shared import SharedStore
from gateway.features.cache.stored import StoredResults
from gateway.features.cache.tags import Tags
from gateway.features.compose.call import Answered, Tolerated
from gateway.features.compose.call_layer import request_template, shape_of
from gateway.features.compose.layer import composition_needs
from gateway.features.fallback.layer import Slow
from gateway.features.releases.split_layer import sticky_sides
from gateway.http.errors import FAILURES, UpstreamError, reason_of
from gateway.http.messages import TRANSIENT, Request
from gateway.model.plan import Plan, StepLayer
from gateway.model.root import Config
from gateway.model.step import SELECTOR_KEYS
from gateway.resilience import discard
from gateway.resilience.cache import Entry, Lookup, Store
from gateway.telemetry.counters import Counter
from gateway.templates.expression import expression
from gateway.templates.scope import reads_name
from gateway.templates.template import Template
from gateway.values.needs import DECODED, Needs
from gateway.values.partial import LazyDecoder

STEP_CACHE_REQUESTS = Counter(
    "gateway_step_cache_requests", "Calls to a step's cache, by result.", ("route", "step", "result")
)
REDIS_HITS = Counter(
    "gateway_cache_redis_hits",
    "Those hits of a route's or a step's cache that came from Redis. The rest came from memory.",
    ("route", "step"),
    "redis_hits",
)


def kept_store(config: Config, build: Build, limit: str) -> Store:
    """The process's store whose size is the key of that name under `limits`."""
    size = getattr(config.limits, limit)
    return build.keep(("store", limit, size), lambda: Store(size))


def shared_store(config: Config, build: Build) -> SharedStore | None:
    if (redis := build.cache_redis) is None or (size := config.limits.shared_cache) is None:
        return None
    share = 1 / 2 if config.cache_redis else 1 / 4
    return build.service("shared cache", partial(SharedStore, redis, size, share), (size, share))


def data_version(plan: Plan, upstream: str) -> str:
    """Changes when the upstream is pointed at another service, so that the old one's data is not served."""
    return fingerprint({side: plan.config.upstreams[side].data_source for side in sorted(plan.config.sides(upstream))})


class _StoringLayer(StepLayer[S]):
    def stored_results(self, build: Build, store: str, max_age: float) -> StoredResults:
        step = self.step
        assert step.upstream is not None
        source = self.plan.once(data_version, step.upstream)
        keeps_headers = self.route.uses_python or reads_name(self.plan.facts(self.route).reads, "responses")
        stores_values = bool(step.batch or step.pages)

        def value_needs() -> Needs:
            return self.plan.once(composition_needs, self.route).steps[self.place.name].value

        def version() -> Hashable:
            shape = (step.pick, step.batch, step.pages, value_needs()) if stores_values else None
            lists = self.plan.once(composition_needs, self.route).steps[self.place.name].whole_lists
            paging = ("pages" in step.model_fields_set, sorted(lists))  # an entry holds whether it was cut short
            return fingerprint(source, keeps_headers, step.format, step.fail_when, paging, shape)

        has_policies = any(side.policies for side in self.config.side_configs(step.upstream))
        deciding = ("pages", "fail_when", *(SELECTOR_KEYS if stores_values else ()))
        reads = {read for key in deciding for read in step.reads.get(key, ()) if read[0] != "response"}
        return StoredResults(
            kept_store(self.config, build, store),
            request_template(self),
            max_age,
            is_for_failures=store == "stale",
            find_version=version,
            keyed_by_claims=has_policies,
            sides=sticky_sides(self.plan, [step.upstream]),
            also_keyed_by=[expression(".".join(map(json.dumps, read))) for read in sorted(reads)],
            keeps_headers=keeps_headers,
            shape=shape_of(self).apply,
            value_decoder=LazyDecoder(value_needs) if stores_values else None,
            purges=purges_of(self.plan, build),
            tags=Tags(step.cache.tags) if step.cache and step.cache.tags else None,
            shared=shared_store(self.config, build) if store == "cache" else None,
            stale_store=kept_store(self.config, build, "stale") if step.stale else None,
        )

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        tags = Template(self.step.cache.tags if self.step.cache else ())
        return inner(wanted)._replace(value=wanted).reading(tags.needs(DECODED))


class StepCacheLayer(_StoringLayer[StepCacheConfig]):
    key = "cache"
    metrics = (STEP_CACHE_REQUESTS,)

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        results = self.stored_results(build, "cache", self.settings.ttl)
        count = build.counter(STEP_CACHE_REQUESTS, self.route.name, self.place.name)
        count_redis_hit = build.counter(REDIS_HITS, self.route.name, self.place.name)

        async def cached(call: StepCall) -> Any:
            result = "miss"
            try:
                if call.keys is not None:
                    value = await _fetch_missing(results, inner, call, count_redis_hit)
                else:
                    value = await _StepLookup(results, inner, call, count_redis_hit).run()
                result = "hit" if call.response is None or call.response.is_stored else result
                return value
            finally:
                count(result)

        return cached

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A call may wait for another request's miss, and then have to be made anyway."""
        waiting = most_waits(self.plan, self.route) * inner.seconds
        return super().worst_case(inner, case).delayed(waiting)._replace(stale_after=self.settings.ttl)


class _StepLookup(Lookup[Any]):
    errors = FAILURES

    def __init__(self, results: StoredResults, inner: StepHandler, call: StepCall, count: Callable[[], None]) -> None:
        self._results, self._inner, self._call, self._count_redis_hit = results, inner, call, count
        self.store, self._wanted = results.store, results.wanted(call)

    def find(self) -> Entry | None:
        """Steps that send the same request share an entry, if they can use its shape."""
        entry = self._results.find(self._wanted)
        try:
            self._value = entry and self._results.restore(entry, self._call)
        except UpstreamError:
            return None
        return entry

    def is_fresh(self, entry: Entry) -> bool:
        return True

    def hit(self, entry: Entry) -> Any:
        return self._value

    def flight(self) -> Hashable:
        return self._results.flight(self._wanted)

    def was_too_early(self) -> bool:
        entry = self.store.get(self._wanted.key)
        return entry is not None and self._results.standing(self._wanted, entry) is not CURRENT

    async def load(self) -> Any:
        results = self._results
        if await results.fetch_shared([self._wanted]) and self.find():
            self._count_redis_hit()
            return self._value
        began = results.purges.stamp(())
        value = await self._inner(self._call)
        results.save(self._wanted, began, self._call, value)
        return value


async def _fetch_missing(
    results: StoredResults, inner: StepHandler, call: StepCall, count_redis_hit: Callable[[], None]
) -> dict[str, Any]:
    """A batch asks only for the keys that are neither stored nor being fetched for another request."""
    wanted, flights = results.wanted_records(call), results.store.flights
    results.restore_records(wanted, call)
    if fetching := [flight for text in call.keys or () if (flight := results.flight(wanted[text])) in flights]:
        await flights.wait_for_all(fetching)
        results.restore_records(wanted, call)
    if not call.keys:
        return {}
    with ExitStack() as leading:
        for text in call.keys:
            leading.enter_context(flights.leading(results.flight(wanted[text])))
        if await results.fetch_shared([wanted[text] for text in call.keys]):
            results.restore_records(wanted, call)
        if not (asked := {text: wanted[text] for text in call.keys}):
            count_redis_hit()
            return {}
        began = results.purges.stamp(())
        records: dict[str, Any] = await inner(call)
        results.save_records(asked, began, call, records)
    return records


_NOT_STORED = object()


class StaleLayer(_StoringLayer[float]):
    key = "stale"

    def branches(self) -> Iterable[Branch]:
        return [Branch("fallback", self.key)]

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        results = self.stored_results(build, "stale", self.settings)
        remembering = _remembering(inner, results)

        def stale_value(reason: str, call: StepCall) -> Any:
            if call.keys is not None:
                if results.restore_records(results.wanted_records(call), call):
                    call.degrade(reason, "stale")
                return _NOT_STORED if call.keys else {}  # the other stages are for the keys that are left
            if (entry := results.find(results.wanted(call))) is None:
                return _NOT_STORED
            try:
                value = results.restore(entry, call)
            except UpstreamError:
                return _NOT_STORED
            call.degrade(reason, "stale")
            return value

        async def or_stale(call: StepCall) -> Any:
            try:
                return await remembering(call)
            except FAILURES as error:
                discard(error)
                if (value := stale_value(reason_of(error), call)) is _NOT_STORED:
                    raise
                return value

        return or_stale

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
    asked = {"": results.wanted(call)} if call.keys is None else results.wanted_records(call)
    is_batch, began = call.keys is not None, results.purges.stamp(())

    def update(outcome: Any) -> None:
        if isinstance(outcome, Answered | Tolerated) and outcome.response.status not in TRANSIENT:
            for gone in asked.values():
                results.store.remove(gone.key)  # it no longer exists, or is no longer this user's to see
        elif isinstance(outcome, BaseException):
            return
        elif is_batch:
            fetched = {text: each for text, each in asked.items() if text in outcome or text not in call.known}
            results.save_records(fetched, began, call, outcome)
        elif call.response is not None and not call.response.is_stored:
            results.save(asked[""], began, call, outcome)

    return update

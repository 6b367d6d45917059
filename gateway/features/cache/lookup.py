"""One request's use of a route's cache: serving a stored response, revalidating it, or fetching and storing one."""

import asyncio
import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from email.utils import formatdate
from typing import NamedTuple

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from gateway.features.cache.purges import CURRENT, PURGED, Purges, Slots, Stamp, next_moment
from gateway.features.cache.rules import Rules, Terms
from gateway.features.cache.shared import Packed, SharedStore
from gateway.features.cache.tags import SOURCES, Sources
from gateway.features.cache.validation import conditional_headers, has_validator, unless_unmodified, updated_headers
from gateway.http.context import Degraded
from gateway.http.errors import FAILURES, BadStatus, reason_of
from gateway.http.freshness import Directives, seconds
from gateway.http.messages import TRANSIENT, Handler, Headers, Request, Response, digest, header, without
from gateway.http.streams import buffer
from gateway.resilience import clock, discard
from gateway.resilience.cache import Entry, Lookup, Store
from gateway.resilience.tasks import Tasks

log = logging.getLogger("gateway.cache")

BODY_TIMEOUT = 1
"""Seconds to wait for the whole of a body. A slower one is streamed, and not stored."""
UNCACHEABLE_FOR = 60
"""Seconds to remember that a response could not be stored, on a route with no `ttl`."""
_OVERHEAD = 950  # bytes that an entry takes beside its body and headers


@dataclass(frozen=True, slots=True)
class Cache:
    inner: Handler
    in_background: Handler
    """`inner`, with a deadline of its own."""
    store: Store
    rules: Rules
    name: str
    """What Gateway-Degraded calls the route."""
    tasks: Tasks
    purges: Purges
    slots_of: Callable[[Request], Slots]
    """What purges the response, apart from its steps' tags."""
    shared: SharedStore | None
    count_redis_hit: Callable[[], None]


class _Stored(NamedTuple):
    status: int
    headers: Headers
    body: bytes
    terms: Terms
    variant: bytes
    """A digest of the request headers that Vary names."""


_DECODER = Decoder(Packed[_Stored])


class ResponseLookup(Lookup[Response]):
    """An entry's value is a `_Stored`, or None to say that the last response could not be stored."""

    errors = FAILURES
    key: bytes
    _standing = CURRENT
    """That of the entry that was found last."""
    _slots: Slots | None = None

    def __init__(self, cache: Cache, request: Request, key: bytes, asked: Directives) -> None:
        self._cache, self._request, self.store, self.key = cache, request, cache.store, key
        self._max_age = 0 if b"no-cache" in asked else seconds(asked[b"max-age"]) if b"max-age" in asked else math.inf
        self._min_fresh = seconds(asked.get(b"min-fresh"))
        self._fetch: Handler = cache.inner
        self._arrived = next_moment()
        self.result = "miss"
        """For Cache-Status and the metrics."""

    def find(self) -> Entry | None:
        return self._if_suitable(self.store.get(self.key))

    def _if_suitable(self, entry: Entry | None) -> Entry | None:
        self._standing = CURRENT
        if entry is None or entry.value is None or entry.value.variant != self._variant(entry.value.terms):
            return None
        if slots := entry.stamp.slots:
            self._standing = self._cache.purges.standing(entry.stamp, slots, self._arrived)
        return None if self._standing is PURGED else entry

    def _own_slots(self) -> Slots:
        if self._slots is None:
            self._slots = self._cache.slots_of(self._request)
        return self._slots

    def flight(self) -> Hashable:
        return self.key, self._cache.purges.latest(self._own_slots())

    def was_too_early(self) -> bool:
        return self._standing is not CURRENT

    def is_fresh(self, entry: Entry) -> bool:
        """Within `stale-while-revalidate` it is served as if it were, unless the client asked for a fresh one."""
        takes_stale = self._max_age == math.inf and not self._min_fresh
        limit: float = entry.value.terms.refresh_for if takes_stale else entry.fresh_for - self._min_fresh
        return entry.age < min(limit, self._max_age) and self._standing is CURRENT

    def is_usable(self, entry: Entry) -> bool:
        return entry.value.status < 500 and super().is_usable(entry)

    def may_wait(self) -> bool:
        """Waiting is of no use if the last response could not be stored, or could not be reused without asking."""
        entry = super().find()
        is_pointless = entry and (entry.age < entry.fresh_for if entry.value is None else entry.stale_for == 0)
        return self._max_age > 0 and not is_pointless

    def may_lead(self) -> bool:
        return self._request.method == "GET"

    def hit(self, entry: Entry) -> Response:
        self.result = "hit"
        if entry.age >= entry.fresh_for and self.flight() not in self.store.flights:
            self._cache.tasks.run("refreshing a cached response", self._refresh())
        response = _response(entry)
        if response.status >= 500:  # so that the route's fallback still covers it
            raise BadStatus(response, relayed=True)
        return unless_unmodified(self._request, response)

    def stale(self, entry: Entry, error: Exception) -> Response:
        self.result, context = "stale", self._request.context
        context.outcome.degraded = (Degraded(context.outcome.step or self._cache.name, reason_of(error), "stale"),)
        context.outcome.covered = (context.outcome.upstream or self._cache.name,)
        return _response(entry)

    async def load(self) -> Response:
        if (shared := self._cache.shared) and self.may_wait() and (entry := await self._from_redis(shared)):
            self._cache.count_redis_hit()
            return self.hit(entry)
        SOURCES.set(self._request.context, Sources(self._own_slots()))
        if self._request.method != "GET":
            return await self._fetch(self._request)
        entry, began = self.find(), asyncio.get_running_loop().time()
        stamp = self._cache.purges.stamp(self._own_slots())
        stored: _Stored | None = entry.value if entry and has_validator(entry.value.headers) else None
        try:
            response = await (self._revalidate(stored) if stored else self._fetch(self._request))
        except BadStatus as error:
            if error.relayed and not (entry and self.is_usable(entry)):
                await self._keep(error.response, began, stamp)
            raise
        await self._keep(response, began, stamp)
        return unless_unmodified(self._request, response) if stored else response

    async def _from_redis(self, shared: SharedStore) -> Entry | None:
        """A fresh entry. Any that is newer than this process's own is kept, since it may stand in for a failure."""
        found = (await shared.get([self.key], _DECODER)).get(self.key)
        own, entry = self.find(), self._if_suitable(found)
        if entry is None:
            return None
        is_fresh = entry.age < entry.fresh_for and self.is_fresh(entry)
        if is_fresh or own is None or own.created < entry.created:
            self.store.put(self.key, entry)
        return entry if is_fresh else None

    async def _revalidate(self, stored: _Stored) -> Response:
        request = self._request
        response = await self._fetch(replace(request, headers=conditional_headers(request.headers, stored.headers)))
        if response.status != 304:
            return response
        response.close()
        if (headers := updated_headers(stored.headers, response.headers)) is None:
            return await self._fetch(request)
        self.result = "revalidated"
        return Response(stored.status, headers, stored.body)

    async def _refresh(self) -> None:
        """Load again for later requests. The client's own has ended, so this one has its own context."""
        if self.flight() in self.store.flights:
            return
        context = self._request.context.fork()
        headers = conditional_headers(self._request.headers, [])
        lookup = ResponseLookup(
            self._cache, replace(self._request, method="GET", headers=headers, context=context), self.key, {}
        )
        lookup._fetch = self._cache.in_background
        try:
            with self.store.flights.leading(self.flight()):
                discard(await lookup.load())
        except Exception as error:
            discard(error)
            log.info("a stale response of %s was not refreshed: %s", context.route, reason_of(error))

    async def _keep(self, response: Response, began: float, stamp: Stamp) -> None:
        rules, request, now = self._cache.rules, self._request, asyncio.get_running_loop().time()
        largest = self.store.capacity // 8
        try:
            if terms := rules.terms(request, response, now - began):
                response.body = await buffer(response.body, largest, BODY_TIMEOUT, request.context.reserve)
        except BaseException:
            response.close()
            raise
        if terms and isinstance(response.body, bytes) and len(response.body) <= largest:
            headers = without(response.headers, {b"age", b"server-timing"})
            size = _OVERHEAD + len(response.body) + sum(len(name) + len(value) + 130 for name, value in headers)
            if header(headers, b"date") is None:  # RFC 9110, section 6.6.1
                headers.append((b"date", formatdate(clock.now(), usegmt=True).encode()))
            stored = _Stored(response.status, headers, response.body, terms, self._variant(terms))
            if (sources := SOURCES.get(request.context)) and sources.of_steps:
                stamp = stamp._replace(slots=(*sources.of_steps.union(stamp.slots),))
            size += 40 * len(stamp.slots)
            self._put(Entry(stored, now - terms.age, terms.fresh_for, terms.stale_for, size, stamp))
        elif self._supersedes(response):
            self.store.put(self.key, Entry(None, now, rules.ttl or UNCACHEABLE_FOR, 0, _OVERHEAD))

    def _put(self, entry: Entry) -> None:
        """One that was purged as it was fetched serves only the requests that came before it, and replaces no other."""
        cache, stamp = self._cache, entry.stamp
        if cache.purges.standing(stamp, stamp.slots, next_moment()) is not PURGED:
            self.store.put(self.key, entry)
            if cache.shared:
                cache.shared.put(self.key, entry, max(entry.stale_for, entry.value.terms.refresh_for))
        elif (other := self.store.get(self.key)) is None or not other.stamp or other.stamp.moment < stamp.moment:
            self.store.put(self.key, entry)

    def _supersedes(self, response: Response) -> bool:
        """Whether a response that is not stored shows the stored one to be out of date. A 429 says nothing of that."""
        is_transient = response.status in TRANSIENT or response.status >= 500
        return not (is_transient or response.status == 304 or self._request.context.outcome.degraded)

    def _variant(self, terms: Terms) -> bytes:
        return digest([header(self._request.headers, name) for name in terms.vary]) if terms.vary else b""


def _response(entry: Entry) -> Response:
    stored: _Stored = entry.value
    return Response(stored.status, [*stored.headers, (b"age", b"%d" % entry.age)], stored.body)

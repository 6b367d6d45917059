"""One request's use of a route's cache: serving a stored response, revalidating it, or fetching and storing one."""

import asyncio
import logging
import math
from dataclasses import dataclass
from email.utils import formatdate
from typing import NamedTuple

from msgspec.structs import replace

from gateway.features.cache.rules import Rules, Terms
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
_OVERHEAD = 800  # bytes that an entry takes beside its body and headers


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


class _Stored(NamedTuple):
    status: int
    headers: Headers
    body: bytes
    terms: Terms
    variant: bytes
    """A digest of the request headers that Vary names."""


class ResponseLookup(Lookup[Response]):
    """An entry's value is a `_Stored`, or None to say that the last response could not be stored."""

    errors = FAILURES
    key: bytes

    def __init__(self, cache: Cache, request: Request, key: bytes, asked: Directives) -> None:
        self._cache, self._request, self.store, self.key = cache, request, cache.store, key
        self._max_age = 0 if b"no-cache" in asked else seconds(asked[b"max-age"]) if b"max-age" in asked else math.inf
        self._min_fresh = seconds(asked.get(b"min-fresh"))
        self._fetch: Handler = cache.inner
        self.result = "miss"
        """For Cache-Status and the metrics."""

    def find(self) -> Entry | None:
        entry = super().find()
        if entry is None or entry.value is None or entry.value.variant != self._variant(entry.value.terms):
            return None
        return entry

    def is_fresh(self, entry: Entry) -> bool:
        """Within `stale-while-revalidate` it is served as if it were, unless the client asked for a fresh one."""
        takes_stale = self._max_age == math.inf and not self._min_fresh
        limit: float = entry.value.terms.refresh_for if takes_stale else entry.fresh_for - self._min_fresh
        return entry.age < min(limit, self._max_age)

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
        if entry.age >= entry.fresh_for and self.key not in self.store.flights:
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
        if self._request.method != "GET":
            return await self._fetch(self._request)
        entry, began = self.find(), asyncio.get_running_loop().time()
        stored: _Stored | None = entry.value if entry and has_validator(entry.value.headers) else None
        try:
            response = await (self._revalidate(stored) if stored else self._fetch(self._request))
        except BadStatus as error:
            if error.relayed and not (entry and self.is_usable(entry)):
                await self._keep(error.response, began)
            raise
        await self._keep(response, began)
        return unless_unmodified(self._request, response) if stored else response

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
        if self.key in self.store.flights:
            return
        context = self._request.context.fork()
        headers = conditional_headers(self._request.headers, [])
        lookup = ResponseLookup(
            self._cache, replace(self._request, method="GET", headers=headers, context=context), self.key, {}
        )
        lookup._fetch = self._cache.in_background
        try:
            with self.store.flights.leading(self.key):
                discard(await lookup.load())
        except Exception as error:
            discard(error)
            log.info("a stale response of %s was not refreshed: %s", context.route, reason_of(error))

    async def _keep(self, response: Response, began: float) -> None:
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
            self.store.put(self.key, Entry(stored, now - terms.age, terms.fresh_for, terms.stale_for, size))
        elif self._supersedes(response):
            self.store.put(self.key, Entry(None, now, rules.ttl or UNCACHEABLE_FOR, 0, _OVERHEAD))

    def _supersedes(self, response: Response) -> bool:
        """Whether a response that is not stored shows the stored one to be out of date. A 429 says nothing of that."""
        is_transient = response.status in TRANSIENT or response.status >= 500
        return not (is_transient or response.status == 304 or self._request.context.outcome.degraded)

    def _variant(self, terms: Terms) -> bytes:
        return digest([header(self._request.headers, name) for name in terms.vary]) if terms.vary else b""


def _response(entry: Entry) -> Response:
    stored: _Stored = entry.value
    return Response(stored.status, [*stored.headers, (b"age", b"%d" % entry.age)], stored.body)

"""A cache saves a service from repeated calls, and can serve an expired result while the service fails.

`Lookup.run` is the one caching procedure. The `Cache` policy, a route's HTTP cache and a step's `stale` each subclass
`Lookup` to say what is stored and how an entry becomes a result.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, cast

from cachetools import LRUCache

from gateway.resilience.deadline import DeadlineExceeded, enforce_deadline
from gateway.resilience.policy import Call, Errors, P, Policy, T, discard, require
from gateway.resilience.single_flight import SingleFlight


class Entry(NamedTuple):
    """A stored value. `created` is on the event loop's clock, and the two limits are ages in seconds."""

    value: Any
    created: float
    fresh_for: float
    stale_for: float
    """Until this age it may be served in place of an error."""
    size: int = 1
    stamp: Any = None
    """What tells whether it has been purged, in a cache that can be."""

    @property
    def age(self) -> float:
        return asyncio.get_running_loop().time() - self.created


class Store:
    """Holds entries up to a total size of `capacity`, and evicts the least recently used."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.flights = SingleFlight()
        self._entries: LRUCache[Hashable, Entry] = LRUCache(capacity, getsizeof=attrgetter("size"))

    def get(self, key: Hashable) -> Entry | None:
        return self._entries.get(key)

    def put(self, key: Hashable, entry: Entry) -> None:
        self.remove(key)
        if entry.size <= self.capacity:
            self._entries[key] = entry

    def remove(self, key: Hashable) -> None:
        self._entries.pop(key, None)


class Lookup(Generic[T]):
    """One call through a cache."""

    store: Store
    key: Hashable
    errors: Errors
    """The errors that a stale entry may replace."""

    async def run(self) -> T:
        """Serve a fresh entry. Otherwise make the call, once for all concurrent misses, and serve stale if it fails."""
        if (entry := self.find()) and self.is_fresh(entry):
            return self.hit(entry)
        flights = self.store.flights
        for _ in range(2):
            if (flight := self.flight()) not in flights or not self.may_wait():
                break
            failure = None
            with suppress(DeadlineExceeded):  # then `load` meets the deadline at once, and degrades as it would
                failure = await enforce_deadline(flights.wait)(flight)
            if (entry := self.find()) and self.is_fresh(entry):
                return self.hit(entry)
            if isinstance(failure, self.errors) and entry and self.is_usable(entry):
                return self.stale(entry, failure)
            if failure or not self.was_too_early():
                break
        try:
            if not self.may_lead():
                return await self.load()
            with flights.leading(self.flight()):
                return await self.load()
        except self.errors as error:
            if (entry := self.find()) is None or not self.is_usable(entry):
                raise
            discard(error)
            return self.stale(entry, error)

    async def load(self) -> T:
        """Make the call, and store its result if that is allowed."""
        raise NotImplementedError

    def find(self) -> Entry | None:
        return self.store.get(self.key)

    def is_fresh(self, entry: Entry) -> bool:
        return entry.age < entry.fresh_for

    def is_usable(self, entry: Entry) -> bool:
        """Whether the entry may be served in place of an error."""
        return entry.age < entry.stale_for

    def may_wait(self) -> bool:
        """Whether another caller's result would serve this one."""
        return True

    def flight(self) -> Hashable:
        """Callers for whom this is equal wait for each other."""
        return self.key

    def was_too_early(self) -> bool:
        """Whether the call that it waited for began too early to serve it. The waiters then share the next one."""
        return False

    def may_lead(self) -> bool:
        """Whether other callers should wait for this one's result."""
        return True

    def hit(self, entry: Entry) -> T:
        return cast(T, entry.value)

    def stale(self, entry: Entry, error: Exception) -> T:
        return self.hit(entry)


class Cache(Policy):
    """Keeps each result for `ttl` seconds, under `key(*args, **kwargs)` or else the arguments themselves.

    Callers share a result, so they must not change it. Concurrent misses make one call. For `stale_if_error` seconds
    after it expires, a result is still served in place of an error in `on`, to that call and to all that waited for
    it. If the call fails and there is no such result, each waiter makes its own call.
    """

    def __init__(
        self,
        ttl: float,
        *,
        key: Callable[..., Hashable] | None = None,
        max_entries: int = 1000,
        stale_if_error: float = 0,
        on: Errors = Exception,
    ) -> None:
        require(ttl > 0 and max_entries > 0 and stale_if_error >= 0, "ttl and max_entries must be positive")
        self._ages = (ttl, ttl + stale_if_error)
        self._key = key or (lambda *args, **kwargs: (args, frozenset(kwargs.items())))
        self._on = on
        self._store = Store(max_entries)

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        async def cached(*args: P.args, **kwargs: P.kwargs) -> T:
            key = (call, self._key(*args, **kwargs))
            return await _ResultLookup(self._store, key, self._on, partial(call, *args, **kwargs), self._ages).run()

        return cached


class _ResultLookup(Lookup[T]):
    def __init__(
        self, store: Store, key: Hashable, errors: Errors, call: Callable[[], Awaitable[T]], ages: tuple[float, float]
    ) -> None:
        self.store, self.key, self.errors = store, key, errors
        self._call = call
        self._ages = ages

    async def load(self) -> T:
        result = await self._call()
        self.store.put(self.key, Entry(result, asyncio.get_running_loop().time(), *self._ages))
        return result

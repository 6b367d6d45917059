"""A rate limit caps how often a call is made, for everyone together or for each caller."""

import asyncio
from array import array
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from gateway.resilience.policy import Call, P, Policy, Rejected, T, require


class RateLimited(Rejected):
    """The caller's share is used up. `retry_after` says until when."""


class Buckets(Protocol):
    """When each bucket will be full, which is all of its state."""

    def backlog(self, key: Hashable, now: float) -> float:
        """The seconds until the bucket is full."""

    def set(self, key: Hashable, full_at: float) -> None: ...


class BucketStore:
    """One process's buckets.

    Forgetting a bucket would refill it, so a flood of new keys would lift any limit. Past `max_keys`, the one used
    least recently moves to a cell that its hash picks. A cell keeps the latest time of those that moved there, and a
    key with no bucket starts from its cell. So a key may be refused early, and is never admitted beyond its limit.
    """

    CELLS_PER_KEY = 8

    def __init__(self, max_keys: int = 100_000) -> None:
        self._max_keys = max_keys
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()
        self._cells = array("d")

    def backlog(self, key: Hashable, now: float) -> float:
        if key in self._full_at:
            self._full_at.move_to_end(key)
            return max(self._full_at[key] - now, 0)
        return max(self._cells[hash(key) % len(self._cells)] - now, 0) if self._cells else 0

    def set(self, key: Hashable, full_at: float) -> None:
        self._full_at[key] = full_at
        if len(self._full_at) > self._max_keys:
            self._cells = self._cells or array("d", [0]) * max(self.CELLS_PER_KEY * self._max_keys, 4096)
            evicted, its_full_at = self._full_at.popitem(last=False)
            cell = hash(evicted) % len(self._cells)
            self._cells[cell] = max(self._cells[cell], its_full_at)


class Bucket(NamedTuple):
    """It holds `burst` tokens, and gains one in each `interval`."""

    store: Buckets
    key: Hashable
    interval: float
    burst: int

    def tokens(self, backlog: float) -> int:
        return max(int(self.burst - backlog / self.interval + 0.001), 0)  # rounding must not cost the last token

    def wait(self, backlog: float) -> float:
        """The seconds until it has a token."""
        return backlog - (self.burst - 1) * self.interval


Taken: TypeAlias = tuple[bool, list[float]]
"""Whether the call is admitted, and each bucket's backlog afterwards."""


def take(buckets: Sequence[Bucket], now: float, decided: Taken | None = None) -> Taken:
    """Take a token from every bucket, or from none.

    If a wider store has `decided`, these buckets only follow it, so that they are not full when it goes down.
    """
    backlogs = [bucket.store.backlog(bucket[1:], now) for bucket in buckets]
    if decided is not None:
        for bucket, ours, theirs in zip(buckets, backlogs, decided[1], strict=True):
            if theirs > ours:
                bucket.store.set(bucket[1:], now + theirs)
        return decided
    if not all(map(Bucket.tokens, buckets, backlogs)):
        return False, backlogs
    for index, bucket in enumerate(buckets):
        backlogs[index] += bucket.interval
        bucket.store.set(bucket[1:], now + backlogs[index])
    return True, backlogs


class RateLimit(Policy):
    """A token bucket: it admits `limit` calls `per` seconds, and up to `burst` (by default `limit`) at once.

    `key(*args, **kwargs)` names a call's bucket. Past `max_keys` buckets may be merged, so no key gains a token.
    `shared(key)` takes a token from a store that other processes use too. It returns the seconds until one is free,
    which is 0 if it took one, or None if the store cannot say, and then this process's own bucket decides.
    """

    def __init__(
        self,
        limit: int,
        per: float = 1,
        *,
        burst: int | None = None,
        key: Callable[..., Hashable] | None = None,
        max_keys: int = 100_000,
        shared: Callable[[Hashable], Awaitable[float | None]] | None = None,
    ) -> None:
        burst = limit if burst is None else burst
        require(min(limit, per, burst, max_keys) > 0, "limit, per, burst and max_keys must be positive")
        self._interval = per / limit
        self._burst = burst
        self._key = key
        self._shared = shared
        self._store = BucketStore(max_keys)

    def wrap(self, call: Call[P, T]) -> Call[P, T]:
        async def limited(*args: P.args, **kwargs: P.kwargs) -> T:
            key = self._key and self._key(*args, **kwargs)
            wait = None if self._shared is None else await self._shared(key)
            if wait is None:
                bucket = Bucket(self._store, key, self._interval, self._burst)
                admitted, (backlog,) = take([bucket], asyncio.get_running_loop().time())
                wait = 0 if admitted else bucket.wait(backlog)
            if wait > 0:
                raise RateLimited(retry_after=wait)
            return await call(*args, **kwargs)

        return limited

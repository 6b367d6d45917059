"""The purges of all replicas. Each process keeps a copy of the table in Redis, so a hit makes no round trip.

A process trusts its copy under a short lease. A purge ends when every process has acknowledged it or lost its lease.

A process that cannot reach Redis cannot tell of its purges. So the others stop trusting their copies once it has been
silent for PATIENCE, and it holds its responses until then. One that stays silent looks like one that has crashed,
so after GONE_AFTER they fetch everything again and go on without it.
"""

import asyncio
import math
import os
import time
from array import array
from collections.abc import Collection
from contextlib import suppress

from gateway.features.cache.purges import (
    ALL,
    ANY,
    IN_DOUBT,
    PURGED,
    SLOTS,
    Purges,
    Slots,
    Stamp,
    Standing,
    new_epoch,
    next_moment,
)
from gateway.resilience.tasks import Tasks
from gateway.store.redis import RETRY_INTERVAL, Redis, RedisDown

LEASE = 1
ROUND = 0.25
"""Seconds between renewals of a lease, while nothing is purged."""
PACE = 0.001
"""Seconds between a process's exchanges, times the number of processes: Redis gets 1,000 a second from up to 250."""
PATIENCE = 1.5
"""Seconds from the start of an outage in which a purge holds its response, and for which a process may be silent.

It is longer than a lease, so that one retry is made, and one busy process does not cost the others their hits.
"""
MAX_WAIT = 3
"""Seconds for which a purge holds its response, whatever happens."""
SETTLING = 2 * RETRY_INTERVAL
"""Seconds after an outage in which the others reconnect and deliver what they could not."""
GONE_AFTER = 4
"""Seconds past its lease after which a process is taken to have died with purges that it never delivered."""
MAX_PENDING = 4096
MAX_NEWS = 8192
"""A process that is further behind is given the latest purges, and doubts all that is older."""

_KEYS = [f"gateway:{{purges}}:1:{name}" for name in ("state", "table", "leases", "acknowledged", "bell")]
# The id of replication changes with each restart and failover, either of which may have lost purges. So does the epoch.
_SYNC = """
local state, purged, leases, acknowledged, bell = unpack(KEYS)
local me, position, lease, purpose = ARGV[1], tonumber(ARGV[3]), tonumber(ARGV[5]), ARGV[8]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local info = redis.pcall('INFO', 'replication')
local server = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
local epoch, was, head, members, settles =
    unpack(redis.call('HMGET', state, 'epoch', 'server', 'head', 'members', 'settles'))
head, members, settles = tonumber(head), tonumber(members), tonumber(settles)
if was ~= server or (epoch == ARGV[2] and position > head) or redis.call('EXISTS', purged) == 0
        or redis.call('ZCARD', leases) ~= members or redis.call('ZCARD', acknowledged) ~= members then
    redis.call('DEL', unpack(KEYS))
    epoch, head, settles = ARGV[4], 1, now + lease
    redis.call('ZADD', purged, 0, 0)
    redis.call('HSET', state, 'epoch', epoch, 'server', server, 'settles', settles)
end
if epoch ~= ARGV[2] then position = 0 end
redis.call('ZADD', leases, now + lease, me)
redis.call('ZADD', acknowledged, position, me)

local slots = {unpack(ARGV, 9)}
local gone = redis.call('ZRANGEBYSCORE', leases, '-inf', now - ARGV[6])
if #gone > 0 then slots[#slots + 1] = 0 end
if purpose == 'leave' then gone[#gone + 1] = me end
for _, other in ipairs(gone) do
    redis.call('ZREM', leases, other)
    redis.call('ZREM', acknowledged, other)
end
if #slots > 0 then
    head = head + 1
    for _, slot in ipairs(slots) do redis.call('ZADD', purged, head, slot) end
    redis.call('XADD', bell, 'MAXLEN', 1, string.format('%d-0', head), 'purged', #slots)
end
members = redis.call('ZCARD', leases)
redis.call('HSET', state, 'head', head, 'members', members)

local settled = 0
if purpose == 'wait' and now >= settles then
    settled = head
    for _, other in ipairs(redis.call('ZRANGEBYSCORE', acknowledged, '-inf', head - 1)) do
        if other ~= me and tonumber(redis.call('ZSCORE', leases, other)) >= now then
            settled = tonumber(redis.call('ZSCORE', acknowledged, other))
            break
        end
    end
end
local news = redis.call('ZREVRANGEBYSCORE', purged, '+inf', position + 1, 'WITHSCORES', 'LIMIT', 0, ARGV[7])
local silence = now + lease - (redis.call('ZRANGE', leases, 0, 0, 'WITHSCORES')[2] or now + lease)
return {epoch, head, settled, members, silence, table.concat(news, ' ')}
"""


class PurgeLog(Purges):
    def __init__(self, redis: Redis) -> None:
        super().__init__()
        self._redis, self._name = redis, os.urandom(8).hex()
        self._pending: dict[int, int] = {}
        """The slots that Redis is yet to be told of, each with the moment of its purge."""
        self._acknowledged = (self._epoch, 0)
        self._settled = 0
        """Every process that has a lease has acknowledged this position."""
        self._lease_ends = self._trusts_from = self._next_exchange = -math.inf
        self._down_since = math.inf
        self._synced = self._waiting = 0
        self._has_joined = self._has_left = False
        self._syncing, self._tasks = asyncio.Lock(), Tasks()

    @property
    def undelivered(self) -> int:  # type: ignore[override]
        return len(self._pending.keys() - {ANY})

    def is_informed(self) -> bool:
        """The loop's own time stands still within a turn, and so while the process is paused."""
        return self._trusts_from <= time.monotonic() < self._lease_ends

    def standing(self, stamp: Stamp, slots: Slots, arrived: int) -> Standing:
        pending = self._pending
        if pending and slots and stamp.moment < arrived:
            if any(pending.get(slot % SLOTS, 0) > stamp.moment for slot in slots):
                return PURGED
            if pending.get(ALL, 0) > stamp.moment:
                return PURGED if Purges.standing(self, stamp, slots, arrived) is PURGED else IN_DOUBT
        return Purges.standing(self, stamp, slots, arrived)

    async def start(self) -> None:
        await self._sync()
        self._tasks.repeat("following the purges", self._follow)

    async def stop(self, timeout: float) -> None:
        """One that cannot say that it leaves is later taken for dead, so its purges are not forgotten."""
        self._has_left, self._lease_ends = True, -math.inf
        async with self._syncing:  # a command that is cancelled could still renew the lease afterwards
            await self._tasks.stop()
        await self._sync()

    async def purge(self, slots: Collection[int]) -> bool:
        self._pending |= dict.fromkeys((ANY, *slots), moment := next_moment())
        if len(self._pending) > MAX_PENDING:
            self._pending = dict.fromkeys((ANY, ALL), moment)
        self._waiting += 1
        try:  # one that is stopped delivers what is pending as it leaves
            await asyncio.wait([delivery := self._tasks.run("delivering a purge", self._deliver())], timeout=MAX_WAIT)
            return delivery.done() and not delivery.cancelled() and delivery.result()
        finally:
            self._waiting -= 1

    async def _deliver(self) -> bool:
        ends, pause, sent = time.monotonic() + MAX_WAIT, 0.001, None
        while self._waiting:
            if await self._sync():
                epoch, position = sent = sent or (self._epoch, self._position)
                if self._settled >= (position if epoch == self._epoch else 1):
                    return True
            # Not before one try: an exchange that was under way may just have ended this process's silence.
            if time.monotonic() >= min(ends, self._down_since + PATIENCE):
                break
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.05)
        return False

    async def _follow(self) -> None:
        if self._acknowledged == (self._epoch, self._position):
            with suppress(RedisDown):
                after = f"{self._position}-0"
                await self._redis.command(
                    "XREAD", "BLOCK", int(ROUND * 1000), "STREAMS", _KEYS[-1], after, blocks=ROUND
                )
        if not await self._sync():
            await asyncio.sleep(ROUND)

    async def _sync(self) -> bool:
        """Deliver, acknowledge, renew the lease and fetch the news. One command serves all who asked before it."""
        asked = next_moment()
        async with self._syncing:
            if self._synced < asked:
                await asyncio.sleep(max(0, self._next_exchange - time.monotonic()))
                self._synced = next_moment()
                try:
                    await self._exchange()
                except RedisDown:
                    self._down_since, self._lease_ends = min(self._down_since, time.monotonic()), -math.inf
            return self._down_since == math.inf

    async def _exchange(self) -> None:
        began, sent, known = time.monotonic(), dict(self._pending), (self._epoch, self._position)
        purpose = "leave" if self._has_left else "wait" if self._waiting else "follow"
        limits = (int(LEASE * 1000), int(GONE_AFTER * 1000), MAX_NEWS)
        epoch, head, self._settled, members, silence, news = await self._redis.command(
            "EVAL", _SYNC, len(_KEYS), *_KEYS, self._name, *known, new_epoch(), *limits, purpose, *sent
        )
        if self._down_since < math.inf or (self._has_joined and int(epoch) != self._epoch):
            self._trusts_from = time.monotonic() + SETTLING
        self._apply(int(epoch), head, [*map(int, news.split())])
        self._pending = {slot: moment for slot, moment in self._pending.items() if sent.get(slot) != moment}
        self._acknowledged, self._down_since, self._has_joined = known, math.inf, True
        self._next_exchange = began + min(members * PACE, ROUND)
        self._lease_ends = -math.inf if self._has_left else began + min(LEASE, PATIENCE - silence / 1000)

    def _apply(self, epoch: int, head: int, news: list[int]) -> None:
        if epoch != self._epoch:
            self._epoch, self._table = epoch, array("q", bytes(8 * SLOTS))
        for slot, position in zip(news[::2], news[1::2], strict=True):
            self._table[slot] = position
        if len(news) == 2 * MAX_NEWS:
            self._table[ALL] = max(self._table[ALL], news[-1])
        self._position = head

"""The cache's second tier, in Redis. No request waits for a write to it, and none waits long for a read.

An entry is named by one digest of its key and sealed with another. The key holds the credentials that the response
depends on, so only a request that would be served an entry can open it.
"""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.features.cache.purges import Stamp
from gateway.http.messages import digest
from gateway.resilience import clock
from gateway.resilience.cache import Entry
from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown
from gateway.store.redis import Redis, RedisDown

V = TypeVar("V")

FORMAT = 1
"""Raise it when what is stored, or how a response is made from the same settings, changes."""
PARTS = 16
"""Each has its own share of the bytes, and its own hash slot."""
READ_TIMEOUT = 0.1
MAX_READS = 1024
MAX_ENTRY = 2**20
MAX_QUEUED = 16 * 2**20
MAX_LIFETIME = 30 * 24 * 3600
_PER_COMMAND = 2**16
_OVERHEAD = 250  # bytes that Redis takes for an entry beside its value
_NONCE = 12

# Past its share of the bytes, a part drops what would expire soonest. An allocation is up to 1.25 times its value.
_PUT = f"""
local entries, ends = KEYS[1], KEYS[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local info, room = redis.pcall('INFO', 'memory'), tonumber(ARGV[1])
local most = type(info) == 'string' and tonumber(string.match(info, '%smaxmemory:(%d+)')) or 0
if most > 0 then room = math.min(room, most * ARGV[2]) end
if redis.call('HLEN', entries) ~= redis.call('ZCARD', ends) + 1 then redis.call('UNLINK', entries, ends) end
local used = tonumber(redis.call('HGET', entries, 'used')) or 0
local function drop(name)
    if redis.call('ZREM', ends, name) == 1 then
        used = used - redis.call('HSTRLEN', entries, name) * 1.25 - {_OVERHEAD}
        redis.call('HDEL', entries, name)
    end
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, #ARGV)) do drop(name) end
for at = 3, #ARGV, 3 do
    local name, size = ARGV[at], #ARGV[at + 1] * 1.25 + {_OVERHEAD}
    drop(name)
    if size <= room then
        for _ = 1, 5000 do
            if used + size <= room then break end
            drop(redis.call('ZRANGE', ends, 0, 0)[1])
        end
    end
    if used + size <= room then
        redis.call('HSET', entries, name, ARGV[at + 1])
        redis.call('ZADD', ends, now + ARGV[at + 2], name)
        used = used + size
    end
end
redis.call('HSET', entries, 'used', used)
local last = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2] or now
redis.call('PEXPIREAT', entries, last)
redis.call('PEXPIREAT', ends, last)
"""


class Packed(msgspec.Struct, Generic[V], array_like=True):
    value: V
    date: float
    """When its age was 0."""
    fresh_for: float
    stale_for: float
    size: int
    stamp: Stamp


def _keys(part: int) -> tuple[str, str]:
    return f"gateway:{{cache:{part}}}:entries", f"gateway:{{cache:{part}}}:ends"


def _name(key: Hashable) -> bytes:
    return digest(FORMAT, "name", key)[:16]


def _cipher(key: Hashable) -> AESGCM:
    return AESGCM(digest(FORMAT, "seal", key))


class SharedStore:
    def __init__(self, redis: Redis, capacity: int, share: float) -> None:
        """It takes no more than `capacity` bytes, and no more than that `share` of Redis's `maxmemory`."""
        self._redis, self._room = redis, (capacity // PARTS, share / PARTS)
        self._queued: dict[int, deque[tuple[bytes, bytes, int]]] = {}
        self._queued_bytes = 0
        self._reading, self._writing = Tasks(), Tasks()

    async def get(self, keys: Sequence[Hashable], decoder: msgspec.msgpack.Decoder[Any]) -> dict[Hashable, Entry]:
        """Those that Redis gives in time. A late command is left to end, since to cancel it closes its connection."""
        found: dict[Hashable, Entry] = {}
        if len(self._reading) >= MAX_READS:
            return found
        parts: defaultdict[int, dict[bytes, Hashable]] = defaultdict(dict)
        for key in keys:
            name = _name(key)
            parts[name[0] % PARTS][name] = key
        reads = [self._reading.run("reading the shared cache", self._read(*part)) for part in parts.items()]
        with suppress(RedisDown), Countdown(READ_TIMEOUT, RedisDown):
            await asyncio.wait(reads)
        for read in reads:
            for key, sealed in read.result() if read.done() and not read.cancelled() else ():
                with suppress(InvalidTag, ValueError, msgspec.DecodeError):
                    found[key] = _unpacked(decoder.decode(_cipher(key).decrypt(sealed[:_NONCE], sealed[_NONCE:], None)))
        return found

    async def _read(self, part: int, keys: dict[bytes, Hashable]) -> list[tuple[Hashable, bytes]]:
        try:
            values = await self._redis.command("HMGET", _keys(part)[0], *keys)
        except RedisDown:
            return []
        return [(key, sealed) for key, sealed in zip(keys.values(), values, strict=True) if sealed]

    def put(self, key: Hashable, entry: Entry, until_age: float) -> None:
        age = entry.age
        lifetime = int(1000 * min(until_age - age, MAX_LIFETIME))
        if lifetime <= 0 or entry.size > MAX_ENTRY or self._queued_bytes > MAX_QUEUED:
            return
        stamp, nonce = entry.stamp._replace(moment=0), os.urandom(_NONCE)
        packed = Packed(entry.value, clock.now() - age, entry.fresh_for, entry.stale_for, entry.size, stamp)
        sealed = nonce + _cipher(key).encrypt(nonce, msgspec.msgpack.encode(packed), None)
        name = _name(key)
        if (part := name[0] % PARTS) not in self._queued:
            self._queued[part] = deque()
            self._writing.run("writing to the shared cache", self._write(part))
        self._queued[part].append((name, sealed, lifetime))
        self._queued_bytes += len(sealed) + _OVERHEAD

    async def _write(self, part: int) -> None:
        """Each part has one command in flight at most."""
        queue = self._queued[part]
        while queue:
            arguments: list[object] = []
            size = 0
            while queue and size < _PER_COMMAND:
                arguments += (item := queue.popleft())
                size += len(item[1]) + _OVERHEAD
            self._queued_bytes -= size
            with suppress(RedisDown):
                await self._redis.command("EVAL", _PUT, 2, *_keys(part), *self._room, *arguments)
        del self._queued[part]

    async def start(self) -> None:
        pass

    async def stop(self, timeout: float) -> None:
        await self._writing.stop(min(timeout, 1))
        await self._reading.stop()


def _unpacked(packed: Packed[Any]) -> Entry:
    created = asyncio.get_running_loop().time() - max(0, clock.now() - packed.date)
    return Entry(packed.value, created, packed.fresh_for, packed.stale_for, packed.size, packed.stamp)

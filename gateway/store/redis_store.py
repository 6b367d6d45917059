"""The store in Redis."""

import asyncio
import math
import re
from pathlib import Path
from zlib import crc32

from gateway.resilience import clock
from gateway.store.records import Row, Table
from gateway.store.redis import Redis
from gateway.store.sqlite_store import SqliteStore

SETTINGS_MAX_AGE = 5
PARTS = 16
"""Of a table with indexes, on a cluster. A row and its indexes must share a slot. Another number would lose rows."""

_SWAP = """
local key = KEYS[1]
local expected, value, lifetime, listed_in, at = unpack(ARGV)
local current = redis.call('GET', key)
if (current or '') == expected then
    -- Past maxmemory, Redis lets a script add data only if it has written already. This write adds none.
    if current then redis.call('PERSIST', key) end
    redis.call('SET', key, value)
    if lifetime ~= '' then redis.call('PEXPIRE', key, lifetime) end
    for i = 2, #KEYS do
        if KEYS[i] == listed_in then redis.call('ZADD', KEYS[i], at, key) else redis.call('ZREM', KEYS[i], key) end
    end
elseif current == value then
    -- An earlier attempt wrote it, and no replica may have it. WAIT waits only for this connection's writes.
    local left = redis.call('PTTL', key)
    redis.call('PEXPIRE', key, left < 0 and 1000 or math.max(left, 1))
    if left < 0 then redis.call('PERSIST', key) end
end
return current
"""
# In a script the reply has one shape, whichever version of the protocol the connection speaks.
_LIST = "return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'WITHSCORES', 'LIMIT', 0, ARGV[2])"


class RedisStore:
    """Shared by replicas. Each index is a sorted set. A swap returns once Redis's replica has it."""

    def __init__(self, redis: Redis, table: Table, file: Path | None = None, may_evict: bool = False) -> None:
        """`file` is where the records were before there was a Redis."""
        self._redis = redis
        # Replicas of different releases must meet on the same keys, so the prefix stays and a row says its own format.
        prefix = f"gateway:{table.name}:v1:"
        is_split = redis.is_cluster and table.indexes
        self._parts = [f"{prefix}{{{number}}}:" for number in range(PARTS)] if is_split else [prefix]
        self._indexes = table.indexes
        self._file = file
        self._may_evict = may_evict
        self._lasts_until = -math.inf

    async def open(self) -> None:
        """Move the file's records here."""
        if self._file is None or not self._file.exists():
            return
        file = SqliteStore(self._file)
        try:
            while rows := await file.rows(32):
                await asyncio.gather(*(self.swap(key, None, row) for key, row in rows))
                await file.remove([key for key, _ in rows])
        except OSError as error:
            problem = f"the records in {self._file} could not be moved to Redis: {str(error) or 'it is unavailable'}"
            raise OSError(f"{problem}; start again once it is up, or delete that file to forget them") from None
        finally:
            await file.close()

    async def require_lasting(self) -> None:
        """Managed services block CONFIG, and not INFO."""
        now = asyncio.get_running_loop().time()
        if self._may_evict or now < self._lasts_until:
            return
        for info in await self._redis.on_each_primary("INFO", "memory"):
            settings = dict(re.findall(rb"(maxmemory(?:_policy)?):(\S+)", info))
            policy = settings.get(b"maxmemory_policy", b"noeviction").decode()
            if policy != "noeviction" and settings.get(b"maxmemory") != b"0":
                remedy = "set its maxmemory-policy to noeviction, or accept that with `redis_may_evict: true`"
                raise OSError(f"Redis evicts keys when it is full ({policy}), so a write could run twice; {remedy}")
        self._lasts_until = now + SETTINGS_MAX_AGE

    def _part_of(self, key: str) -> str:
        return self._parts[crc32(key.encode()) % len(self._parts)]

    async def get(self, key: str) -> bytes | None:
        return await self._redis.command("GET", f"{self._part_of(key)}record:{key}") or None

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        lifetime = "" if new.expires is None else max(1, math.ceil((new.expires - clock.now()) * 1000))
        part = self._part_of(key)
        keys = f"{part}record:{key}", *(f"{part}index:{name}" for name in self._indexes)
        arguments = expected or b"", new.value, lifetime, f"{part}index:{new.listed_in or ''}", new.at
        # Not EVALSHA: a promoted replica does not know the script.
        return await self._redis.command("EVAL", _SWAP, len(keys), *keys, *arguments, is_durable=True) or None

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        entries = []
        for part in self._parts:
            found = await self._redis.command("EVAL", _LIST, 1, f"{part}index:{index}", until, limit)
            entries += [(float(at), key, part) for key, at in zip(found[::2], found[1::2], strict=True)]
        earliest = sorted(entries)[:limit]
        values: dict[bytes, bytes] = {}
        for part in {part for _, _, part in earliest}:
            keys = [key for _, key, its_part in earliest if its_part == part]
            values.update(zip(keys, await self._redis.command("MGET", *keys), strict=True))
        return [values[key] for _, key, _ in earliest if values[key]]

    async def count(self, index: str) -> int:
        return sum([await self._redis.command("ZCARD", f"{part}index:{index}") for part in self._parts])

    async def remove_expired(self) -> None:
        """Redis does that itself."""

    async def close(self) -> None:
        """The connection is the gateway's."""

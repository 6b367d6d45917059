"""The store in Redis."""

import asyncio
import math
import re
from pathlib import Path

from gateway.resilience import clock
from gateway.store.records import Row, Table
from gateway.store.redis import Redis
from gateway.store.sqlite_store import SqliteStore

SETTINGS_MAX_AGE = 5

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
end
return current
"""


class RedisStore:
    """Shared by replicas. Each index is a sorted set."""

    def __init__(self, redis: Redis, table: Table, file: Path | None = None, may_evict: bool = False) -> None:
        """`file` is where the records were before there was a Redis."""
        self._redis = redis
        # Replicas of different releases must meet on the same keys, so the prefix stays and a row says its own format.
        self._record, self._index = (f"gateway:{table.name}:v1:{kind}:" for kind in ("record", "index"))
        self._indexes = [self._index + name for name in table.indexes]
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
        settings = dict(re.findall(rb"(maxmemory(?:_policy)?):(\S+)", await self._redis.command("INFO", "memory")))
        policy = settings.get(b"maxmemory_policy", b"noeviction").decode()
        if policy != "noeviction" and settings.get(b"maxmemory") != b"0":
            remedy = "set its maxmemory-policy to noeviction, or accept that with `redis_may_evict: true`"
            raise OSError(f"Redis evicts keys when it is full ({policy}), so a write could run twice; {remedy}")
        self._lasts_until = now + SETTINGS_MAX_AGE

    async def get(self, key: str) -> bytes | None:
        return await self._redis.command("GET", self._record + key) or None

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        lifetime = "" if new.expires is None else max(1, math.ceil((new.expires - clock.now()) * 1000))
        keys = self._record + key, *self._indexes
        arguments = expected or b"", new.value, lifetime, self._index + (new.listed_in or ""), new.at
        return await self._redis.command("EVAL", _SWAP, len(keys), *keys, *arguments) or None

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        keys = await self._redis.command("ZRANGEBYSCORE", self._index + index, "-inf", until, "LIMIT", 0, limit)
        return list(filter(None, await self._redis.command("MGET", *keys))) if keys else []

    async def count(self, index: str) -> int:
        return int(await self._redis.command("ZCARD", self._index + index))

    async def remove_expired(self) -> None:
        """Redis does that itself."""

    async def close(self) -> None:
        """The connection is the gateway's."""

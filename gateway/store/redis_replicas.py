"""Waits until a write would outlive a failover, since Redis answers before its replicas have it.

A primary with no replica goes on alone, or the first failover would stop all writes. But a primary that has just been
replaced has no replica either, so others must first confirm that it is still the primary.
"""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

log = logging.getLogger("gateway.redis")

WAIT = 0.5
"""Seconds for a replica to have a write."""
GONE_AFTER = 5
"""Seconds of silence after which a replica counts as gone. Redis itself takes a minute."""
ALONE_FOR = 1
"""Seconds between two looks at a primary that has no replica."""


class Ask(Protocol):
    """Sends a command on the connection that made the write."""

    def __call__(self, *arguments: object, blocks: float = 0) -> Awaitable[Any]: ...


class Replicas:
    """Those of one primary."""

    def __init__(self, is_primary: Callable[[], Awaitable[bool]]) -> None:
        self._is_primary = is_primary
        self._has_one = self._is_behind = False
        self._waiting = 0
        self._looking = asyncio.Lock()
        self._looked_at = self._alone_until = -math.inf

    async def confirm(self, ask: Ask) -> bool:
        """Whether the connection's last write is as safe as it can be."""
        if self._has_one:
            return await self._wait(ask) or await self._is_alone(ask)
        return await self._is_alone(ask) or (self._has_one and await self._wait(ask))

    async def _wait(self, ask: Ask) -> bool:
        if self._is_behind and self._waiting:  # or writes would hold every connection, and reads would stop too
            return False
        self._waiting += 1
        try:
            self._is_behind = not await ask("WAIT", 1, int(WAIT * 1000), blocks=WAIT)
        finally:
            self._waiting -= 1
        return not self._is_behind

    async def _is_alone(self, ask: Ask) -> bool:
        time = asyncio.get_running_loop().time
        if (began := time()) < self._alone_until:
            return True
        async with self._looking:
            if self._looked_at <= began and self._alone_until <= began:
                now = time()
                await self._look(ask, now)
                self._looked_at = now
        return began < self._alone_until

    async def _look(self, ask: Ask, now: float) -> None:
        info = await ask("INFO", "replication")  # managed services block CONFIG, and not INFO
        had_one = self._has_one
        self._has_one = any(int(lag) < GONE_AFTER for lag in re.findall(rb"state=online,.*?lag=(\d+)", info))
        if self._has_one:
            return
        if had_one:
            log.warning("Redis has lost its replica. Until one is back, a failover can lose the records of writes")
        if b"role:slave" not in info and await self._is_primary():
            self._alone_until, self._is_behind = now + ALONE_FOR, False

"""A Redis client that fails fast while Redis is slow or down, so that the gateway keeps serving without it."""

import asyncio
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown, TimedOut
from gateway.store import redis_pool
from gateway.store.redis_discovery import discovery
from gateway.store.redis_pool import Backlog, ClusterDown, Connections, Redirected, RedisDown, Refused
from gateway.store.redis_replicas import Replicas
from gateway.store.redis_url import Address, parse

__all__ = ["RETRY_INTERVAL", "Redis", "RedisDown"]

log = logging.getLogger("gateway.redis")

RETRY_INTERVAL = 1
"""Seconds between probes while Redis is down."""
REFRESH_INTERVAL = 0.25
"""Seconds between two searches for a primary, at the least."""
_MAX_REDIRECTS = 3
_QUIET_AFTER_REFUSAL = 60
_MEANWHILE = "any rate limits are per machine, and any writes that need `idempotency` or `undo` are refused"


class _Server:
    """One primary. While it is down, one command a second probes it, and the rest fail at once."""

    def __init__(self, connections: Connections) -> None:
        self.connections = connections
        self.is_down, self.next_try = False, -math.inf


class Redis:
    """One server, the primary that sentinels name, or a cluster. Each method raises RedisDown."""

    def __init__(self, url: str, *, meanwhile: str = _MEANWHILE) -> None:
        """`meanwhile` is what the log says of an outage."""
        self._url, self._meanwhile = parse(url), meanwhile
        self.is_cluster = self._url.kind == "cluster"
        """If so, the keys of one command must share a hash tag."""
        self._discovery = discovery(self._url)
        self._servers: dict[Address | None, _Server] = {}
        self._tasks = Tasks()
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at = self._next_warning = -math.inf
        self.is_down = False
        """For a cluster, whether any of its primaries is."""

    async def command(self, *arguments: object, blocks: float = 0, is_durable: bool = False) -> Any:
        """`blocks` is the seconds for which it may block. A durable one returns once a replica has what it wrote."""
        if not self._discovery.primaries:
            await self._find()
        address, is_asking = self._discovery.locate(arguments), False
        for _ in range(_MAX_REDIRECTS):
            try:
                return await self._send(address, arguments, blocks, is_durable=is_durable, is_asking=is_asking)
            except Redirected as redirect:
                if not self.is_cluster:
                    self._note_outage("it is a node of a cluster; write redis+cluster:// in its URL")
                    break
                address, is_asking = redirect.address, not redirect.is_for_good
                if redirect.is_for_good:
                    self._refresh(REFRESH_INTERVAL)
        raise RedisDown

    async def on_each_primary(self, *arguments: object) -> list[Any]:
        """The replies of those that are up, of which there must be one."""
        if not self._discovery.primaries:
            await self._find()
        replies = []
        for address in self._discovery.primaries:
            with suppress(RedisDown):
                replies.append(await self._send(address, arguments))
        if not replies:
            raise RedisDown
        return replies

    async def _send(
        self,
        address: Address | None,
        arguments: Sequence[object],
        blocks: float = 0,
        *,
        is_durable: bool = False,
        is_asking: bool = False,
    ) -> Any:
        server, now = self._servers.get(address) or self._add(address), asyncio.get_running_loop().time()
        is_probe = server.is_down
        self._refresh(REFRESH_INTERVAL if is_probe else self._discovery.max_age)
        if is_probe:
            if now < server.next_try:
                raise RedisDown
            server.next_try = now + RETRY_INTERVAL
        try:
            # A probe does not wait long for a new connection.
            with Countdown(redis_pool.TIMEOUT + blocks if is_probe else None):
                result = await server.connections.execute(arguments, blocks, is_durable=is_durable, is_asking=is_asking)
        except Backlog:
            raise
        except Refused as error:
            if now >= self._next_warning:
                log.warning("%s", error)
            self._next_warning = now + _QUIET_AFTER_REFUSAL
            self._note_answer(server)
            raise
        except server.connections.errors as error:
            if self._servers.get(address) is server:  # or else it has been replaced meanwhile
                if not server.is_down:
                    server.is_down, server.next_try = True, now + RETRY_INTERVAL
                self._note_outage(repr(error))
                self._refresh(REFRESH_INTERVAL)
            # After a failover idle connections still lead to the old primary, which answers READONLY for good.
            if not isinstance(error, ClusterDown):
                await server.connections.reset()
            raise RedisDown from None
        if is_probe or (self.is_down and not server.is_down):
            self._note_answer(server)
        return result

    def _add(self, address: Address | None) -> _Server:
        replicas = Replicas(partial(self._discovery.is_primary, address))
        server = self._servers[address] = _Server(Connections(self._url.connector(address), replicas))
        return server

    def _note_outage(self, cause: str) -> None:
        if not self.is_down:
            self.is_down = True
            log.warning("Redis is unavailable. Until it is back, %s: %s", self._meanwhile, self._url.hide(cause))

    def _note_answer(self, server: _Server) -> None:
        server.is_down = False
        if self.is_down and not any(each.is_down for each in self._servers.values()):
            self.is_down = False
            log.info("Redis is back")

    async def _find(self) -> None:
        """Only the first commands wait for the first search."""
        self._refresh(RETRY_INTERVAL)
        if self._refreshing is not None and not self.is_down:
            with suppress(TimedOut), Countdown(redis_pool.SILENCE):
                await asyncio.wait([self._refreshing])
        if not self._discovery.primaries:
            raise RedisDown

    def _refresh(self, max_age: float) -> None:
        now = asyncio.get_running_loop().time()
        if self._refreshing is None and now - self._refreshed_at > max_age:
            self._refreshed_at = now
            self._refreshing = self._tasks.run("finding Redis's primaries", self._search())

    async def _search(self) -> None:
        """If it fails, the primaries that are known go on serving."""
        from redis.exceptions import RedisClusterException, RedisError

        try:
            await self._discovery.refresh()
        except (OSError, RedisError, RedisClusterException) as error:
            if not self._discovery.primaries:
                self._note_outage(str(error))
        else:
            for address in self._servers.keys() - self._discovery.primaries:
                self._tasks.run("leaving a former primary", self._servers.pop(address).connections.close())
        finally:
            self._refreshing = None

    async def close(self) -> None:
        if self._refreshing is not None:
            self._refreshing.cancel()
        await self._tasks.stop(redis_pool.SILENCE)
        await self._discovery.close()
        while self._servers:
            await self._servers.popitem()[1].connections.close()

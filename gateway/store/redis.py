"""A Redis client that fails fast while Redis is slow or down, so that the gateway keeps serving without it."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown, TimedOut
from gateway.resilience.timers import Timer
from gateway.store.redis_discovery import discovery
from gateway.store.redis_replicas import Replicas
from gateway.store.redis_url import Address, parse

log = logging.getLogger("gateway.redis")

TIMEOUT = 0.25
"""Seconds for a command's own round trip. Like the two below, they leave out the event loop's lag."""
SILENCE = 1
"""Seconds in which no connection becomes free, while commands wait for one, after which Redis counts as down."""
MAX_WAIT = 5
"""Seconds that a command waits behind others. Past them it fails alone, since Redis is answering."""
CONNECT_TIMEOUT = 5
RETRY_INTERVAL = 1
"""Seconds between probes while Redis is down."""
MAX_CONNECTIONS = 32
"""To each primary."""
_MAX_CONNECTING = 2
"""Handshakes slow the event loop, so more commands overlap, which would ask for yet more connections."""
REFRESH_INTERVAL = 0.25
"""Seconds between two searches for a primary, at the least."""
_MAX_REDIRECTS = 3
_QUIET_AFTER_REFUSAL = 60
_MEANWHILE = "any rate limits are per machine, and any writes that need `idempotency` or `undo` are refused"


class RedisDown(OSError):
    pass


class _Backlog(RedisDown):
    """The command was not sent, because too many were ahead of it."""


class _Refused(RedisDown):
    """Redis is up, and still takes other commands."""


class _ClusterDown(RedisDown):
    """The node answers, so its connections are still good."""


class _Redirected(Exception):
    """A node of a cluster did not run the command, and names the one that will."""

    def __init__(self, address: Address, *, is_for_good: bool) -> None:
        self.address, self.is_for_good = address, is_for_good


class _Queue:
    """The commands that wait for a connection, in the order that they came."""

    def __init__(self, give_back: Callable[[Any], None]) -> None:
        self._give_back = give_back
        self._waiting: OrderedDict[asyncio.Future[Any], None] = OrderedDict()
        self._silence: _Alarm | None = None

    async def wait(self) -> Any:
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = None
        self._silence = self._silence or _Alarm(SILENCE, self.fail)
        try:
            with Countdown(MAX_WAIT, _Backlog):
                connection = await turn
        except BaseException:
            if turn.done() and not turn.cancelled() and turn.result() is not None:
                self._give_back(turn.result())
            raise
        finally:
            self._waiting.pop(turn, None)
            if not self._waiting:
                self._stop_alarm()
        if connection is None:
            raise TimedOut
        return connection

    def hand_over(self, connection: Any) -> bool:
        """Whether a command took it."""
        while self._waiting:
            turn, _ = self._waiting.popitem(last=False)
            if not turn.done():
                turn.set_result(connection)
                self._stop_alarm()
                self._silence = _Alarm(SILENCE, self.fail) if self._waiting else None
                return True
        return False

    def fail(self) -> None:
        self._stop_alarm()
        for turn in self._waiting:
            if not turn.done():
                turn.set_result(None)
        self._waiting.clear()

    def _stop_alarm(self) -> None:
        if self._silence is not None:
            self._silence.pause()
            self._silence = None


class _Alarm(Timer):
    def __init__(self, seconds: float, action: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds, self._queue, self.expired = seconds, None, False
        self._action = action
        self.resume()

    def on_expiry(self) -> None:
        self._action()


async def _ask(connection: Any, *arguments: object, blocks: float = 0) -> Any:
    """Once only: a command whose reply is lost may have run."""
    with Countdown(TIMEOUT + blocks):
        await connection.send_command(*arguments)
        return await connection.read_response()


async def _ask_again(connection: Any, *arguments: object, blocks: float = 0) -> Any:
    """The library would connect anew, and on a connection that has written nothing WAIT succeeds at once."""
    if not connection.is_connected:
        raise ConnectionResetError
    return await _ask(connection, *arguments, blocks=blocks)


class _Connections:
    """A pool that connects in the background, while a command takes whichever connection is ready first.

    TCP, TLS and Redis's own handshake take several round trips. The library's pool makes them inside the command, so a
    distant Redis would never connect within the command's timeout.
    """

    def __init__(self, new: Callable[[], Any], replicas: Replicas) -> None:
        from redis import exceptions  # an optional dependency, and slow to import

        self._exceptions, self.errors = exceptions, (exceptions.RedisError, OSError)
        self._replicas = replicas
        self._new = new
        self._all: set[Any] = set()
        self._idle: list[Any] = []
        self._queue = _Queue(self._release)
        self._connecting = Tasks()

    async def execute(self, arguments: Sequence[object], blocks: float, *, is_durable: bool, is_asking: bool) -> Any:
        connection = await self._take()
        try:
            if is_asking:
                await _ask(connection, "ASKING")
            result = await _ask(connection, *arguments, blocks=blocks)
            is_safe = not is_durable or await self._replicas.confirm(partial(_ask_again, connection))
        except BaseException as error:
            if refusal := self._refusal(error):
                self._release(connection)
                raise refusal from None
            self._reconnect(connection)
            raise
        self._release(connection)
        if not is_safe:
            raise _Refused("Redis's replica is behind, or a failover is under way, so writes and logins are refused")
        return result

    def _refusal(self, error: BaseException) -> Exception | None:
        if isinstance(error, self._exceptions.AskError):
            return _Redirected((error.host, error.port), is_for_good=isinstance(error, self._exceptions.MovedError))
        if isinstance(error, self._exceptions.ClusterDownError):
            return _ClusterDown(str(error))
        if isinstance(error, self._exceptions.TryAgainError):
            return _Refused("Redis is moving a slot, and until it has moved refuses some commands for its keys")
        if "command not allowed when used memory" in str(error):  # its class depends on Redis's version
            return _Refused(
                "Redis is full: raise its maxmemory. Until then, any rate limits are per machine, and new writes are "
                "refused"
            )
        return None

    async def _take(self) -> Any:
        """One that could not connect is given too: the command tries again, and raises the reason."""
        while self._idle:
            connection, is_usable = self._idle.pop(), False
            try:
                with suppress(*self.errors):
                    is_usable = not connection.is_connected or not await connection.can_read()
            finally:
                if not is_usable:  # Redis closed it while it was idle, or the command was cancelled
                    self._reconnect(connection)
            if is_usable:
                return connection
        if len(self._all) < MAX_CONNECTIONS and len(self._connecting) < _MAX_CONNECTING:
            self._all.add(connection := self._new())
            self._reconnect(connection)
        return await self._queue.wait()

    def _release(self, connection: Any) -> None:
        if not self._queue.hand_over(connection):
            self._idle.append(connection)

    def _reconnect(self, connection: Any) -> None:
        async def connect() -> None:
            try:
                with suppress(*self.errors), Countdown(CONNECT_TIMEOUT):
                    await connection.disconnect(nowait=True)
                    await connection.connect()
            finally:
                self._release(connection)

        if connection in self._all:
            self._connecting.run("connecting to Redis", connect())

    async def reset(self) -> None:
        """Fail the commands that wait, and close the idle connections."""
        self._queue.fail()
        while self._idle:
            self._all.discard(connection := self._idle.pop())
            await connection.disconnect(nowait=True)

    async def close(self) -> None:
        connections, self._all = self._all, set()
        self._queue.fail()
        await self._connecting.stop()
        await self.reset()
        for connection in connections:
            await connection.disconnect(nowait=True)


class _Server:
    """One primary. While it is down, one command a second probes it, and the rest fail at once."""

    def __init__(self, connections: _Connections) -> None:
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
            except _Redirected as redirect:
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
            with Countdown(TIMEOUT + blocks if is_probe else None):  # a probe does not wait long for a new connection
                result = await server.connections.execute(arguments, blocks, is_durable=is_durable, is_asking=is_asking)
        except _Backlog:
            raise
        except _Refused as error:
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
            if not isinstance(error, _ClusterDown):
                await server.connections.reset()
            raise RedisDown from None
        if is_probe or (self.is_down and not server.is_down):
            self._note_answer(server)
        return result

    def _add(self, address: Address | None) -> _Server:
        replicas = Replicas(partial(self._discovery.is_primary, address))
        server = self._servers[address] = _Server(_Connections(self._url.connector(address), replicas))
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
            with suppress(TimedOut), Countdown(SILENCE):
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
        await self._tasks.stop(SILENCE)
        await self._discovery.close()
        while self._servers:
            await self._servers.popitem()[1].connections.close()

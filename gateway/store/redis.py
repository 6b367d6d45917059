"""A Redis client that fails fast while Redis is slow or down, so that the gateway keeps serving without it."""

import asyncio
import logging
import math
import ssl
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown, TimedOut
from gateway.resilience.timers import Timer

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
_QUIET_AFTER_FULL = 60


class RedisDown(OSError):
    pass


class _Backlog(RedisDown):
    """The command was not sent, because too many were ahead of it."""


class _Full(RedisDown):
    """Redis refused a command that adds data. It is up, and still takes others."""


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


class _Connections:
    """A pool that connects in the background, while a command takes whichever connection is ready first.

    TCP, TLS and Redis's own handshake take several round trips. The library's pool makes them inside the command, so a
    distant Redis would never connect within the command's timeout.
    """

    def __init__(self, url: str) -> None:
        from redis import RedisError  # an optional dependency, and slow to import
        from redis.asyncio import ConnectionPool

        self.errors = (RedisError, OSError)
        tls = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}  # accept a CA with no key usage, as upstreams do
        # With a timeout of its own the library sends through `wait_for`, which on Python 3.11 can lose a cancellation.
        pool = ConnectionPool.from_url(url, socket_timeout=None, **(tls if url.startswith("rediss:") else {}))
        self._new = pool.make_connection
        self._all: set[Any] = set()
        self._idle: list[Any] = []
        self._queue = _Queue(self._release)
        self._connecting = Tasks()

    async def execute(self, *arguments: object) -> Any:
        connection = await self._take()
        try:
            with Countdown(TIMEOUT):
                await connection.send_command(*arguments)
                result = await connection.read_response()
        except BaseException as error:
            if "command not allowed when used memory" in str(error):  # its class depends on Redis's version
                self._release(connection)
                raise _Full("Redis is full: raise its maxmemory") from None
            self._reconnect(connection)
            raise
        self._release(connection)
        return result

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
        if len(self._all) < MAX_CONNECTIONS:
            self._all.add(connection := self._new())  # type: ignore[no-untyped-call]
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


class Redis:
    def __init__(self, url: str) -> None:
        self._connections = _Connections(url)
        self._next_try = self._next_warning = -math.inf
        self.is_down = False

    async def command(self, *arguments: object) -> Any:
        now = asyncio.get_running_loop().time()
        is_probe = self.is_down
        if is_probe:
            if now < self._next_try:
                raise RedisDown
            self._next_try = now + RETRY_INTERVAL
        try:
            with Countdown(TIMEOUT if is_probe else None):  # a probe does not wait long for a new connection
                result = await self._connections.execute(*arguments)
        except _Backlog:
            raise
        except _Full as error:
            if now >= self._next_warning:
                log.warning("%s. Until then, any rate limits are per machine, and new writes are refused", error)
            self.is_down, self._next_warning = False, now + _QUIET_AFTER_FULL
            raise
        except self._connections.errors as error:
            if not self.is_down:
                log.warning(
                    "Redis is unavailable. Until it is back, any rate limits are per machine, and any writes that "
                    "need `idempotency` or `undo` are refused: %r",
                    error,
                )
                self.is_down, self._next_try = True, now + RETRY_INTERVAL
            # After a failover idle connections still lead to the old primary, which answers READONLY for good.
            await self._connections.reset()
            raise RedisDown from None
        if is_probe and self.is_down:
            self.is_down = False
            log.info("Redis is back")
        return result

    async def close(self) -> None:
        await self._connections.close()

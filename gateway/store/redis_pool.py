"""The connections to one Redis server, the commands that wait for one, and the ways in which a command fails."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown, TimedOut
from gateway.resilience.timers import Timer
from gateway.store.redis_replicas import Replicas
from gateway.store.redis_url import Address

TIMEOUT = 0.25
"""Seconds for a command's own round trip. Like the two below, they leave out the event loop's lag."""
SILENCE = 1
"""Seconds in which no connection becomes free, while commands wait for one, after which Redis counts as down."""
MAX_WAIT = 5
"""Seconds that a command waits behind others. Past them it fails alone, since Redis is answering."""
CONNECT_TIMEOUT = 5
MAX_CONNECTIONS = 32
"""To each primary."""
_MAX_CONNECTING = 2
"""Handshakes slow the event loop, so more commands overlap, which would ask for yet more connections."""


class RedisDown(OSError):
    pass


class Backlog(RedisDown):
    """The command was not sent, because too many were ahead of it."""


class Refused(RedisDown):
    """Redis is up, and still takes other commands."""


class ClusterDown(RedisDown):
    """The node answers, so its connections are still good."""


class Redirected(Exception):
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
            with Countdown(MAX_WAIT, Backlog):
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


class Connections:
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
            raise Refused("Redis's replica is behind, or a failover is under way, so writes and logins are refused")
        return result

    def _refusal(self, error: BaseException) -> Exception | None:
        if isinstance(error, self._exceptions.AskError):
            return Redirected((error.host, error.port), is_for_good=isinstance(error, self._exceptions.MovedError))
        if isinstance(error, self._exceptions.ClusterDownError):
            return ClusterDown(str(error))
        if isinstance(error, self._exceptions.TryAgainError):
            return Refused("Redis is moving a slot, and until it has moved refuses some commands for its keys")
        if "command not allowed when used memory" in str(error):  # its class depends on Redis's version
            return Refused(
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

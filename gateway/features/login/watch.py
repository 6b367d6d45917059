"""Ends a WebSocket or an event stream with the login that opened it. Neither has an end of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import TypeAlias, TypeVar

from gateway.http.messages import Response, header
from gateway.http.streams import Channel, Closed, Stream

T = TypeVar("T")
HasEnded: TypeAlias = Callable[[], Awaitable[bool]]

INTERVAL = 1
CLOSE_TIMEOUT = 2
ENDED = Closed(1008, "The login has ended.")


def end_with_login(response: Response, has_ended: HasEnded) -> None:
    body, kind = response.body, header(response.headers, b"content-type") or b""
    if isinstance(body, Channel):
        response.body = _Socket(body, has_ended)
    elif isinstance(body, Stream) and body.length is None and kind.lower().startswith(b"text/event-stream"):
        response.body = _Events(body, has_ended)


class _Watch:
    def __init__(self, stream: Stream, has_ended: HasEnded) -> None:
        self.is_over = False
        self._reading: asyncio.Timeout | None = None
        task = asyncio.create_task(self._run(has_ended), context=Context())  # free of the request's deadline

        def stop() -> None:
            task.cancel()

        stream.when_closed(stop)

    async def _run(self, has_ended: HasEnded) -> None:
        while not self.is_over:
            await asyncio.sleep(INTERVAL)
            with suppress(OSError):  # a store that is down logs nobody out
                self.is_over = await has_ended()
        if self._reading is not None:
            self._reading.reschedule(0)

    async def read(self, read: Callable[[], Awaitable[T]]) -> T | None:
        """None once the login has ended."""
        try:
            async with asyncio.timeout(None) as self._reading:
                return None if self.is_over else await read()
        except TimeoutError:
            if not self.is_over:
                raise
            return None
        finally:
            self._reading = None


class _Events(Stream):
    def __init__(self, stream: Stream, has_ended: HasEnded) -> None:
        super().__init__(None)
        self._stream, self._watch = stream, _Watch(self, has_ended)
        self.when_closed(stream.close)

    async def _next(self) -> bytes:
        return await self._watch.read(self._stream.read) or b""


class _Socket(Channel):
    def __init__(self, channel: Channel, has_ended: HasEnded) -> None:
        super().__init__(None)
        self._channel, self._watch = channel, _Watch(self, has_ended)
        self.when_closed(channel.close)

    async def receive(self) -> str | bytes | Closed:
        if (message := await self._watch.read(self._channel.receive)) is not None:
            return message
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._channel.send(ENDED)
        return ENDED

    async def send(self, message: str | bytes | Closed) -> None:
        if not self._watch.is_over:  # a client that reads nothing never gets as far as the close
            await self._channel.send(message)

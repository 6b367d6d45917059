"""Ends a WebSocket or an event stream with the login, key or token that opened it. Neither has an end of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import TypeAlias, TypeVar

from gateway.http.messages import Headers, Response, header
from gateway.http.streams import Channel, Closed, Stream

T = TypeVar("T")
HasEnded: TypeAlias = Callable[[], Awaitable[bool]]

INTERVAL = 1
CLOSE_TIMEOUT = 2
ENDED = Closed(1008, "Access has ended.")


class SentElsewhere(Stream):
    """Stands for a socket or an event stream that an application sends itself, and collects what ends it."""

    def __init__(self) -> None:
        super().__init__(None)
        self.ends: list[HasEnded] = []

    async def _next(self) -> bytes:
        return b""


def is_event_stream(headers: Headers) -> bool:
    return (header(headers, b"content-type") or b"").lower().startswith(b"text/event-stream")


async def until_ended(*ends: HasEnded) -> None:
    while True:
        await asyncio.sleep(INTERVAL)
        for has_ended in ends:
            with suppress(OSError):  # a store that is down logs nobody out
                if await has_ended():
                    return


def end_when(response: Response, has_ended: HasEnded) -> None:
    body = response.body
    if isinstance(body, SentElsewhere):
        body.ends.append(has_ended)
    elif isinstance(body, Channel):
        response.body = _Socket(body, has_ended)
    elif isinstance(body, Stream) and body.length is None and is_event_stream(response.headers):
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
        await until_ended(has_ended)
        self.is_over = True
        if self._reading is not None:
            self._reading.reschedule(0)

    async def read(self, read: Callable[[], Awaitable[T]]) -> T | None:
        """None once access has ended."""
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

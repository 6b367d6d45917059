"""Streaming request and response bodies.

A handler returns once the headers arrive, while the body still holds a connection and bulkhead permits. The owner of a
stream must pass it on or close it, even after reading it to the end.
"""

import asyncio
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from io import BytesIO
from typing import NamedTuple, Protocol

from gateway.resilience.timeout import Countdown

BUFFER_LIMIT = 64 * 1024
"""A body of known length up to this size is buffered whole. A stream applies backpressure beyond this size.
"""


class Stream:
    """A body that is read once, in order. It is not an ABC, which would make each `isinstance` slow."""

    def __init__(self, length: int | None) -> None:
        self.length = length
        self.started = False
        """Whether reading has begun. Until then the stream can still be sent elsewhere."""
        self._callbacks: list[Callable[[], None]] | None = []

    async def read(self) -> bytes:
        """Return the next bytes, or empty bytes at the end. Raises if the body was truncated."""
        self.started = True
        return await self._next()

    @abstractmethod
    async def _next(self) -> bytes: ...

    def close(self) -> None:
        callbacks, self._callbacks = self._callbacks, None
        for callback in callbacks or ():
            callback()

    def when_closed(self, callback: Callable[[], None]) -> None:
        if self._callbacks is None:
            callback()
        else:
            self._callbacks.append(callback)


class PrefixedStream(Stream):
    """Gives bytes that are already held, and then the rest of the stream that they were read from, if any."""

    def __init__(self, start: bytes, rest: Stream | None = None) -> None:
        super().__init__(rest.length if rest else len(start))
        self._start = start
        self._rest = rest
        if rest:
            self.when_closed(rest.close)

    async def _next(self) -> bytes:
        start, self._start = self._start, b""
        return start if start or self._rest is None else await self._rest.read()


class Tapped(Stream):
    """Passes a stream on, and shows `tap` each chunk first, the empty last one included."""

    def __init__(self, stream: Stream, tap: Callable[[bytes], None]) -> None:
        super().__init__(stream.length)
        self.started = stream.started
        self._stream = stream
        self._tap = tap
        self.when_closed(stream.close)

    async def _next(self) -> bytes:
        self._tap(chunk := await self._stream.read())
        return chunk


class _BufferTimeout(Exception):
    pass


async def buffer(
    body: bytes | Stream, limit: int, timeout: float | None = None, reserve: Callable[[int], None] | None = None
) -> bytes | Stream:
    """Read the body into bytes if it fits in `limit` and ends within `timeout` seconds. Otherwise return a stream.

    The returned stream includes any bytes already read. `reserve` is told each size before it is held, and may raise.
    """
    if isinstance(body, bytes) or (body.length is not None and body.length > limit):
        return body
    held = BytesIO()  # it hands over its bytes without a copy, where joining chunks would hold the body twice
    try:
        if reserve is not None and body.length is not None:
            reserve(body.length)
            held = BytesIO(bytes(body.length))  # growing by steps would leave holes in the heap
        with Countdown(timeout, _BufferTimeout):
            while chunk := await body.read():
                if reserve is not None and body.length is None:
                    reserve(len(chunk))
                held.write(chunk)
                if held.tell() > limit:
                    return PrefixedStream(_written(held), body)
    except _BufferTimeout:
        return PrefixedStream(_written(held), body)
    except BaseException:
        body.close()
        held.close()  # the error's traceback keeps this frame alive
        raise
    body.close()
    return _written(held)


def _written(held: BytesIO) -> bytes:
    held.truncate()
    return held.getvalue()


class Source(Protocol):
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...


class Pipe(Stream):
    """A stream fed by a connection. It pauses the source while the reader is behind.

    A read that waits longer than `idle` seconds raises `stalled()`.
    """

    def __init__(
        self, length: int | None, source: Source, idle: float | None, stalled: Callable[[], Exception]
    ) -> None:
        super().__init__(length)
        self._source: Source | None = source
        self.fed_at = -math.inf
        """The loop's time when bytes last arrived."""
        self._idle = idle
        self._stalled = stalled
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._ended = False
        self._error: BaseException | None = None
        self._reader: asyncio.Future[None] | None = None

    def feed(self, chunk: bytes) -> None:
        if chunk:
            self.fed_at = asyncio.get_running_loop().time()
            self._chunks.append(chunk)
            self._size += len(chunk)
            if self._size > BUFFER_LIMIT and self._source is not None:
                self._source.pause_reading()
            self._wake()

    def end(self, error: BaseException | None = None) -> None:
        """Mark the end of the stream. The reader gets `error`, if any, after the buffered bytes."""
        if not self._ended:
            self._ended, self._error = True, error
            self._source = None  # it refers back to this pipe, and the cycle would keep the whole response in memory
            self._wake()

    async def wait_for_end(self, seconds: float) -> bool:
        """Wait up to `seconds` for the stream to end, without consuming it. Returns whether it ended."""
        try:
            with Countdown(seconds):
                while not self._ended:
                    await self._wait_for_data()
        except TimeoutError:
            return False
        return True

    async def _next(self) -> bytes:
        if not self._chunks and not self._ended:
            with Countdown(self._idle, self._stalled):
                await self._wait_for_data()
        if self._chunks:
            data = b"".join(self._chunks)
            self._chunks.clear()
            self._size = 0
            if len(data) > BUFFER_LIMIT and self._source is not None:
                self._source.resume_reading()
            return data
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = self._stalled()  # for a further read; the one that was raised refers back to this pipe
        return b""

    def close(self) -> None:
        self._source = None
        super().close()

    def _wait_for_data(self) -> asyncio.Future[None]:
        self._reader = asyncio.get_running_loop().create_future()
        return self._reader

    def _wake(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)


class Closed(NamedTuple):
    """How a WebSocket ended (RFC 6455, section 7.4)."""

    code: int
    reason: str = ""


class Channel(Stream):
    """The body of a 101 response: an open WebSocket. It holds permits like any other stream."""

    async def _next(self) -> bytes:
        return b""

    @abstractmethod
    async def receive(self) -> str | bytes | Closed: ...

    @abstractmethod
    async def send(self, message: str | bytes | Closed) -> None: ...

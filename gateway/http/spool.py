"""Bodies that are too large for memory. They wait in files with no name, which the system removes even after a kill."""

import asyncio
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, TypeVar

from gateway.http.errors import ClientError, LocalFailure, Overloaded
from gateway.http.reasons import TOO_LARGE
from gateway.http.streams import Stream

T = TypeVar("T")

BLOCK = 256 * 1024
"""The bytes that are written or read at a time."""

_threads = ThreadPoolExecutor(4, "spool")  # not the loop's own, where a slow disk would hold up DNS lookups


async def off_the_loop(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)


class Room:
    """The bytes that one process has in its spools."""

    def __init__(self) -> None:
        self.limit = self.used = 0

    def check(self, size: int) -> None:
        if self.used + size > self.limit:
            raise Overloaded("The gateway is holding too many uploads.")


class Spool:
    """One body's file. Its bytes count as they come, so that a client cannot take room by only announcing them."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self.size = 0
        self._file: IO[bytes] | None = None
        self._is_closed = False
        self._lock = threading.Lock()  # a thread goes on when its caller is cancelled

    def check_room(self, size: int) -> None:
        if self.size + size > self._room.limit:
            raise ClientError(TOO_LARGE, f"The body is larger than {self._room.limit} bytes.")
        self._room.check(size)

    async def append(self, data: bytes) -> None:
        if self._is_closed:
            raise Overloaded("The request has ended.")
        self.check_room(len(data))
        self._room.used += len(data)
        self.size += len(data)
        try:
            await off_the_loop(self._write, data)
        except OSError as error:
            refusal = Overloaded("The gateway cannot store this upload.")
            refusal.note = f"an upload could not be written to the temporary folder: {error.strerror}"
            raise refusal from None

    async def read(self, start: int, size: int) -> bytes:
        try:
            data = await off_the_loop(self._read, start, size)
        except OSError:
            data = b""
        if len(data) != size:
            raise LocalFailure("The gateway could not read the upload that it had stored.")
        return data

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._room.used -= self.size
            _threads.submit(self._close)  # freeing a large file takes time too

    def _write(self, data: bytes) -> None:
        with self._lock:
            if not self._is_closed:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(data)
                self._file.flush()

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            if self._is_closed or self._file is None:
                return b""
            self._file.seek(start)
            return self._file.read(size)

    def _close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()


class Extent(NamedTuple):
    """Some bytes of a spool."""

    spool: Spool
    start: int
    size: int
    identity: bytes
    """A digest that is equal only for equal bytes."""


def size_of(piece: bytes | Extent) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.size


class Spooled(Stream):
    """A body that can be sent any number of times, each from a copy. Like bytes, it is a key for what it holds."""

    def __init__(self, pieces: Iterable[bytes | Extent], identity: bytes) -> None:
        self._pieces, self.identity = tuple(pieces), identity
        self._left = deque(filter(size_of, self._pieces))
        super().__init__(sum(map(size_of, self._pieces)))

    @property
    def held(self) -> int:
        """The bytes that it has in memory."""
        return sum(len(piece) for piece in self._pieces if isinstance(piece, bytes))

    def copy(self) -> "Spooled":
        return Spooled(self._pieces, self.identity)

    async def _next(self) -> bytes:
        piece = self._left.popleft() if self._left else b""
        if isinstance(piece, bytes):
            return piece
        if piece.size > BLOCK:
            self._left.appendleft(piece._replace(start=piece.start + BLOCK, size=piece.size - BLOCK))
        return await piece.spool.read(piece.start, min(piece.size, BLOCK))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spooled) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"Spooled({self.identity.hex()})"

"""The connection between the supervisor and one worker, and the messages that it carries.

Neither end ever blocks on it, since the other may be frozen halfway through a message.
"""

import asyncio
import pickle
import socket
from dataclasses import dataclass
from pathlib import Path

from gateway.config.document import Document
from gateway.model.root import LimitsConfig
from gateway.resilience import clock
from gateway.sources import Sources

LOAD_TIMEOUT = 60
"""Seconds that a worker may be silent while it starts or reloads. A large file holds the event loop for a while."""


@dataclass(frozen=True)
class Reading:
    """One attempt to load the file. It satisfies every request to reload that was made before `at`."""

    at: float
    sources: Sources
    problems: tuple[str, ...] = ()

    @classmethod
    def begin(cls, file: Path) -> "Reading":
        """Call this before the file is read, so that a change made meanwhile counts as unread."""
        sources = Sources()
        sources.add(file)
        return cls(clock.now(), sources)


@dataclass(frozen=True)
class Loaded:
    """A configuration that is in force, and the time at which its file was read."""

    at: float
    document: Document
    sources: Sources
    limits: LimitsConfig


@dataclass(frozen=True)
class Start:
    """To a new worker: the active configuration, and the latest reading of the file, which may have failed."""

    loaded: Loaded
    reading: Reading


class Reload:
    """To a worker: read the file again."""


@dataclass(frozen=True)
class Heartbeat:
    """From a worker's event loop, once it is ready. Without another in `timeout` seconds, the worker is frozen."""

    timeout: float


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, sock: socket.socket) -> "Channel":
        return cls(*await asyncio.open_connection(sock=sock))

    @property
    def is_backed_up(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > 0

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(8) + data)

    async def receive(self) -> object:
        """Return the next message, or None once the channel is closed."""
        try:
            data = await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(8)))
        except (EOFError, OSError):
            return None
        return pickle.loads(data)

    def close(self) -> None:
        self._writer.transport.abort()

"""The contract of a store: a few atomic operations on rows of bytes, kept in memory, in SQLite or in Redis."""

from typing import NamedTuple, Protocol


class Table(NamedTuple):
    """One feature's rows, and the indexes that a row may be listed in."""

    name: str
    indexes: tuple[str, ...] = ()


class Row(NamedTuple):
    """Times are seconds since the epoch."""

    value: bytes
    expires: float | None = None
    listed_in: str | None = None
    at: float = 0
    """The time that orders the row in its index."""


class Store(Protocol):
    """Each method raises OSError if the store cannot be reached. A write that raised may still have been made."""

    async def open(self) -> None:
        """Raises OSError only if the store can never work. One that is down for now is no error."""

    async def require_lasting(self) -> None:
        """Raises OSError if the store may drop a row before it expires."""

    async def get(self, key: str) -> bytes | None: ...

    async def swap(self, key: str, expected: bytes | None, new: Row) -> bytes | None:
        """Write the row if the key has the `expected` value, where None is no value. Returns the value that it had.

        A store that is nearly full refuses new keys first, so that work which has begun can end.
        """

    async def listed(self, index: str, until: float, limit: int) -> list[bytes]:
        """The values of the index's rows up to that time, the earliest first."""

    async def count(self, index: str) -> int: ...
    async def remove_expired(self) -> None: ...
    async def close(self) -> None: ...

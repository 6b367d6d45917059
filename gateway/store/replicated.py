"""A replicated key-value store. Workers and replicas exchange admin commands and reports only through it.

Each record is written to every backend that the process has: its own memory, a folder shared by workers, and Redis for
replicas. Reads merge the backends and the last write wins, so a record survives as long as one backend has it.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from gateway.store.redis import Redis


class Record(msgspec.Struct):
    key: str
    at: float
    """Seconds since the epoch."""


RecordT = TypeVar("RecordT", bound=Record)


class Backend(Protocol):
    """Storage for encoded records. Putting None deletes the key. Both methods may raise OSError."""

    async def put(self, table: str, key: str, value: bytes | None) -> None: ...
    async def values(self, table: str) -> list[bytes]: ...


@dataclass
class MemoryBackend:
    tables: defaultdict[str, dict[str, bytes]] = field(default_factory=lambda: defaultdict(dict))

    async def put(self, table: str, key: str, value: bytes | None) -> None:
        if value is None:
            self.tables[table].pop(key, None)
        else:
            self.tables[table][key] = value

    async def values(self, table: str) -> list[bytes]:
        return list(self.tables[table].values())


@dataclass(frozen=True)
class FolderBackend:
    path: Path

    async def put(self, table: str, key: str, value: bytes | None) -> None:
        file = self.path / f"{table}.{key.encode().hex()}"
        if value is None:
            file.unlink(missing_ok=True)
        else:
            self.path.mkdir(mode=0o700, exist_ok=True)  # a cleaner of temporary files may have removed it
            temporary = self.path / f"draft.{os.getpid()}"
            temporary.write_bytes(value)
            temporary.replace(file)

    async def values(self, table: str) -> list[bytes]:
        return [file.read_bytes() for file in self.path.glob(f"{table}.*")]


@dataclass(frozen=True)
class RedisBackend:
    redis: Redis

    async def put(self, table: str, key: str, value: bytes | None) -> None:
        name = f"gateway:{table}"
        await (self.redis.command("HDEL", name, key) if value is None else self.redis.command("HSET", name, key, value))

    async def values(self, table: str) -> list[bytes]:
        return list(await self.redis.command("HVALS", f"gateway:{table}"))


class ClusterStore(Generic[RecordT]):
    """One table of records, replicated over several backends."""

    def __init__(self, table: str, kind: type[RecordT], backends: Sequence[Backend]) -> None:
        self._table = table
        self._decode = msgspec.json.Decoder(kind).decode
        self._backends = backends

    async def write(self, record: RecordT) -> None:
        await self._put(self._backends, record.key, msgspec.json.encode(record))

    async def remove(self, key: str) -> None:
        await self._put(self._backends, key, None)

    async def read(self, *, repair: bool = False) -> dict[str, RecordT]:
        """Return the latest record for each key. With `repair`, also write it to each backend that lacks it."""
        contents = [
            (backend, records)
            for backend in self._backends
            if (records := await self._read_backend(backend)) is not None
        ]
        merged = [record for _, records in contents for record in records]
        latest = {record.key: record for record in sorted(merged, key=lambda record: record.at)}
        for backend, records in contents if repair else ():
            for record in latest.values():
                if record not in records:
                    await self._put([backend], record.key, msgspec.json.encode(record))
        return latest

    async def trim(self, most: int, since: float) -> list[RecordT]:
        """Return the newest records and remove the rest, so that a table stays bounded as processes come and go."""
        records = sorted((await self.read()).values(), key=lambda record: -record.at)
        kept = [record for record in records[:most] if record.at > since]
        for record in records[len(kept) :]:
            await self.remove(record.key)
        return kept

    async def _read_backend(self, backend: Backend) -> list[RecordT] | None:
        try:
            values = await backend.values(self._table)
        except OSError:
            return None
        records = []
        for value in values:
            with suppress(msgspec.MsgspecError):  # another version of the gateway may have written it
                records.append(self._decode(value))
        return records

    async def _put(self, backends: Sequence[Backend], key: str, value: bytes | None) -> None:
        for backend in backends:
            with suppress(OSError):
                await backend.put(self._table, key, value)

"""Remembers what became of a request long after its record is pushed out, in 14 bytes.

An id is kept as a hash, so one that a client chose costs the same and is not stored.
"""

import struct
from collections import deque
from collections.abc import Sequence
from hashlib import blake2b
from typing import get_args

import msgspec

from gateway.admin.requests import KEEP_FOR
from gateway.http.pacing import paced
from gateway.resilience import clock
from gateway.store.replicated import Backend, ClusterStore, Record
from gateway.telemetry.requests import Json, Kind

PAGE_SIZE = 2048
MAX_PAGES = 128
"""Of each kind, for all processes together."""
TRIM_INTERVAL = 60

_ENTRY = struct.Struct(">8sIH")
"""The id's hash, the second in which the request ended, and the number of its outcome in the page."""


class Outcome(msgspec.Struct, frozen=True):
    route: str | None
    status: int
    reason: str | None
    upstreams: tuple[str, ...]


class _Page(Record):
    outcomes: list[Outcome]
    entries: bytearray


def _hashed(request_id: str) -> bytes:
    return blake2b(request_id.encode(errors="replace"), digest_size=8).digest()


class _Pages:
    """The outlines of one kind."""

    def __init__(self, kind: Kind, key: str, backends: Sequence[Backend]) -> None:
        self._store = ClusterStore(f"outlines-v1-{kind}", _Page, backends)
        self._key = key
        self._own: deque[_Page] = deque(maxlen=MAX_PAGES)
        self._numbers: dict[Outcome, int] = {}
        self._made = self._trimmed_with = 0
        self._unpublished: dict[str, _Page] = {}
        self._trim_at = 0.0

    def add(self, request_id: str, outcome: Outcome) -> None:
        if not self._own or len(self._own[-1].entries) >= PAGE_SIZE * _ENTRY.size:
            self._own.append(_Page(f"{self._key}/{self._made % MAX_PAGES}", 0, [], bytearray()))
            self._made, self._numbers = self._made + 1, {}
        page = self._own[-1]
        if (number := self._numbers.setdefault(outcome, len(page.outcomes))) == len(page.outcomes):
            page.outcomes.append(outcome)
        page.at = clock.now()
        page.entries += _ENTRY.pack(_hashed(request_id), int(page.at), number)
        self._unpublished[page.key] = page

    async def publish(self) -> None:
        pages = list(self._unpublished.values())
        for page in pages:
            size = len(page.entries)
            await self._store.write(page)
            if self._unpublished[page.key] is page and len(page.entries) == size:
                del self._unpublished[page.key]
        if pages and self._made > self._trimmed_with and clock.now() >= self._trim_at:
            self._trim_at, self._trimmed_with = clock.now() + TRIM_INTERVAL, self._made
            await self._stored()

    async def find(self, hashed: bytes) -> list[tuple[int, Outcome]]:
        found = []
        async for page in paced([*self._own, *await self._stored()]):
            if (at := page.entries.rfind(hashed)) % _ENTRY.size == 0:
                _, second, number = _ENTRY.unpack_from(page.entries, at)
                found.append((second, page.outcomes[number]))
        return found

    async def _stored(self) -> list[_Page]:
        return await self._store.trim(MAX_PAGES, clock.now() - KEEP_FOR)


class Outlines:
    def __init__(self, key: str, backends: Sequence[Backend]) -> None:
        self.by_kind = {kind: _Pages(kind, key, backends) for kind in get_args(Kind)}

    async def publish(self) -> None:
        for pages in self.by_kind.values():
            await pages.publish()

    async def find(self, request_id: str) -> Json | None:
        """The latest with this id."""
        found = [
            (*each, kind) for kind, pages in self.by_kind.items() for each in await pages.find(_hashed(request_id))
        ]
        if not found:
            return None
        second, outcome, kind = max(found, key=lambda each: each[0])
        return {"id": request_id, "at": second, "kind": kind, **msgspec.structs.asdict(outcome)}

"""The routes that a store has held keys for, so that a key outlives a change to its route's path or host.

A record's id depends on its route. A request is therefore also looked for under each earlier route that would have
taken it.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from gateway.http.routing import pattern
from gateway.store.records import Row, Store

ROUTES = "routes"
"""The key of the one row that is not a record."""
MAX_ROUTES = 10_000


class Scope(NamedTuple):
    host: str | None
    path: str

    @property
    def shape(self) -> tuple[str | None, str]:
        return self.host, re.sub(r"\{[^}]*\}", "{}", self.path)

    def takes(self, path: bytes) -> bool:
        parts, segments = pattern(self.path).segments, path[1:].split(b"/")
        return len(segments) >= len(parts) and all(
            not isinstance(part, bytes) or part == unquote_to_bytes(segment)
            for part, segment in zip(parts, segments, strict=False)
        )


_decode = msgspec.msgpack.Decoder(list[Scope]).decode


class KnownRoutes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: bytes | None = None
        self._all: list[Scope] = []
        self._related: dict[Scope, list[Scope]] = {}

    async def refresh(self) -> None:
        """Learn those that other processes have added. Raises OSError."""
        self._use(await self._store.get(ROUTES))

    async def related_to(self, scope: Scope) -> list[Scope]:
        """The scope to keep this route's keys in, and then the others that may hold some. Raises OSError.

        Routes that differ only in their parameters share the first one's, so replicas agree while a rename rolls out.
        """
        while scope not in self._related:
            if own := next((each for each in self._all if each.shape == scope.shape), None):
                others = [each for each in self._all if each != own and _overlap(each, scope)]
                self._related[scope] = [own, *others]
            else:
                expected, added = self._stored, msgspec.msgpack.encode([*self._all, scope][-MAX_ROUTES:])
                current = await self._store.swap(ROUTES, expected, Row(added))
                self._use(added if current == expected else current)
        return self._related[scope]

    def _use(self, stored: bytes | None) -> None:
        if stored != self._stored:
            self._stored, self._all, self._related = stored, _decode(stored) if stored else [], {}


def _overlap(one: Scope, other: Scope) -> bool:
    """Whether some request could fit both. Parameters are taken to fit any segment."""
    if one.host and other.host and one.host != other.host and "*" not in one.host + other.host:
        return False
    shorter, longer = sorted((pattern(one.path), pattern(other.path)), key=lambda each: len(each.segments))
    if len(shorter.segments) < len(longer.segments) and not shorter.wildcard:
        return False
    pairs = zip(shorter.segments, longer.segments, strict=False)
    return all(a == b or not (isinstance(a, bytes) and isinstance(b, bytes)) for a, b in pairs)

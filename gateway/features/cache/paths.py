"""A write purges its path and its Location, whichever route caches them (RFC 9111, section 4.4).

Spellings that some server takes for one path count as one, since to purge too much costs only a miss.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

from gateway.features.cache.purges import slot_of
from gateway.http.messages import Request, Response
from gateway.http.paths import fold
from gateway.http.routing import pattern

LOCATIONS = frozenset({b"location", b"content-location"})
Segments: TypeAlias = Sequence[bytes | None]
"""None is a parameter."""


def _folded(segment: bytes) -> bytes:
    return fold(segment.partition(b";")[0])


def _segments(path: bytes) -> list[bytes]:
    return [_folded(unquote_to_bytes(segment)) for segment in path.split(b"/") if segment]


def _one_spelling(path: bytes) -> list[bytes]:
    return [*filter(None, map(_folded, unquote_to_bytes(path).replace(b"\\", b"/").split(b"/")))]


def path_slot(path: bytes) -> int:
    return slot_of(b"/".join(_one_spelling(path)))


@lru_cache(maxsize=8192)  # each layer that purges asks about its route's path
def _shape(route_path: str) -> tuple[Segments, bool]:
    parsed = pattern(route_path)
    segments = tuple(_folded(each) if isinstance(each, bytes) else None for each in parsed.segments if each)
    return segments, parsed.wildcard


class Paths:
    """The paths that some routes take, as a tree of segments. It may hold more, and never fewer."""

    def __init__(self, route_paths: Iterable[str] = ()) -> None:
        self._below: dict[bytes | None, Paths] = {}
        self._ends = self._takes_rest = False
        for segments, takes_rest in map(_shape, route_paths):
            node = self
            for segment in segments:
                node = node._below.setdefault(segment, Paths())
            node._ends, node._takes_rest = True, node._takes_rest or takes_rest

    def __bool__(self) -> bool:
        return self._ends or bool(self._below)

    def overlap(self, route_path: str) -> bool:
        return self._meet(*_shape(route_path))

    def slots(self, paths: Iterable[bytes]) -> dict[bytes, int]:
        """For those of the paths that it holds."""
        held = (path for path in paths if self._meet(_segments(path)) or self._meet(_one_spelling(path)))
        return {path: path_slot(path) for path in held}

    def _meet(self, segments: Segments, takes_rest: bool = False) -> bool:
        nodes = [self]
        for segment in segments:
            if any(node._takes_rest for node in nodes):
                return True
            if not (nodes := [each for node in nodes for each in node._next(segment)]):
                return False
        return any(nodes) if takes_rest else any(node._ends for node in nodes)

    def _next(self, segment: bytes | None) -> Iterable["Paths"]:
        below = self._below
        return below.values() if segment is None else [below[key] for key in (segment, None) if key in below]


def locations(request: Request, response: Response) -> Iterator[bytes]:
    """The paths that a response names, as the routes see them."""
    prefix = request.context.origin.prefix
    for name, url in response.headers:
        if name in LOCATIONS:
            with suppress(ValueError):
                base = "http://gateway" + (prefix + request.path).decode("latin-1")
                path = urlsplit(urljoin(base, url.decode("latin-1"))).path.encode("latin-1")
                yield path.removeprefix(prefix) if path.startswith(prefix + b"/") or path == prefix else path

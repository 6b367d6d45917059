"""Sets of paths: how they overlap, and which of them a lenient server could take a path for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

from gateway.http.paths import fold
from gateway.http.routing import Param, pattern

T = TypeVar("T")

ANY = Param("", False)
_STARTS_AS_NUMBER = re.compile(rb"[+-]?\s*(\d|#[\da-f])")  # Ruby and JavaScript read 7-up as 7; Spring reads #7


class Shape(NamedTuple):
    """A path of literal segments and nameless parameters, which may end in `**`."""

    segments: tuple[bytes | Param, ...]
    wildcard: bool

    @classmethod
    @lru_cache(maxsize=8192)  # as `pattern` is
    def of(cls, path: str) -> "Shape":
        parsed = pattern(path)
        return cls(tuple(each.shape if isinstance(each, Param) else each for each in parsed.segments), parsed.wildcard)

    @property
    def rank(self) -> list[tuple[int, ...]]:
        """Greater for the one that the router prefers."""
        ranks = [(1, each.text_length, each.integer) if isinstance(each, Param) else (2,) for each in self._trimmed]
        return [*ranks, (0,) if self.wildcard else (3,)]

    @property
    def folded(self) -> "Shape":
        """Equal for shapes that differ only in spelling."""
        return self._replace(segments=tuple(map(_folded, self._trimmed)))

    @property
    def _trimmed(self) -> tuple[bytes | Param, ...]:
        return self.segments[:-1] if self.segments[-1:] == (b"",) else self.segments

    def matches(self, segments: list[bytes]) -> bool:
        if len(segments) < len(self.segments) or (len(segments) > len(self.segments) and not self.wildcard):
            return False
        return all(map(_covers, self.segments, segments))

    def covers(self, other: "Shape") -> bool:
        return self.overlap(other) == other

    def overlap(self, other: "Shape") -> "Shape | None":
        """The paths that both match, where in each segment one of the two covers the other."""
        segments: list[bytes | Param] = []
        for ours, theirs in zip_longest(self.segments, other.segments):
            if ours is None or theirs is None:
                if not (self if ours is None else other).wildcard:
                    return None
                segments.append(theirs if ours is None else ours)
            elif _covers(ours, theirs):
                segments.append(theirs)
            elif _covers(theirs, ours):
                segments.append(ours)
            else:
                return None
        return Shape(tuple(segments), self.wildcard and other.wildcard)


def _covers(wide: bytes | Param, narrow: bytes | Param) -> bool:
    if isinstance(wide, bytes):
        return wide == narrow
    if isinstance(narrow, bytes):
        return wide.matches(narrow)
    if wide.integer:
        return wide == narrow
    return narrow.before.startswith(wide.before) and narrow.after.endswith(wide.after)


def _folded(segment: bytes | Param) -> bytes | Param:
    if isinstance(segment, bytes):
        return fold(segment)
    # The letter keeps the text's inner end from being trimmed.
    return segment._replace(before=fold(segment.before + b"x")[:-1], after=fold(b"x" + segment.after)[1:])


def _may_match(param: Param, folded: bytes, is_last: bool) -> bool:
    if not folded.startswith(param.before):
        return False
    value = folded[len(param.before) :]
    if not (value.endswith(param.after) or (is_last and param.after + b"." in value)):
        return False
    return not param.integer or _STARTS_AS_NUMBER.match(value) is not None


@dataclass(slots=True)
class LenientTree(Generic[T]):
    """Finds shapes whatever a path's case, padding, final slash or format suffix, and however it writes a number."""

    literals: dict[bytes, "LenientTree[T]"] = field(default_factory=dict)
    params: dict[Param, "LenientTree[T]"] = field(default_factory=dict)
    exact: list[T] = field(default_factory=list)
    wildcards: list[T] = field(default_factory=list)
    longest: int = 0

    def add(self, shape: Shape, value: T) -> None:
        node = self
        for segment in shape.folded.segments:
            if isinstance(segment, Param):
                node = node.params.setdefault(segment, LenientTree())
            else:
                node.longest = max(node.longest, len(segment))
                node = node.literals.setdefault(segment, LenientTree())
        (node.wildcards if shape.wildcard else node.exact).append(value)

    def find(self, segments: list[bytes]) -> list[T]:
        return self._collect(segments if segments[-1] else segments[:-1], 0, [])

    def _collect(self, segments: list[bytes], at: int, found: list[T]) -> list[T]:
        found += self.wildcards
        if at == len(segments):
            found += self.exact
        elif self.literals or self.params:
            folded, is_last = fold(segments[at]), at == len(segments) - 1
            for spelling in self._stems(folded) if is_last and b"." in folded else (folded,):
                if spelling in self.literals:
                    self.literals[spelling]._collect(segments, at + 1, found)
            for param, node in self.params.items():
                if segments[at] and _may_match(param, folded, is_last):
                    node._collect(segments, at + 1, found)
        return found

    def _stems(self, folded: bytes) -> Iterator[bytes]:
        """Rails and Spring serve /report.json as /report."""
        yield folded
        for dot in re.finditer(rb"(?<=[^.])\.", folded[: self.longest + 32]):
            yield fold(folded[: dot.start()])

"""Path shapes, which are the sets of paths that a gateway route can match, and their conversion from Ant patterns."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote

_ANY_SEGMENT = re.compile(r"\*|\{[^{}:]+\}")
_SPECIAL = re.compile(r"[*?{}]")


class PathShape(NamedTuple):
    segments: tuple[str | None, ...]
    """None stands for any one segment. A final empty one is a trailing slash."""
    wildcard: bool

    def intersect(self, other: "PathShape") -> "PathShape | None":
        """The shape of the paths that both match, or None if there are none."""
        short, long = sorted((self, other), key=lambda shape: len(shape.segments))
        if len(short.segments) < len(long.segments) and not short.wildcard:
            return None
        shared: list[str | None] = []
        for one, two in zip(short.segments, long.segments, strict=False):
            if one != two and (None not in (one, two) or "" in (one, two)):
                return None
            shared.append(two if one is None else one)
        return PathShape((*shared, *long.segments[len(shared) :]), self.wildcard and other.wildcard)

    def covers(self, other: "PathShape") -> bool:
        return self.intersect(other) == other

    @property
    def rank(self) -> tuple[int, ...]:
        """Of two shapes that match a path, the router takes the one that ranks lower."""
        return (*(int(segment is None) for segment in self.segments), 2 if self.wildcard else -1)

    def path(self) -> str:
        return self._format("{%s}", ())

    def rewritten(self, dropped: Collection[int]) -> str:
        """The path to send, without the segments at these positions."""
        return self._format("{{ path.%s }}", dropped)

    def _format(self, parameter: str, dropped: Collection[int]) -> str:
        parts = [
            parameter % f"segment{at + 1}" if segment is None else _escaped(segment)
            for at, segment in enumerate(self.segments)
            if at not in dropped
        ]
        return "/" + "/".join([*parts, "**"] if self.wildcard else parts)


class AntPattern(NamedTuple):
    shapes: tuple[PathShape, ...]
    exact: bool
    """False if the gateway cannot express the pattern exactly, so the shapes match more paths than it does."""


def segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


def is_literal(segment: str) -> bool:
    return not _SPECIAL.search(segment) and segment not in (".", "..")


def parse_ant(pattern: str) -> AntPattern:
    parts = segments(pattern)
    end = parts.index("**") if "**" in parts else len(parts)
    head, tail = parts[:end], parts[end:]
    exact = set(tail) <= {"**"} and all(is_literal(part) or _ANY_SEGMENT.fullmatch(part) for part in head)
    fixed = tuple(part if is_literal(part) else None for part in head)
    if tail:
        return AntPattern((PathShape(fixed, True),), exact)
    shapes = [PathShape((*fixed, "") if pattern.endswith("/") else fixed, False)]
    if head[-1:] == ["*"]:  # Ant lets a final * match nothing: /a/* matches /a/
        shapes.append(PathShape((*fixed[:-1], ""), False))
    return AntPattern(tuple(shapes), exact)


def _escaped(segment: str) -> str:
    """Percent-encode a literal segment. Zuul matched the decoded path, so a % in its pattern is a plain character."""
    return "".join(quote(char) if char in "%# " or not char.isprintable() else char for char in segment)

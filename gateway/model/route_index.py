"""Finds the routes that may share a request with a route, so that a large file is not compared pair by pair."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from gateway.http.choices import hosts_over
from gateway.http.routing import pattern
from gateway.http.shapes import Shape
from gateway.model.route import RouteConfig

G = TypeVar("G")
Which = Literal["any", "behind", "covering"]
"""Routes that may overlap one; that may also be no more specific; or that may have all its hosts and paths."""

_MAX_GROUPS = 8
_Wanted = dict[object, dict[object, list[int]]]
"""Routes' positions, by the fields that their conditions name and then by the values."""


@dataclass(slots=True)
class _Node:
    children: dict[bytes | None, "_Node"] = field(default_factory=dict)
    """Parameters are all under None."""
    exact: _Wanted = field(default_factory=dict)
    wildcards: _Wanted = field(default_factory=dict)

    def overlapping(self, path: list[bytes | None], is_open: bool, which: Which) -> Iterator[_Wanted]:
        """`is_open` says that the path ends in `**`."""
        yield self.wildcards
        if not path:
            yield self.exact
            for child in self.children.values() if is_open and which == "any" else ():
                yield from child.overlapping(path, True, which)
            return
        segment = path[0]
        for key in dict.fromkeys((segment, None)) if segment is not None or which != "any" else self.children:
            if key in self.children:
                # Past a parameter, a path may be the less specific one whatever follows.
                below = "any" if which == "behind" and key is None else which
                yield from self.children[key].overlapping(path[1:], is_open, below)


class RouteIndex:
    def __init__(self, routes: Iterable[RouteConfig]) -> None:
        self._routes = list(routes)
        self._on: dict[str | None, _Node] = defaultdict(_Node)
        self._within: dict[str | None, _Node] = defaultdict(_Node)
        """For a wildcard host, or none, the routes of the narrower hosts."""
        for position, route in enumerate(self._routes):
            path, (fields, values) = _path(route), _wanted(route)
            for node in (self._on[route.host], *(self._within[host] for host in _wider(route.host))):
                for segment in path:
                    node = node.children.get(segment) or node.children.setdefault(segment, _Node())
                ending = node.wildcards if pattern(route.path).wildcard else node.exact
                ending.setdefault(fields, {}).setdefault(values, []).append(position)

    def near(self, route: RouteConfig, which: Which = "any", *, any_match: bool = False) -> list[RouteConfig]:
        """Those with a host in common and maybe a path, in order. Unless `any_match`, none that wants other values."""
        trees = [self._on.get(host) for host in (route.host, *_wider(route.host))]
        trees += [] if which == "covering" else [self._within.get(route.host)]
        path, (own_fields, own_values) = _path(route), _wanted(route)
        positions: list[int] = []
        for tree in filter(None, trees):
            for ending in tree.overlapping(path, pattern(route.path).wildcard, which):
                for fields, by_values in ending.items():
                    if fields == own_fields and not any_match:
                        positions += by_values.get(own_values, ())
                    else:
                        positions += (position for each in by_values.values() for position in each)
        return [self._routes[position] for position in sorted(positions)]

    def behind(self, route: RouteConfig, *, any_match: bool = False) -> Iterator[tuple[RouteConfig, Shape, Shape]]:
        """Each route whose path overlaps this one's and is no more specific, with its shape and the overlap."""
        own = Shape.of(route.path)
        for other in self.near(route, "behind", any_match=any_match):
            if (overlap := (shape := Shape.of(other.path)).overlap(own)) and shape.rank <= own.rank:
                yield other, shape, overlap


class GuardIndex(Generic[G]):
    """Routes by their guards. Most files have only a few sets of them, and each of those is judged once."""

    def __init__(self, routes: Iterable[RouteConfig], guards_of: Callable[[RouteConfig], G]) -> None:
        groups: list[tuple[G, list[RouteConfig]]] = []
        others: list[RouteConfig] = []
        for route in routes:
            guards = guards_of(route)
            if (group := next((group for theirs, group in groups if theirs == guards), None)) is not None:
                group.append(route)
            elif len(groups) < _MAX_GROUPS:
                groups.append((guards, [route]))
            else:
                others.append(route)
        self._groups = [(guards, RouteIndex(group)) for guards, group in groups]
        self._others = RouteIndex(others)

    def that_may(self, matter: Callable[[G], object]) -> list[RouteIndex]:
        """Between them these have every route whose guards matter, and maybe others."""
        return [*(index for guards, index in self._groups if matter(guards)), self._others]


def _path(route: RouteConfig) -> list[bytes | None]:
    return [segment if isinstance(segment, bytes) else None for segment in pattern(route.path).segments]


def _wider(host: str | None) -> list[str | None]:
    return [each for each in hosts_over(host, len(host)) if each != host] if host else []


def _wanted(route: RouteConfig) -> tuple[object, object]:
    conditions = route.match and route.match.conditions()
    return (conditions.fields, conditions.values) if conditions else (None, None)

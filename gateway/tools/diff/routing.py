"""Which route each request took, and which it takes now. The real router is asked, wherever two routes overlap."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple, NoReturn
from urllib.parse import quote, urlencode

from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.routing import Param, Route, Router, lacks_to_override, pattern
from gateway.http.shapes import Shape
from gateway.model.route import RouteConfig
from gateway.model.route_index import GuardIndex, RouteIndex
from gateway.tools.diff.version import Version

USUAL_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_Routes = dict[object, RouteConfig]
_Guards = Mapping[str, object]


class Move(NamedTuple):
    """Requests that took one route and now take another. None stands for a 404 or a 405."""

    old: RouteConfig | None
    new: RouteConfig | None
    methods: set[str]


def identity(route: RouteConfig) -> object:
    return route.reach, route.allowed


def by_identity(version: Version) -> dict[object, RouteConfig]:
    """Of two equal routes, the first wins."""
    found: dict[object, RouteConfig] = {}
    for route in version.config.routes:
        found.setdefault(identity(route), route)
    return found


def lead_to_same(one: RouteConfig, other: RouteConfig) -> bool:
    """Whether two proxies can make the same call, where one of them rewrites the path."""
    if not (one.proxy and other.proxy and (one.proxy.new_path or other.proxy.new_path)):
        return False
    methods = (one.allowed or USUAL_METHODS) & (other.allowed or USUAL_METHODS)
    if one.proxy.upstream != other.proxy.upstream or not methods:
        return False
    ours, theirs = (
        re.sub(r"\{\{.*?\}\}", "{}", path).partition("?")[0].split("/")
        for path in (one.proxy.new_path or one.path, other.proxy.new_path or other.path)
    )
    for pair in zip(ours, theirs, strict=False):
        if "**" in pair:
            return True
        if pair[0] != pair[1] and "{" not in "".join(pair):
            return False
    return len(ours) == len(theirs)


def _never_called(request: Request) -> NoReturn:
    raise AssertionError("this router only matches")


class _Table:
    def __init__(self, version: Version) -> None:
        self._routes = version.config.routes
        self._router = Router(
            Route(
                str(at),
                pattern(route.path),
                route.allowed,
                route.host,
                _never_called,
                facts.guards,
                conditions=next(iter(facts.conditions), None),
            )
            for at, route in enumerate(self._routes)
            for facts in [version.plan.facts(route)]
        )

    def taking(self, request: Request) -> RouteConfig | None:
        try:
            return self._routes[int(self._router.match(request).name)]
        except ClientError:
            return None


def moves(old: Version, new: Version) -> list[Move]:
    before, after = by_identity(old), by_identity(new)
    pairs = [*_rearranged(before, after), *_reguarded(old, before, new, after)]
    if not pairs:
        return []
    tables = _Table(old), _Table(new)
    found: dict[tuple[int, int], Move] = {}
    for request in (each for pair in pairs for each in _requests(*pair)):
        was, now = (table.taking(request) for table in tables)
        if (was and identity(was)) != (now and identity(now)):
            found.setdefault((id(was), id(now)), Move(was, now, set())).methods.add(request.method)
    return list(found.values())


def _rearranged(before: _Routes, after: _Routes) -> Iterator[tuple[RouteConfig, RouteConfig]]:
    """Each route that is new, gone or in another place among those with its path, with each that it may overlap."""
    places = [_places(one, other) for one, other in ((before, after), (after, before))]
    routes = before | after
    index = RouteIndex(routes.values())
    for key, route in routes.items():
        if key not in places[0] or places[0][key] != places[1][key]:
            yield from ((route, other) for other in index.near(route))


def _places(routes: _Routes, others: _Routes) -> dict[object, int]:
    """For those that are in both. Among routes with one path, the order in the file can decide."""
    counts: dict[object, int] = defaultdict(int)
    places = {}
    for key in filter(others.__contains__, routes):
        counts[shape := pattern(routes[key].path).shape] += 1
        places[key] = counts[shape]
    return places


def _reguarded(
    old: Version, before: _Routes, new: Version, after: _Routes
) -> Iterator[tuple[RouteConfig, RouteConfig]]:
    """A route with conditions overrides another only if it is as well guarded. For these pairs, that has changed."""

    def guards(route: RouteConfig) -> list[_Guards]:
        """Any schema is as good as another."""
        both = old.plan.facts(before[identity(route)]).guards, new.plan.facts(route).guards
        return [{key: key == "request" or guard for key, guard in each.items()} for each in both]

    def has_changed(own: list[_Guards], required: list[_Guards]) -> bool:
        return len({bool(lacks_to_override(*pair)) for pair in zip(own, required, strict=True)}) > 1

    kept = [route for key, route in after.items() if key in before]
    plain = GuardIndex((route for route in kept if not route.match), guards)
    for route in (route for route in kept if route.match):
        matters = partial(has_changed, guards(route))
        for index in plain.that_may(matters):
            yield from ((route, other) for other in index.near(route) if matters(guards(other)))


def _requests(one: RouteConfig, other: RouteConfig) -> Iterator[Request]:
    """Requests that both could take."""
    if any(
        isinstance(ours, bytes) and isinstance(theirs, bytes) and ours != theirs
        for ours, theirs in zip(pattern(one.path).segments, pattern(other.path).segments, strict=False)
    ) or not (shape := Shape.of(one.path).overlap(Shape.of(other.path))):
        return
    path = "".join(f"/{quote(_sample(segment), safe='')}" for segment in shape.segments)
    paths = [path or "/", f"{path}/~any~", f"{path}{'/~any~' * 12}"] if shape.wildcard else [path]
    hosts = dict.fromkeys((each.host or "any.invalid").replace("*", "any").encode() for each in (one, other))
    matches = [each.match for each in (one, other) if each.match]
    headers = {name.lower().encode(): value.encode() for each in matches for name, value in each.headers.items()}
    query = urlencode({name: value for each in matches for name, value in each.query.items()}).encode()
    for method, target, host in product(sorted(one.allowed or USUAL_METHODS | (other.allowed or set())), paths, hosts):
        yield Request(method, target.encode(), query, [*headers.items()], None, Context(b""), host)


def _sample(segment: bytes | Param) -> bytes:
    if isinstance(segment, bytes):
        return segment
    return segment.before + (b"918273645" if segment.integer else b"~any~") + segment.after

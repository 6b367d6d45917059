"""Finds, among many routes with one path, the few that a request could take."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from gateway.http.conditions import Conditions
from gateway.http.messages import Request
from gateway.http.query import query_values

T = TypeVar("T")

_PORT = re.compile(r":\d*$")


def host_name(authority: bytes | None) -> str:
    return _PORT.sub("", (authority or b"").decode("latin-1").lower(), count=1).rstrip(".")


def hosts_over(name: str, longest: int) -> list[str | None]:
    """Each `host` of at most that length that serves the name: none, the name itself, and its wildcards."""
    found: list[str | None] = [None, name]
    at = max(0, len(name) - longest)
    while (at := name.find(".", at)) >= 0:
        if (wildcard := "*" + name[at:]) != name:
            found.append(wildcard)
        at += 1
    return found


class ByHost(Generic[T]):
    """A value for each `host`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[str | None, T] = {}
        self._longest = 0

    def of(self, host: str | None) -> T:
        if host not in self._values:
            self._values[host], self._longest = self._make(), max(self._longest, len(host or ""))
        return self._values[host]

    def serving(self, authority: bytes | None) -> list[T]:
        hosts = hosts_over(host_name(authority), self._longest) if self._longest else [None]
        return [self._values[host] for host in hosts if host in self._values]


class _Choice(Protocol):
    @property
    def host(self) -> str | None: ...
    @property
    def methods(self) -> frozenset[str] | None: ...
    @property
    def conditions(self) -> Conditions | None: ...


C = TypeVar("C", bound=_Choice)


class _ByValues:
    """The positions of routes whose conditions name the same fields."""

    def __init__(self, conditions: Conditions, first: int) -> None:
        self._conditions, self._first = conditions, first
        self._starting: dict[tuple[object, ...], list[int]] = {}

    def add(self, values: tuple[object, ...], position: int) -> None:
        for end in range(1, len(values) + 1):
            self._starting.setdefault(values[:end], []).append(position)

    def find(self, request: Request) -> Iterator[int]:
        """The first is always among them, since trying it notes the fields for Vary."""
        yield self._first
        known: tuple[object, ...] = ()
        for values in self._conditions.given_in(request):
            starts = [start for value in values if (start := (*known, value)) in self._starting]
            if len(values) > 1 or not starts:  # a route that wants one of several values refuses the request
                yield from (self._starting[start][0] for start in starts)
                return
            known = starts[0]
        yield from self._starting[known]


class _ByConditions:
    def __init__(self) -> None:
        self._plain: list[int] = []
        self._groups: dict[str | None, dict[object, _ByValues]] = {}
        """By a query parameter that they need. Those that read a header are under None, and always tried."""

    def add(self, conditions: Conditions | None, position: int) -> None:
        if conditions is None:
            self._plain.append(position)
            return
        headers, query = fields = conditions.fields
        groups = self._groups.setdefault(None if headers else query[0], {})
        if fields not in groups:
            groups[fields] = _ByValues(conditions, position)
        groups[fields].add(conditions.values, position)

    def find(self, request: Request) -> Iterator[int]:
        yield from self._plain
        for name in (None, *query_values(request.query)) if self._groups else ():
            for group in self._groups.get(name, {}).values():
                yield from group.find(request)


class Choices(Generic[C]):
    """Routes by host, method and conditions. What it finds must still be tried, and is in the order given."""

    def __init__(self, routes: Iterable[C]) -> None:
        self._routes = list(routes)
        self._hosts = ByHost[dict[str | None, _ByConditions]](dict)
        for position, route in enumerate(self._routes):
            methods = self._hosts.of(route.host)
            for method in route.methods or [None]:
                methods.setdefault(method, _ByConditions()).add(route.conditions, position)

    def find(self, request: Request, method: str | None) -> list[C]:
        """With no method, those of any."""
        positions: set[int] = set()
        for methods in self._hosts.serving(request.host):
            for each in (None, method) if method else methods:
                if each in methods:
                    positions.update(methods[each].find(request))
        return [self._routes[position] for position in sorted(positions)]

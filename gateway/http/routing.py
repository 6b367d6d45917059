"""Routes a request by method, host and path. The most specific path wins, regardless of its order in the file."""

import re
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from gateway.http.bodies import BODY_LIMIT, check_body_size
from gateway.http.charsets import client_text
from gateway.http.choices import Choices, host_name
from gateway.http.conditions import Conditions
from gateway.http.errors import ClientError
from gateway.http.messages import Handler, Request, Response
from gateway.http.paths import has_dot_segment, interpretations
from gateway.http.reasons import BAD_REQUEST, METHOD_NOT_ALLOWED, NO_ROUTE
from gateway.http.streams import Stream

_PARAM = re.compile(r"([^{}*]*)\{([A-Za-z_]\w*)(:int)?\}([^{}*]*)", re.ASCII)
_ESCAPE, _SEMICOLON, _BACKSLASH, _DOT = b"%;\\."  # as numbers, which are much quicker to look for than a pattern
_MAX_DIGITS = 100
_FEW = 4
"""So many routes, or parameters, in one place are quicker to try in turn than to look up."""


class Param(NamedTuple):
    """A parameter, with any literal text that shares its segment."""

    name: str
    integer: bool
    before: bytes = b""
    after: bytes = b""

    @property
    def text_length(self) -> int:
        return len(self.before) + len(self.after)

    @property
    def shape(self) -> "Param":
        return self._replace(name="")

    def value_in(self, segment: bytes) -> bytes:
        return segment[len(self.before) :].removesuffix(self.after)

    def matches(self, segment: bytes) -> bool:
        if self.before or self.after:
            if not (segment.startswith(self.before) and segment[len(self.before) :].endswith(self.after)):
                return False
            segment = self.value_in(segment)
        return segment.isdigit() and len(segment) <= _MAX_DIGITS if self.integer else segment != b""


class Pattern:
    """A route's path: literal segments, `{name}` or `{name:int}` with any text around it, and a final `**`."""

    def __init__(self, text: str) -> None:
        if not text.startswith("/"):
            raise ValueError("a path starts with /")
        parts = text[1:].split("/")
        self.text = text
        self.wildcard = parts[-1] == "**"
        self.segments = [_segment(part) for part in (parts[:-1] if self.wildcard else parts)]
        self.params = [(at, segment) for at, segment in enumerate(self.segments) if isinstance(segment, Param)]
        self.literals = len(self.segments) - len(self.params)
        self.text_around_params = sum(param.text_length for _, param in self.params)
        if len({param.name for _, param in self.params}) < len(self.params):
            raise ValueError("two parameters have the same name")
        if b"" in (self.segments if self.wildcard else self.segments[:-1]):
            raise ValueError("a path cannot have an empty segment")

    def is_narrower_than(self, other: "Pattern") -> bool:
        """Whether this pattern is more specific than `other`, where each matches an interpretation of the same path.

        An extra parameter counts only against a `**`, so that `/item/{x}` accepts an `x` with an escaped slash.
        """
        if self.literals == other.literals and self.text_around_params > other.text_around_params:
            return True
        if self.literals == other.literals and other.wildcard:
            return (len(self.params), not self.wildcard) > (len(other.params), False)
        return self.literals > other.literals

    @cached_property
    def shape(self) -> tuple[object, ...]:
        """A key that is equal for patterns that match the same paths."""
        return (*(part.shape if isinstance(part, Param) else part for part in self.segments), self.wildcard)


pattern = lru_cache(maxsize=8192)(Pattern)
"""Loading parses the same path several times, and a Pattern never changes."""


@lru_cache(maxsize=1024)
def _segment(text: str) -> bytes | Param:
    if param := _PARAM.fullmatch(text):
        return Param(param[2], bool(param[3]), _literal(param[1]), _literal(param[4]))
    if re.search(r"[{}*]", text):
        raise ValueError(f"{text!r} must be text with at most one {{name}} or {{name:int}} in it, or ** at the end")
    if text.startswith(":"):
        raise ValueError(f"a parameter is written {{{text[1:]}}}; a segment that starts with a colon is written %3A")
    if (literal := _literal(text)) in (b".", b".."):
        raise ValueError(f"{text!r} cannot be part of a path")
    return literal


def _literal(text: str) -> bytes:
    if re.search(r"[?#]", text):
        raise ValueError(f"{text!r} cannot be part of a path")
    return unquote_to_bytes(text)


def lacks(guards: Mapping[str, object], required: Mapping[str, object]) -> list[str]:
    """The required guards that are missing or different. Of a set, such as roles, more is enough."""

    def has(own: object, guard: object) -> bool:
        return own >= guard if isinstance(own, frozenset) and isinstance(guard, frozenset) else own == guard

    return [key for key, guard in required.items() if not has(guards.get(key), guard)]


def lacks_to_override(guards: Mapping[str, object], required: Mapping[str, object]) -> list[str]:
    """For a route with conditions. It may have a schema of its own, and may serve what is otherwise not found."""
    return [key for key in lacks(guards, required) if key != "respond" and (key != "request" or key not in guards)]


def serves(host: str | None, authority: bytes | None) -> bool:
    if host is None:
        return True
    name = host_name(authority)
    return name.endswith(host[1:]) if host.startswith("*.") else name == host


def host_rank(host: str | None) -> tuple[int, ...]:
    """Sort key: exact host, longer wildcard host, no host."""
    return not host, (host or "").startswith("*"), -len(host or "")


@dataclass(frozen=True)
class Route:
    name: str
    pattern: Pattern
    methods: frozenset[str] | None
    host: str | None
    handler: Handler
    guards: Mapping[str, object] = field(default_factory=dict)
    """By key, all that can refuse a client. A route with conditions needs those of the route that it overrides."""
    body_limit: int | None = None
    conditions: Conditions | None = None
    services: frozenset[str] = frozenset()
    """The services that it calls, where they are known."""

    def escapes(self, other: "Route") -> bool:
        """Whether a request that takes this route could avoid the other's guards."""
        is_elsewhere = self.services and other.services and self.services.isdisjoint(other.services)
        return not is_elsewhere and bool(lacks(self.guards, other.guards))

    @property
    def rank(self) -> tuple[int, ...]:
        """Sort key for routes with one path: by host; more conditions; methods."""
        return (*host_rank(self.host), -len(self.conditions or ()), self.methods is None)


@dataclass(slots=True)
class _Node:
    literals: dict[bytes, "_Node"] = field(default_factory=dict)
    params: dict[Param, "_Node"] = field(default_factory=dict)
    """By shape, the most specific first."""
    exact: list[Route] = field(default_factory=list)
    wildcards: list[Route] = field(default_factory=list)
    many_exact: Choices[Route] | None = None
    many_wildcards: Choices[Route] | None = None
    cuts: set[tuple[int, int]] | None = None
    """With many parameters, the lengths of the text before and after them."""
    forks: bool = False
    """Whether one path can match in several ways from here. Other nodes are passed without recursion."""
    only_param: tuple[Param, "_Node"] | None = None

    def child(self, segment: bytes | Param) -> "_Node":
        if isinstance(segment, Param):
            return self.params.setdefault(segment.shape, _Node())
        return self.literals.setdefault(segment, _Node())

    def index(self) -> None:
        """Call this once all routes are added."""
        self.params = {param: self.params[param] for param in sorted(self.params, key=_specificity, reverse=True)}
        if len(self.params) > _FEW:
            self.cuts = {(len(param.before), len(param.after)) for param in self.params}
        self.forks = len(self.params) + bool(self.literals) + bool(self.wildcards) > 1
        self.only_param = None if self.forks else next(iter(self.params.items()), None)
        self.many_exact = Choices(self.exact) if len(self.exact) > _FEW else None
        self.many_wildcards = Choices(self.wildcards) if len(self.wildcards) > _FEW else None
        for child in (*self.literals.values(), *self.params.values()):
            child.index()

    def collect(
        self, segments: list[bytes], at: int, request: Request, method: str | None, found: list[Route]
    ) -> list[Route]:
        """Add the routes whose path matches, the most specific first. Of many, only those that may take the request."""
        node = self
        for segment in segments[at:]:
            at += 1
            if node.forks:
                if segment in node.literals:
                    node.literals[segment].collect(segments, at, request, method, found)
                for param in node._around(segment, node.cuts) if node.cuts else node.params:
                    if param.matches(segment):
                        node.params[param].collect(segments, at, request, method, found)
                break
            if node.only_param is None:
                child = node.literals.get(segment)
            else:
                param, child = node.only_param
                child = child if param.matches(segment) else None
            if child is None:
                break
            node = child
        else:
            found += node.many_exact.find(request, method) if node.many_exact else node.exact
        if node.wildcards:
            found += node.many_wildcards.find(request, method) if node.many_wildcards else node.wildcards
        return found

    def _around(self, segment: bytes, cuts: set[tuple[int, int]]) -> list[Param]:
        shapes = {
            Param("", integer, segment[:before], segment[len(segment) - after :])
            for before, after in cuts
            for integer in (True, False)
        }
        return sorted(filter(self.params.__contains__, shapes), key=_specificity, reverse=True)


def _specificity(param: Param) -> tuple[int, bool, Param]:
    return param.text_length, param.integer, param


class Router:
    """A tree of path segments, so the cost of a match does not grow with the number of routes."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._root = _Node()
        self.routes = sorted(routes, key=lambda route: route.rank)
        for route in self.routes:
            node = self._root
            for segment in route.pattern.segments:
                node = node.child(segment)
            (node.wildcards if route.pattern.wildcard else node.exact).append(route)
        self._root.index()

    def dispatch(self, request: Request) -> Awaitable[Response]:
        """The handler of all routes."""
        if request.context.outcome.refusal is not None:
            raise request.context.outcome.refusal
        route = self.match(request)
        if isinstance(request.body, Stream):
            BODY_LIMIT.set(request.context, route.body_limit)
            check_body_size(request.body.length or 0, route.body_limit)
        return route.handler(request)

    def match(self, request: Request) -> Route:
        """Find the request's route, and put its parameters in the request's context."""
        path = request.path
        if path[:1] != b"/":
            raise ClientError(BAD_REQUEST, "The request's target is not a path.")
        raw = segments = path[1:].split(b"/")
        unusual = (
            _ESCAPE in path
            or _SEMICOLON in path
            or _BACKSLASH in path
            or path.find(b"//") >= 0
            or (_DOT in path and path.find(b"/.") >= 0)
        )
        if unusual:
            segments = [unquote_to_bytes(segment) for segment in raw]
        route = self._best_match(request, segments)
        if unusual:
            self._reject_ambiguous_path(request, route)
        if route is None:
            raise self._no_match_error(request, segments)
        context, matched = request.context, route.pattern
        context.route = route.name
        for at, param in matched.params:
            value = param.value_in(segments[at]) if matched.text_around_params else segments[at]
            context.params[param.name] = int(value) if param.integer else client_text(value)
        if matched.wildcard:
            context.tail = raw[len(matched.segments) :]
        return route

    def _best_match(self, request: Request, segments: list[bytes]) -> Route | None:
        conditional: tuple[Route, ...] = ()
        for route in self._root.collect(segments, 0, request, request.method, []):
            if (route.methods is None or request.method in route.methods) and (
                not route.host or serves(route.host, request.host)
            ):
                if route.conditions is None:
                    if conditional:  # anyone can send a header, so that must never lead past a guard
                        as_guarded = (each for each in conditional if not lacks_to_override(each.guards, route.guards))
                        return next(as_guarded, route)
                    return route
                if route.conditions.hold_for(request):
                    conditional += (route,)
        return conditional[0] if conditional else None

    def _reject_ambiguous_path(self, request: Request, route: Route | None) -> None:
        """Reject a path that an upstream may interpret as belonging to a more specific or a protected route."""
        if has_dot_segment(unquote_to_bytes(request.path)):
            raise ClientError(BAD_REQUEST, "The path has a dot segment.")
        for segments in interpretations(request.path) if route is not None else ():
            other = self._best_match(request, segments)
            if route and other and (other.pattern.is_narrower_than(route.pattern) or route.escapes(other)):
                raise ClientError(BAD_REQUEST, "The path can be read as two different routes.")

    def _no_match_error(self, request: Request, segments: list[bytes]) -> ClientError:
        routes = self._root.collect(segments, 0, request, None, [])
        routes = [route for route in routes if serves(route.host, request.host)]
        routes = [route for route in routes if route.conditions is None or route.conditions.hold_for(request)]
        if not routes:
            return ClientError(NO_ROUTE)
        allowed = sorted({method for route in routes for method in route.methods or ()})
        return ClientError(METHOD_NOT_ALLOWED, headers=[(b"allow", ", ".join(allowed).encode())])

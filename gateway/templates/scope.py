"""Builds the template scope from a request. Each name is computed only for routes that read it."""

from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any

from gateway.http.charsets import header_texts
from gateway.http.context import Slot
from gateway.http.cookies import cookie_texts
from gateway.http.messages import Request
from gateway.http.query import parse_query
from gateway.resilience import clock
from gateway.templates.functions.times import NOW, from_epoch
from gateway.templates.needs import Read

QUERY = Slot[dict[str, Any]](is_inherited=True)
"""On a route with a schema for it, the query's converted values and defaults."""
TIME = Slot[str](is_inherited=True)
"""What `now()` gives for this request."""


def _query(request: Request) -> dict[str, Any]:
    converted = QUERY.get(request.context)
    return parse_query(request.query) if converted is None else converted


def _headers(request: Request) -> dict[str, str]:
    return {"host": request.context.origin.authority.decode(), **header_texts(request.headers)}


def _now(request: Request) -> str:
    if (time := TIME.get(request.context)) is None:
        TIME.set(request.context, time := from_epoch.run(int(clock.now())))
    return time


SOURCES: dict[str, Callable[[Request], Any]] = {
    "path": attrgetter("context.params"),
    "query": _query,
    "headers": _headers,
    "cookies": lambda request: cookie_texts(request.headers),
    "claims": attrgetter("context.caller.claims"),
    NOW: _now,
}


def full_scope(request: Request) -> dict[str, Any]:
    return {name: source(request) for name, source in SOURCES.items()}


def reads_name(reads: Iterable[Read], name: str) -> bool:
    return any(read[:1] == (name,) or (not read and name != NOW) for read in reads)


def reads_content(reads: Collection[Read]) -> bool:
    return reads_name(reads, "body") or reads_name(reads, "files")


def as_headers(reads: Iterable[Read]) -> set[Read]:
    """To read a cookie is to read the Cookie header, for all that keeps callers and their credentials apart."""
    return {("headers", "cookie") if read[:1] == ("cookies",) else read for read in reads}


def scope_builder(reads: Iterable[Read]) -> Callable[[Request], dict[str, Any]]:
    reads = list(reads)
    sources = [(name, source) for name, source in SOURCES.items() if reads_name(reads, name)]

    def make(request: Request) -> dict[str, Any]:
        scope = {}
        for name, source in sources:
            scope[name] = source(request)
        return scope

    return make

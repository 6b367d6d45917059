"""Builds the template scope from a request. Each name is computed only for routes that read it."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any
from urllib.parse import parse_qs

from gateway.http.charsets import client_text
from gateway.http.context import Slot
from gateway.http.messages import Request
from gateway.templates.expression import Read

QUERY = Slot[dict[str, Any]](is_inherited=True)
"""On a route with a schema for it, the query's converted values and defaults."""


def parse_query(query: bytes) -> dict[str, Any]:
    """A repeated parameter becomes a list."""
    parsed = parse_qs(client_text(query), keep_blank_values=True, errors="surrogateescape")
    return {name: values[0] if len(values) == 1 else values for name, values in parsed.items()}


def _query(request: Request) -> dict[str, Any]:
    converted = QUERY.get(request.context)
    return parse_query(request.query) if converted is None else converted


def _headers(request: Request) -> dict[str, str]:
    fields = {"host": request.context.origin.authority.decode()}
    for raw_name, raw_value in request.headers:
        name, value = raw_name.decode("latin-1"), client_text(raw_value)
        fields[name] = f"{fields[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in fields else value
    return fields


SOURCES: dict[str, Callable[[Request], Any]] = {
    "path": attrgetter("context.params"),
    "query": _query,
    "headers": _headers,
    "claims": attrgetter("context.caller.claims"),
}


def full_scope(request: Request) -> dict[str, Any]:
    return {name: source(request) for name, source in SOURCES.items()}


def reads_name(reads: Iterable[Read], name: str) -> bool:
    return any(read[:1] in ((), (name,)) for read in reads)


def scope_builder(reads: Iterable[Read]) -> Callable[[Request], dict[str, Any]]:
    reads = list(reads)
    sources = [(name, source) for name, source in SOURCES.items() if reads_name(reads, name)]

    def make(request: Request) -> dict[str, Any]:
        scope = {}
        for name, source in sources:
            scope[name] = source(request)
        return scope

    return make

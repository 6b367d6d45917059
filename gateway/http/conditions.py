"""A route's `match`: the headers and query parameters that a request must have."""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property

from gateway.http.charsets import wire_bytes
from gateway.http.errors import ClientError
from gateway.http.messages import Request, spellings
from gateway.http.paths import field_name, fold
from gateway.http.query import parameters, query_values
from gateway.http.reasons import BAD_REQUEST

Pair = tuple[bool, bytes, bytes]
"""Whether it is a header, and its name and value as a lenient server reads them."""


class Conditions:
    def __init__(self, headers: Mapping[str, str], query: Mapping[str, str]) -> None:
        self._headers = [(name, spellings(name.lower().encode()), value.encode()) for name, value in headers.items()]
        self._query = query
        self._names = tuple(name.lower().encode() for name in headers)
        self.fields = self._names, tuple(query)
        self.values: tuple[object, ...] = (*(wanted for _, _, wanted in self._headers), *query.values())

    def __len__(self) -> int:
        return len(self._headers) + len(self._query)

    def hold_for(self, request: Request) -> bool:
        """Also notes the headers for Vary, since the response depends on them whichever route gives it."""
        for field in self._names:
            request.context.add_header(b"vary", field)
        for name, twins, wanted in self._headers:
            if not _has(name, [value for field, value in request.headers if field in twins], wanted):
                return False
        given = query_values(request.query) if self._query else {}
        return all(_has(name, given.get(name, []), wanted) for name, wanted in self._query.items())

    def given_in(self, request: Request) -> Iterator[set[object]]:
        """The request's values for each of the fields."""
        for _, twins, _ in self._headers:
            yield {value for field, value in request.headers if field in twins}
        given = query_values(request.query) if self._query else {}
        yield from ({*given.get(name, ())} for name in self._query)

    @cached_property
    def lenient(self) -> frozenset[Pair]:
        """They may hold for an upstream if these are all among the request's `lenient_pairs`."""
        headers = ((True, field_name(name.lower().encode()), fold(wanted)) for name, _, wanted in self._headers)
        query = ((False, _parameter(name.encode()), fold(wanted.encode())) for name, wanted in self._query.items())
        return frozenset((*headers, *query))


def lenient_pairs(request: Request, fields: Container[tuple[bool, bytes]]) -> set[Pair]:
    """These fields for a server that ignores case and padding, or takes one member of a list."""
    given = [(True, field_name(field), value) for field, value in request.headers]
    for key, text, _ in parameters(request.query.replace(b";", b"&")):
        given.append((False, _parameter(wire_bytes(key)), wire_bytes(text)))
    return {
        (is_header, name, fold(member))
        for is_header, name, value in given
        if (is_header, name) in fields
        for member in (value, *value.split(b","))
    }


def _parameter(name: bytes) -> bytes:
    return fold(name).partition(b"[")[0]


def _has(name: str, values: list[bytes] | list[str], wanted: object) -> bool:
    if wanted in values and len(set(values)) > 1:  # an upstream may read another value than the one routed by
        raise ClientError(BAD_REQUEST, f"{name} is given more than once.")
    return wanted in values

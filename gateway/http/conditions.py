"""A route's `match`: the headers and query parameters that a request must have."""

from collections.abc import Mapping

from gateway.http.charsets import wire_bytes
from gateway.http.errors import ClientError
from gateway.http.messages import Request, spellings
from gateway.http.paths import field_name, fold
from gateway.http.query import parameters, query_values
from gateway.http.reasons import BAD_REQUEST


class Conditions:
    def __init__(self, headers: Mapping[str, str], query: Mapping[str, str]) -> None:
        self._headers = [(name, spellings(name.lower().encode()), value.encode()) for name, value in headers.items()]
        self._query = query
        self._names = tuple(name.lower().encode() for name in headers)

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

    def may_hold_for(self, request: Request) -> bool:
        """Whether they hold for a server that ignores case and padding, or takes one member of a list."""
        for name, _, wanted in self._headers:
            folded = field_name(name.lower().encode())
            if not _may_have([value for field, value in request.headers if field_name(field) == folded], wanted):
                return False
        pairs = parameters(request.query.replace(b";", b"&")) if self._query else ()
        given = [(fold(wire_bytes(key)).partition(b"[")[0], wire_bytes(value)) for key, value, _ in pairs]
        return all(
            _may_have([value for key, value in given if key == folded], wanted.encode())
            for name, wanted in self._query.items()
            for folded in [fold(name.encode()).partition(b"[")[0]]
        )


def _may_have(values: list[bytes], wanted: bytes) -> bool:
    return fold(wanted) in {fold(member) for value in values for member in (value, *value.split(b","))}


def _has(name: str, values: list[bytes] | list[str], wanted: object) -> bool:
    if wanted in values and len(set(values)) > 1:  # an upstream may read another value than the one routed by
        raise ClientError(BAD_REQUEST, f"{name} is given more than once.")
    return wanted in values

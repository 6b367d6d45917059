"""What of its caller a composition depends on. Callers who agree in that share its entry in the route's cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.http.messages import Request, header
from gateway.templates.needs import Read
from gateway.values import encode


@dataclass(frozen=True, slots=True)
class Inputs:
    headers: frozenset[bytes]
    """Those that its steps send or its templates read."""
    fields: Sequence[Read]
    """The cookies and claims that its templates read."""
    scope_of: Callable[[Request], dict[str, Any]]

    def values(self, request: Request) -> list[bytes]:
        scope = self.scope_of(request)
        return [encode(_found(scope, read)) for read in self.fields]

    def is_authorized(self, request: Request) -> bool:
        """Whether the response is made for one account, so that only its headers can invite a cache to keep it."""
        if b"authorization" in self.headers and header(request.headers, b"authorization") is not None:
            return True
        return request.claims is not None and not {("claims",), ("claims", "sub")}.isdisjoint(self.fields)


def _found(value: Any, read: Read) -> list[Any]:
    """Where the path ends early counts too: a template can tell no claims from claims that lack a field."""
    for depth, name in enumerate(read):
        if not isinstance(value, dict):
            return [depth, value]
        value = value.get(name)
    return [len(read), value]

"""The path as an upstream sees it."""

from typing import NamedTuple

from gateway.http.messages import Request
from gateway.templates.expression import Scope
from gateway.templates.url import merge_query, path_template


class Prefixes(NamedTuple):
    """The prefix that was taken off a path, and the one put in its place."""

    old: bytes = b""
    new: bytes = b""
    stripped: bytes = b""
    """What gives the old path when put in front of the new one, if anything does."""


UNCHANGED = Prefixes()


class Rewrite:
    """A new path. A final `/**` in it stands for what the route's own `**` matched."""

    def __init__(self, path: str) -> None:
        self._wildcard = path.endswith("/**")
        if self._wildcard and "?" in path:
            raise ValueError("a path that ends in /** cannot have a query")
        self._url = path_template(path.removesuffix("**") if self._wildcard else path)
        self.reads = self._url.reads

    def apply(self, request: Request, scope: Scope) -> Prefixes:
        """Change the request's path and query."""
        path, query = self._url.render(scope)
        request.query = merge_query(query, request.query)
        if not self._wildcard:
            request.path = path
            return UNCHANGED
        rest = request.context.rest
        old, new = request.path.removesuffix(rest), path.removesuffix(b"/")
        request.path, request.at_base = new + rest or b"/", not (new or rest)
        return Prefixes(old, new, old.removesuffix(new) if old.endswith(new) else b"")

"""A route's cache: which requests use it, what their key is, and when entries are invalidated."""

from collections.abc import Callable
from dataclasses import dataclass

from gateway.features.cache.lookup import Cache, ResponseLookup
from gateway.http.errors import FAILURES
from gateway.http.freshness import Directives, directives
from gateway.http.messages import SAFE, Request, Response, digest

_NOT_FOR_A_CACHE = frozenset({b"range", b"if-match", b"if-unmodified-since"})
_STATUSES = {"hit": b"hit", "revalidated": b"fwd=stale; fwd-status=304"}


class Generations:
    """A write to a URL raises its generation, which is part of every key for it.

    URLs share a fixed number of counters, and a collision costs only a miss.
    """

    def __init__(self) -> None:
        self._counters = [0] * 4096

    def of(self, target: bytes) -> int:
        return self._counters[hash(target) % len(self._counters)]

    def invalidate(self, target: bytes) -> None:
        self._counters[hash(target) % len(self._counters)] += 1


@dataclass(frozen=True, slots=True)
class RouteCache(Cache):
    generations: Generations
    version: int
    """Changes with the route's configuration."""
    count: Callable[[str], None]
    sides: Callable[[Request], object] | None
    """The caller's sides of the splits that have `sticky`."""

    async def respond(self, request: Request) -> Response:
        if request.method not in SAFE:
            return await self._write(request)
        asked, context = directives(request.headers), request.context
        if _bypasses(request, asked):
            return self._marked(await self.inner(request), "bypass")
        who = (self.rules.identity(request), context.caller.claims, self.sides and self.sides(request))
        key = digest(self.version, self.generations.of(request.target), context.origin, request.target, who)
        lookup = ResponseLookup(self, request, key, asked)
        try:
            response = await lookup.run()
        except FAILURES:
            self.count(lookup.result)
            raise
        return self._marked(response, lookup.result)

    async def _write(self, request: Request) -> Response:
        """RFC 9111, section 4.4. A write that failed may have been carried out too."""
        try:
            response = await self.inner(request)
        finally:
            self.generations.invalidate(request.target)
        origin = request.context.origin
        for name, url in response.headers:
            if name in (b"location", b"content-location"):
                self.generations.invalidate(url.removeprefix(b"%b://%b" % origin[:2]).removeprefix(origin.prefix))
        return response

    def _marked(self, response: Response, result: str) -> Response:
        self.count(result)
        status = _STATUSES.get(result) or b"fwd=" + result.encode()
        response.headers = [*response.headers, (b"cache-status", b"gateway; " + status)]  # RFC 9211
        return response


def _bypasses(request: Request, asked: Directives) -> bool:
    plain = request.method in ("GET", "HEAD") and not request.body and not request.websocket
    return not plain or b"no-store" in asked or any(name in _NOT_FOR_A_CACHE for name, _ in request.headers)

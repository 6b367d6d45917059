"""Which responses may be stored, for how long, and for whom (RFC 9111, section 3)."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus
from operator import itemgetter

from gateway.core.inputs import Inputs
from gateway.features.cache.validation import has_validator
from gateway.http.freshness import Directives, directives, initial_age, max_age, seconds, stated_age, time_to_expiry
from gateway.http.messages import Request, Response, header, tokens
from gateway.http.reuse import FREELY, REUSE

_CACHEABLE_BY_DEFAULT = frozenset({200, 203, 204, 300, 301, 308, 404, 405, 410, 414})  # RFC 9110, section 15.1
_NEVER_STORED = frozenset({206, 304, 408, 412, 416, 428, 429, 431, 511})
"""These are about one request, and not about the resource. RFC 6585 forbids storing the last four."""
_UNDERSTOOD = frozenset(HTTPStatus)
_FORBID_STALE = frozenset({b"must-revalidate", b"proxy-revalidate", b"s-maxage", b"no-cache"})  # section 4.2.4
_name = itemgetter(0)


@dataclass(frozen=True, slots=True)
class Terms:
    """How long a stored response may be used. Each time is an age, in seconds."""

    age: float
    fresh_for: float
    stale_for: float
    """In place of an error (RFC 5861, section 4)."""
    refresh_for: float
    """While it is refreshed in the background (section 3)."""
    vary: tuple[bytes, ...]


@dataclass(frozen=True)
class Rules:
    ttl: float | None
    """The lifetime of a response that states none, and the limit on any. Without it, only the upstream decides."""
    stale_if_error: float
    per_user: bool
    ignored: Collection[bytes]
    inputs: Inputs | None = None
    """All that a response depends on, if that is known."""

    def identity(self, request: Request) -> object:
        """What the key holds of the caller."""
        headers = [pair for pair in request.headers if pair[0] not in self.ignored]
        if (inputs := self.inputs) is None:
            return sorted(headers, key=_name), request.context.caller.claims
        return sorted([pair for pair in headers if pair[0] in inputs.headers], key=_name), inputs.values(request)

    def terms(self, request: Request, response: Response, delay: float) -> Terms | None:
        """None for a response that may not be stored, or would be of no use. It took `delay` seconds to arrive."""
        headers = response.headers
        said = directives(headers)
        # Directives for CDNs (RFC 9213) can only restrict this cache: an upstream expects to be able to purge a CDN.
        for_cdns = directives(headers, b"surrogate-control") | directives(headers, b"cdn-cache-control")
        said |= {name: b"" for name in (b"no-store", b"no-cache", b"private") if name in for_cdns}
        lifetime, age = max_age(said), initial_age(headers, delay)
        if lifetime is None:
            lifetime = time_to_expiry(headers)
            age = age if self.ttl is None else stated_age(headers)  # `ttl` does not depend on the upstream's clock
        if not self._may_store(request, response, said, states_lifetime=lifetime is not None):
            return None
        parts = REUSE.get(request.context) or FREELY
        limit = min(age + parts.fresh_for, math.inf if self.ttl is None else age - stated_age(headers) + self.ttl)
        lifetimes = (lifetime if lifetime is not None else self.ttl or 0, max_age(for_cdns), limit)
        fresh_for = 0 if b"no-cache" in said else min(each for each in lifetimes if each is not None)
        stale_for = refresh_for = fresh_for
        forbids_stale = not _FORBID_STALE.isdisjoint(said.keys() | parts.restrictions)
        if not forbids_stale and (lifetime is not None or self.ttl is not None):
            stale_for += seconds(said[b"stale-if-error"]) if b"stale-if-error" in said else self.stale_if_error
            refresh_for = min(fresh_for + seconds(said.get(b"stale-while-revalidate")), limit)
        if age >= max(stale_for, refresh_for) and not has_validator(headers):
            return None
        # A part may vary by a header that its step never passes on.
        vary = [name for name in tokens(header(headers, b"vary")) if not self.inputs or name in self.inputs.headers]
        return Terms(age, fresh_for, stale_for, refresh_for, tuple(vary))

    def _may_store(self, request: Request, response: Response, said: Directives, states_lifetime: bool) -> bool:
        status, named = response.status, dict(response.headers)
        takes_any_status = self.ttl is None and (states_lifetime or b"public" in said)
        return not (
            (status in _NEVER_STORED or not (takes_any_status or status in _CACHEABLE_BY_DEFAULT))
            or (b"must-understand" in said and status not in _UNDERSTOOD)
            or request.context.outcome.degraded
            or b"no-store" in said
            or named.keys() & {b"set-cookie", b"gateway-degraded"}
            or named.get(b"content-type", b"").startswith(b"text/event-stream")
            or b"*" in tokens(header(response.headers, b"vary"))
            or not self._is_shareable(request, said)
        )

    def _is_shareable(self, request: Request, said: Directives) -> bool:
        authorized = request.context.caller.claims is not None or header(request.headers, b"authorization") is not None
        if self.per_user and (authorized or header(request.headers, b"cookie") is not None):
            return True
        if self.inputs is not None:
            authorized = self.inputs.is_authorized(request)
        invited = said.keys() & {b"public", b"s-maxage", b"must-revalidate"}  # section 3.5
        return b"private" not in said and (not authorized or bool(invited))

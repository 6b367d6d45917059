"""Takes from a client's request what only the gateway may send, or read.

An upstream that believes X-User from one route believes it from all of them. And a client sends its key or token to
every route, whether or not that route checks it.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.changes import WITHHELD
from gateway.core.layer import Node
from gateway.features.auth.changes import withhold_changes
from gateway.features.auth.config import ApiKeysConfig
from gateway.features.credentials.layer import has_credentials
from gateway.http.cookies import without_cookies
from gateway.http.messages import Handler, Request, Response
from gateway.http.paths import field_name
from gateway.http.query import parameters
from gateway.model.destinations import Destinations
from gateway.model.plan import Place, Plan, RouteLayer
from gateway.model.route import RouteConfig
from gateway.templates.needs import Read
from gateway.templates.scope import as_headers, reads_name
from gateway.templates.template import HeaderTemplates

_NO_IDENTITY = re.compile(
    rb"(accept|content|if)(-.*)?|x-forwarded-(for|host|port|proto|prefix)|x-(request|correlation)-id"
    rb"|idempotency-key|user-agent|cache-control|range|prefer|origin|referer|trace(parent|state)|baggage"
)
_IDENTITY = re.compile(rb"user|role|admin|auth|tenant|account|scope|group|permission|internal|trust|verified|caller")
_OTHER_PATH = frozenset({b"x-original-url", b"x-rewrite-url"})  # IIS and Symfony route by these


class Withheld(NamedTuple):
    headers: frozenset[bytes]
    parameters: frozenset[str]
    """Those that may carry a token."""
    keys: list[ApiKeysConfig]
    """Those that come in Authorization, which also carries credentials that are meant for an upstream."""
    cookies: frozenset[bytes]
    """Those that may carry a token. An upstream that knows the callers still gets them, as a login service must."""


class Sensitive:
    """What a configuration keeps from its upstreams."""

    def __init__(self, plan: Plan) -> None:
        self._config = config = plan.config
        self._destinations = plan.once(Destinations)
        self._identities: dict[str, set[bytes]] = defaultdict(set)
        auths = [route.auth for route in config.routes if route.auth]
        keys = {(auth.api_keys.file, _name(auth.api_keys.header)): auth.api_keys for auth in auths if auth.api_keys}
        self._key_headers = {name for _, name in keys} - {b"authorization"}
        self._keys = [each for (_, name), each in keys.items() if name == b"authorization"]
        self._parameters = frozenset(auth.query for auth in auths if auth.query)
        self._cookies = frozenset(auth.cookie.encode() for auth in auths if auth.cookie)
        for route in config.routes:
            for services, headers in self._set_by(route):
                for service in services:
                    self._identities[service].update(_identities(route, headers))

    def _set_by(self, route: RouteConfig) -> Iterator[tuple[frozenset[str], Mapping[str, str | None]]]:
        if route.proxy and route.proxy.request_headers:
            yield self._destinations.services(route), route.proxy.request_headers.set
        for step in (route.compose or {}).values():
            for headers in filter(None, (step.headers, step.undo.headers if step.undo else None)):
                yield self._destinations.behind(step.upstream, step.secondary), headers

    def withheld_on(self, route: RouteConfig) -> Withheld:
        services = self._identities.keys() if route.uses_python else self._destinations.services(route)
        names = self._key_headers.union(*(self._identities.get(service, ()) for service in services))
        checks_token = route.auth is not None and (route.auth.takes_tokens or route.auth.login)
        if checks_token:
            names.discard(b"authorization")
        if route.proxy is None:
            names &= set(map(_name, route.forward_headers))
        else:
            names |= _OTHER_PATH if self._destinations.protections(route) else set()
            # A header that the route sets is replaced anyway, and its template may read the client's.
            names -= set(map(_name, route.proxy.request_headers.set if route.proxy.request_headers else ()))
        is_exposed = self._cookies and any(map(self._hides_callers, filter(None, self._sent_cookies(route))))
        return Withheld(frozenset(names), self._parameters, self._keys, self._cookies if is_exposed else frozenset())

    def _sent_cookies(self, route: RouteConfig) -> Iterator[str | None]:
        """The upstreams to which the route may send the client's cookies."""
        forwards = route.proxy is not None or b"cookie" in map(_name, route.forward_headers)
        if forwards:
            yield route.proxy.upstream if route.proxy else None
            yield route.fallback.upstream if route.fallback else None
            yield from self._config.upstreams if route.uses_python and not route.proxy else ()
        for step in (route.compose or {}).values():
            if forwards or any(map(_reads_cookies, step.reads.values())):
                yield from (step.upstream, step.secondary)

    def _hides_callers(self, name: str) -> bool:
        upstreams = self._config.upstreams
        reached = [upstreams[each] for each in (name, *(upstreams[name].split or ()))]
        reached += [upstreams[each.mirror.upstream] for each in reached if each.mirror]
        return any(map(has_credentials, reached))


def _reads_cookies(reads: Iterable[Read]) -> bool:
    return any(read[:2] in (("headers",), ("headers", "cookie")) for read in as_headers(reads))


def _name(name: str) -> bytes:
    return field_name(name.lower().encode())


def _identities(route: RouteConfig, headers: Mapping[str, str | None]) -> Iterator[bytes]:
    """Those from a claim; and behind a guard, those that are worked out, or whose name says who is asking."""
    steps = (route.compose or {}).values()
    is_guarded = bool(route.auth or route.require or route.policies or any(step.require for step in steps))
    for written, value in headers.items():
        name, reads = _name(written), HeaderTemplates({written: value}).reads
        if value is None or _NO_IDENTITY.fullmatch(name):
            continue
        is_credential = name in (b"authorization", b"cookie")  # which the upstream verifies for itself
        is_passed_on = reads == {("headers", written.lower())}
        if reads_name(reads, "claims") or (
            is_guarded and not is_credential and not is_passed_on and (reads or _IDENTITY.search(name))
        ):
            yield name


class WithholdLayer(RouteLayer[Withheld]):
    key = "withhold"
    changes = staticmethod(withhold_changes)

    @classmethod
    def read(cls, place: Place) -> Withheld | None:
        if place.section.respond:
            return None
        withheld = place.plan.once(Sensitive).withheld_on(place.section)
        return withheld if any(withheld) else None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        names, in_query, keys, cookies = self.settings

        def withholding(request: Request) -> Awaitable[Response]:
            headers = [pair for pair in request.headers if field_name(pair[0]) not in names]
            if keys:
                headers = [pair for pair in headers if pair[0] != b"authorization" or not _is_key(pair[1], keys)]
            if cookies:
                headers = without_cookies(headers, cookies)
            query = _without_tokens(request.query, in_query) if in_query and request.query else request.query
            if headers == request.headers and len(query) == len(request.query):
                return inner(request)
            return inner(replace(request, headers=headers, query=query))

        return withholding

    def compared(self) -> dict[str, object]:
        names, in_query, keys, cookies = self.settings
        tokens = {f"parameter {name}" for name in in_query} | {f"cookie {name.decode()}" for name in cookies}
        return {
            WITHHELD: frozenset(map(bytes.decode, names - _OTHER_PATH)) or None,
            "withheld_tokens": frozenset(tokens | ({"API key"} if keys else set())) or None,
        }

    def describe(self, parent: Node, request: Request) -> Request:
        names, in_query, _, cookies = self.settings
        listed = {"headers": names - _OTHER_PATH, "query": set(map(str.encode, in_query)), "cookies": cookies}
        if shown := {key: sorted(map(bytes.decode, each)) for key, each in listed.items() if each}:
            parent.add(self.key, shown)
        return replace(request, query=_without_tokens(request.query, in_query))


def _is_key(value: bytes, keys: list[ApiKeysConfig]) -> bool:
    key = value[7:].strip() if value[:7].lower() == b"bearer " else value
    return any(each.keys.claims_of(key) is not None for each in keys)


def _without_tokens(query: bytes, names: frozenset[str]) -> bytes:
    """A value that is no JWT is the upstream's own, as in /reset?token=1234."""
    return b"&".join([sent for name, value, sent in parameters(query) if name not in names or value.count(".") < 2])

"""Whose word a route takes for who is calling."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

from gateway.core.changes import Change, first_listed, listed
from gateway.http.caller import Claims
from gateway.model.route import RouteConfig
from gateway.tools.diff.version import Version
from gateway.tools.diff.written import VARIABLES

_ANY_ISSUER = "any"
_KEYS = ("secret", "public_key", "jwks_url", "ca")
_KEY_FILE = "API keys"


class Trusted(NamedTuple):
    what: str
    key: object = None
    issuer: str = _ANY_ISSUER


def trusted(version: Version, route: RouteConfig) -> Iterator[Trusted]:
    settings = version.route(route, {})
    auth: dict[str, Any] = settings.get("auth") or {}
    if auth.get("login"):
        yield Trusted("logins")
    if auth.get("api_keys"):
        yield Trusted(_KEY_FILE, auth["api_keys"]["file"].meaning)
    issuers = auth.get("issuers") or [auth]
    for each in issuers.values() if isinstance(issuers, dict) else issuers:
        if any(key := tuple(map(each.get, _KEYS))):
            yield from (
                Trusted("a signing key or an issuer", key, name) for name in each.get("issuer") or [_ANY_ISSUER]
            )
    for top, key, name in settings[VARIABLES] or ():  # two variables may have one value here, and not in production
        if top == "auth" and key in (*_KEYS, "issuer", "file"):
            yield Trusted(f"${{{name}}}")


class Trust:
    """All that the routes of a version trust."""

    def __init__(self, version: Version, routes: Iterable[RouteConfig]) -> None:
        self._known = {each for route in routes for each in trusted(version, route)}
        self._new_keys = cache(self._find_new_keys)  # many routes name one file

    def changes(self, version: Version, route: RouteConfig) -> Iterator[Change]:
        """For a new route of another version."""
        names: set[str] = set()
        for each in trusted(version, route):
            if self._known.isdisjoint({each, each._replace(issuer=_ANY_ISSUER)}):
                names.update(self._new_keys(each.key) if isinstance(each.key, Mapping) else [each.what])
        if names:
            yield Change("security", "guard_changed", f"is new, and trusts {listed(names)}, which no route did")

    def _find_new_keys(self, keys: Mapping[bytes, Claims]) -> list[str]:
        whose = {str(claims["sub"]) for hashed, claims in keys.items() if claims not in self._keys.get(hashed, ())}
        return [f"an API key of {first_listed(whose)}"] if whose else []

    @cached_property
    def _keys(self) -> dict[bytes, list[Claims]]:
        found: dict[bytes, list[Claims]] = {}
        for each in self._known:
            for hashed, claims in each.key.items() if isinstance(each.key, Mapping) else ():
                found.setdefault(hashed, []).append(claims)
        return found

"""Whose word a route takes for who is calling."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from gateway.core.changes import Change, listed
from gateway.model.route import RouteConfig
from gateway.tools.diff.version import Version
from gateway.tools.diff.written import VARIABLES

_ANY_ISSUER = "any"
_KEYS = ("secret", "public_key", "jwks_url", "ca")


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
        for hashed, claims in auth["api_keys"]["file"].meaning.items():
            yield Trusted(f"an API key of {claims['sub']}", (hashed, repr(sorted(claims.items()))))
    issuers = auth.get("issuers") or [auth]
    for each in issuers.values() if isinstance(issuers, dict) else issuers:
        if any(key := tuple(map(each.get, _KEYS))):
            yield from (
                Trusted("a signing key or an issuer", key, name) for name in each.get("issuer") or [_ANY_ISSUER]
            )
    for top, key, name in settings[VARIABLES] or ():  # two variables may have one value here, and not in production
        if top == "auth" and key in (*_KEYS, "issuer", "file"):
            yield Trusted(f"${{{name}}}")


def new_trust(before: Set[Trusted], version: Version, route: RouteConfig) -> Iterator[Change]:
    added = (each for each in trusted(version, route) if before.isdisjoint({each, each._replace(issuer=_ANY_ISSUER)}))
    if names := {each.what for each in added}:
        yield Change("security", "guard_changed", f"is new, and trusts {listed(names)}, which no route did")

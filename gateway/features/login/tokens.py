"""Checks the provider's ID tokens and logout tokens."""

from typing import get_args

import jwt

from gateway.features.auth.access import Access
from gateway.features.auth.config import Algorithm
from gateway.features.auth.credentials import KEYS_UNAVAILABLE
from gateway.features.auth.tokens import Issuer, verify
from gateway.features.login.provider import Provider
from gateway.http.caller import Claims
from gateway.http.errors import ClientError
from gateway.templates.expression import Expression

LOGOUT_EVENT = "http://schemas.openid.net/event/backchannel-logout"
_PUBLIC_KEY_ALGORITHMS = frozenset(name for name in get_args(Algorithm) if not name.startswith("HS"))
_ONLY_FOR_CHECKS = frozenset({"nonce", "at_hash", "c_hash", "s_hash"})
_ANYONE = Access((), Expression("roles"), ())


class BadToken(Exception):
    """Its message is a sentence that holds nothing of the token."""


async def require_keys(provider: Provider) -> None:
    """Before a code or a refresh token is spent on an ID token that could not be checked. Raises OSError."""
    try:
        await (await provider.keys())(None, False)
    except ClientError:
        provider.health.failed()
        raise OSError("its keys cannot be read") from None


async def id_claims(provider: Provider, token: str | None, nonce: str, *, is_refreshed: bool = False) -> Claims:
    """OpenID Connect Core 1.0, sections 3.1.3.7 and 12.2. Raises BadToken or OSError."""
    if not token:
        raise BadToken("The provider gave no ID token.")
    claims, client = await _verified(provider, token), provider.config.client_id
    if not _is_text(claims.get("sub")):
        raise BadToken("The token names no user.")
    is_shared = isinstance(claims["aud"], list) and len(claims["aud"]) > 1
    if claims.get("azp", None if is_shared else client) != client:
        raise BadToken("The token was issued to another client.")
    if claims.get("nonce", nonce if is_refreshed else None) != nonce:
        raise BadToken("The token is for another login.")
    return {name: value for name, value in claims.items() if name not in _ONLY_FOR_CHECKS}


async def logout_claims(provider: Provider, token: str) -> Claims:
    """OpenID Connect Back-Channel Logout 1.0, section 2.6. Raises BadToken or OSError."""
    claims = await _verified(provider, token)
    kind = str(jwt.get_unverified_header(token).get("typ", "jwt")).lower().removeprefix("application/")
    events = claims.get("events")
    is_logout = isinstance(events, dict) and isinstance(events.get(LOGOUT_EVENT), dict)
    if not is_logout or "nonce" in claims or kind not in ("jwt", "logout+jwt"):
        raise BadToken("The token is not a logout token.")
    names = [claims[name] for name in ("sid", "sub") if name in claims]
    if not (names and all(map(_is_text, [*names, claims.get("jti")]))):
        raise BadToken("The token needs a jti, and a sid or a sub.")
    return claims


async def _verified(provider: Provider, token: str) -> Claims:
    config, offered = provider.config, (await provider.metadata()).id_token_signing_alg_values_supported
    algorithms = sorted(_PUBLIC_KEY_ALGORITHMS.intersection(offered)) or ["RS256"]
    issuer = Issuer([config.issuer], await provider.keys(), algorithms, [config.client_id], config.leeway, _ANYONE)
    try:
        claims, _ = await verify(token.encode(errors="replace"), [issuer])
    except ClientError as error:
        if error.kind is KEYS_UNAVAILABLE:
            raise OSError("its keys cannot be read") from None
        raise BadToken(error.detail) from None
    if not isinstance(claims.get("iat"), int | float):
        raise BadToken("The token does not say when it was issued.")
    return claims


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)

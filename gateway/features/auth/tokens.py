"""Turns a JWT into its claims. The configuration fixes the algorithms; the token has no say."""

import json
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import jwt
from cachetools import FIFOCache

from gateway.features.auth.access import Access
from gateway.features.auth.credentials import unauthorized
from gateway.http.caller import Claims
from gateway.resilience import clock

Keys: TypeAlias = Callable[[str | None, bool], Awaitable[Sequence[Any]]]
"""From a token's key id to the keys that may have signed it. The flag says that those given before did not fit."""

_OPTIONS: Any = {"require": ["exp"]} | {f"verify_{name}": False for name in ("exp", "nbf", "iat", "sub")}
"""`Issuer` checks the dates itself, and many issuers write `sub` as a number."""
_DETAILS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "The token has expired.",
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidAudienceError: "The token is for another audience.",
    jwt.InvalidIssuerError: "The token is from another issuer.",
    jwt.MissingRequiredClaimError: "The token lacks its expiry, issuer or audience.",
}


MAX_VERIFIED_BYTES = 16 * 2**20


class _Verified(NamedTuple):
    """What cannot change about a token. Its dates, and whether its key is still trusted, are checked each time."""

    key_id: str | None
    key: Any
    claims: str
    """As JSON, so that each request has a copy of its own."""
    size: int


VerifiedTokens: TypeAlias = MutableMapping[tuple[bytes, str], _Verified]
"""By the token and the rules that it passed. A signature costs more than all the rest of a small request."""


def token_cache() -> VerifiedTokens:
    return FIFOCache(MAX_VERIFIED_BYTES, lambda each: each.size)


def one_key(key: Any) -> Keys:
    async def keys(key_id: str | None, none_fit: bool) -> Sequence[Any]:
        return [] if none_fit else [key]

    return keys


async def no_keys(key_id: str | None, none_fit: bool) -> Sequence[Any]:
    return []


@dataclass(frozen=True)
class Issuer:
    names: Sequence[str] | None
    keys: Keys
    algorithms: Sequence[str]
    audience: Sequence[str] | None
    leeway: float
    access: Access
    """What the route requires of this issuer's tokens."""
    verified: VerifiedTokens = field(default_factory=dict, repr=False)

    @cached_property
    def rules(self) -> str:
        return repr((self.names, self.algorithms, self.audience))

    async def decode(self, token: bytes) -> Claims:
        known = self.verified.get((token, self.rules))
        # PyJWT would check each character of the other two parts, as it does again when it decodes them.
        key_id = known.key_id if known else jwt.get_unverified_header(token.partition(b".")[0] + b"..").get("kid")
        keys = await self.keys(key_id, False)
        if known and known.key in keys:
            claims: Claims = json.loads(known.claims)
            self.check_dates(claims)
            return claims
        try:
            return self._decode(token, key_id, keys)
        except jwt.InvalidSignatureError:  # the issuer may have a new key, with no id or under the old one
            return self._decode(token, key_id, [key for key in await self.keys(key_id, True) if key not in keys])

    def _decode(self, token: bytes, key_id: str | None, keys: Sequence[Any]) -> Claims:
        for key in keys:
            try:
                claims = jwt.decode(token, key, self.algorithms, _OPTIONS, issuer=self.names, audience=self.audience)
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):  # another key may fit
                continue
            self.check_dates(claims)
            text = json.dumps(claims)
            self.verified[token, self.rules] = _Verified(key_id, key, text, 512 + len(token) + len(text))
            return claims
        raise jwt.InvalidSignatureError

    def check_dates(self, claims: Claims) -> None:
        """PyJWT's own checks would read the system's clock."""
        now = clock.now()
        if max(int(claims.get("iat", 0)), int(claims.get("nbf", 0))) > now + self.leeway:
            raise jwt.ImmatureSignatureError
        if int(claims["exp"]) <= now - self.leeway:
            raise jwt.ExpiredSignatureError


async def verify(token: bytes, issuers: Sequence[Issuer]) -> tuple[Claims, Issuer]:
    """The token's claims, and the issuer that signed it. Raises ClientError."""
    try:
        issuer = issuers[0] if len(issuers) == 1 else _named_by(token, issuers)
        return await issuer.decode(token), issuer
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise unauthorized(_DETAILS.get(type(error), "The token is not valid.")) from None


def as_if_signed(claims: Claims, issuers: Sequence[Issuer]) -> tuple[Claims, Issuer]:
    """For a test's claims. An issuer, an audience or a date is checked only if they have it. Raises ClientError."""
    try:
        named = (each for each in issuers if "iss" not in claims or not each.names or claims["iss"] in each.names)
        if (issuer := next(named, None)) is None:
            raise jwt.InvalidIssuerError
        audience = claims.get("aud") or []
        audience = audience if isinstance(audience, list) else [audience]
        if audience and not any(each in audience for each in issuer.audience or ()):
            raise jwt.InvalidAudienceError
        issuer.check_dates({"exp": clock.now() + 60} | claims)
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
        raise unauthorized(_DETAILS.get(type(error), "The token is not valid.")) from None
    return claims, issuer


def _named_by(token: bytes, issuers: Sequence[Issuer]) -> Issuer:
    """Only the named issuer's keys are tried, so one issuer cannot sign for another, or delay it by being down."""
    known = next(filter(None, (each.verified.get((token, each.rules)) for each in issuers)), None)
    name = (json.loads(known.claims) if known else jwt.decode(token, options={"verify_signature": False})).get("iss")
    for issuer in issuers:
        if name in (issuer.names or ()):
            return issuer
    raise jwt.InvalidIssuerError

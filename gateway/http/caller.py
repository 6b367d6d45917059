"""Who asks: the `Caller` of a request, and the claims and headers that say so."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from msgspec import Struct

CREDENTIAL = re.compile(rb"^authorization$|api[-_]?key|[-_](auth|session|access)([-_]|$)|(?<!srf)[-_]token$")
_IDENTITY = re.compile(rb"(?<!^sec-fetch)(^|[-_])(user|email|principal|tenant|account|customer|cert)([-_]?(id|name))?$")
"""The headers in which a proxy or an application in front names its user, such as X-Forwarded-User."""
RENEWED_CLAIMS = frozenset({"exp", "iat", "nbf", "jti", "auth_time", "nonce", "at_hash", "uti", "aio", "rh"})
"""The claims that differ between two tokens of one caller."""


class Caller(Struct):
    """Who asks. The server and `auth` write it, and the rest only read it."""

    address: str = ""
    headers: list[tuple[bytes, bytes]] = []
    """As the client sent them, with any credential that a layer has since taken out of the request."""
    claims: dict[str, Any] | None = None
    has_token: bool = False
    """Whether the claims are a token's, and not an API key's."""

    @property
    def account(self) -> Any:
        """Whom `auth` has verified, or None. Many users may share an API key's account."""
        if self.claims is None:
            return None
        if self.claims.get("sub") is not None:
            return self.claims.get("iss"), self.claims["sub"]
        return {name: value for name, value in sorted(self.claims.items()) if name not in RENEWED_CLAIMS}

    @property
    def credentials(self) -> list[tuple[bytes, bytes]]:
        """What else may say who asks, and only an upstream can verify. A verified token leaves nothing to say."""
        return [] if self.has_token else credentials_in(self.headers)


def credentials_in(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return sorted([pair for pair in headers if _says_who(pair[0])])


@lru_cache(maxsize=256)
def _says_who(name: bytes) -> bool:
    return bool(name == b"cookie" or CREDENTIAL.search(name) or _IDENTITY.search(name))


Claims: TypeAlias = dict[str, Any]


def claim(claims: Claims, name: str) -> Any:
    """The claim of this name, which may be a URL. If there is none, dots lead into nested objects."""
    return claims[name] if name in claims else nested(claims, name.split("."))


def nested(value: Any, names: Sequence[str]) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value

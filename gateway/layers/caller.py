"""Who asks: the `Caller` of a request, and the keys by address, header, cookie or claim that a file can name."""

import re
from collections.abc import Callable
from ipaddress import ip_network
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import unquote_to_bytes

from gateway.auth.access import claim
from gateway.auth.credentials import cookie, cookie_values
from gateway.http.errors import ClientError
from gateway.http.messages import TOKEN, Context, Headers, Request, digest, spellings
from gateway.schema.types import checked

FORMS = rf"client|(header|cookie):{TOKEN}|claim:\S+"

CREDENTIAL = re.compile(rb"^authorization$|api[-_]?key|[-_](auth|session|access)([-_]|$)|(?<!srf)[-_]token$")
_IDENTITY = re.compile(rb"(?<!^sec-fetch)(^|[-_])(user|email|principal|tenant|account|customer|cert)([-_]?(id|name))?$")
"""The headers in which a proxy or an application in front names its user, such as X-Forwarded-User."""
RENEWED_CLAIMS = frozenset({"exp", "iat", "nbf", "jti", "auth_time", "nonce", "at_hash", "uti", "aio", "rh"})
"""The claims that differ between two tokens of one caller."""


class Caller(NamedTuple):
    """Never the address, which a phone changes."""

    account: Any
    """Whom `auth` has verified, or None. Many users may share an API key's account."""
    credentials: Headers
    """What else may say who asks, and only an upstream can verify. A verified token leaves nothing to say."""

    @classmethod
    def of(cls, context: Context) -> Self:
        claims, credentials = context.claims, [] if context.has_token else credentials_in(context.headers)
        if claims is None:
            return cls(None, credentials)
        if claims.get("sub") is not None:
            return cls((claims.get("iss"), claims["sub"]), credentials)
        return cls({name: value for name, value in sorted(claims.items()) if name not in RENEWED_CLAIMS}, credentials)


def credentials_in(headers: Headers) -> Headers:
    return sorted(
        (name, value)
        for name, value in headers
        if name == b"cookie" or CREDENTIAL.search(name) or _IDENTITY.search(name)
    )


def _form(form: str) -> None:
    if not re.fullmatch(FORMS, form):
        raise ValueError("expected client, header:NAME, cookie:NAME or claim:NAME")


CallerKey = Annotated[str, checked(_form)]


def caller_key(form: str) -> Callable[[Request], str | None]:
    """The function gives a key that is the same in every process, or None if the request has no such value."""
    kind, _, name = form.partition(":")
    identify = caller_id(form)

    def key(request: Request) -> str | None:
        if kind == "cookie":  # a side guards nothing, so a browser that holds two such cookies is still served
            value = cookie(request.headers, name)
            return digest(value).hex() if value else None
        found = identify(request)
        return found.hex() if isinstance(found, bytes) else found

    return key


def caller_id(form: str, by_issuer: bool = False) -> Callable[[Request], bytes | str | None]:
    """The function gives the address for `client`, and otherwise a digest, which holds no credential.

    `by_issuer` keeps two issuers' users apart, since a `sub` is unique only within one (RFC 7519, 4.1.2).
    """
    kind, _, name = form.partition(":")
    fields = spellings(name.lower().encode())

    def by_header(request: Request) -> bytes | None:
        if values := [value for key, value in request.headers if key in fields]:
            if len(values) > 1:  # an upstream may read only one, and each new other would be a new caller
                raise ClientError("bad_request", f"{name} is given more than once.")
            return digest(values)
        # Host is not among a request's headers.
        return digest(request.context.origin.authority.lower()) if b"host" in fields else None

    def by_cookie(request: Request) -> bytes | None:
        # Servers differ on which of two values counts, and most decode escapes: neither may make a new caller.
        values = set(map(unquote_to_bytes, cookie_values(request.headers, name)))
        if len(values) > 1:
            raise ClientError("bad_request", f"The cookie {name} is given more than once.")
        return digest(*values) if any(values) else None

    def by_claim(request: Request) -> bytes | None:
        if not (claims := request.context.claims) or (value := claim(claims, name)) is None:
            return None
        return digest(claims.get("iss"), value) if by_issuer else digest(value)

    return subscriber if kind == "client" else {"header": by_header, "cookie": by_cookie, "claim": by_claim}[kind]


def subscriber(request: Request) -> str:
    """The client's address. One IPv6 subscriber has a whole /64."""
    address = request.context.client
    try:
        return str(ip_network((address, 64), strict=False)) if ":" in address else address
    except ValueError:
        return address

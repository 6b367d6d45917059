"""Who asks: the `Caller` of a request, and the keys by address, header, cookie or claim that a file can name."""

import re
from collections.abc import Callable
from ipaddress import ip_network
from typing import Annotated
from urllib.parse import unquote_to_bytes

from gateway.core.types import checked
from gateway.http.caller import claim
from gateway.http.cookies import cookie, cookie_values
from gateway.http.errors import ClientError
from gateway.http.messages import TOKEN, Request, digest, spellings
from gateway.http.reasons import BAD_REQUEST

FORMS = rf"client|(header|cookie):{TOKEN}|claim:\S+"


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
                raise ClientError(BAD_REQUEST, f"{name} is given more than once.")
            return digest(values)
        # Host is not among a request's headers.
        return digest(request.context.origin.authority.lower()) if b"host" in fields else None

    def by_cookie(request: Request) -> bytes | None:
        # Servers differ on which of two values counts, and most decode escapes: neither may make a new caller.
        values = set(map(unquote_to_bytes, cookie_values(request.headers, name)))
        if len(values) > 1:
            raise ClientError(BAD_REQUEST, f"The cookie {name} is given more than once.")
        return digest(*values) if any(values) else None

    def by_claim(request: Request) -> bytes | None:
        if not (claims := request.context.caller.claims) or (value := claim(claims, name)) is None:
            return None
        return digest(claims.get("iss"), value) if by_issuer else digest(value)

    return subscriber if kind == "client" else {"header": by_header, "cookie": by_cookie, "claim": by_claim}[kind]


def subscriber(request: Request) -> str:
    """The client's address. One IPv6 subscriber has a whole /64."""
    address = request.context.caller.address
    try:
        return str(ip_network((address, 64), strict=False)) if ":" in address else address
    except ValueError:
        return address

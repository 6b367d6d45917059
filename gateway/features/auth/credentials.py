"""Finds a request's token (RFC 6750, section 2).

A token from a cookie or the query is put in the Authorization header. Everything further in, such as the cache's key
and rules, `forward_headers` and the upstream, then has one place to look, and neither the URL nor Cookie holds it.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.http.charsets import wire_bytes
from gateway.http.cookies import cookie, without_cookies
from gateway.http.errors import ClientError
from gateway.http.messages import SAFE, Request, header, without
from gateway.http.origins import foreign_origin
from gateway.http.query import query_values, without_parameter
from gateway.http.reasons import FORBIDDEN, UNAUTHORIZED, Reason

KEYS_UNAVAILABLE = Reason(
    "keys_unavailable", 503, "The issuer's keys could not be fetched, so no token can be checked."
)


def unauthorized(detail: str = "") -> ClientError:
    """With no detail, it asks for a token. With one, it refuses the token that was sent."""
    challenge = b'Bearer error="invalid_token"' if detail else b"Bearer"
    return ClientError(UNAUTHORIZED, detail, headers=[(b"www-authenticate", challenge)])


@dataclass(frozen=True)
class TokenSources:
    """The Authorization header, then the query parameter, then the cookie."""

    query: str | None
    cookie: str | None
    trusted_origins: re.Pattern[bytes] | None
    """The other origins whose pages may act with the cookie."""
    key_header: str | None
    """Where an API key may come instead."""

    def find(self, request: Request, optional: bool) -> tuple[bytes | None, Request]:
        """The token, or None for a guest, and the request to pass on. Raises ClientError."""
        token, sent_as = b"", request
        if self.cookie:
            request = replace(request, headers=without_cookies(request.headers, {self.cookie.encode()}))
        if self.query:
            token = wire_bytes(query_values(request.query).get(self.query, [""])[0])
            query = without_parameter(request.query, self.query)
            request = replace(request, query=query)
        authorization = header(request.headers, b"authorization")
        scheme, _, sent = (authorization or b"").partition(b" ")
        if scheme.lower() == b"bearer":
            return sent.strip(), request
        if token := token or self._from_cookie(sent_as):
            if not re.fullmatch(rb"[!-~]+", token):
                raise unauthorized("The token is not valid.")
            headers = [*without(request.headers, {b"authorization"}), (b"authorization", b"Bearer " + token)]
            return token, replace(request, headers=headers)
        if optional and not authorization:  # an upstream might believe a header that was not checked
            return None, request
        error = unauthorized()
        if self.key_header:
            error.detail = f"A bearer token is required, or an API key in the {self.key_header} header."
        raise error

    def _from_cookie(self, request: Request) -> bytes:
        if self.cookie is None:
            return b""
        token = cookie(request.headers, self.cookie)
        if token and (request.websocket or request.method not in SAFE) and self._is_cross_origin(request):
            raise ClientError(FORBIDDEN, "A page on another origin cannot act with the cookie.")
        return token

    def _is_cross_origin(self, request: Request) -> bool:
        """A browser attaches a cookie whichever page asks, and the upstream sees a header and so suspects no CSRF."""
        origin = foreign_origin(request)
        return origin is not None and not (self.trusted_origins and self.trusted_origins.fullmatch(origin))

"""What a cache in front of the gateway needs to keep callers apart.

Shared caches take care only with an Authorization header (RFC 9111, section 3.5), and many ignore Vary. An upstream
never sees an API key, and sees a cookie's token as Authorization, so its `public` was said of another request.
"""

import re
from collections.abc import Mapping

from gateway.features.auth.config import AuthConfig
from gateway.http.messages import Headers, Request, header, tokens
from gateway.http.reuse import FOR_CDNS, made_private

_SHARED = re.compile(r"\b(public|s-maxage)\b", re.IGNORECASE)


class Sharing:
    def __init__(self, auth: AuthConfig, written: Mapping[str, object] | None) -> None:
        """`written` are the response headers that the route sets. It is None if the application sets them."""
        varies = [auth.optional and auth.takes_tokens and "Authorization", (auth.cookie or auth.login) and "Cookie"]
        self._vary = [(b"vary", name.encode()) for name in (*varies, auth.api_keys and auth.api_keys.header) if name]
        self._may_share = written is None or any(
            name.lower().encode() in FOR_CDNS or (name.lower() == "cache-control" and _SHARED.search(str(value)))
            for name, value in written.items()
        )
        self._takes_tokens = auth.takes_tokens
        self._takes_others = bool(auth.api_keys or auth.cookie or auth.login or auth.query)

    def headers(self, request: Request, response: Headers) -> Headers:
        """The response's headers. `request` is as the client sent it."""
        if self._takes_others and self._is_unseen(request) and not (self._may_share and _is_shared(response)):
            response = made_private(response)
        return response + self._vary if self._vary else response

    def _is_unseen(self, request: Request) -> bool:
        """Whether the caller was let in by a credential that a cache does not take for one."""
        caller = request.context.caller
        if not (self._takes_tokens and caller.has_token):
            return caller.claims is not None
        return (header(request.headers, b"authorization") or b"")[:7].lower() != b"bearer "


def _is_shared(response: Headers) -> bool:
    said = {each.partition(b"=")[0] for each in tokens(header(response, b"cache-control"))}
    return bool(said & {b"public", b"s-maxage"}) or any(name in FOR_CDNS for name, _ in response)

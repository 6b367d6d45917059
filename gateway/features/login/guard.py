"""Turns a request's login into its caller."""

import re
from functools import partial
from urllib.parse import quote

from msgspec.structs import replace

from gateway.core.layer import GIVEN_CLAIMS
from gateway.features.auth.access import Access
from gateway.features.login.browsers import is_page_load, redirect, require_own_site
from gateway.features.login.cookies import Cookies
from gateway.features.login.logins import Logins
from gateway.features.login.reasons import not_logged_in, unavailable
from gateway.http.errors import ClientError
from gateway.http.messages import SAFE, Request, Response, header, without
from gateway.http.reasons import FORBIDDEN, UNAUTHORIZED
from gateway.http.watch import end_when

_AUTHORIZATION = frozenset({b"authorization"})


class Guard:
    def __init__(self, logins: Logins, trusted: re.Pattern[bytes] | None, is_stubbed: bool) -> None:
        self.logins, self.config, self.cookies = logins, logins.config, Cookies(logins.config)
        self._trusted, self._is_stubbed = trusted, is_stubbed

    def require_own_site(self, request: Request) -> None:
        require_own_site(request, self.config, self._trusted)

    async def identify(self, request: Request) -> Request | None:
        """Set the caller, and give the request to pass on. None if it has no login. Raises ClientError."""
        secret, context = self.cookies.login(request), request.context
        claims = GIVEN_CLAIMS.get(context) if self._is_stubbed else None
        if secret is None and claims is None:
            return None
        if request.websocket or request.method not in SAFE:
            self.require_own_site(request)
        if secret is not None and claims is None:
            try:
                login = await self.logins.find(secret, context.route)
            except OSError:
                raise unavailable() from None
            if login is None:
                return None
            claims, token = login.claims, (b"authorization", b"Bearer " + login.access_token.encode())
            # It is the caller's own credential, as a cookie's token is, so an upstream that gets it knows who asks.
            context.caller.headers = [*without(context.caller.headers, _AUTHORIZATION), token]
            request = replace(request, headers=[*without(request.headers, _AUTHORIZATION), token])
        context.caller.claims, context.caller.has_token = claims, True
        return request

    def watch(self, request: Request, response: Response) -> None:
        """For the response to a request that `identify` has let in."""
        if not isinstance(response.body, bytes) and (secret := self.cookies.login(request)):
            end_when(response, partial(self.logins.has_ended, secret))

    async def check(self, access: Access, others: list[str], request: Request, optional: bool) -> Request | Response:
        """The request to pass on, or the response that sends a browser to log in. Raises ClientError."""
        if (passed_on := await self.identify(request)) is not None:
            if not access.allows(passed_on.claims or {}):
                raise ClientError(FORBIDDEN, "The login does not grant access to this route.")
            return passed_on
        if optional and header(request.headers, b"authorization") is None:  # an upstream might believe that header
            return request
        if request.method not in ("GET", "HEAD") or not is_page_load(request):
            raise not_logged_in(self.config.url_of("login"), others)
        request.context.outcome.reason = UNAUTHORIZED.name
        return_to = quote(self.config.base_path.encode() + request.target, safe="/")
        return redirect(f"{self.config.url_of('login')}?return_to={return_to}")

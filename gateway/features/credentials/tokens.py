"""An upstream's OAuth2 access token, from the client-credentials grant (RFC 6749, section 4.4)."""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from gateway.http.errors import FAILURES, BadBody, BadStatus, ConnectFailed, UpstreamTimeout, reason_of
from gateway.http.messages import Response
from gateway.http.reasons import TIMED_OUT
from gateway.resilience import Breaker, discard
from gateway.resilience.tasks import Tasks

log = logging.getLogger("gateway.upstream")

RENEW_AFTER = 0.9
"""The share of a token's lifetime after which a new one is fetched in the background."""
DEFAULT_LIFETIME = 3600
RENEWAL_PAUSE = 5
"""Seconds without renewing on a 401, after a new token was refused too."""
_ERROR_CODES = frozenset(
    [
        "invalid_request",
        "invalid_client",
        "invalid_grant",
        "unauthorized_client",
        "unsupported_grant_type",
        "invalid_scope",
    ]
)
"""RFC 6749, section 5.2. Nothing else that a token server says is logged, since it may repeat the secret."""


class NoToken(ConnectFailed):
    """Nothing was sent to the upstream. What the token server said goes only to the log."""

    def __init__(self, cause: Exception) -> None:
        super().__init__("The gateway could not get its credentials for the upstream.")
        self.kind = TIMED_OUT if isinstance(cause, UpstreamTimeout) else self.kind


class TokenSource:
    def __init__(
        self,
        upstream: str,
        request_token: Callable[[], Awaitable[Response]],
        count: Callable[[str], None],
        tasks: Tasks,
    ):
        self._tasks = tasks
        self._upstream = upstream
        self._fetch = Breaker(f"{upstream}'s token server", consecutive_failures=3).wrap(self._fetch_once)
        self._request_token = request_token
        self._count = count
        self._token: bytes | None = None
        self._renew_at = self._expires_at = self._paused_until = -math.inf
        self._fetching: asyncio.Task[bytes | Exception] | None = None

    @property
    def current(self) -> str:
        return (self._token or b"").decode()

    async def get(self) -> bytes:
        """The Authorization header's value. However many calls wait, one fetch serves them all."""
        now = asyncio.get_running_loop().time()
        if now >= self._renew_at and self._fetching is None:
            self._fetching = self._tasks.run("fetching a token", self._renew())
        if self._token is not None and now < self._expires_at:
            return self._token
        assert self._fetching is not None
        outcome = await asyncio.shield(self._fetching)
        if isinstance(outcome, Exception):
            raise NoToken(outcome)
        return outcome

    def drop(self, token: bytes) -> bool:
        """The upstream refused this token. Returns whether another is worth trying.

        A newer token stays, or each call that was in flight would fetch its own.
        """
        if asyncio.get_running_loop().time() < self._paused_until:
            return False
        if token == self._token:
            self._token, self._renew_at = None, -math.inf
        return True

    def pause_renewals(self) -> None:
        self._paused_until = asyncio.get_running_loop().time() + RENEWAL_PAUSE

    async def _renew(self) -> bytes | Exception:
        began = asyncio.get_running_loop().time()
        try:
            token, lifetime = await self._fetch()
        except Exception as error:
            discard(error)
            cause = getattr(error, "detail", "") if isinstance(error, FAILURES) else type(error).__name__
            log.warning("no token for %s: %s %s", self._upstream, reason_of(error), cause)
            return error
        finally:
            self._fetching = None
        self._token, self._renew_at, self._expires_at = token, began + lifetime * RENEW_AFTER, began + lifetime
        return token

    async def _fetch_once(self) -> tuple[bytes, float]:
        try:
            token = _token_in(await self._request_token())
        except Exception:
            self._count("failure")
            raise
        self._count("success")
        return token


def _token_in(response: Response) -> tuple[bytes, float]:
    try:
        body: Any = msgspec.json.decode(response.value)
        if response.status != 200:
            code = body["error"] if body["error"] in _ERROR_CODES else "with an error of its own"
            raise BadBody(f"The token server answered {response.status} {code}.")
        token, lifetime = body["access_token"], float(body.get("expires_in") or DEFAULT_LIFETIME)
        if str(body.get("token_type") or "bearer").lower() != "bearer":  # RFC 6749, section 7.1
            raise BadBody("The token server gave a token whose token_type is not Bearer.")
        if re.fullmatch(r"[!-~]+", token) and lifetime > 0:
            return b"Bearer " + token.encode(), lifetime
    except (ValueError, LookupError, TypeError):
        if response.status != 200:
            raise BadStatus(response) from None
    raise BadBody("The token server's response holds no usable token.")

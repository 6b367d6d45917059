"""Login's own routes."""

import asyncio
import itertools
import logging
import math
import secrets
from collections.abc import Callable
from contextlib import suppress

from gateway.features.login.begun import LIFETIME, Begun
from gateway.features.login.browsers import is_page_load, local_path, redirect, return_path
from gateway.features.login.cookies import new_secret
from gateway.features.login.guard import Guard
from gateway.features.login.provider import InvalidGrant, error_code, with_query
from gateway.features.login.reasons import LOGIN_FAILED, not_logged_in, unavailable
from gateway.features.login.rows import Login
from gateway.features.login.sealing import Seal
from gateway.features.login.tokens import BadToken, id_claims, logout_claims, require_keys
from gateway.http.bodies import read_body
from gateway.http.errors import ClientError
from gateway.http.messages import Request, Response, header, whole
from gateway.http.query import query_values
from gateway.http.reasons import BAD_REQUEST
from gateway.values import encode

log = logging.getLogger("gateway.login")

MAX_COOKIES = 32
"""The names that a begun login's cookie may have. Only tabs that begin at one instant get more than one."""
MAX_CALLBACKS = 256
MAX_LOGOUT_TOKEN = 32 * 1024
_SPENT = "This login has been completed already."


def _json(value: object) -> Response:
    response = whole(200, encode(value))
    response.headers.append((b"cache-control", b"no-store"))
    return response


def _single(query: bytes) -> dict[str, str]:
    """A parameter that is repeated has no value (RFC 6749, section 3.1)."""
    return {name: values[0] if len(values) == 1 else "" for name, values in query_values(query).items()}


class Routes:
    def __init__(
        self, guard: Guard, count_login: Callable[[str, str], None], count_logout: Callable[[str, str], None]
    ) -> None:
        self._guard, self._config, self._cookies = guard, guard.config, guard.cookies
        self._logins, self._provider = guard.logins, guard.logins.provider
        self._count_login, self._count_logout = count_login, count_logout
        self._numbers = itertools.count(secrets.randbelow(MAX_COOKIES))
        self._completing: set[str] = set()

    async def login(self, request: Request) -> Response:
        config, cookies = self._config, self._cookies
        if header(request.headers, b"sec-fetch-mode") not in (None, b"navigate"):
            raise not_logged_in(config.url_of("login"))
        try:
            endpoint = (await self._provider.metadata()).authorization_endpoint
        except OSError:
            self._count_login(request.context.route, "failure")
            raise unavailable() from None
        new = b"%b-%d" % (cookies.name, next(self._numbers) % MAX_COOKIES), new_secret()
        name, secret = min(cookies.begun(request).items(), default=new)
        cookies.set(request, name, secret, LIFETIME)
        begun = Begun.new(Seal(secret, config), return_path(request, config))
        client = {"client_id": config.client_id, "redirect_uri": config.url_of("callback")}
        asked = {"response_type": "code", "scope": " ".join(config.scope)}
        return redirect(with_query(endpoint, config.params | client | asked | begun.parameters))

    async def callback(self, request: Request) -> Response:
        config, answer, outcome = self._config, _single(request.query), "refused"
        seals = (Seal(secret, config) for secret in list(self._cookies.begun(request).values())[:MAX_COOKIES])
        try:
            if (begun := Begun.from_state(answer.get("state", ""), seals)) is None:
                detail = f"This browser began no such login, or it took too long. Log in at {config.url_of('login')}."
                raise ClientError(LOGIN_FAILED, detail)
            secret = await self._complete_once(begun, answer)
            if old := self._cookies.login(request):
                await self._logins.end(old)  # its tokens are not revoked, as the provider may tie the new ones to them
            outcome = "success"
        except OSError as error:
            log.warning("a login could not be completed: %s", str(error) or "the store is unavailable")
            outcome = "failure"
            raise unavailable() from None
        finally:
            self._count_login(request.context.route, outcome)
        self._cookies.set(request, self._cookies.name, secret, math.ceil(config.max_age))
        return redirect(config.origin + local_path(begun.return_to.encode(), config))

    async def _complete_once(self, begun: Begun, answer: dict[str, str]) -> bytes:
        """A provider that sees a code twice revokes what it gave for it, so a replay must stop here."""
        if begun.nonce in self._completing:
            raise ClientError(LOGIN_FAILED, _SPENT)
        if len(self._completing) >= MAX_CALLBACKS:
            raise OSError("too many are being completed at once")
        self._completing.add(begun.nonce)
        try:
            if await self._logins.rows.is_spent(begun.nonce):
                raise ClientError(LOGIN_FAILED, _SPENT)
            return await self._complete(begun, await self._code_in(answer))
        finally:
            self._completing.discard(begun.nonce)

    async def _code_in(self, answer: dict[str, str]) -> str:
        must_name = (await self._provider.metadata()).authorization_response_iss_parameter_supported
        if answer.get("iss", None if must_name else self._config.issuer) != self._config.issuer:  # RFC 9207, 2.4
            raise ClientError(LOGIN_FAILED, "The answer is from another provider.")
        if "error" in answer:
            raise ClientError(LOGIN_FAILED, f"The provider refused the login, with {error_code(answer['error'])}.")
        if not (code := answer.get("code", "")) or not code.isascii():
            raise ClientError(LOGIN_FAILED, "The provider gave no code.")
        return code

    async def _complete(self, begun: Begun, code: str) -> bytes:
        """Nothing is stored until the provider has vouched for the user."""
        await require_keys(self._provider)
        try:
            tokens = await self._provider.redeem(code, begun.verifier)
            claims = await id_claims(self._provider, tokens.id_token, begun.nonce)
        except InvalidGrant:
            raise ClientError(LOGIN_FAILED, "The provider refused the code. Log in again.") from None
        except BadToken as error:
            log.warning("a login's ID token was refused: %s", error)
            raise ClientError(LOGIN_FAILED, str(error)) from None
        if not await self._logins.rows.spend(begun.nonce, 2 * LIFETIME):
            raise ClientError(LOGIN_FAILED, _SPENT)
        return await self._logins.add(tokens, claims, begun.nonce)

    async def user(self, request: Request) -> Response:
        if await self._guard.identify(request) is None:
            raise not_logged_in(self._config.url_of("login"))
        return _json(request.claims)

    async def logout(self, request: Request) -> Response:
        self._guard.require_own_site(request)
        login = None
        if secret := self._cookies.login(request):
            ending = self._logins.tasks.run("logging out", self._log_out(secret, request.context.route))
            has_ended, login = await asyncio.shield(ending)
            if not has_ended:  # the cookie stays, so that the user can try again
                raise unavailable()
        self._cookies.set(request, self._cookies.name, b"", 0)
        if is_page_load(request):
            return redirect(await self._after_logout(request, login), 303)
        return _json({"redirect": await self._after_logout(request, None)})  # no script is given the ID token

    async def _log_out(self, secret: bytes, route: str) -> tuple[bool, Login | None]:
        try:
            login = await self._logins.log_out(secret)
        except OSError:
            return False, None
        if login is not None:
            self._count_logout(route, "user")
        return True, login

    async def _after_logout(self, request: Request, login: Login | None) -> str:
        """OpenID Connect RP-Initiated Logout 1.0."""
        config = self._config
        with suppress(OSError):
            if config.end_session and (endpoint := (await self._provider.metadata()).end_session_endpoint):
                asked = {"client_id": config.client_id, "post_logout_redirect_uri": config.url + "/"}
                return with_query(endpoint, asked | ({"id_token_hint": login.id_token} if login else {}))
        return config.origin + return_path(request, config)

    async def backchannel_logout(self, request: Request) -> Response:
        token = _single(await read_body(request, MAX_LOGOUT_TOKEN)).get("logout_token", "")
        try:
            await self._logins.log_out_all(await logout_claims(self._provider, token))
        except BadToken as error:
            raise ClientError(BAD_REQUEST, str(error)) from None
        except OSError:
            raise unavailable() from None
        self._count_logout(request.context.route, "provider")
        return _json({})

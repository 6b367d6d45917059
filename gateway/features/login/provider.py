"""The gateway's calls to the provider. One that fails for any reason but a refused grant raises OSError."""

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote, quote_plus, urlencode

import httpx
import msgspec

from gateway.features.auth.keys import KeySet
from gateway.features.auth.tokens import Keys
from gateway.features.login.config import LoginConfig
from gateway.features.login.discovery import Discovery, Metadata
from gateway.features.login.health import Health
from gateway.http.errors import system_cause
from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown
from gateway.upstream.fetch import FETCH_HEADERS, FETCH_TIMEOUT, system_tls

CODE_TIMEOUT = 30
REFRESH_TIMEOUT = 600
"""Seconds. The provider may have spent the refresh token by then, so giving up early would lose the login."""
MAX_ANSWER = 128 * 1024
_ERROR_CODE = re.compile(r"(invalid|unauthorized|unsupported|access|server|temporarily)_[a-z_]{1,24}|[a-z]+_required")


class InvalidGrant(Exception):
    """The code or the refresh token will never work."""


class Tokens(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    token_type: Annotated[str, msgspec.Meta(pattern=r"(?i)\Abearer\Z")] = "Bearer"
    expires_in: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    refresh_token: str | None = None
    id_token: str | None = None


def error_code(code: object) -> str:
    """Only a standard code is shown, since anything else that the provider says may repeat a secret."""
    return code if isinstance(code, str) and _ERROR_CODE.fullmatch(code) else "an error of its own"


def with_query(url: str, parameters: Mapping[str, str]) -> str:
    return url + ("&" if "?" in url else "?") + urlencode(parameters, quote_via=quote)


class Provider:
    def __init__(self, config: LoginConfig, tasks: Tasks, is_reachable: bool) -> None:
        self.config, self.health = config, Health()
        self._tasks, self._tls, self._is_reachable = tasks, config.tls(), is_reachable
        self._discovery = Discovery(config.issuer, self._tls, tasks, self.health)
        self._keys: tuple[str, KeySet] | None = None

    async def metadata(self) -> Metadata:
        if not self._is_reachable:
            raise OSError("only a running gateway calls it")
        return await self._discovery.get()

    async def keys(self) -> Keys:
        url = (await self.metadata()).jwks_uri
        if self._keys is None or self._keys[0] != url:
            self._keys = url, KeySet(url, self._tls, self._tasks)
        return self._keys[1].find

    async def redeem(self, code: str, verifier: str) -> Tokens:
        form = {"code": code, "redirect_uri": self.config.url_of("callback"), "code_verifier": verifier}
        return await self._grant({"grant_type": "authorization_code", **form}, CODE_TIMEOUT)

    async def refresh(self, token: str) -> Tokens:
        return await self._grant({"grant_type": "refresh_token", "refresh_token": token}, REFRESH_TIMEOUT)

    async def revoke(self, token: str, kind: str) -> None:
        """RFC 7009. A provider need not be able to revoke an access token."""
        if url := (await self.metadata()).revocation_endpoint:
            status, body = await self._post(url, {"token": token, "token_type_hint": kind}, FETCH_TIMEOUT)
            if status >= 300 and (code := _error_in(body)) != "unsupported_token_type":
                raise OSError(f"it answered {status} with {code}")

    async def _grant(self, form: dict[str, str], timeout: float) -> Tokens:
        try:
            tokens = await self._tokens_for(form, timeout)
        except InvalidGrant:
            self.health.answered()
            raise
        except OSError:
            self.health.failed()
            raise
        self.health.answered()
        return tokens

    async def _tokens_for(self, form: dict[str, str], timeout: float) -> Tokens:
        status, body = await self._post((await self.metadata()).token_endpoint, form, timeout)
        if status != 200:
            if (code := _error_in(body)) == "invalid_grant" and status < 500:
                raise InvalidGrant
            raise OSError(f"it answered {status} with {code}")
        try:
            return msgspec.json.decode(body, type=Tokens, strict=False)  # some write expires_in as text
        except (ValueError, RecursionError):
            raise OSError("its answer holds no bearer token") from None

    async def _post(self, url: str, form: dict[str, str], timeout: float) -> tuple[int, bytes]:
        name, secret = self.config.client_id, self.config.client_secret.get_secret_value()
        methods, headers = (await self.metadata()).token_endpoint_auth_methods_supported, dict(FETCH_HEADERS)
        if "client_secret_post" in methods and "client_secret_basic" not in methods:
            form = form | {"client_id": name, "client_secret": secret}
        else:  # RFC 6749, section 2.3.1
            headers["authorization"] = (
                "Basic " + b64encode(f"{quote_plus(name)}:{quote_plus(secret)}".encode()).decode()
            )
        limits = httpx.Timeout(None, connect=FETCH_TIMEOUT)
        try:
            with Countdown(timeout):
                async with (
                    httpx.AsyncClient(verify=self._tls or system_tls(), trust_env=False, timeout=limits) as client,
                    client.stream("POST", url, data=form, headers=headers) as response,
                ):
                    body = b""
                    async for chunk in response.aiter_bytes():
                        if len(body := body + chunk) > MAX_ANSWER:
                            raise OSError("its answer is too large")
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise OSError(system_cause(error) or type(error).__name__) from None
        return response.status_code, body


def _error_in(body: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return error_code(msgspec.json.decode(body)["error"])
    return error_code(None)

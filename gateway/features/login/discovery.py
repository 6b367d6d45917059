"""The provider's endpoints (OpenID Connect Discovery 1.0). They are fetched at first need, so a start never waits."""

import asyncio
import logging
import math
import re
import ssl

import msgspec

from gateway.features.login.config import DISCOVERY, is_confidential
from gateway.features.login.health import Health
from gateway.features.login.reasons import RETRY_AFTER
from gateway.resilience.tasks import Tasks
from gateway.upstream.fetch import fetch_json

log = logging.getLogger("gateway.login")

MAX_AGE = 3600
"""Seconds after which the document is fetched again, in the background. A failure keeps the last one."""


class Metadata(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    revocation_endpoint: str | None = None
    end_session_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    id_token_signing_alg_values_supported: tuple[str, ...] = ("RS256",)
    authorization_response_iss_parameter_supported: bool = False

    def check(self, issuer: str) -> None:
        """Raises ValueError."""
        if self.issuer != issuer:  # section 4.3
            raise ValueError(f"it names the issuer {self.issuer[:200]!r}, and `login.issuer` must be exactly that")
        for name in self.__struct_fields__:
            url = getattr(self, name) if name.endswith(("_endpoint", "_uri")) else None
            if url is not None and not (re.fullmatch(r"[!-~]+", url) and is_confidential(url)):
                raise ValueError(f"its {name} is not an https URL")


class Discovery:
    def __init__(self, issuer: str, tls: ssl.SSLContext | None, tasks: Tasks, health: Health) -> None:
        self._issuer, self._tls, self._tasks, self._health = issuer, tls, tasks, health
        self._metadata: Metadata | None = None
        self._next_fetch = -math.inf
        self._fetch: asyncio.Task[None] | None = None

    async def get(self) -> Metadata:
        """Raises OSError if it has never been read."""
        if self._fetch is None and asyncio.get_running_loop().time() >= self._next_fetch:
            self._fetch = self._tasks.run("discovering the login provider", self._read())
        if self._metadata is None and self._fetch is not None:
            await asyncio.shield(self._fetch)
        if self._metadata is None:
            raise OSError("its discovery document cannot be used")
        return self._metadata

    async def _read(self) -> None:
        wait = RETRY_AFTER
        try:
            document = await fetch_json(self._issuer.removesuffix("/") + DISCOVERY, self._tls)
            metadata = msgspec.convert(document, Metadata)
            metadata.check(self._issuer)
            self._metadata, wait = metadata, MAX_AGE
            self._health.answered()
        except (OSError, ValueError, RecursionError) as error:
            self._health.failed()
            log.warning("the discovery document of %s cannot be used: %s", self._issuer, str(error) or "it timed out")
        finally:
            self._fetch, self._next_fetch = None, asyncio.get_running_loop().time() + wait

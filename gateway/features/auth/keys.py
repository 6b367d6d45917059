"""Fetches and caches an issuer's JWKS (RFC 7517), following key rotation. The last good set covers an outage."""

import asyncio
import logging
import math
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from cryptography.x509 import load_pem_x509_certificate
from jwt import PyJWK, PyJWTError, get_algorithm_by_name

from gateway.features.auth.credentials import KEYS_UNAVAILABLE
from gateway.http.errors import ClientError
from gateway.resilience.tasks import Tasks
from gateway.upstream.fetch import fetch_json

log = logging.getLogger("gateway.auth")

MAX_AGE = 300
"""Seconds after which a key set decides nothing until the issuer has been asked again."""
MAX_STALE = 24 * 3600
"""Seconds after which it is dropped. Or else whoever can keep the issuer out of reach keeps a withdrawn key alive."""
REFRESH_AGE = 240
"""From this age it is fetched in the background, so that under steady traffic no request waits."""
OUTAGE_WAIT = 0.5
"""Seconds that a fetch may hold up tokens with a known key, once the issuer has failed."""
MIN_FETCH_INTERVAL = 5
"""Minimum seconds between fetches, however many tokens fit no key."""


def load_key(source: bytes | str, algorithms: Sequence[str]) -> Any:
    """Load a public key from PEM bytes, or a secret from text. Raises ValueError if it does not fit the algorithms."""
    try:
        key = _public_key(source) if isinstance(source, bytes) else source
        for name in algorithms:
            get_algorithm_by_name(name).prepare_key(key)
    except (ValueError, TypeError, PyJWTError, UnsupportedAlgorithm):
        remedy = "give a public key or a certificate in PEM, and `algorithms` that fit it"
        raise ValueError(f"this is not a key for {', '.join(algorithms)}; {remedy}") from None
    return key


def _public_key(pem: bytes) -> Any:
    """A certificate only carries the key. Its dates and its signer are not checked."""
    return load_pem_x509_certificate(pem).public_key() if b"BEGIN CERTIFICATE" in pem else load_pem_public_key(pem)


def _signing_keys(document: Any) -> list[PyJWK]:
    """A set with no usable key is still the issuer's answer: it has withdrawn the old ones. Raises ValueError."""
    if not (isinstance(document, dict) and isinstance(document.get("keys"), list)):
        raise ValueError("the answer is not a key set")
    keys = []
    for entry in document["keys"]:
        with suppress(PyJWTError, UnsupportedAlgorithm, ValueError, TypeError, KeyError, AttributeError):
            keys.append(PyJWK(entry))  # RFC 7517, section 5: a key that is not understood is ignored
    return [key for key in keys if key.public_key_use in (None, "sig")]


class KeySet:
    def __init__(self, url: str, tls: ssl.SSLContext | None, tasks: Tasks) -> None:
        self._tasks = tasks
        self._url = url
        self._tls = tls
        self._keys: list[PyJWK] | None = None
        self._fetched_at = self._tried_at = self._failed_at = -math.inf
        self._fetch: asyncio.Task[None] | None = None

    async def find(self, key_id: str | None, none_fit: bool) -> list[Any]:
        """Return the keys that may have signed a token. Raises ClientError if there is no key set to go by."""
        now = asyncio.get_running_loop().time()
        age = now - self._fetched_at
        if age > MAX_STALE:
            self._keys = None
        must_ask = none_fit or self._keys is None
        if (must_ask or age > REFRESH_AGE) and self._fetch is None and now - self._tried_at > MIN_FETCH_INTERVAL:
            self._tried_at = now
            self._fetch = self._tasks.run("fetching a key set", self._refresh(now))
        if self._fetch is not None and (must_ask or age > MAX_AGE):
            if must_ask or now - self._failed_at > MAX_AGE:
                await asyncio.shield(self._fetch)
            elif (left := self._tried_at + OUTAGE_WAIT - now) > 0:
                await asyncio.wait([self._fetch], timeout=left)
        if self._keys is None:
            raise ClientError(KEYS_UNAVAILABLE, headers=[(b"retry-after", b"%d" % MIN_FETCH_INTERVAL)])
        return [key.key for key in self._keys if key_id is None or key.key_id == key_id]

    async def _refresh(self, now: float) -> None:
        try:
            self._keys = _signing_keys(await fetch_json(self._url, self._tls))
        except (OSError, ValueError, RecursionError) as error:
            if self._failed_at == -math.inf:
                log.warning("the key set at %s cannot be read: %r", urlsplit(self._url).hostname, error)
            self._failed_at = now
        else:
            self._fetched_at, self._failed_at = now, -math.inf
        finally:
            self._fetch = None

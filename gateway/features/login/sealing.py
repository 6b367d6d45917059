"""Keys that are derived from a cookie's secret. The store never sees that secret, so a copy of it opens nothing."""

import hmac
import os
from base64 import urlsafe_b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.features.login.config import LoginConfig

VERSION = b"\x01"
"""The first byte of what is sealed. What has another does not open, which only asks its user to log in again."""
_NONCE = 12


def as_url_text(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Seal:
    """The keys depend on the provider and the client too, so a login is worth nothing to another of either."""

    def __init__(self, secret: bytes, config: LoginConfig) -> None:
        self._root = hmac.digest(secret, f"{config.issuer} {config.client_id}".encode(), "sha256")

    def derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._root, purpose, "sha256")

    def close(self, purpose: bytes, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return VERSION + nonce + AESGCM(self.derive(purpose)).encrypt(nonce, plain, VERSION)

    def open(self, purpose: bytes, sealed: bytes) -> bytes | None:
        try:
            return AESGCM(self.derive(purpose)).decrypt(sealed[1 : 1 + _NONCE], sealed[1 + _NONCE :], sealed[:1])
        except (InvalidTag, ValueError):
            return None

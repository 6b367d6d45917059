"""Seals bytes with a key of 32 random bytes, by AES-GCM."""

import os
from functools import cache
from hashlib import blake2b
from typing import Any

_SALT = 16
_NONCE = bytes(12)
"""Each message has a key of its own, since a busy gateway would use up the random nonces of one key in weeks."""


def seal(key: bytes, plain: bytes) -> bytes:
    salt = os.urandom(_SALT)
    sealed: bytes = _cipher(key, salt).encrypt(_NONCE, plain, None)
    return salt + sealed


def unseal(key: bytes, sealed: bytes) -> bytes | None:
    """None if another key sealed it."""
    from cryptography.exceptions import InvalidTag

    try:
        plain: bytes = _cipher(key, sealed[:_SALT]).decrypt(_NONCE, sealed[_SALT:], None)
    except InvalidTag:
        return None
    return plain


def _cipher(key: bytes, salt: bytes) -> Any:
    return _aes_gcm()(blake2b(salt, key=key, digest_size=32).digest())


@cache
def _aes_gcm() -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # only a gateway that seals loads it

    return AESGCM

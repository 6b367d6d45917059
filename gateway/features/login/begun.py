"""A login that has been begun. It takes no room in the store: it travels in `state`, sealed with a cookie's secret.

So only the browser that began it can finish it, and one cookie serves all of its tabs. The verifier and the nonce are
derived and not carried, so whoever seals a state with a cookie of their own still cannot choose them.
"""

import os
from base64 import urlsafe_b64decode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, Self

import msgspec

from gateway.features.login.sealing import Seal, as_url_text
from gateway.resilience import clock

LIFETIME = 1800
"""Seconds that a user has at the provider."""
_decode = msgspec.msgpack.Decoder(tuple[bytes, int, str]).decode


class Begun(NamedTuple):
    state: str
    verifier: str
    nonce: str
    return_to: str

    @classmethod
    def new(cls, seal: Seal, return_to: str) -> Self:
        plain = msgspec.msgpack.encode((os.urandom(16), int(clock.now()), return_to))
        return cls._of(as_url_text(seal.close(b"state", plain)), seal, plain, return_to)

    @classmethod
    def from_state(cls, state: str, seals: Iterable[Seal]) -> Self | None:
        """None if it is another browser's, or too old."""
        with suppress(ValueError):
            sealed = urlsafe_b64decode(state + "==")
            for seal in seals:
                if plain := seal.open(b"state", sealed):
                    _, began, return_to = _decode(plain)
                    return cls._of(state, seal, plain, return_to) if abs(clock.now() - began) < LIFETIME else None
        return None

    @classmethod
    def _of(cls, state: str, seal: Seal, plain: bytes, return_to: str) -> Self:
        verifier, nonce = (as_url_text(seal.derive(purpose + plain)) for purpose in (b"verifier", b"nonce"))
        return cls(state, verifier, nonce, return_to)

    @property
    def parameters(self) -> dict[str, str]:
        """Its part of the authorization request."""
        challenge = as_url_text(sha256(self.verifier.encode()).digest())  # RFC 7636, section 4.2
        return {"state": self.state, "nonce": self.nonce, "code_challenge": challenge, "code_challenge_method": "S256"}

"""Turns an API key into its claims. Only the keys' hashes are held."""

from hashlib import sha256
from hmac import compare_digest

from gateway.http.caller import Claims
from gateway.values import decode

_INDEXED = 16


class ApiKeys:
    """Keys by the first half of their hash. The time of a lookup can tell of that half only, and never of a key."""

    def __init__(self, claims: dict[bytes, bytes]) -> None:
        """`claims` has each key's claims as JSON, by its SHA-256. So every request gets a copy of its own."""
        self._entries = {hashed[:_INDEXED]: (hashed, value) for hashed, value in claims.items()}

    def __len__(self) -> int:
        return len(self._entries)

    def claims_of(self, key: bytes) -> Claims | None:
        hashed = sha256(key).digest()
        known, claims = self._entries.get(hashed[:_INDEXED], (b"", b""))
        return decode(claims) if compare_digest(hashed, known) else None

"""The response that a retry is given. It is stored sealed with a key that only such a retry can derive."""

from typing import Self

import msgspec
from msgspec import Struct

from gateway.features.writes.sealing import seal, unseal
from gateway.features.writes.vault import NoCredentials, Vault
from gateway.http.context import Degraded
from gateway.http.messages import Headers


class SavedResponse(Struct, omit_defaults=True):
    status: int
    headers: Headers
    body: bytes
    degraded: list[Degraded]
    is_failure: bool = False
    """Whether it was made from an UpstreamError, so that a replay reaches policies as one too."""
    sealed: bytes | None = None
    """The real one. Version 1 stored that in the fields above, and its replicas still answer with those."""
    needs_store_key: bool = False

    def close(self, key: bytes, vault: Vault) -> Self:
        """`store_key` seals it once more, since a client's key may be easy to guess."""
        sealed = seal(key, msgspec.msgpack.encode(self))
        sealed = vault.seal(sealed) if vault.seals else sealed
        return type(self)(409, [(b"retry-after", b"1")], b"", [], False, sealed, vault.seals)

    def open(self, key: bytes, vault: Vault) -> "SavedResponse | None":
        if self.sealed is None:
            return self
        try:
            plain = unseal(key, vault.unseal(self.sealed) if self.needs_store_key else self.sealed)
        except NoCredentials:
            return None
        return None if plain is None else _decode(plain)


_decode = msgspec.msgpack.Decoder(SavedResponse).decode

"""Keeps a call for later without storing a secret.

The gateway's own secrets are taken out by name, and put back from the configuration that is in force when the call is
made. A caller's credentials are stored only sealed with `store_key`.
"""

import os
import re
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gateway.templates.url import escape
from gateway.values.variables import SHORTEST

T = TypeVar("T")


class NoCredentials(Exception):
    """A call cannot be made, for want of what its message says."""


class Kept(Struct, omit_defaults=True, dict=True):
    """JSON, in parts. A pair stands for a secret: its name, and how it is spelt.

    With neither field, it was not fit to store. The process that made it still has it, in an attribute `value`.
    """

    parts: list[str | tuple[str, int]] | None = None
    sealed: bytes | None = None

    @property
    def is_stored(self) -> bool:
        return self.parts is not None or self.sealed is not None


def _in_json(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]


def _as_bytes(text: str) -> str:
    return _in_json(text.encode().decode("latin-1"))


SPELLINGS: Sequence[Callable[[str], str]] = (
    _in_json,
    _as_bytes,
    lambda text: _as_bytes(escape(text)),
    lambda text: _as_bytes(_in_json(text)),
)
"""Stored records refer to these by position."""
_decode_parts = msgspec.msgpack.Decoder(list[str | tuple[str, int]]).decode


class Vault:
    def __init__(self, keys: Sequence[str], secrets: Mapping[str, str], hide: Callable[[str], str]) -> None:
        """The first key seals, and any opens. Where `secrets` has one value twice, its first name is stored."""
        self._secrets = secrets
        self.hide = hide
        """Makes text fit to show."""
        self._names: dict[str, tuple[str, int]] = {}
        for name, value in secrets.items():
            for at, spell in enumerate(SPELLINGS):
                self._names.setdefault(spell(value), (name, at))
        # A short one could be anything, unless it is a whole text or a parameter's whole value.
        patterns = (
            re.escape(text) if len(text) >= SHORTEST else f'(?<=["= ]){re.escape(text)}(?=["&\\\\])'
            for text in sorted(self._names, key=len, reverse=True)
        )
        self._split = re.compile(f"({'|'.join(patterns)})").split if secrets else lambda text: [text]
        self._cipher = _cipher(keys) if keys else None

    def keep(self, value: object, credentials: Callable[[str], bool], *, is_private: bool = False) -> Kept:
        """`credentials` says whether JSON holds a caller's. What `is_private` is sealed too, if there is a key."""
        parts: list[Any] = self._split(msgspec.json.encode(value).decode())
        has_credentials = credentials("".join(parts[::2]))
        for at in range(1, len(parts), 2):
            parts[at] = self._names[parts[at]]
        if self._cipher is not None and (has_credentials or is_private):
            kept = Kept(sealed=self._cipher.encrypt(msgspec.msgpack.encode(parts)))
        else:
            kept = Kept(None if has_credentials else parts)
        vars(kept)["value"] = value
        return kept

    def open(self, kept: Kept, kind: type[T]) -> T:
        if isinstance(value := vars(kept).get("value"), kind):
            return value
        parts = kept.parts if kept.sealed is None else self._unsealed(kept.sealed)
        if parts is None:
            raise NoCredentials("the caller's credentials were not stored, since there is no store_key")
        text = "".join(part if isinstance(part, str) else SPELLINGS[part[1]](self._secret(part[0])) for part in parts)
        return msgspec.json.decode(text, type=kind)

    def _unsealed(self, sealed: bytes) -> list[str | tuple[str, int]]:
        from cryptography.fernet import InvalidToken

        try:
            if self._cipher is not None:
                return _decode_parts(self._cipher.decrypt(sealed))
        except InvalidToken:
            pass
        raise NoCredentials("it was sealed with a store_key that this gateway does not have")

    def _secret(self, name: str) -> str:
        """A variable may be set still, though the route that used it is gone."""
        variable = name.partition("#")[0]
        value = self._secrets.get(name) or os.environ.get(variable)
        if value is None or not (name in self._secrets or name in (variable, pinned(variable, value))):
            raise NoCredentials(f"this gateway lacks the value of {variable}")
        return value


def pinned(variable: str, value: str) -> str:
    """A name for this one value of the variable. Its digest is too short to find the value by."""
    return f"{variable}#{sha256(value.encode()).hexdigest()[:4]}"


def _cipher(keys: Sequence[str]) -> Any:
    from cryptography.fernet import Fernet, MultiFernet  # only a file with a key loads it

    return MultiFernet(Fernet(urlsafe_b64encode(sha256(key.encode()).digest())) for key in keys)

"""Keeps calls and responses for later without storing a secret.

The gateway's own secrets are taken out by name, and put back from the configuration that is in force when the call is
made. With `store_key`, all the rest is sealed. Without it, what is secret stays in the memory of its process.
"""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gateway.features.writes.sealing import seal, unseal
from gateway.templates.url import escape
from gateway.values.variables import SHORTEST

T = TypeVar("T")

_MAX_SHOWN = 2000
_SECRET_PARAMETER = re.compile(r"([?&][^=&]*(?:token|key|secret|passw|sig|auth|session)[^=&]*=)[^&]*", re.IGNORECASE)
_VEILED = re.compile("\0([^\0]*)\0")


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
        self._hide = hide
        self._keys = [sha256(key.encode()).digest() for key in keys]
        self.seals = bool(keys)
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

    def has_own_secret(self, text: str) -> bool:
        return len(self._split(f'"{_in_json(text)}"')) > 1

    def keep(self, value: object, *, is_secret: bool) -> Kept:
        kept = Kept()
        if self.seals or not is_secret:
            parts: list[Any] = self._split(msgspec.json.encode(value).decode())
            for at in range(1, len(parts), 2):
                parts[at] = self._names[parts[at]]
            kept = Kept(sealed=self.seal(msgspec.msgpack.encode(parts))) if self.seals else Kept(parts)
        vars(kept)["value"] = value
        return kept

    def open(self, kept: Kept, kind: type[T]) -> T:
        if isinstance(value := vars(kept).get("value"), kind):
            return value
        parts = kept.parts if kept.sealed is None else _decode_parts(self.unseal(kept.sealed))
        if parts is None:
            raise NoCredentials("it has a credential, which is not stored without a store_key")
        text = "".join(part if isinstance(part, str) else SPELLINGS[part[1]](self._secret(part[0])) for part in parts)
        return msgspec.json.decode(text, type=kind)

    def veil(self, text: str) -> str:
        """The form in which to store a path or a message for operators."""
        text = self._hide(text)
        text = (_SECRET_PARAMETER.sub(r"\1REDACTED", text) if "=" in text else text)[:_MAX_SHOWN].replace("\0", "")
        return f"\0{b64encode(self.seal(text.encode())).decode()}\0" if self.seals and text else text

    def unveil(self, text: str) -> str:
        """Any text that has veiled parts, fit to show."""

        def opened(match: re.Match[str]) -> str:
            try:
                return self.unseal(b64decode(match[1])).decode()
            except NoCredentials:
                return "SEALED"

        return _VEILED.sub(opened, text)

    def seal(self, plain: bytes) -> bytes:
        return seal(self._keys[0], plain)

    def unseal(self, sealed: bytes) -> bytes:
        for key in self._keys:
            if (plain := unseal(key, sealed)) is not None:
                return plain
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

"""API keys: reading the file of their hashes and claims, and turning a key into its claims. Only hashes are held."""

import re
from collections.abc import Collection
from functools import cached_property, lru_cache
from hashlib import sha256
from hmac import compare_digest
from pathlib import Path

import yaml

from gateway.http.caller import Claims
from gateway.sources import Unreadable, kept_text
from gateway.values import decode, encode
from gateway.values.yaml_nodes import document, line_of, value_of

_INDEXED = 16


class ApiKeys:
    """Keys by the first half of their hash. The time of a lookup can tell of that half only, and never of a key."""

    def __init__(self, claims: dict[bytes, bytes]) -> None:
        """`claims` has each key's claims as JSON, by its SHA-256. So every request gets a copy of its own."""
        self._entries = {hashed[:_INDEXED]: (hashed, value) for hashed, value in claims.items()}

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def claims(self) -> dict[bytes, Claims]:
        """By each key's hash."""
        return {hashed: decode(claims) for hashed, claims in self._entries.values()}

    def claims_of(self, key: bytes) -> Claims | None:
        hashed = sha256(key).digest()
        known, claims = self._entries.get(hashed[:_INDEXED], (b"", b""))
        return decode(claims) if compare_digest(hashed, known) else None


class _Mistake(Unreadable):
    """Its message quotes no value, since a key may have been pasted in place of its hash."""

    def __init__(self, node: yaml.Node | None, message: str) -> None:
        super().__init__(line_of(node) if node else 1, message)


def read_keys(path: Path) -> ApiKeys:
    """Raises ValueError, which names the file and the line."""
    try:
        return _parse(kept_text(path))
    except Unreadable as error:
        raise ValueError(error.in_file(path)) from None


@lru_cache(maxsize=8)  # many routes name one file
def _parse(text: str) -> ApiKeys:
    root = document(text)
    top = _fields(root, ("version", "keys"))
    if "version" not in top or top["version"].value != "1":
        raise _Mistake(top.get("version", root), "expected `version: 1`")
    listed: yaml.Node = top.get("keys", root)
    if not (isinstance(listed, yaml.SequenceNode) or listed.tag.endswith(":null")):
        raise _Mistake(listed, "expected `keys`, a list in which each entry starts with a dash")
    found: dict[bytes, bytes] = {}
    nodes: dict[bytes, yaml.Node] = {}
    for entry in listed.value if isinstance(listed, yaml.SequenceNode) else ():
        fields = _fields(entry, ("sha256", "claims"))
        hashed = _hash(fields.get("sha256", entry))
        if hashed in found:
            raise _Mistake(entry, f"this key is also on line {line_of(nodes[hashed])}; remove one of the two")
        nodes[hashed], found[hashed] = entry, _claims(fields.get("claims"), hashed)
    return ApiKeys(found)


def _fields(node: yaml.Node | None, known: Collection[str] | None = None) -> dict[str, yaml.Node]:
    expected = " and ".join(f"`{name}`" for name in known) if known else "names and values, such as {sub: acme}"
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"expected {expected}")
    fields = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or (known and key.value not in known):
            raise _Mistake(key, f"expected only {expected}")
        if re.search(r"\xa0|^\w+:(?!//)[^:]*$", key.value) and value.value == "":
            raise _Mistake(key, "put a plain space after the colon")
        if key.value in fields:
            raise _Mistake(key, "this name is given twice; each entry of `keys` starts with a dash")
        fields[key.value] = value
    return fields


def _hash(node: yaml.Node) -> bytes:
    """Reads the text as it is written, since YAML takes some hashes for numbers."""
    if not (isinstance(node.value, str) and re.fullmatch(r"[0-9a-fA-F]{64}", node.value.strip())):
        raise _Mistake(node, "expected `sha256`, the key's hash as 64 hex digits; `gateway key NAME` prints an entry")
    if (hashed := bytes.fromhex(node.value)) == sha256().digest():
        raise _Mistake(node, "this is the hash of an empty key")
    return hashed


def _claims(node: yaml.Node | None, hashed: bytes) -> bytes:
    """Every key has a `sub`, because caches, limits and idempotency records tell callers apart by their claims."""
    is_given = node is not None and not node.tag.endswith(":null") and _fields(node)
    try:
        claims = value_of(node) if is_given else {}
        sub = claims.setdefault("sub", f"key-{hashed[:8].hex()}")
        encoded = encode(claims)
    except (TypeError, ValueError, RecursionError, Unreadable):
        raise _Mistake(node, "claims must be plain JSON values, with no YAML tags") from None
    if sub in (None, ""):
        raise _Mistake(node, "`sub` is empty; say whose key this is")
    return encoded

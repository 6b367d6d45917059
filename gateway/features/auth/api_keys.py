"""API keys: reading the file of their hashes and claims, and turning a key into its claims. Only hashes are held."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from hashlib import sha256
from hmac import compare_digest
from pathlib import Path
from weakref import WeakValueDictionary

import yaml

from gateway.http.caller import Claims
from gateway.sources import Unreadable, kept_text
from gateway.values import decode, encode
from gateway.values.yaml_nodes import document, line_of, value_of

_INDEXED = _REST = 16


class ApiKeys(Mapping[bytes, Claims]):
    """Claims by their key's SHA-256. The time of a lookup can tell of half of the hash, and never of a key."""

    def __init__(self, entries: dict[bytes, bytes]) -> None:
        """By a hash's first half: the rest, and then the claims as JSON. So every request gets a copy of its own."""
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[bytes]:
        return (start + entry[:_REST] for start, entry in self._entries.items())

    def __getitem__(self, hashed: bytes) -> Claims:
        entry = self._entries.get(hashed[:_INDEXED], b"")
        if not compare_digest(hashed[_INDEXED:], entry[:_REST]):
            raise KeyError(hashed)
        claims: Claims = decode(entry[_REST:])
        return claims

    def __eq__(self, other: object) -> bool:
        """Many routes name one file, so comparing them must not go through its keys each time."""
        return self is other or (isinstance(other, ApiKeys) and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> bytes:
        """Equal for files with the same keys and claims, in any order."""
        whole = sha256()
        for hashed in sorted(self):
            whole.update(hashed + encode(_in_order(self[hashed])))
        return whole.digest()

    def claims_of(self, key: bytes) -> Claims | None:
        return self.get(sha256(key).digest())


def _in_order(value: object) -> object:
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list) else value


class _Mistake(Unreadable):
    """Its message quotes no value, since a key may have been pasted in place of its hash."""

    def __init__(self, node: yaml.Node | None, message: str) -> None:
        super().__init__(line_of(node) if node else 1, message)


_in_use = WeakValueDictionary[bytes, ApiKeys]()
"""By their text's digest. Many routes name one file, and most reloads leave it as it is."""


def read_keys(path: Path) -> ApiKeys:
    """Raises ValueError, which names the file and the line."""
    try:
        kept = kept_text(path)
        if (keys := _in_use.get(kept.digest)) is None:
            keys = _in_use[kept.digest] = kept.parsed(_parse)
    except Unreadable as error:
        raise ValueError(error.in_file(path)) from None
    return keys


class _Entries:
    """Takes each entry as it is parsed, since the nodes of a whole file are many times the size of its keys."""

    def __init__(self) -> None:
        self.found: dict[bytes, bytes] = {}
        self.mistake: _Mistake | None = None
        """The first. It waits, since a wrong version or broken YAML would explain it."""
        self._lines: dict[bytes, int] = {}

    def take(self, entry: yaml.Node) -> None:
        if self.mistake:
            return
        try:
            fields = _fields(entry, ("sha256", "claims"))
            hashed = _hash(fields.get("sha256", entry))
            if hashed in self._lines:
                raise _Mistake(entry, f"this key is also on line {self._lines[hashed]}; remove one of the two")
            self._lines[hashed] = line_of(entry)
            self.found[hashed[:_INDEXED]] = hashed[_INDEXED:] + _claims(fields.get("claims"), hashed)
        except _Mistake as mistake:
            self.mistake = mistake


def _parse(text: str) -> ApiKeys:
    entries = _Entries()
    root = document(text, {"keys": entries.take})
    top = _fields(root, ("version", "keys"))
    if "version" not in top or top["version"].value != "1":
        raise _Mistake(top.get("version", root), "expected `version: 1`")
    listed: yaml.Node = top.get("keys", root)
    if not (isinstance(listed, yaml.SequenceNode) or listed.tag.endswith(":null")):
        raise _Mistake(listed, "expected `keys`, a list in which each entry starts with a dash")
    if entries.mistake:
        raise entries.mistake
    return ApiKeys(entries.found)


def _fields(node: yaml.Node | None, known: Collection[str] | None = None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"expected {_expected(known)}")
    fields = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or (known and key.value not in known):
            raise _Mistake(key, f"expected only {_expected(known)}")
        if value.value == "" and re.search(r"\xa0|^\w+:(?!//)[^:]*$", key.value):
            raise _Mistake(key, "put a plain space after the colon")
        if key.value in fields:
            raise _Mistake(key, "this name is given twice; each entry of `keys` starts with a dash")
        fields[key.value] = value
    return fields


def _expected(known: Collection[str] | None) -> str:
    return " and ".join(f"`{name}`" for name in known) if known else "names and values, such as {sub: acme}"


def _hash(node: yaml.Node) -> bytes:
    """Reads the text as it is written, since YAML takes some hashes for numbers."""
    if not (isinstance(node.value, str) and re.fullmatch(r"[0-9a-fA-F]{64}", node.value.strip())):
        raise _Mistake(node, "expected `sha256`, the key's hash as 64 hex digits; `gateway key NAME` prints an entry")
    if (hashed := bytes.fromhex(node.value)) == sha256().digest():
        raise _Mistake(node, "this is the hash of an empty key")
    return hashed


def _is_text(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == "tag:yaml.org,2002:str"


def _claims(node: yaml.Node | None, hashed: bytes) -> bytes:
    """Every key has a `sub`, because caches, limits and idempotency records tell callers apart by their claims."""
    given = _fields(node) if node is not None and not node.tag.endswith(":null") else {}
    try:
        if "<<" in given or (given and node and not node.tag.endswith(":map")):
            claims = value_of(node)
        else:  # text is most of a file, and needs no constructor
            claims = {name: each.value if _is_text(each) else value_of(each) for name, each in given.items()}
        sub = claims.setdefault("sub", f"key-{hashed[:8].hex()}")
        encoded = encode(claims)
    except (TypeError, ValueError, RecursionError, Unreadable):
        raise _Mistake(node, "claims must be plain JSON values, with no YAML tags") from None
    if sub in (None, ""):
        raise _Mistake(node, "`sub` is empty; say whose key this is")
    return encoded

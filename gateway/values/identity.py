"""Keys that are equal for equal JSON values. Python hashes a number by its remainder, so a client could choose many
that collide."""

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from typing import Any

from gateway.values.codec import exact

_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


class Identities:
    """It remembers each list and object that it has seen, so those must not change while it is in use."""

    def __init__(self) -> None:
        self._keys: dict[object, bytes] = {}
        self._seen: dict[int, tuple[bytes, Any]] = {}

    def of(self, value: Any) -> object:
        """Every key but null's is text or bytes, whose hashes are salted. In Python `True == 1`, and here it is not."""
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bool):
            return b"true" if value else b"false"
        if isinstance(value, int | float):
            return str(_UNROUNDED.normalize(exact(value) or 0)).encode()
        if (seen := self._seen.get(id(value))) is not None:
            return seen[0]
        is_object = isinstance(value, dict)
        members = (
            frozenset(zip(value, map(self.of, value.values()), strict=True))
            if is_object
            else tuple(map(self.of, value))
        )
        key = self._keys.setdefault(members, b"#%d" % len(self._keys))
        self._seen[id(value)] = key, value
        return key

"""What a program needs of a JSON value. It is worked out when the configuration loads, and decides what is decoded."""

from functools import lru_cache
from typing import NamedTuple


class Needs(NamedTuple):
    """The empty one, UNUSED, needs nothing. `a | b` is what two readers need together."""

    decoded: bool = False
    """All of it is read, so all of it must be ordinary Python values."""
    kept: bool = False
    """All of it is written out, so no part may be dropped. A part that nobody reads stays as bytes."""
    opened: bool = False
    """Its type is looked at, and perhaps some of its members."""
    fields: tuple[tuple[str, "Needs"], ...] = ()
    """If it is an object, what is needed of these fields."""
    values: "Needs | None" = None
    """If it is an object, what is needed of every field."""
    items: "Needs | None" = None
    """If it is a list, what is needed of every item."""
    picked: tuple[str, ...] = ()
    """If it is an object, nothing is done with it but to write out these fields, in this order and null if missing."""

    def __or__(self, other: "Needs") -> "Needs":
        return _union(self, other)

    def field(self, name: str) -> "Needs":
        return self._member | (self.values or UNUSED) | dict(self.fields).get(name, UNUSED)

    @property
    def any_field(self) -> "Needs":
        return union(self._member, self.values or UNUSED, *(needs for _, needs in self.fields))

    @property
    def item(self) -> "Needs":
        return self._member | (self.items or UNUSED)

    @property
    def _member(self) -> "Needs":
        return DECODED if self.decoded else KEPT if self.kept else UNUSED

    def without(self, *names: str) -> "Needs":
        return self._replace(fields=tuple(pair for pair in self.fields if pair[0] not in names))


UNUSED = Needs()
KEPT = Needs(kept=True)
OPENED = Needs(opened=True)
DECODED = Needs(decoded=True)
SIZED = Needs(opened=True, values=UNUSED)
"""To count its members, or to tell whether it is empty, all must be there. None need be decoded."""


def of_field(name: str, needs: Needs) -> Needs:
    return Needs(opened=True, fields=((name, needs),))


def of_values(needs: Needs) -> Needs:
    return Needs(opened=True, values=needs)


def of_items(needs: Needs) -> Needs:
    return Needs(opened=True, items=needs)


def union(*all_needs: Needs) -> Needs:
    result = UNUSED
    for needs in all_needs:
        result = _union(result, needs)
    return result


@lru_cache(maxsize=4096)
def _union(one: Needs, other: Needs) -> Needs:
    if one.decoded or other.decoded:
        return DECODED
    if one == UNUSED or other == UNUSED:
        return other if one == UNUSED else one
    fields = dict(one.fields)
    for name, needs in other.fields:
        fields[name] = fields.get(name, UNUSED) | needs
    return Needs(
        kept=one.kept or other.kept,
        opened=one.opened or other.opened,
        fields=tuple(sorted(fields.items())),
        values=one.values | other.values if one.values and other.values else one.values or other.values,
        items=one.items | other.items if one.items and other.items else one.items or other.items,
    )

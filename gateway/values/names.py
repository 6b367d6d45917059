"""The names that a guard reads in a JSON value, and whether every parser would find the same values under them."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from gateway.values.needs import Needs


def fold(name: str) -> str:
    """Equal for names that are the same to Go, .NET or Java when they ignore case, such as the long s and `S`."""
    return name.replace("\u0130", "i").upper().casefold()


class Names:
    """What is read of one value. The parts are made when they are first asked for, since a schema may be recursive."""

    named: Collection[str] = ()
    """The members that are read by name."""
    reads_all = False
    """Whether the other members are read too."""

    def member(self, name: str | None) -> "Names | None":
        """What is read inside a member that is named, or for None inside any other."""
        raise NotImplementedError

    def item(self) -> "Names | None":
        raise NotImplementedError

    @cached_property
    def folded(self) -> Mapping[str, str]:
        return {fold(name): name for name in self.named}

    @cached_property
    def members(self) -> Mapping[str, "Names | None"]:
        return {name: self.member(name) for name in self.named}

    @cached_property
    def others(self) -> "Names | None":
        return self.member(None)

    @cached_property
    def items(self) -> "Names | None":
        return self.item()


class NeededNames(Names):
    """Those of an expression. Where it needs a whole value, it may read any of its `words` at any depth."""

    def __init__(self, needs: Needs, words: frozenset[str]) -> None:
        self._needs, self._words = needs, words
        self.reads_all = needs.decoded or needs.values is not None
        self.named = words if needs.decoded else frozenset(name for name, _ in needs.fields)

    def member(self, name: str | None) -> Names | None:
        return self._inside(self._needs.without(*self.named).any_field if name is None else self._needs.field(name))

    def item(self) -> Names | None:
        return self._inside(self._needs.item)

    def _inside(self, needs: Needs) -> Names | None:
        if self._needs.decoded:
            return self
        return NeededNames(needs, self._words) if needs.decoded or needs.opened else None


def find_ambiguity(value: Any, names: Names) -> str | None:
    """Say what parsers would disagree on, in a value whose objects are tuples of pairs. It repeats no client's text."""
    pending = [(value, names)]
    while pending:
        value, names = pending.pop()
        if type(value) is list and (inside := names.items):
            pending += [(item, inside) for item in value if item and type(item) in (tuple, list)]
        elif type(value) is tuple:
            members, seen = names.members, set()
            for name, member in value:
                if name in members:
                    if name in seen:
                        return f"has {name!r} twice"
                    inside = members[name]
                elif members and (meant := names.folded.get(fold(name))) is not None:
                    return f"spells {meant!r} in another case"
                elif name in seen and names.reads_all:
                    return "has a name twice"
                else:
                    inside = names.others
                seen.add(name)
                if inside and member and type(member) in (tuple, list):
                    pending.append((member, inside))
    return None

"""What `gateway diff` asks a layer about, and what the layer answers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from gateway.core.types import duration_text
from gateway.templates.needs import Read

Kind: TypeAlias = Literal["security", "breaking", "writes", "resilience", "info"]
KINDS: tuple[Kind, ...] = ("security", "breaking", "writes", "resilience", "info")
WITHHELD = "withheld"
"""In `Layer.compared`, the key for the client's headers that do not reach an upstream."""


class Change(NamedTuple):
    kind: Kind
    code: str
    detail: str
    """A layer leaves out the subject, as in "no longer asks who is calling"."""
    route: str | None = None
    upstream: str | None = None


@dataclass(frozen=True)
class Opaque:
    """A template, a secret, a file or a function: a value that is compared by what it means."""

    meaning: object = field(repr=False)
    text: str | None = field(default=None, compare=False)
    """None if it may hold a secret."""
    value: Any = field(default=None, compare=False, repr=False)
    reads: frozenset[Read] | None = field(default=None, compare=False)
    """Set if it has an expression."""


class Seconds(float):
    def __str__(self) -> str:
        return duration_text(self)


class Edit(NamedTuple):
    """One setting that differs. A section is a dict, a list with no order a frozenset, and what is off is None."""

    keys: tuple[str, ...]
    """From the top level, a route or an upstream. Headers' names are in lower case."""
    old: Any
    new: Any
    before: Mapping[str, Any]
    after: Mapping[str, Any]
    """All the settings of that place."""

    @property
    def added(self) -> frozenset[Any]:
        return frozenset(self.new or ()) - frozenset(self.old or ())

    @property
    def removed(self) -> frozenset[Any]:
        return frozenset(self.old or ()) - frozenset(self.new or ())

    @property
    def text(self) -> str:
        """What happened, with the values that may be shown."""
        is_step = self.keys[0] == "compose" and len(self.keys) > 2
        name = f"{'.'.join(self.keys[2:])} of its step {self.keys[1]}" if is_step else ".".join(self.keys)
        old, new = shown(self.old), shown(self.new)
        if self.old is None:
            return f"now has {name}" + f" set to {new}" * bool(new)
        if self.new is None:
            return f"no longer has {name}" + f", which was {old}" * bool(old)
        return f"changes {name}" + f" from {old} to {new}" * bool(old and new and old != new)

    def change(self, kind: Kind, code: str, effect: str = "") -> Change:
        return Change(kind, code, self.text + f", so {effect}" * bool(effect))

    def guard(self, is_looser: object, is_tighter: object, who: str = "callers") -> Iterator[Change]:
        """For a guard's setting. It may be both."""
        if is_looser:
            yield self.change("security", "guard_loosened", f"{who} that were refused may get in")
        if is_tighter:
            yield self.change("breaking", "guard_tightened", f"{who} that got in may be refused")


def shown(value: Any) -> str | None:
    if isinstance(value, Opaque):
        return value.text
    if isinstance(value, frozenset):
        texts = list(map(shown, value))
        return None if None in texts else f"[{', '.join(sorted(filter(None, texts)))}]"
    if value is None or isinstance(value, dict | list):
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def listed(names: Iterable[object]) -> str:
    *rest, last = sorted(map(str, names))
    return f"{', '.join(rest)} and {last}" if rest else last


def first_listed(names: Collection[str], most: int = 20) -> str:
    if len(names) <= most:
        return listed(names)
    return f"{', '.join(sorted(names)[:most])} and {len(names) - most:,} more"


def edits(before: Mapping[str, Any], after: Mapping[str, Any], *keys: str) -> Iterator[Edit]:
    """Each innermost setting that differs."""

    def below(old: Any, new: Any, at: tuple[str, ...]) -> Iterator[Edit]:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in dict.fromkeys([*old, *new]):
                yield from below(old.get(key), new.get(key), (*at, key))
        elif old != new:
            yield Edit(at, old, new, before, after)

    return below(before, after, keys)

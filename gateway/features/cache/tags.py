"""What an entry can be purged by: its tags."""

import re
from collections.abc import Sequence

from msgspec import Struct

from gateway.features.cache.purges import ANY, Slots, slot_of
from gateway.http.context import Slot
from gateway.templates.expression import BadValue, Scope
from gateway.templates.template import Template
from gateway.values import as_text

_IDLE_ZEROS = re.compile(r"(?<=\d)\.0+(?!\d)|(?<!\d)0+(?=\d)")


def tag_slot(tag: str) -> int:
    """An upstream may take 007, 7.0 and 7 for one id, or a UUID in either case. To purge too much costs only a miss."""
    return slot_of(b"#" + _IDLE_ZEROS.sub("", tag).lower().encode(errors="surrogatepass"))


class Tags:
    """A template that gives a list gives a tag for each item, and one that gives null gives none."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._template = Template(sources)
        self.reads = self._template.reads

    def names(self, scope: Scope) -> Sequence[str | None]:
        """None stands for a tag whose template fails."""
        try:
            values = self._template.render(scope)
        except BadValue:
            return [None]
        tags = (each for value in values for each in (value if isinstance(value, list) else [value]))
        return [as_text(tag) for tag in tags if tag is not None]

    def slots(self, scope: Scope) -> Slots:
        """An entry's."""
        return tuple({ANY if name is None else tag_slot(name) for name in self.names(scope)})


def may_be_equal(one: str, other: str) -> bool:
    """Whether two templates can give the same tag, going by the text before their first expressions."""
    starts = (one.partition("{{"), other.partition("{{"))
    return one == other or any(opens and b.startswith(a) for (a, opens, _), (b, _, _) in (starts, starts[::-1]))


class Sources(Struct):
    """How a cached route and its steps' entries depend on each other, during one request."""

    of_route: Slots
    """A step uses no entry from before a purge of these, or the route's would be made again from the old data."""
    of_steps: set[int] = set()
    """The route's entry is purged by these too."""


SOURCES = Slot[Sources]()

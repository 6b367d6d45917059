"""What an entry can be purged by: its tags, and its URL's path."""

from collections.abc import Sequence
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from gateway.features.cache.purges import Slots, slot_of
from gateway.http.context import Slot
from gateway.templates.expression import BadValue, Scope
from gateway.templates.template import Template
from gateway.values import as_text


def tag_slot(tag: str) -> int:
    return slot_of(b"#" + tag.encode(errors="surrogatepass"))


def path_slot(path: bytes) -> int:
    return slot_of(unquote_to_bytes(path))


class Tags:
    """A template that gives a list gives a tag for each item, and one that gives null gives none."""

    def __init__(self, sources: Sequence[str], unknown: int) -> None:
        """`unknown` is the slot that stands for a tag whose template fails."""
        self._template, self._unknown = Template(sources), unknown
        self.reads = self._template.reads

    def slots(self, scope: Scope) -> Slots:
        try:
            values = self._template.render(scope)
        except BadValue:
            return (self._unknown,)
        tags = (each for value in values for each in (value if isinstance(value, list) else [value]))
        return tuple({tag_slot(as_text(tag)) for tag in tags if tag is not None})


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

"""What one request has written, and what that purges."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway.features.cache.purges import ALL, ANY, Slots
from gateway.features.cache.tags import Tags, tag_slot
from gateway.http.context import Slot
from gateway.templates.scope import reads_content


class Written(Struct):
    tags: Sequence[Tags]
    scope: dict[str, Any]
    named: dict[bytes, int]
    """The cached paths that the request and its response name, with their slots."""
    is_cached: bool
    """A route that has a cache purges them even if it wrote nothing, since a 409 or a 412 suggests an old entry."""
    writes: int = 0
    """The attempts that are running, or may have been carried out."""
    degraded: set[Any] = set()
    has_ended: bool = False

    def names(self) -> list[str | None]:
        """The tags that it purges. None could have been any."""
        return [name for tag in (self.tags if self.writes else ()) for name in self._names(tag)]

    def paths(self) -> dict[bytes, int]:
        return self.named if self.writes or self.is_cached else {}

    def slots(self) -> set[int]:
        return {*self.paths().values(), *(ALL if name is None else tag_slot(name) for name in self.names())}

    def outdates(self, slots: Slots) -> bool:
        """Whether what it has written so far will purge an entry with these."""
        purged = self.slots() if self.writes and slots else set()
        return bool(purged) and (ALL in purged or ANY in slots or not purged.isdisjoint(slots))

    def _names(self, tag: Tags) -> Sequence[str | None]:
        """A tag that is made from a step which gave no value is not known."""
        answered = self.scope.get("steps", {}).keys() - {mark.name for mark in self.degraded}
        steps = {read[1] for read in tag.reads if read[:1] in (("steps",), ("responses",)) and read[1:]}
        is_known = steps <= answered and ("body" in self.scope or not reads_content(tag.reads))
        return tag.names(self.scope) if is_known else [None]


WRITTEN = Slot[Written]()

"""What a request purged from the cache, for a trace to show."""

from collections.abc import Collection
from typing import NamedTuple

from gateway.http.context import Slot


class Purged(NamedTuple):
    tags: Collection[str | None] = ()
    """None could have been any."""
    paths: Collection[bytes] = ()


PURGED = Slot[Purged]()

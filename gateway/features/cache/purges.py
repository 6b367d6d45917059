"""Which entries have been purged. A purge touches no entry, so it costs the same however many there are.

Purges are numbered, and a table holds the number of the last one for each tag. An entry is stamped with the number that
was the latest before its upstream was called, so a read that began before a purge is out of date however late it ends.
Tags share the table's slots, and a collision costs only a miss.
"""

import itertools
import mmap
import os
import time
from array import array
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TypeAlias
from zlib import crc32

Slots: TypeAlias = tuple[int, ...]

SLOTS = 65536
ALL = 0
"""To purge this slot puts in doubt every entry that can be purged."""
ANY = 1
"""Every purge includes this slot. It is for an entry whose tags could not be worked out."""

next_moment = itertools.count(1).__next__
"""Orders what happens in this process."""


def slot_of(tag: bytes) -> int:
    return 2 + crc32(tag) % (SLOTS - 2)


def lenient(slot: int) -> int:
    """The same place in the table, as a negative index. An entry with only such slots is served while Redis is down."""
    return slot - SLOTS


def new_epoch() -> int:
    return int.from_bytes(os.urandom(7))


class Stamp(NamedTuple):
    """Taken before the upstream is called."""

    epoch: int
    """Positions can be compared only within one."""
    position: int
    slots: Slots
    moment: int = 0
    """It is 0 for an entry that another process fetched."""


class Standing(Enum):
    CURRENT = "current"
    IN_DOUBT = "in doubt"
    """It may have been purged. It can stand in for a failure, marked as stale, and can be revalidated."""
    PURGED = "purged"


CURRENT, IN_DOUBT, PURGED = Standing


class Purges:
    """Those of one process."""

    undelivered = 0
    """The tags that other replicas are yet to be told of."""

    def __init__(self) -> None:
        self._epoch, self._position = new_epoch(), 0
        self._table: array[int] | memoryview = array("q", bytes(8 * SLOTS))

    def is_informed(self) -> bool:
        """Whether it knows of every purge whose write has been answered."""
        return True

    def stamp(self, slots: Slots) -> Stamp:
        return Stamp(self._epoch, self._position, slots, next_moment())

    def latest(self, slots: Slots) -> int:
        """Changes when one of these is purged."""
        return max([self._table[slot] for slot in (ALL, *slots)])

    def standing(self, stamp: Stamp, slots: Slots, arrived: int) -> Standing:
        """For a request that `arrived` at that moment. What was fetched since is as new as a call of its own."""
        if not slots or stamp.moment > arrived:
            return CURRENT
        if stamp.epoch != self._epoch:
            return IN_DOUBT
        table, position = self._table, stamp.position
        for slot in slots:
            if table[slot] > position:
                return PURGED
        return CURRENT if table[ALL] <= position and (self.is_informed() or max(slots) < 0) else IN_DOUBT

    async def purge(self, slots: Collection[int]) -> bool:
        """Returns once no process serves these entries, or with False if the others could not be told yet."""
        self._position += 1
        self._note(slots, self._position)
        return True

    def _note(self, slots: Collection[int], position: int) -> None:
        for slot in (ANY, *slots):
            self._table[slot] = position

    async def start(self) -> None:
        pass

    async def stop(self, timeout: float) -> None:
        pass


class MachinePurges(Purges):
    """Those of one machine's workers. The table is in shared memory, and their common clock numbers the purges."""

    def __init__(self, folder: Path) -> None:
        from gateway.store.worker_file import WorkerFile  # it needs a Unix

        self._file = WorkerFile(folder, "purges", os.O_APPEND)
        # To touch a hole of a mapped file kills the process if the disk is full. Appending overwrites no other's purge.
        while (missing := 8 * SLOTS - os.fstat(self._file.fileno()).st_size) > 0:
            os.write(self._file.fileno(), bytes(missing))
        self._epoch, self._table = 0, memoryview(mmap.mmap(self._file.fileno(), 8 * SLOTS)).cast("q")

    def stamp(self, slots: Slots) -> Stamp:
        return Stamp(self._epoch, time.monotonic_ns() - 1, slots, next_moment())

    async def purge(self, slots: Collection[int]) -> bool:
        """The lock keeps an earlier time from replacing a later one."""
        from gateway.store.worker_file import while_locked

        try:
            await while_locked([self._file], lambda: self._note(slots, time.monotonic_ns()))
        except BaseException:  # its client may have left
            self._note(slots, time.monotonic_ns())
            raise
        return True

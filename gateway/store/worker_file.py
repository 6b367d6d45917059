"""A file that the workers of one machine share. Nothing is synced, so the work is done in the page cache.

A change is made under `flock`, so a worker that dies leaves no lock behind.
"""

import asyncio
import fcntl
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LOCK_TRIES = 1000
LOCK_PAUSE = 0.001


class WorkerFile:
    def __init__(self, folder: Path, name: str, flags: int = 0) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)  # a cleaner of temporary files may have removed it
        self._file = os.open(folder / name, os.O_RDWR | os.O_CREAT | flags, 0o600)
        weakref.finalize(self, os.close, self._file)
        self.is_stuck = False

    def fileno(self) -> int:
        return self._file

    def lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self.is_stuck = False
        return True

    def unlock(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)


async def while_locked(files: Sequence[WorkerFile], change: Callable[[], T]) -> T:
    """A worker that is frozen while it holds a lock must not stop the rest, so after a second they go on without it."""
    tries = 0
    while True:
        try:
            busy = [file for file in files if not file.lock() and not file.is_stuck]
            if not busy or tries == LOCK_TRIES:
                for file in busy:
                    file.is_stuck = True
                return change()
        finally:
            for file in files:
                file.unlock()
        await asyncio.sleep(LOCK_PAUSE if tries else 0)
        tries += 1

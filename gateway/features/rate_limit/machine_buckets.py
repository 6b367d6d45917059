"""Token buckets that the workers of one machine share, in a file for each limit.

The file is a hash table of fixed size, and sparse until it is used. A change is one small write, so a worker that dies
leaves no half of an entry.
"""

import logging
import os
import struct
import time
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from pathlib import Path

from gateway.resilience.rate import Bucket, Taken, take
from gateway.store.worker_file import WorkerFile, while_locked

log = logging.getLogger("gateway")

ROWS = 8192
WAYS = 24
"""Buckets in a row. When they are taken, the one that will be full soonest moves to a cell, as in `BucketStore`."""
CELLS = 16

_TIME = struct.Struct("d")
_TIMES = struct.Struct(f"{WAYS}d")
_TAG = 8
# A row holds its buckets' tags, then their times, then its cells.
_TIMES_AT = WAYS * _TAG
_CELLS_AT = _TIMES_AT + _TIMES.size
_ROW = _CELLS_AT + CELLS * _TIME.size


class BucketFile(WorkerFile):
    """One limit's buckets. A key's `repr` must be the same in every worker."""

    def __init__(self, folder: Path, limit: Hashable) -> None:
        super().__init__(folder, f"buckets.{blake2b(repr(limit).encode(), digest_size=16).hexdigest()}")
        self._salt = folder.name.encode()[-blake2b.SALT_SIZE :]  # random, so a client cannot aim at another's row
        self.is_failing = False

    def backlog(self, key: Hashable, now: float) -> float:
        tag, _, row = self._read(key)
        way = _way_of(tag, row)
        full_at: float = _TIME.unpack_from(row, _cell_of(tag) if way is None else _TIMES_AT + way * _TIME.size)[0]
        return max(full_at - now, 0)

    def set(self, key: Hashable, full_at: float) -> None:
        tag, offset, row = self._read(key)
        if (way := _way_of(tag, row)) is None:
            times = _TIMES.unpack_from(row, _TIMES_AT)
            way = times.index(min(times))
            cell = _cell_of(row[way * _TAG : (way + 1) * _TAG])
            _TIME.pack_into(row, cell, max(_TIME.unpack_from(row, cell)[0], times[way]))
            row[way * _TAG : (way + 1) * _TAG] = tag
        _TIME.pack_into(row, _TIMES_AT + way * _TIME.size, full_at)
        os.pwrite(self._file, row, offset)

    def _read(self, key: Hashable) -> tuple[bytes, int, bytearray]:
        hashed = blake2b(repr(key).encode(), digest_size=_TAG + 4, salt=self._salt).digest()
        offset = int.from_bytes(hashed[_TAG:]) % ROWS * _ROW
        return hashed[:_TAG], offset, bytearray(os.pread(self._file, _ROW, offset) or _ROW)


def _way_of(tag: bytes, row: bytearray) -> int | None:
    at = row.find(tag, 0, _TIMES_AT)
    return None if at < 0 else at // _TAG


def _cell_of(tag: bytes | bytearray) -> int:
    return _CELLS_AT + tag[0] % CELLS * _TIME.size


async def take_among_workers(
    files: Sequence[BucketFile], buckets: Sequence[Bucket], decided: Taken | None
) -> Taken | None:
    """As `take`, with each bucket in its file. None means that the disk failed."""
    in_files = [Bucket(file, *bucket[1:]) for file, bucket in zip(files, buckets, strict=True)]
    try:
        return await while_locked(files, lambda: take(in_files, time.monotonic(), decided))  # one clock for all
    except OSError as error:
        if not files[0].is_failing:
            files[0].is_failing = True
            log.warning("each worker keeps a rate limit for itself while their file cannot be written: %r", error)
        return None

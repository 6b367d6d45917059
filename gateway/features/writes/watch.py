"""Tells a request's own record, which its waterfall is drawn from, what becomes of its writes."""

import time

from gateway.features.writes.record import Pending, Record, Write
from gateway.http.context import Undoing, UndoTime

MAX_ATTEMPTS = 40
"""Later ones are not noted. The fates still are, at the end."""


class Watch:
    def __init__(self, record: Record, undoing: Undoing) -> None:
        self._record, self._undoing = record, undoing

    def begin(self, write: Write, job: Pending) -> UndoTime | None:
        """None for an attempt that is not noted."""
        if job is not write.undo or len(self._undoing.attempts) >= MAX_ATTEMPTS:
            return None
        self._undoing.attempts.append(timed := UndoTime(write.step, write.upstream, job.method, time.perf_counter()))
        self.update()
        return timed

    def end(self, timed: UndoTime | None, result: str, *, is_done: bool) -> None:
        if timed is not None:
            timed.ended, timed.result, timed.is_done = time.perf_counter(), result[:200], is_done
            self.update()

    def update(self) -> None:
        self._undoing.fates = self._record.fates()
        self._undoing.revision += 1

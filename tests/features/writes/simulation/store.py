"""The store that the replicas share, with every failure that its contract allows."""

import asyncio
import math
from functools import partial

from gateway.features.writes.record import IN_DOUBT, decode
from gateway.features.writes.routes import ROUTES
from gateway.resilience import clock
from tests.features.writes.simulation.processes import settle

TIMEOUT = 2
TROUBLES = ("down", "frozen", "flaky", "cut off")


class SharedStore:
    def __init__(self, outside, draw, note):
        self.outside, self.draw, self.note = outside, draw, note
        self.rows, self.written_at, self.history, self.ever_listed = {}, {}, [], set()
        self.trouble, self.troubled_until, self.victim = None, 0, None

    def suffer(self, trouble, seconds, victim=None):
        """Only the victim is `cut off`."""
        self.note("store", trouble, seconds)
        self.trouble, self.victim = trouble, victim
        self.troubled_until = self.outside.time() + seconds

    def records(self, *states):
        records = (decode(row.value) for key, row in self.rows.items() if key != ROUTES)
        return [record for record in records if record.state in states]

    def _fate(self, caller):
        """When an operation is applied, if ever, and whether its caller is told."""
        left, usual = self.troubled_until - self.outside.time(), self.draw.uniform(0.001, 0.004)
        if left <= 0 or (self.trouble == "cut off" and caller is not self.victim):
            return usual, True
        if self.trouble == "frozen":
            return left, left < TIMEOUT
        if self.trouble == "flaky":
            late = self.draw.uniform(TIMEOUT, 30)
            return self.draw.choice([(usual, True)] * 4 + [(1.5, True), (usual, False), (late, False), (None, False)])
        return None, False

    async def _ask(self, operation):
        caller = asyncio.get_running_loop()
        answer, (delay, is_told) = caller.create_future(), self._fate(caller)
        if delay is not None:
            self.outside.call_later(delay, (lambda: settle(answer, operation())) if is_told else operation)
        if not is_told:
            self.outside.call_later(0.01 if self.trouble == "down" else TIMEOUT, settle, answer, OSError(self.trouble))
        return await answer

    def _get(self, key):
        row = self.rows.get(key)
        return row.value if row and (row.expires or math.inf) > clock.now() else None

    def _swap(self, key, expected, new):
        if (current := self._get(key)) == expected:
            self.rows[key], self.written_at[key] = new, self.outside.time()
            self.history.append(new.value)
            if key != ROUTES:
                record = decode(new.value)
                calls = " ".join(f"{write.step}:{write.outcome}" for write in record.calls)
                self.note("stored", record.request_id, record.state, record.owner.hex()[:4], record.cause, calls)
                self.ever_listed |= {record.request_id} if new.listed_in == IN_DOUBT else set()
        return current

    def _listed(self, index, until=math.inf, limit=None):
        rows = [row for row in self.rows.values() if row.listed_in == index and row.at <= until]
        return [row.value for row in sorted(rows, key=lambda row: row.at)[:limit]]

    def get(self, key):
        return self._ask(partial(self._get, key))

    def swap(self, key, expected, new):
        return self._ask(partial(self._swap, key, expected, new))

    def listed(self, index, until, limit):
        return self._ask(partial(self._listed, index, until, limit))

    async def count(self, index):
        return len(self._listed(index))

    async def open(self):
        pass

    require_lasting = remove_expired = close = open

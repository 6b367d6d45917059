"""An hour of each upstream's counters, in coarse points.

Each upstream has its own table in the cluster's store, so a chart reads only what it shows.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from gateway.admin.report import Counts
from gateway.http.pacing import paced
from gateway.resilience import clock
from gateway.store.replicated import Backend, ClusterStore, Record

STEP = 30
SPAN = 3600
MAX_PROCESSES = 256


class _Points(Record):
    points: dict[int, Counts]
    """Counter increments, keyed by the Unix time at which their STEP seconds begin."""


class LastHour:
    def __init__(self, process: str, backends: Sequence[Backend]) -> None:
        self._backends = backends
        # A replacement worker has the name of the one that it replaces, and must not overwrite its records.
        self._key = f"{process}/{clock.now():.3f}"
        self._points: dict[str, dict[int, Counts]] = {}
        self._unpublished: set[str] = set()
        self._trimmed: set[str] = set()
        self._current = 0

    async def tick(self, second: int, increments: Mapping[str, Counts], upstreams: Container[str]) -> None:
        for name, counts in increments.items():
            point = self._points.setdefault(name, {}).setdefault(second - second % STEP, {})
            point.update({key: point.get(key, 0) + count for key, count in counts.items()})
        self._unpublished.update(increments)
        if (current := (second + 1) // STEP) != self._current:
            self._current = current
            await self._forget(second - SPAN - STEP, upstreams)
            await self.publish()

    async def publish(self) -> None:
        names, self._unpublished = self._unpublished, set()
        async for name in paced(names & self._points.keys() if self._backends else ()):
            await self._store(name).write(_Points(self._key, clock.now(), self._points[name]))
            if name not in self._trimmed:
                self._trimmed.add(name)
                await self._others(name)

    async def read(self, name: str, last_second: int) -> dict[int, Counter[str]]:
        """The sums over all processes for each whole point of the hour up to `last_second`, the oldest first."""
        end = last_second + 1 - (last_second + 1) % STEP
        sums: dict[int, Counter[str]] = {at: Counter() for at in range(end - SPAN, end, STEP)}
        async for points in paced([self._points.get(name, {}), *await self._others(name)]):
            for at in points.keys() & sums.keys():
                sums[at].update(points[at])
        return sums

    async def _forget(self, before: int, upstreams: Container[str]) -> None:
        for name, points in list(self._points.items()):
            if name in upstreams:
                self._points[name] = {at: counts for at, counts in points.items() if at > before}
            else:
                del self._points[name]
                self._trimmed.discard(name)
                await self._store(name).trim(0, before)

    async def _others(self, name: str) -> list[dict[int, Counts]]:
        records = await self._store(name).trim(MAX_PROCESSES, clock.now() - SPAN - STEP)
        return [record.points for record in records if record.key != self._key]

    def _store(self, name: str) -> ClusterStore[_Points]:
        return ClusterStore(f"hour-{name.encode().hex()}", _Points, self._backends)

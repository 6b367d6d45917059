"""Keeps the timeline of processes that have ended, and says on it how this one came to start."""

from collections.abc import Callable, Sequence

from msgspec.structs import asdict, replace

from gateway.admin.report import Event, EventLog, Report
from gateway.admin.requests import KEEP_FOR
from gateway.resilience import clock
from gateway.store.replicated import Backend, ClusterStore, Record
from gateway.telemetry.requests import Json

MAX_PROCESSES = 64
MAX_EVENTS = 300
"""Each process logs its own copy of a change, and the page merges them."""
MAX_AGE = 2
"""Seconds for which one reading of the store serves the dashboard."""


class _Lines(Record):
    process: str
    pid: int
    events: list[Event]
    has_stopped: bool


class Timeline:
    def __init__(self, log: EventLog, key: str, backends: Sequence[Backend], hide: Callable[[str], str]) -> None:
        self._log = log
        self._key = key
        self._hide = hide
        self._store = ClusterStore("timeline-v1", _Lines, backends)
        self._own: _Lines | None = None
        self._published: list[Event] = []
        self._stored: list[_Lines] = []
        self._read_at = 0.0
        self._began = clock.now()

    async def begin(self, own: Report, live: Sequence[Report], cause: Event | None) -> None:
        """`cause` is what the supervisor said of the worker before this one."""
        self._log.recent.appendleft(cause or await self._start(own, live))
        self._own = _Lines(self._key, 0, own.key, own.pid, [], False)

    async def _start(self, own: Report, live: Sequence[Report]) -> Event:
        earlier = [each for each in await self._read() if not each.process.startswith(f"{own.replica}/")]
        if any(report.replica != own.replica for report in live):
            return Event(self._began, "info", "a replica started")
        if not earlier:
            return Event(self._began, "info", "the gateway started")
        if earlier[0].has_stopped:
            return Event(self._began, "warning", "the gateway restarted")
        return Event(self._began, "error", "the gateway restarted, and had not been shut down")

    async def publish(self, *, has_stopped: bool = False) -> None:
        events = list(self._log.recent)
        if self._own and (events != self._published or has_stopped):
            self._published = events
            hidden = [replace(event, message=self._hide(event.message), subject=None) for event in events]
            await self._store.write(replace(self._own, at=clock.now(), events=hidden, has_stopped=has_stopped))

    async def events(self, live: Sequence[Report]) -> list[Json]:
        """The newest first. Those of a live process are in its report."""
        if abs(clock.now() - self._read_at) >= MAX_AGE:
            await self._read()
        running = {(report.key, report.pid) for report in live}
        ended = [each for each in self._stored if (each.process, each.pid) not in running]
        events = [(event, report.key) for report in live for event in report.events]
        events += [(event, each.process) for each in ended for event in each.events]
        events.sort(key=lambda pair: -pair[0].at)
        return [asdict(event) | {"process": process} for event, process in events[:MAX_EVENTS]]

    async def _read(self) -> list[_Lines]:
        self._read_at = clock.now()
        self._stored = await self._store.trim(MAX_PROCESSES, clock.now() - KEEP_FOR)
        return self._stored

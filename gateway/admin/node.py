"""One process's part in the cluster: it applies admin commands from the shared store and publishes its report there.

Admin commands are stored as desired state. They therefore also apply to a process that starts later, and to an upstream
that a reload has rebuilt.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from gateway.admin.forced import ForcedBreakers
from gateway.admin.hour import LastHour
from gateway.admin.past import Past
from gateway.admin.report import Event, Report, Reporter, WorkerId
from gateway.features.fault.config import FaultConfig
from gateway.resilience import clock
from gateway.resilience.breaker import Mode
from gateway.resilience.tasks import Tasks
from gateway.runtime.gateway import Gateway
from gateway.store.replicated import Backend, ClusterStore, FolderBackend, MemoryBackend, Record, RedisBackend

log = logging.getLogger("gateway.admin")

Reload: TypeAlias = Callable[[], Awaitable[list[str]]]

POLL_INTERVAL = 0.25
REPORT_STALE_AFTER = 5
"""Seconds without a report after which a process is considered dead."""
REPORT_DELETE_AFTER = 60
APPLY_TIMEOUT = 10


class AdminCommand(Record):
    """The desired state for one key: "reload", "breaker NAME" or "fault NAME"."""

    mode: Mode = "auto"
    fault: dict[str, Any] | None = None
    until: float = 0


@dataclass(frozen=True)
class Receipt:
    """The result of an admin command: how many processes there are, how many applied it, and any reload problems."""

    processes: int
    applied: int
    problems: list[str]


@dataclass(frozen=True)
class Siblings:
    """The workers of one supervisor: how many there should be, and the folder that they share."""

    count: int
    folder: Path
    cause: Event | None = None
    """What became of the worker that this one replaces."""


class ClusterNode:
    def __init__(self, gateway: Gateway, worker_id: WorkerId, siblings: Siblings | None, reload: Reload) -> None:
        self.gateway = gateway
        self._reload = reload
        self.worker_id = worker_id
        self.reporter = Reporter(gateway, worker_id)
        self.draining = False
        self._workers = [WorkerId(worker_id.replica, number) for number in range(siblings.count if siblings else 0)]
        shared: list[Backend] = [FolderBackend(siblings.folder)] if siblings else []
        self._sibling_reports = ClusterStore("reports", Report, list(shared))
        if gateway.redis:
            shared.append(RedisBackend(gateway.redis))
        self._is_standalone = not shared
        self._command_store = ClusterStore("orders", AdminCommand, [MemoryBackend(), *shared])
        self._report_store = ClusterStore("reports", Report, shared)
        self.past = Past(gateway, self.reporter, shared)
        self._cause = siblings.cause if siblings else None
        self.last_hour = LastHour(self.reporter.key, shared)
        self._forced = ForcedBreakers(gateway)
        self._sampled_second = 0
        self.commands: dict[str, AdminCommand] = {}
        self._applied: dict[str, float] = {}
        self._problems: list[str] = []
        self._apply_lock = asyncio.Lock()
        self._file_read_at = clock.now()
        gateway.after_swap = self._apply_to_upstreams

    def start_from(self, read_at: float, problems: Sequence[str]) -> None:
        """Say when the file was last read for this process, and with what result. Later reload commands apply."""
        self._file_read_at, self._problems = read_at, list(problems)

    async def run(self) -> None:
        """Poll for commands, sample metrics and measure event loop lag, until cancelled."""
        tasks = Tasks()
        tasks.run("removing old reports", self._read_reports(self._report_store))
        tasks.run("reading the forced breakers", self._forced.load())
        tasks.repeat("polling for admin commands", self._poll)
        tasks.repeat("sampling metrics", self._sample)
        tasks.run("starting the timeline", self._begin_timeline())
        tasks.repeat("storing incidents and requests", self.past.publish_and_wait)
        tasks.repeat("measuring event loop lag", self._measure_loop_lag)
        try:
            await tasks.wait(None)
        finally:
            await tasks.stop()
            await self._report_store.remove(self.reporter.key)
            await self.last_hour.publish()
            self.reporter.sample(second := int(clock.now()))
            self.past.incidents.tick(second, self.reporter.increments(second))
            await self.past.close()

    async def _begin_timeline(self) -> None:
        reports = await self.reports()
        own = next(report for report in reports if report.key == self.reporter.key)
        await self.past.timeline.begin(own, reports, self._cause)

    async def submit(self, key: str, **fields: Any) -> Receipt:
        """Store a command, and wait up to APPLY_TIMEOUT for every process to apply it."""
        at = max(clock.now(), self.commands[key].at + 0.001 if key in self.commands else 0)
        await self._command_store.write(AdminCommand(key, at, **fields))
        await self.apply_commands()
        if "mode" in fields:
            await self._forced.record(key.removeprefix("breaker "), fields["mode"], at)
        deadline = time.monotonic() + APPLY_TIMEOUT
        while True:
            reports = await self.reports()
            done = [report for report in reports if report.obeyed.get(key, 0) >= at]
            processes = len(reports) + self.silent_workers(reports)
            if len(done) == processes or time.monotonic() > deadline:
                failed = [report for report in done if key == "reload" and report.problems]
                problems = dict.fromkeys(problem for report in failed for problem in report.problems)
                return Receipt(processes, len(done) - len(failed), list(problems))
            await asyncio.sleep(POLL_INTERVAL / 2)

    def silent_workers(self, reports: Sequence[Report]) -> int:
        """How many of this replica's workers are starting or frozen. In a drain, one with no report may have ended."""
        heard = {WorkerId(report.replica, report.worker) for report in reports}
        return 0 if self.draining else sum(worker not in heard for worker in self._workers)

    async def reports(self, *, fleet: bool = True) -> list[Report]:
        """Return the reports of all live processes, or without `fleet` of this replica's, which reads none from Redis.

        This process's report is published first, so that a later read through another process never sees a counter
        decrease.
        """
        own = await self._publish()
        others = await self._read_reports(self._report_store if fleet else self._sibling_reports)
        live = {key: report for key, report in others.items() if own.at - report.at < REPORT_STALE_AFTER} | {
            own.key: own
        }
        return [live[key] for key in sorted(live)]

    async def _read_reports(self, store: ClusterStore[Report]) -> dict[str, Report]:
        """Also removes those that killed processes left."""
        reports = await store.read()
        for report in reports.values():
            if clock.now() - report.at > REPORT_DELETE_AFTER:
                await self._report_store.remove(report.key)
        return reports

    async def apply_commands(self) -> None:
        """Read the stored commands and bring this process to the state that they describe."""
        async with self._apply_lock:
            self.commands = await self._command_store.read(repair=True)
            reload = self.commands.get("reload")
            if reload and reload.at > self._applied.get("reload", self._file_read_at):
                self._problems = await self._reload()
            self._apply_to_upstreams()
            previous, self._applied = self._applied, {key: command.at for key, command in self.commands.items()}
            if previous != self._applied:
                await self._publish()

    def _apply_to_upstreams(self) -> None:
        for upstream in self.gateway.upstreams.values():
            command = self.commands.get(f"breaker {upstream.name}")
            # `auto` closes the breaker once. After that it must be free to open.
            if (
                upstream.breaker
                and command
                and (command.mode != "auto" or command.at != self._applied.get(command.key))
            ):
                upstream.breaker.force(command.mode)
            if command := self.commands.get(f"fault {upstream.name}"):
                is_due = command.fault and clock.now() < command.until
                with suppress(ValidationError):  # another version of the gateway may have written it
                    fault = FaultConfig.model_validate(command.fault) if is_due else None
                    if upstream.fault != (fault or upstream.spec.fault):
                        upstream.inject(fault)
                        log.info("the fault injected into %s has %s", upstream.name, "begun" if fault else "ended")

    async def _publish(self) -> Report:
        report = self.reporter.report(self.draining, self._applied, self._problems, self._forced.dropped(self._applied))
        if not self._is_standalone:
            await self._report_store.write(report)
        return report

    async def _poll(self) -> None:
        await asyncio.sleep(POLL_INTERVAL)
        await self.apply_commands()

    async def _sample(self) -> None:
        await asyncio.sleep(1.005 - clock.now() % 1)
        self.reporter.sample(second := int(clock.now()) - 1)
        increments = self.reporter.increments(second)
        if not self._is_standalone:
            await self._publish()
        if second != self._sampled_second:  # a clock that is set back repeats a second
            self._sampled_second = second
            self.past.incidents.tick(second, increments)
            await self.last_hour.tick(second, increments, self.gateway.upstreams)

    async def _measure_loop_lag(self) -> None:
        due = time.monotonic() + 0.1
        await asyncio.sleep(0.1)
        self.reporter.lags.append((due, max(0, time.monotonic() - due)))

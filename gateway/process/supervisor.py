"""Runs several workers on one port. The supervisor forwards signals, and replaces workers that die or freeze.

It keeps each worker's listening socket open, so connections that wait there are served by the replacement. Workers send
it each configuration that they reload, so a replacement starts with the active one even if the file is now invalid. A
worker drains when its channel closes, so it never outlives the supervisor.
"""

import asyncio
import logging
import math
import multiprocessing
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.admin.node import Siblings
from gateway.admin.report import Event, WorkerId
from gateway.process.channel import LOAD_TIMEOUT, Channel, Heartbeat, Loaded, Reading, Reload, Start
from gateway.process.child import WorkerOptions, run_child
from gateway.process.runtime import EXIT_TIME, hold_sighup, on_signal, release_sighup
from gateway.resilience import clock
from gateway.resilience.tasks import Tasks
from gateway.server.sockets import CannotStart

log = logging.getLogger("gateway")

RESTART_DELAY = 1
TICK = 0.1


@dataclass
class _Worker:
    process: BaseProcess
    channel: Channel
    timeout: float
    silence: float = 0
    """Seconds since the last heartbeat. It counts the supervisor's ticks, so it stands still while both are paused."""
    is_ready: bool = False
    was_killed: bool = False
    started_at: float = field(default_factory=time.monotonic)
    listening: asyncio.Task[object] = field(init=False)


class Supervisor:
    def __init__(
        self, options: WorkerOptions, socks: Sequence[socket.socket], loaded: Loaded, reading: Reading
    ) -> None:
        self._options = options
        self._socks = socks
        self._loaded = loaded
        self._reading = reading
        self._replica = WorkerId.new().replica
        self._workers: dict[int, _Worker] = {}
        self._tasks = Tasks()
        self._stop_signals = 0
        self._reload_requested_at = -math.inf
        self._start_timeout: float = LOAD_TIMEOUT

    async def run(self, announce: Callable[[], None]) -> None:
        for name, action in (("SIGINT", self._stop), ("SIGTERM", self._stop), ("SIGHUP", self._reload)):
            on_signal(name, action)
        with TemporaryDirectory(prefix="gateway-") as folder:
            self._siblings = Siblings(len(self._socks), Path(folder))
            try:
                for number in range(len(self._socks)):
                    await self._start(number)
                await self._supervise(announce)
            finally:
                await self._drain()

    def _stop(self) -> None:
        self._stop_signals += 1

    def _reload(self) -> None:
        self._reload_requested_at = clock.now()
        for worker in self._workers.values():
            worker.channel.send(Reload())

    async def _supervise(self, announce: Callable[[], None]) -> None:
        has_started = False
        while not self._stop_signals:
            if not has_started and all(worker.is_ready for worker in self._workers.values()):
                has_started = True
                announce()
            for number, worker in self._workers.items():
                if worker.process.is_alive():
                    self._kill_if_frozen(number, worker)
                elif not has_started and not worker.was_killed:
                    raise CannotStart("a worker could not start")
                elif time.monotonic() > worker.started_at + RESTART_DELAY:
                    await self._replace(number, worker)
            await asyncio.sleep(TICK)

    async def _replace(self, number: int, worker: _Worker) -> None:
        """The supervisor has no timeline, so the replacement tells of it there."""
        log.error("worker %d ended with status %s, and is being replaced", number, worker.process.exitcode)
        worker.channel.close()
        status = worker.process.exitcode
        end = "froze" if worker.was_killed else f"crashed with status {status}" if status else "was stopped"
        await self._start(number, Event(clock.now(), "error", f"worker {number} {end}, and was replaced"))

    def _kill_if_frozen(self, number: int, worker: _Worker) -> None:
        worker.silence += TICK
        if worker.silence > worker.timeout and not worker.was_killed:
            log.error("worker %d has been frozen for %gs, and is being killed", number, worker.timeout)
            worker.process.kill()
            worker.was_killed = True
            if not worker.is_ready:  # it may only have been slow, and the next one must be able to finish
                self._start_timeout = 2 * worker.timeout

    async def _start(self, number: int, cause: Event | None = None) -> None:
        ours, theirs = socket.socketpair()
        siblings = replace(self._siblings, cause=cause)
        arguments = (self._options, self._socks[number], WorkerId(self._replica, number), siblings, theirs)
        process = multiprocessing.get_context("spawn").Process(target=run_child, args=arguments)
        with theirs:
            channel = await Channel.open(ours)
            hold_sighup()  # the worker inherits this
            process.start()
            release_sighup()
        channel.send(Start(self._loaded, self._reading))
        if self._reload_requested_at > self._reading.at:
            channel.send(Reload())
        timeout = max(self._start_timeout, self._loaded.limits.worker_timeout or math.inf)
        self._workers[number] = worker = _Worker(process, channel, timeout)
        worker.listening = self._tasks.run(f"reading the messages of worker {number}", self._listen(worker))

    async def _listen(self, worker: _Worker) -> None:
        while message := await worker.channel.receive():
            if isinstance(message, Heartbeat):
                worker.is_ready, worker.silence, worker.timeout = True, 0, message.timeout
            elif isinstance(message, Loaded) and message.at > self._loaded.at:
                self._loaded = message
            elif isinstance(message, Reading) and message.at > self._reading.at:
                self._reading = message

    async def _drain(self) -> None:
        for sock in self._socks:
            sock.close()
        for worker in self._workers.values():
            worker.channel.close()
        limits = self._loaded.limits
        deadline = time.monotonic() + limits.drain_delay + limits.drain + EXIT_TIME
        while self._running() and self._stop_signals < 2 and time.monotonic() < deadline:
            await asyncio.sleep(TICK)
        for number, process in self._running().items():
            if self._stop_signals < 2:
                log.error("worker %d did not finish draining, and is being killed", number)
            process.kill()
            process.join()

    def _running(self) -> dict[int, BaseProcess]:
        return {number: worker.process for number, worker in self._workers.items() if worker.process.is_alive()}

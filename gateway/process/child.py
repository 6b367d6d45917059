"""A worker under a supervisor: it takes the supervisor's messages, and sends heartbeats and what it reloads."""

import asyncio
import logging
import math
import multiprocessing
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

from gateway.admin.node import Siblings
from gateway.admin.report import WorkerId
from gateway.config.loading import checked_plan
from gateway.process.channel import LOAD_TIMEOUT, Channel, Heartbeat, Loaded, Reading, Start
from gateway.process.runtime import exit_after, freeze_imports, gc_postponed, on_signal, run_loop
from gateway.process.worker import Worker
from gateway.telemetry.logs import LogFormat, configure_logging

HEARTBEAT_INTERVAL = 0.25


@dataclass(frozen=True)
class WorkerOptions:
    file: Path
    watch: bool
    log_format: LogFormat | None
    admin: socket.socket | None


def run_child(
    options: WorkerOptions, sock: socket.socket, worker_id: WorkerId, siblings: Siblings, link: socket.socket
) -> None:
    configure_logging(options.log_format)
    freeze_imports()

    async def new_worker(channel: Channel) -> Worker | None:
        """Apart from `serve`, which would hold the first configuration after a reload."""
        if not isinstance(start := await channel.receive(), Start):
            return None
        with start.loaded.sources.recording():
            plan = checked_plan(start.loaded.document, options.file, options.file.parent)
        return Worker(options.file, plan, sock, options.admin, worker_id, siblings, start.reading)

    async def serve() -> None:
        channel = await Channel.open(link)
        try:
            if worker := await new_worker(channel):
                await _Child(worker, channel).serve(watch=options.watch)
        finally:
            channel.close()

    try:
        with gc_postponed():  # until the worker is ready, and tunes the collector
            run_loop(serve())
    finally:
        logging.shutdown()  # a child of multiprocessing runs no exit handlers


class _Child:
    def __init__(self, worker: Worker, channel: Channel) -> None:
        self._worker = worker
        self._channel = channel
        self._is_ready = False
        worker.before_reload = self._beat
        worker.after_reload = self._report_reload

    async def serve(self, *, watch: bool) -> None:
        worker = self._worker
        for name, action in (("SIGINT", worker.drain), ("SIGTERM", worker.drain), ("SIGHUP", worker.reload_soon)):
            on_signal(name, action)
        threading.Thread(target=self._end_with_supervisor, daemon=True).start()
        worker.tasks.run("reading the supervisor's messages", self._obey())
        worker.tasks.run("starting", worker.when_ready(self._on_ready))
        await worker.serve(watch=watch)

    async def _obey(self) -> None:
        while await self._channel.receive():
            self._worker.reload_soon()
        self._worker.drain()

    def _end_with_supervisor(self) -> None:
        """If the supervisor is killed, nothing else would end a worker whose event loop is blocked."""
        supervisor = multiprocessing.parent_process()
        assert supervisor is not None
        supervisor.join()
        exit_after(self._worker.drain_time)

    def _on_ready(self) -> None:
        self._is_ready = True
        self._worker.tasks.repeat("the heartbeat", self._beat_and_wait)

    async def _beat_and_wait(self) -> None:
        if not self._channel.is_backed_up:  # a supervisor that is stopped reads nothing
            self._beat()
        await asyncio.sleep(HEARTBEAT_INTERVAL)

    def _beat(self) -> None:
        if self._is_ready:
            timeout = self._worker.gateway.config.limits.worker_timeout or math.inf
            self._channel.send(Heartbeat(max(timeout, LOAD_TIMEOUT) if self._worker.is_reloading else timeout))

    def _report_reload(self, reading: Reading, loaded: Loaded | None) -> None:
        if loaded is not None:
            self._channel.send(loaded)
        self._channel.send(reading)

"""Implements `gateway run`."""

import logging
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from gateway.admin.report import WorkerId
from gateway.config.loading import checked_plan, read
from gateway.process.channel import Loaded, Reading
from gateway.process.child import WorkerOptions
from gateway.process.runtime import exit_after, freeze_imports, hold_sighup, on_signal, run_loop, tune_gc
from gateway.process.supervisor import Supervisor
from gateway.process.worker import Worker
from gateway.server.sockets import CannotStart, allow_many_files, bind, bind_each, url_of
from gateway.telemetry.logs import LogFormat, configure_logging

log = logging.getLogger("gateway")


def run(file: Path, *, workers: int, watch: bool, log_format: LogFormat | None) -> None:
    """Load the file, bind the ports and serve until stopped. Raises ConfigError or CannotStart."""
    hold_sighup()
    freeze_imports()
    run_loop(_prepared(file, workers, watch, log_format))


def _prepared(file: Path, workers: int, watch: bool, log_format: LogFormat | None) -> Coroutine[Any, Any, None]:
    """Only the worker or the supervisor holds on to what is loaded here, so that a reload frees it."""
    reading = Reading.begin(file)
    with reading.sources.recording():
        document = read(file)
        plan = checked_plan(document, file, file.parent)
    configure_logging(log_format)
    allow_many_files()
    config = plan.config
    try:
        notices = [
            line for part in plan.sections for layer in plan.declaring("prepare", part) for line in layer.prepare()
        ]
    except OSError as error:
        raise CannotStart(str(error)) from None
    socks = bind_each(config.listen, "listen", workers)
    has_tls = bool(config.tls)
    admin = bind(config.admin.listen, "admin.listen") if config.admin else None

    def announce() -> None:
        for level, line in dict.fromkeys(notices):
            log.log(level, "%s", line)
        if admin is not None:
            log.info("the dashboard is at %s", url_of(admin))
        log.info("listening on %s%s", url_of(socks[0], has_tls), f" with {workers} workers" * (workers > 1))

    if workers == 1:
        new_worker = [partial(Worker, file, plan, socks[0], admin, WorkerId.new(), reading=reading)]
        return _serve_alone(new_worker, announce, watch)
    loaded = Loaded(reading.at, document, reading.sources, config.limits)
    return _supervise(Supervisor(WorkerOptions(file, watch, log_format, admin), socks, loaded, reading), announce)


async def _supervise(supervisor: Supervisor, announce: Callable[[], None]) -> None:
    tune_gc(())  # this also frees the configuration, which was only checked here
    await supervisor.run(announce)


async def _serve_alone(new_worker: list[partial[Worker]], announce: Callable[[], None], watch: bool) -> None:
    """A worker is made on its loop. What makes it is taken out of the list, since it holds the first configuration."""
    worker, stop_signals = new_worker.pop()(), 0

    def bound_exit() -> None:
        nonlocal stop_signals
        stop_signals += 1
        if stop_signals <= 2:  # further signals must not postpone it
            exit_after(worker.drain_time if stop_signals == 1 else 0)

    for name in ("SIGINT", "SIGTERM"):
        on_signal(name, lambda: worker.abort() if worker.draining else worker.drain(), bound_exit)
    on_signal("SIGHUP", worker.reload_soon)
    worker.tasks.run("starting", worker.when_ready(announce))
    await worker.serve(watch=watch)

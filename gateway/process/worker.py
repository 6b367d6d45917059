"""A worker process: startup, configuration reloads and graceful shutdown."""

import asyncio
import gc
import logging
import socket
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from gateway.admin.node import ClusterNode, Siblings
from gateway.admin.port import admin_port
from gateway.admin.report import WorkerId
from gateway.app import GatewayApp
from gateway.config import Config, ConfigError
from gateway.config.document import Document
from gateway.config.loading import checked_plan, read
from gateway.http.resources import file_limit
from gateway.model.plan import Plan
from gateway.process.channel import Loaded, Reading
from gateway.process.runtime import gc_postponed, grow_file_table, tune_gc
from gateway.resilience.tasks import Tasks
from gateway.runtime.gateway import Gateway
from gateway.server.admission import Admission
from gateway.server.listener import Listener

log = logging.getLogger("gateway")

WATCH_INTERVAL = 0.3
_COLLECT_AFTER = (1, 10, 60, 600)
"""Seconds between collections, while requests that began before a reload still hold the old configuration."""


class Worker:
    def __init__(
        self,
        file: Path,
        source: Config | Plan,
        sock: socket.socket,
        admin_sock: socket.socket | None,
        worker_id: WorkerId,
        siblings: Siblings | None = None,
        reading: Reading | None = None,
    ) -> None:
        """`reading` is the latest reading of the file, if that was some time ago."""
        self._file = file
        self._admin_sock = admin_sock
        self._reading = reading or Reading.begin(file)
        self.before_reload: Callable[[], None] = lambda: None
        self.after_reload: Callable[[Reading, Loaded | None], None] = lambda reading, loaded: None
        folder = siblings.folder if siblings and sys.platform != "win32" else None  # Windows has no flock
        self.gateway = gateway = Gateway(source, folder=folder)
        (admission,) = gateway.compiled.build.running(Admission)
        self.listener = Listener(GatewayApp(gateway)._dispatch, lambda: gateway.compiled.limits, sock, admission)
        self.listener.tls = gateway.config.tls.context() if gateway.config.tls else None
        self._node = ClusterNode(gateway, worker_id, siblings, self.reload) if admin_sock else None
        if self._node is not None:
            self._node.start_from(self._reading.at, self._reading.problems)
        self.draining = False
        self._reloading = asyncio.Lock()
        self.tasks = Tasks()

    @property
    def is_reloading(self) -> bool:
        return self._reloading.locked()

    @property
    def drain_time(self) -> float:
        limits = self.gateway.config.limits
        return limits.drain_delay + limits.drain

    async def serve(self, *, watch: bool = False) -> None:
        """Serve until `drain` is called and the requests have ended."""
        if watch:
            self.tasks.repeat("watching the files", self._watch)
        try:
            async with admin_port(self._node, self._admin_sock) if self._node and self._admin_sock else nullcontext():
                await self.listener.serve()
        finally:
            self.tasks.cancel()

    async def when_ready(self, announce: Callable[[], None]) -> None:
        """Wait until the worker is listening, then tune the garbage collector and call `announce`."""
        await self.listener.ready.wait()
        grow_file_table(file_limit())
        tune_gc(self.listener.server_state.connections)
        announce()

    def drain(self) -> None:
        """Fail readiness probes, stop accepting connections, and give requests `limits.drain` to finish."""
        if not self.draining:
            limits, self.draining = self.gateway.config.limits, True
            log.info("draining for up to %gs", self.drain_time)
            if self._node is not None:
                self._node.draining = True
            loop = asyncio.get_running_loop()
            self.gateway.drain_ends = loop.time() + self.drain_time
            loop.call_later(limits.drain_delay, setattr, self.listener, "should_exit", True)

    def abort(self) -> None:
        self.listener.should_exit = self.listener.force_exit = True

    async def reload(self) -> list[str]:
        """Reload the file and return its problems. If there are any, the old configuration stays active."""
        async with self._reloading:
            self.before_reload()
            await self.gateway.start()
            self._reading, loaded = Reading.begin(self._file), None
            old = weakref.ref(self.gateway.config)
            try:
                with gc_postponed():
                    document = await self._apply_file()
                    loaded = Loaded(self._reading.at, document, self._reading.sources, self.gateway.config.limits)
                    gc.collect()  # an old configuration has cycles, and the collector is set to run seldom
            except (ConfigError, OSError) as error:
                log.error("the reload failed, so the old configuration stays:\n%s", error)
                self._reading = replace(self._reading, problems=tuple(str(error).splitlines()))
            else:
                log.info("reloaded %s", self._file)
                _free_later(old, _COLLECT_AFTER)
            if self._node is not None:
                self._node.start_from(self._reading.at, self._reading.problems)
            self.after_reload(self._reading, loaded)
            return list(self._reading.problems)

    def reload_soon(self) -> None:
        self.tasks.run("the reload", self.reload())

    async def _apply_file(self) -> Document:
        with self._reading.sources.recording():
            document = await asyncio.to_thread(read, self._file)
            plan = await asyncio.to_thread(checked_plan, document, self._file, self._file.parent)
        tls = plan.config.tls.context() if plan.config.tls else None
        await self.gateway.apply(plan)
        if self.listener.tls and tls:
            self.listener.tls = tls
        return document

    async def _watch(self) -> None:
        """Reload when a file changes. Wait until all are stable for one interval, to avoid reading a partial write."""
        changes: object = None
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            before, changes = changes, self._reading.sources.changes()
            if changes and changes == before:
                await self.reload()


def _free_later(old: Callable[[], Config | None], delays: Sequence[float]) -> None:
    def collect() -> None:
        if old() is not None:
            gc.collect()
            _free_later(old, delays[1:])

    if delays and old() is not None:
        asyncio.get_running_loop().call_later(delays[0], collect)

"""Threads for a user's blocking function.

Each function has its own, so one that hangs holds up neither other functions nor the gateway's own work. They are
daemon threads, which ThreadPoolExecutor's are not, so a hung one does not keep the process from exiting.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from gateway.resilience import BulkheadFull

MAX_THREADS = 32
MAX_QUEUED = 1000
IDLE_SECONDS = 60


class _Job(Future[Any]):
    def __init__(self, run: Callable[[], Any], on_cancel: Callable[["_Job"], None]) -> None:
        super().__init__()
        self.run = run
        self._on_cancel = on_cancel

    def cancel(self) -> bool:
        self._on_cancel(self)
        return super().cancel()


class FunctionThreads(Executor):
    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._queued: dict[_Job, None] = {}
        self._running: dict[_Job, bool] = {}
        """For each job in a thread, whether its caller has given up. A thread cannot be stopped."""
        self._threads = 0

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Raises BulkheadFull if the queue is full, or if every thread is stuck in a call that was given up."""
        job = _Job(partial(function, *args, **kwargs), self._give_up)
        with self._changed:
            if len(self._queued) >= MAX_QUEUED or sum(self._running.values()) >= MAX_THREADS:
                raise BulkheadFull
            if self._threads < min(len(self._queued) + len(self._running) + 1, MAX_THREADS):
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
            self._queued[job] = None
            self._changed.notify()
        return job

    def _give_up(self, job: _Job) -> None:
        with self._changed:
            self._queued.pop(job, None)
            if job in self._running:
                self._running[job] = True

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queued, IDLE_SECONDS):
                self._threads -= 1
                return False
            job = next(iter(self._queued))
            del self._queued[job]
            self._running[job] = False
            job.set_running_or_notify_cancel()
        try:
            finish = partial(job.set_result, job.run())
        except BaseException as error:
            finish = partial(job.set_exception, error)
        with self._changed:
            del self._running[job]
        finish()
        return True

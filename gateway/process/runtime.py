"""Sets up a serving process's event loop, signal handlers and garbage collector."""

import asyncio
import faulthandler
import gc
import importlib.util
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator, Sized
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

EXIT_TIME = 3
"""Seconds that a process has to exit, once its time to drain is over."""
_THRESHOLD, _POSTPONED = 20_000, 10_000_000


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    # While a thread reads the file for a reload, the loop waits this long for the GIL in each callback.
    sys.setswitchinterval(0.0005)
    factory = importlib.import_module("uvloop").new_event_loop if importlib.util.find_spec("uvloop") else None
    with asyncio.Runner(loop_factory=factory) as runner:
        runner.run(main)


def on_signal(name: str, action: Callable[[], object], at_once: Callable[[], object] = lambda: None) -> None:
    """Run `action` on the event loop. `at_once` runs in the signal handler, so even while the loop is blocked."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        at_once()
        if not loop.is_closed():
            loop.call_soon_threadsafe(action)

    if hasattr(signal, name):  # Windows has no SIGHUP, and its loop cannot add signal handlers
        signal.signal(getattr(signal, name), handle)
    if name == "SIGHUP":
        release_sighup()


def hold_sighup() -> None:
    """Keep SIGHUP pending until it has a handler. By default it would end a process that is still starting."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


def release_sighup() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


def exit_after(drain_time: float) -> None:
    """If the process outlasts its drain, print every thread's stack and exit with 1. This needs no loop and no GIL."""
    faulthandler.dump_traceback_later(drain_time + EXIT_TIME, exit=True)


@contextmanager
def gc_postponed() -> Iterator[None]:
    """Loading a configuration creates many objects and little garbage, so collecting meanwhile only slows it."""
    before = gc.get_threshold()
    gc.set_threshold(_POSTPONED)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def freeze_imports() -> None:
    """Keep the collector off what exists by now. Call it before loading the file, or that copy stays for good."""
    gc.freeze()


def grow_file_table(files: int) -> None:
    """Have Linux make room for this many open files now.

    It doubles the table as it fills, and each time stops a process that has threads for tens of milliseconds. That
    would be just when connections pile up, as behind a hung upstream.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), Path(os.devnull).open("rb") as file:
            os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, min(files, 2**16) - 1))


def tune_gc(connections: Sized) -> None:
    """Make the garbage collector run rarely. Call once, after startup.

    A request leaves no reference cycles. Objects of in-flight requests count towards the collection threshold but are
    not garbage, so the threshold follows the number of connections. Requests that pile up behind a hung upstream would
    otherwise start a collection that frees nothing, and holds up all the others.
    """

    def follow_connections() -> None:
        if gc.get_threshold()[0] != _POSTPONED:  # for a reload
            gc.set_threshold(_THRESHOLD + 100 * min(len(connections), 2000))
        asyncio.get_running_loop().call_later(0.1, follow_connections)

    # This puts the configuration in the oldest generation before a client can wait for that. It comes first, since the
    # lower threshold would set off another collection.
    gc.collect()
    gc.set_threshold(_THRESHOLD, 10, 10)
    follow_connections()

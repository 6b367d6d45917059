"""An event loop whose clock jumps to the next timer, so that any wait takes no time."""

import asyncio
import selectors
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from gateway.features.python.functions import RunningFunctions
from gateway.resilience.clock import now

T = TypeVar("T")

IO_TIMEOUT = 10
"""Real seconds to wait for a function's own I/O."""


class WaitsForever(RuntimeError):
    """Every task is waiting, and no timer is left to wake one."""


class _Clock(selectors.DefaultSelector):
    now = 0.0
    is_real = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.is_real:
            began = time.monotonic()
            events = super().select(timeout)
            self.now += time.monotonic() - began
            return events
        # A user's function may do I/O of its own, and the clock stands still for that. One file is the loop's own.
        may_do_io = RunningFunctions.count and len(self.get_map()) > 1
        if may_do_io and (events := super().select(IO_TIMEOUT if timeout is None else min(timeout, IO_TIMEOUT))):
            return events
        if timeout is None:
            raise WaitsForever
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    never_lags = True
    """Tells `gateway.resilience.timers` that it need not tick."""

    def __init__(self, epoch: float | None = None) -> None:
        """`epoch` is the date at which it starts. By default that is today, so that a real token is valid."""
        self.epoch = now() if epoch is None else epoch
        self.clock = _Clock()
        super().__init__(self.clock)
        self._clock_resolution = 1e-7  # a smaller one would be lost when added to a time that is months ahead

    def time(self) -> float:
        return self.clock.now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        """At once and in this thread, since the clock would run away from another."""
        result: asyncio.Future[T] = self.create_future()
        try:
            result.set_result(func(*args))
        except BaseException as error:
            result.set_exception(error)
        return result


@contextmanager
def real_time() -> Iterator[None]:
    """Within the block, the running VirtualLoop waits for real, as calls to real services need."""
    clock = cast(VirtualLoop, asyncio.get_running_loop()).clock
    clock.is_real = True
    try:
        yield
    finally:
        clock.is_real = False


def run_virtually(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)

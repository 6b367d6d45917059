"""Processes that share one virtual clock. Each has an event loop of its own, so it can be stopped between any two callbacks."""

import asyncio
import heapq
import itertools
import math
from collections import deque


class Scheduler:
    """Runs every process's callbacks, by time and then in the order that they were scheduled."""

    def __init__(self):
        self.now, self.numbers = 0.0, itertools.count()
        self.ready, self.timers, self.processes, self.errors = deque(), [], [], []

    def run_until(self, is_done):
        try:
            while not is_done():
                if not self.ready:
                    self.now = max(self.now, self.timers[0][0])
                    while self.timers and self.timers[0][0] <= self.now:
                        self.ready.append(heapq.heappop(self.timers)[2:])
                process, handle = self.ready.popleft()
                if not handle.cancelled():
                    process.step(handle)
        finally:
            asyncio._set_running_loop(None)

    def close(self):
        """Unwind every task, the dead included. The garbage collector would do that in the middle of another run."""
        for process in self.processes:
            process.steps_left = math.inf
            process.resume()
        while tasks := [task for process in self.processes for task in process.tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            self.run_until(lambda: not self.ready)
        for process in self.processes:
            process.close()


class Task(asyncio.Task):
    """A set of these has the same order in every run."""

    def __init__(self, coroutine, loop, **options):
        self.number = next(loop.scheduler.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self.number


class Process(asyncio.BaseEventLoop):
    """One that is stopped and never resumed has been killed: no `finally` and no cancellation handler runs."""

    never_lags = True
    epoch = 1_800_000_000

    def __init__(self, scheduler):
        super().__init__()
        self.scheduler, self.tasks, self.held = scheduler, [], []
        self.is_stopped, self.running_since = False, scheduler.now
        self.steps_left, self.interrupt = math.inf, None
        scheduler.processes.append(self)

    def stop_now(self):
        self.is_stopped = True

    def resume(self):
        self.is_stopped, self.running_since = False, self.scheduler.now
        self.scheduler.ready.extend((self, handle) for handle in self.held)
        self.held.clear()

    def after(self, steps, interrupt):
        """Call `interrupt` once this process has run so many more callbacks."""
        self.steps_left, self.interrupt = steps, interrupt

    def step(self, handle):
        if self.is_stopped:
            self.held.append(handle)
            return
        asyncio._set_running_loop(self)
        handle._run()
        self.steps_left -= 1
        if self.steps_left <= 0:
            self.steps_left = math.inf
            self.interrupt()

    def time(self):
        return self.scheduler.now

    def call_soon(self, callback, *args, context=None):
        self.scheduler.ready.append((self, handle := asyncio.Handle(callback, args, self, context)))
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self.scheduler.timers, (when, next(self.scheduler.numbers), self, handle))
        return handle

    def create_task(self, coroutine, **options):
        self.tasks.append(task := Task(coroutine, self, **options))
        return task

    def call_exception_handler(self, context):
        self.scheduler.errors.append(f"{context['message']}: {context.get('exception')!r}")


def settle(future, outcome):
    """Give a process an answer, unless it has stopped waiting."""
    if not future.done():
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

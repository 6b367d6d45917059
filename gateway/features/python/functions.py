"""Steps, fallbacks and responses written as Python functions, and the threads for those that block."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol

from starlette.exceptions import HTTPException

from gateway.core.steps import CompositionState
from gateway.features.compose.step import Builder
from gateway.features.python.client import Answer, Client
from gateway.http.errors import refusal
from gateway.http.messages import Handler, with_fields
from gateway.resilience import BulkheadFull
from gateway.templates.expression import Scope
from gateway.values import as_text, decode, encode

MAX_THREADS = 32
MAX_QUEUED = 1000
IDLE_SECONDS = 60


class Caller(Protocol):
    async def __call__(
        self,
        upstream: str,
        path: str,
        *,
        method: str = "GET",
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        content: str | bytes | None = None,
        format: Literal["json", "xml"] = "json",
    ) -> Answer: ...


@dataclass(frozen=True)
class StepContext:
    """The one argument of a `python:` function. Its values are shared with other steps, so do not change them."""

    path: Mapping[str, Any]
    """The route's parameters. This and the next four are what templates see."""
    query: Mapping[str, Any]
    """The query's parameters, as text. One given twice is a list."""
    headers: Mapping[str, str]
    """The request's headers, with names in lower case."""
    body: Any
    """The request's JSON."""
    claims: Mapping[str, Any] | None
    """The claims of the client's token or API key, on a route with `auth`."""
    steps: Mapping[str, Any]
    """The values of the steps that this one waits for. A response sees them all."""
    item: Any
    """In the fallback of an `each` step, the item."""
    reason: str | None
    """In a fallback, why it is needed."""
    call: Caller
    """Works like `GatewayApp.call`, with the same arguments, and adds the headers that a step sends."""
    responses: Mapping[str, Any] = field(default_factory=dict)
    """The `status` and `headers` of each step in `steps`, or None where it had no response."""


def from_function(
    function: Callable[[StepContext], Any], inputs: Collection[str], upstreams: Callable[[str], Handler], limit: int
) -> Builder:
    """A plain function runs in a thread, so that it may block."""
    call = function if inspect.iscoroutinefunction(function) else _in_threads(function)

    async def build(state: CompositionState, scope: Scope, reason: str | None) -> Any:
        context = StepContext(
            **{name: scope[name] for name in ("path", "query", "headers", "body", "claims")},
            steps={name: scope["steps"][name] for name in inputs},
            responses={name: scope["responses"][name] for name in inputs},
            item=scope.get("item"),
            reason=reason,
            call=Client(state.guarding_writes(upstreams, inputs), limit, state.request.context, state.forwarded).call,
        )
        with contained():
            result = await call(context)
            result = await result if inspect.isawaitable(result) else result
        # Through JSON, so that later steps see plain values and a value that cannot be sent fails here.
        data = encode(result)
        state.request.context.reserve(len(data))
        return decode(data)

    return build


class RunningFunctions:
    """How many calls are in the user's code. A drill's virtual clock waits for their I/O."""

    count = 0


@contextmanager
def contained() -> Iterator[None]:
    """Around the user's code: an HTTPException becomes a refusal, and an exit or a stray cancellation an error."""
    RunningFunctions.count += 1
    try:
        yield
    except HTTPException as error:
        if not 200 <= error.status_code <= 599:
            raise ValueError(f"a response cannot have the status {error.status_code}") from error
        headers = with_fields([], error.headers or {})
        raise refusal(error.status_code, as_text(error.detail), headers) from None
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and (task is None or task.cancelling()):
            raise
        raise RuntimeError(f"the user's code raised {type(error).__name__}") from error
    finally:
        RunningFunctions.count -= 1


_threads: dict[str, "FunctionThreads"] = {}


def _in_threads(function: Callable[[StepContext], Any]) -> Callable[[StepContext], Awaitable[Any]]:
    """A function keeps its threads across routes and reloads."""
    threads = _threads.setdefault(repr(function), FunctionThreads(repr(function)))

    def run(context: StepContext) -> Any:
        try:
            return function(context)
        except StopIteration as error:  # an asyncio future cannot hold one
            raise RuntimeError("the user's code raised StopIteration") from error

    return lambda context: asyncio.get_running_loop().run_in_executor(threads, copy_context().run, run, context)


class _Job(Future[Any]):
    def __init__(self, run: Callable[[], Any], on_cancel: Callable[["_Job"], None]) -> None:
        super().__init__()
        self.run = run
        self._on_cancel = on_cancel

    def cancel(self) -> bool:
        self._on_cancel(self)
        return super().cancel()


class FunctionThreads(Executor):
    """Each function has its own, so one that hangs holds up neither other functions nor the gateway's own work.

    They are daemon threads, which ThreadPoolExecutor's are not, so a hung one does not keep the process from exiting.
    """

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

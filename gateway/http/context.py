"""What all the calls that are made for one client's request share.

A step's or an attempt's time is `time.perf_counter`'s, and is noted as it begins, so one that never ends is known too.
Those records hold no request and no response, so they can be kept after the request has ended.
"""

import asyncio
from binascii import hexlify
from collections.abc import Callable, Collection, Sequence
from random import getrandbits
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, field

from gateway.http.caller import Caller

T = TypeVar("T")


class StepTime(Struct, gc=False):
    name: str
    began: float
    ended: float | None = None
    failure: str | None = None
    """Its reason, or `client_error`."""


class AttemptTime(Struct):
    upstream: str
    step: str
    began: float
    tried: Sequence[Any]
    """The call's list of endpoints. The one at index `first` is this attempt's, if it reached the pool."""
    first: int
    admitted: float | None = None
    """When it left the bulkhead's queue, if there is one."""
    ended: float | None = None
    outcome: str = "cancelled"
    status: int | None = None
    origin: tuple[bytes, bytes, bytes] | None = None
    """The endpoint that responded, which is a later one if the first could not be reached."""

    @property
    def has_failed(self) -> bool:
        return self.outcome not in ("success", "client_error", "cancelled")


class UndoTime(Struct, gc=False):
    step: str
    upstream: str
    method: str
    began: float
    ended: float | None = None
    result: str = ""
    """Its status, or the reason why it got none."""
    is_done: bool = False


class Undoing(Struct):
    """What became of the writes that a request could not keep. It may go on changing after the response."""

    fates: dict[str, str] = {}
    """By step, or under "" for a proxy."""
    attempts: list[UndoTime] = []
    revision: int = 0


def seconds_of(timed: StepTime | AttemptTime | UndoTime, now: float) -> float:
    return (timed.ended or now) - timed.began


def new_request_id() -> bytes:
    return hexlify(getrandbits(128).to_bytes(16))


class Degraded(NamedTuple):
    """A part of the response that did not come from its upstream."""

    name: str
    reason: str
    source: str

    def __str__(self) -> str:
        return f"{self.name};reason={self.reason};source={self.source}"


class Origin(NamedTuple):
    """A server as URLs name it."""

    scheme: bytes
    authority: bytes
    prefix: bytes


class Outcome(Struct):
    """What became of a request, for its response, its log line and the metrics."""

    is_admitted: bool | None = None
    """Whether our server's queue let it start, or shed it. None if it has not been through that queue."""
    refusal: Exception | None = None
    """Why it was not admitted. It passes the edge layers, and is then refused instead of routed."""
    upstream: str | None = None
    """The upstream, and in a composition the step, that a failure is blamed on."""
    step: str | None = None
    reason: str | None = None
    is_failure: bool = False
    """Whether `reason` is an upstream's failure."""
    is_complete: bool = False
    """Whether a composition ran to its end."""
    degraded: tuple[Degraded, ...] = ()
    covered: tuple[str | None, ...] = ()
    """The upstreams whose failure the degraded parts stand in for."""
    attempts: int = 0
    trace_id: str | None = None
    steps: list[StepTime] | None = None
    stand_ins: Collection[Degraded] = ()
    """What stood in for a composition's steps, even if the request then failed."""
    attempt_times: list[AttemptTime] | None = None
    """Noted only while the admin port is on."""
    undoing: Undoing | None = None
    responded_at: float = 0
    """When a response that is sent in parts began."""


class Memory(Struct):
    """The bytes that a request holds. They count toward `limits.buffers` until its response is ready."""

    take: Callable[[int], None] | None = None
    reserved: int = 0
    background: "asyncio.Future[Any] | None" = None
    """Ends with the last of the tasks that go on after the response."""


class Context(Struct):
    request_id: bytes
    origin: Origin = Origin(b"http", b"", b"")
    """The gateway as the client sees it."""
    caller: Caller = field(default_factory=Caller)
    route: str = ""
    params: dict[str, Any] = {}
    tail: Sequence[bytes] = ()
    """The segments that the route's `**` matched, as sent."""
    outcome: Outcome = field(default_factory=Outcome)
    memory: Memory = field(default_factory=Memory)
    added_headers: tuple[tuple[bytes, bytes], ...] = ()
    slots: dict["Slot[Any]", Any] = {}

    def fork(self) -> "Context":
        """For work that is done for the same caller and route, and leaves no mark on this request's response."""
        slots = {slot: value for slot, value in self.slots.items() if slot.is_inherited}
        return Context(self.request_id, self.origin, self.caller, self.route, self.params, self.tail, slots=slots)

    def add_header(self, name: bytes, value: bytes) -> None:
        """Add a header to the response or the error as it leaves, so that nothing stores it."""
        self.added_headers += ((name, value),)

    def reserve(self, size: int) -> None:
        """Call this before holding `size` more bytes. Raises Overloaded if the process has no room for them."""
        memory = self.memory
        if memory.take is not None:
            memory.take(size)
        memory.reserved += size

    def outlived_by(self, task: asyncio.Task[Any]) -> None:
        """Keep this request's bytes reserved until the task has ended too."""
        earlier = self.memory.background
        self.memory.background = task if earlier is None else asyncio.gather(earlier, task, return_exceptions=True)

    @property
    def rest(self) -> bytes:
        return b"/".join([b"", *self.tail])


class Slot(Generic[T]):
    """A feature's own value on a request. A fork has it too, if it `is_inherited`."""

    def __init__(self, *, is_inherited: bool = False) -> None:
        self.is_inherited = is_inherited

    def get(self, context: Context) -> T | None:
        value: T | None = context.slots.get(self)
        return value

    def set(self, context: Context, value: T) -> None:
        context.slots[self] = value

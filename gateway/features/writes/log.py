"""What one request has written to its upstreams, as far as the gateway can know."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.http.context import Slot
from gateway.http.errors import UpstreamTimeout, may_have_run
from gateway.http.messages import Request, Response, digest
from gateway.resilience import Rejected

Outcome = Literal["not_written", "in_doubt", "written", "undone", "undo_failed"]


@dataclass(eq=False)
class Write:
    upstream: str
    method: str
    path: str
    attempts: list[object]
    """The list that all attempts of one call share, which identifies the call. It is empty until one is sent."""
    step: str | None = None
    outcome: Outcome = "not_written"
    attempts_running: int = 0
    may_arrive_late: bool = False
    """An attempt got no answer, so it could still be carried out after an undo."""
    may_stay: bool = False
    """Its step says that it needs no undo."""
    undo: Callable[[], Awaitable[bool]] | None = None
    """Returns whether it succeeded."""

    def __str__(self) -> str:
        return f"{self.step or self.upstream}: {self.method} {self.path}"

    def note(self, attempt: Response | BaseException) -> None:
        """An attempt has ended. A later failure does not take back an earlier doubt or success."""
        self.attempts_running -= 1
        if not may_have_run(attempt):
            return
        if isinstance(attempt, Response) and attempt.status < 400:
            self.outcome = "written"
        elif self.outcome == "not_written" and self.attempts:
            self.outcome = "in_doubt"
        self.may_arrive_late |= isinstance(attempt, UpstreamTimeout)


@dataclass
class WriteLog:
    seed: bytes = b""
    """What the keys that are sent upstream are derived from."""
    is_undo: bool = False
    """Whether these are the attempts of one undo, and not a request's writes."""
    writes: dict[int, Write] = field(default_factory=dict)
    """In the order that they began. A step begins after its inputs have ended, so this follows the dependencies."""
    calls: set[asyncio.Future[Any]] = field(default_factory=set)
    """Steps' writes. One goes on when its step is cancelled, since that would leave it in doubt."""
    is_complete: bool = False
    """Whether the composition ran to its end."""
    _is_closed: bool = False
    _sent: Counter[bytes] = field(default_factory=Counter)

    def begin(self, upstream: str, request: Request, hide: Callable[[str], str]) -> Write:
        """Raises Rejected once the request has ended, as for a Python function that has outlived its timeout."""
        if self._is_closed:
            raise Rejected
        if (write := self.of(request)) is None:
            path = hide(request.path.decode("ascii", "backslashreplace"))[:200]
            write = self.writes[id(request.tried)] = Write(upstream, request.method, path, request.tried)
        if write.outcome == "not_written":  # a split may have given the call to another side since
            write.upstream = upstream
        write.attempts_running += 1
        return write

    def of(self, request: Request) -> Write | None:
        return self.writes.get(id(request.tried))

    def key_for(self, upstream: str, request: Request) -> bytes:
        """An Idempotency-Key for one call. It is the same when the client retries, unless something was undone.

        It does not depend on what a step sends, which an earlier read may have changed by the time of the retry.
        """
        call = digest(request.step or (upstream, request.method, request.path))
        self._sent[call] += 1
        return digest(self.seed, call, self._sent[call])[:16].hex().encode()

    def having(self, *outcomes: Outcome) -> list[Write]:
        return [write for write in self.writes.values() if write.outcome in outcomes]

    async def settle(self) -> None:
        """Wait for the writes in flight. If the composition failed, undo those that succeeded, the latest first."""
        while running := [call for call in self.calls if not call.done()]:
            await asyncio.wait(running)
        self.close()
        if not self.is_complete:
            for write in reversed(self.having("written")):
                if write.undo is not None:
                    is_undone = await write.undo()
                    write.outcome = (
                        "undo_failed" if not is_undone else "in_doubt" if write.may_arrive_late else "undone"
                    )

    def close(self) -> None:
        """No write may begin from now on, and one that is still in flight is in doubt."""
        self._is_closed = True
        for call in self.calls:
            call.cancel()
        for write in self.having("not_written"):
            if write.attempts_running:
                write.outcome = "in_doubt"


WRITES = Slot[WriteLog]()
"""On a route whose writes are recorded."""

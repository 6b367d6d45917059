"""What is stored of a request that writes: who holds it, each write with its undo, and how it ended.

Version 1 had no `calls`. Its fields keep their meaning, so replicas of both versions can share a store and its keys.
"""

import os
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gateway.features.writes.replay import SavedResponse
from gateway.features.writes.vault import Kept
from gateway.http.messages import IDEMPOTENT
from gateway.resilience import clock
from gateway.store.records import Row, Table

VERSION = 2
HELD, WAITING, IN_DOUBT = "held", "waiting", "in_doubt"
HELD_BY_VERSION_1 = "running"
"""Version 1 takes every record in this index for its own, and would drop the `calls` of one that it found there."""
TABLE = Table("writes", (HELD, WAITING, IN_DOUBT, HELD_BY_VERSION_1))
RETRY_FOR = 3600
_TAKEN_TTL = 24 * 3600
_MAX_SUMMARIZED = 100

Outcome: TypeAlias = Literal["not_written", "in_doubt", "written", "undone", "undo_failed"]
Cause: TypeAlias = Literal["", "interrupted", "unanswered", "no_credentials", "undo_failed", "not_undone"]
Fate: TypeAlias = Literal["undone", "undoing", "not_undone", "in_doubt", "undo_failed"]
"""What became of a write that its request could not keep, from best to worst."""


class Pending(Struct, omit_defaults=True):
    """A call that may have to be made later, by any process: an undo, or a write that is sent again."""

    method: str
    target: str
    """Veiled, as are `result` and a write's `path`."""
    call: Kept | None
    """None for an undo that could not be built."""
    retry_for: float = RETRY_FOR
    max_attempts: int | None = None
    attempts: int = 0
    began: float = 0
    may_have_arrived: bool = False
    """It is set before an attempt is sent, so that whoever takes over knows."""
    sender: bytes = b""
    """The owner that last set `may_have_arrived`, and so the only one that can take that back."""
    result: str = ""
    """The last attempt's status, or the reason why it got none."""


class Write(Struct, omit_defaults=True):
    upstream: str
    method: str
    path: str
    step: str = ""
    key: str | None = None
    """The Idempotency-Key that the gateway made for it."""
    outcome: Outcome = "in_doubt"
    """A write is recorded before it is sent, and so begins in doubt."""
    status: int | None = None
    may_arrive_late: bool = False
    """An attempt got no answer, so it could still be carried out after an undo."""
    may_stay: bool = False
    """Its step says that it needs no undo."""
    is_unused: bool = False
    """Its step went on without its answer, so it is undone even if the request succeeded."""
    resend: Pending | None = None
    """While it is in doubt, if its upstream deduplicates."""
    undo: Pending | None = None
    is_given_up: bool = False
    """Nothing more is tried, until an operator asks."""
    lacks_credentials: bool = False

    def __str__(self) -> str:
        return f"{self.step or self.upstream}: {self.method} {self.path}"

    @property
    def is_made(self) -> bool:
        return self.outcome == "written" and not (self.lacks_credentials or self.is_unused)

    def is_clarified_by(self, known: "Write") -> bool:
        """`known` is this write as an earlier owner saw it, which knows nothing of what was sent after it."""
        if self.outcome not in ("in_doubt", "undo_failed"):
            return False
        if self.undo is not None:
            was_unsent = known.undo and known.undo.sender == self.undo.sender and not known.undo.may_have_arrived
            return known.outcome == "undone" or bool(was_unsent and self.undo.may_have_arrived)
        if known.outcome == "not_written":
            return not (self.resend and self.resend.may_have_arrived)
        return known.outcome in ("written", "undone")


class Record(Struct):
    id: str
    route: str
    request_id: str
    fingerprint: bytes
    ttl: float
    state: Literal["running", "free", "done", "in_doubt"] = "running"
    owner: bytes = field(default_factory=lambda: os.urandom(12))
    """Empty while it waits for its next attempt."""
    started: float = field(default_factory=clock.now)
    lease_ends: float = 0
    """While it is running, when any process may take it."""
    generation: int = 0
    """How many earlier runs under this key undid a write. The keys that are sent upstream depend on it."""
    response: SavedResponse | None = None
    """What a retry is given."""
    cause: Cause = ""
    writes: dict[str, str] = {}
    """In doubt, each write's outcome."""
    proof: bytes | None = None
    """A digest of the headers and claims that a retry must share with this request to be given its response."""
    version: int = 1
    cookies: bytes = b""
    """What a record with no `proof` has in its place: a digest of the cookies of a caller with no claims."""
    revision: int = 0
    """No two stored values are equal, so a swap that arrives late cannot succeed by chance."""
    calls: list[Write] = []
    """In the order that they began. A step begins after its inputs have ended, so this follows the dependencies."""
    max_response: int = 0
    is_proxied: bool = False
    runs_python: bool = False
    """A function has begun, and may write without the gateway's knowing."""
    is_complete: bool = False
    """Its composition ran to the end, so its writes are kept."""
    is_interrupted: bool = False
    """Its process stopped before the request had ended."""
    has_ended: bool = False
    purges: list[int] = []
    """The cache's slots to purge again after an undo, or a write that is sent again."""
    failure: SavedResponse | None = None
    """What a retry is given if the request failed, and then only writes that may stay are left."""
    sleeps_until: float = 0
    """When its owner makes the next attempt. No call is sent before the store has this as 0 again."""

    def row(self) -> Row:
        is_over = self.state in ("done", "free")
        value = msgspec.msgpack.encode(replace(self, calls=[], writes={}, purges=[], failure=None) if is_over else self)
        if self.state == "running":
            return Row(value, listed_in=HELD if self.owner else WAITING, at=self.lease_ends)
        if self.state == "in_doubt":
            return Row(value, listed_in=IN_DOUBT, at=self.started)
        return Row(value, expires=clock.now() + self.ttl)

    @property
    def ttl_once_taken(self) -> float:
        """An owner that was only paused must find out that it has been replaced, even if there is no key to keep."""
        return self.ttl if self.fingerprint else _TAKEN_TTL

    def having(self, *outcomes: Outcome) -> list[Write]:
        return [write for write in self.calls if write.outcome in outcomes]

    @property
    def is_abandoned(self) -> bool:
        """Its owner is gone, and had sent nothing."""
        is_blank = self.version == VERSION and not (self.calls or self.runs_python or self.is_complete)
        return self.state == "running" and is_blank and self.lease_ends <= clock.now()

    @property
    def is_recovering(self) -> bool:
        """Its request is over, and a write is still to be undone or sent again."""
        return self.state == "running" and (self.has_ended or self.is_interrupted) and self.next_job() is not None

    @property
    def is_open_to_operators(self) -> bool:
        """One that a process is working on is not, since a call of it may be on its way."""
        return self.state == "in_doubt" or self.next_attempt is not None

    @property
    def next_attempt(self) -> float | None:
        """None unless it waits for one, in the store or in its owner's memory."""
        if not self.is_recovering:
            return None
        return (self.sleeps_until or None) if self.owner else self.lease_ends

    def fate_of(self, write: Write) -> Fate | None:
        """None if it was not made, or is meant to stay."""
        if write.outcome != "written":
            return None if write.outcome == "not_written" else write.outcome
        if self.is_proxied or (self.is_complete and not write.is_unused):
            return None
        return "undoing" if write.undo else None if write.may_stay else "not_undone"

    def fates(self) -> dict[str, str]:
        """The worst among each step's writes."""
        found = [(write.step, fate) for write in self.calls if (fate := self.fate_of(write))]
        return dict(sorted(found, key=lambda each: get_args(Fate).index(each[1])))

    def next_job(self) -> tuple[Write, Pending] | None:
        """The latest write that is still to be sent again, or to be undone."""
        for write in reversed(self.calls):
            is_unwanted = write.outcome == "written" and (write.is_unused or not self.is_complete)
            job = write.resend if write.outcome == "in_doubt" else write.undo if is_unwanted else None
            if job is not None and not write.is_given_up:
                return write, job
        return None

    def conclude(self) -> None:
        """There is no job left."""
        if self.is_complete and not self.is_interrupted and all(write.is_made for write in self.calls):
            self.state, self.cause, self.response = "done", "", self.response or self.failure
            return
        self.cause = self._cause()
        if self.cause:
            summarized = enumerate(self.calls[:_MAX_SUMMARIZED], 1)
            self.state, self.writes = "in_doubt", {f"{n}. {write}": write.outcome for n, write in summarized}
            return
        stays = self.having("written") or (self.is_complete and (self.having("undone") or not self.calls))
        self.state, self.response = ("done", self.response or self.failure) if stays else ("free", None)
        self.generation += bool(self.having("undone"))

    def resolve(self) -> bool:
        """The operator may have taken a write back, and an upstream would answer its key with that same write."""
        if self.owner:
            self.ttl = self.ttl_once_taken
        self.state, self.owner = "done" if self.response or self.is_complete else "free", b""
        self.generation += 1
        return True

    def jobs_to_retry(self) -> list[tuple[Write, Pending]]:
        jobs = [(write, write.resend) for write in self.having("in_doubt")]
        jobs += [(write, write.undo) for write in self.having("undo_failed")]
        return [(write, job) for write, job in jobs if job and job.call and job.call.is_stored]

    def retry(self) -> bool:
        """An operator who asks for an undo again accepts that it may have arrived before."""
        if self.is_recovering and self.owner:  # its owner may have the only copy of a credential, and so keeps it
            self.sleeps_until = clock.now()
            return True
        if self.is_recovering:  # only its wait is cut short
            return self._reopen()
        for write, job in (jobs := self.jobs_to_retry()):
            job.attempts, job.began = 0, 0
            job.may_have_arrived &= job.method in IDEMPOTENT
            write.outcome = "written" if job is write.undo else "in_doubt"
            write.is_given_up = write.lacks_credentials = False
        return bool(jobs) and self._reopen()

    def learn_from(self, known: "Record") -> bool:
        """Take in what a process that lost this record had seen. Returns whether any of it was news."""
        if (known.request_id, known.started) != (self.request_id, self.started):
            return False
        is_news = self.is_interrupted and known.has_ended and self.runs_python
        for at, (ours, theirs) in enumerate(zip(self.calls, known.calls, strict=False)):
            if ours.is_clarified_by(theirs):
                self.calls[at], is_news = theirs, True
        self.is_interrupted &= not known.has_ended
        if not self.having("undone", "undo_failed") and not known.can_be_undone and not self.is_complete:
            is_news |= known.is_complete or known.response is not None
            self.is_complete, self.response = known.is_complete, known.response
            for ours, theirs in zip(self.calls, known.calls, strict=False):
                ours.is_unused = theirs.is_unused
        return is_news and self._reopen()

    @property
    def can_be_undone(self) -> bool:
        return not self.is_proxied and any(write.undo or write.resend for write in self.calls)

    def _reopen(self) -> bool:
        self.state, self.owner, self.lease_ends, self.has_ended = "running", b"", clock.now(), True
        return True

    def _cause(self) -> Cause:
        unwanted = [write for write in self.having("written") if write.is_unused or not self.is_complete]
        is_left = not (self.is_proxied or all(write.may_stay for write in unwanted))
        if any(write.lacks_credentials for write in self.calls):
            return "no_credentials"
        if self.is_interrupted and (self.version == 1 or self.runs_python or is_left or self.having("in_doubt")):
            return "interrupted"
        if self.having("in_doubt"):
            return "unanswered"
        if self.having("undo_failed"):
            return "undo_failed"
        return "not_undone" if is_left else ""


decode = msgspec.msgpack.Decoder(Record).decode

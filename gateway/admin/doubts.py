"""The admin routes for writes that are in doubt, or are still being undone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nsmallest
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import Response

from gateway.admin.parameters import INVALID, Node
from gateway.admin.report import Report
from gateway.admin.steering import log, operator
from gateway.admin.views import Json
from gateway.features.writes.journal import MAX_LISTED, Journal
from gateway.features.writes.record import Fate, Pending, Record, Write
from gateway.features.writes.recovery_layer import UNRESOLVED, WAITING
from gateway.http.pacing import paced
from gateway.model.root import Config

router = APIRouter()

_MOST_CALLS = 100
_COUNTS = {"in_doubt": UNRESOLVED, "waiting": WAITING}
_NO_STORE = {"description": "The store of writes cannot be reached."}
_NOTHING_TO_TRY = {"description": "None of its writes can be sent again or undone by the gateway."}
_IN_HAND = {"description": "A process is working on it now."}
_CANNOT_RETRY = {"description": f"{_NOTHING_TO_TRY['description']} Or: {_IN_HAND['description']}"}
_SETTLED = {"description": "No request with this id is in doubt or being undone."}
_NO_DOUBT = {"description": "No listed doubt has this id."}


@dataclass(frozen=True)
class Doubt:
    """A request whose writes are in doubt. `writes` gives the outcome of each of the first 100."""

    id: str
    request_id: str
    route: str
    started: datetime
    cause: str
    writes: Mapping[str, str]


@dataclass(frozen=True)
class UndoDetail:
    """`path` is empty if the undo could not be built. `result` is its last status, or why it got none."""

    method: str
    path: str
    attempts: int
    result: str


@dataclass(frozen=True)
class WriteDetail:
    """`status` is null if it got no answer, and `key` is the Idempotency-Key that the gateway made for it."""

    step: str | None
    upstream: str
    method: str
    path: str
    key: str | None
    status: int | None
    outcome: str
    undo: UndoDetail | None


@dataclass(frozen=True)
class DoubtDetail(Doubt):
    """`calls` are its writes, in the order that they began."""

    calls: list[WriteDetail]


@dataclass(frozen=True)
class UnsettledWrite(WriteDetail):
    """`fate` is null for a write that was not made or is meant to stay. `resend` is for one in doubt."""

    fate: Fate | None
    resend: UndoDetail | None


@dataclass(frozen=True)
class Unsettled:
    """A request that is `in_doubt`, or being undone: `waiting` for its `next_attempt`, or `held` by a process.

    `calls` are at most 100 of its writes, and those that are settled are the first to be left out.
    """

    id: str
    request_id: str
    route: str
    started: datetime
    state: Literal["in_doubt", "waiting", "held"]
    cause: str
    next_attempt: datetime | None
    can_retry: bool
    calls: list[UnsettledWrite]
    calls_left_out: int


def _summary(journal: Journal, record: Record) -> tuple[str, str, str, datetime, str, Mapping[str, str]]:
    started = datetime.fromtimestamp(record.started, UTC)
    writes = {journal.unveil(write): outcome for write, outcome in record.writes.items()}
    return record.id, record.request_id, record.route, started, record.cause, writes


def _undo_detail(journal: Journal, undo: Pending | None) -> UndoDetail | None:
    return (
        UndoDetail(undo.method, journal.unveil(undo.target), undo.attempts, journal.unveil(undo.result))
        if undo
        else None
    )


def _detail(journal: Journal, write: Write) -> WriteDetail:
    sent = write.step or None, write.upstream, write.method, journal.unveil(write.path), write.key
    return WriteDetail(*sent, write.status, write.outcome, _undo_detail(journal, write.undo))


def _unsettled(journal: Journal, record: Record) -> Unsettled:
    worst = nsmallest(
        _MOST_CALLS, enumerate(record.calls), key=lambda each: record.fate_of(each[1]) in (None, "undone")
    )
    calls = [
        UnsettledWrite(
            **vars(_detail(journal, write)), fate=record.fate_of(write), resend=_undo_detail(journal, write.resend)
        )
        for _, write in sorted(worst)
    ]
    due = record.next_attempt
    return Unsettled(
        id=record.id,
        request_id=record.request_id,
        route=record.route,
        started=datetime.fromtimestamp(record.started, UTC),
        state="waiting" if due else "held" if record.is_recovering else "in_doubt",
        cause="" if record.is_recovering else record.cause,
        next_attempt=datetime.fromtimestamp(due, UTC) if due else None,
        can_retry=bool(due) if record.is_recovering else bool(record.jobs_to_retry()),
        calls=calls,
        calls_left_out=len(record.calls) - len(calls),
    )


async def _find(id: str, node: Node, missing: Mapping[str, str] = _NO_DOUBT) -> tuple[Journal, Record]:
    for journal in node.gateway.compiled.build.running(Journal):
        if (record := await journal.find(id)) is not None and (record.state == "in_doubt" or record.is_recovering):
            return journal, record
    raise HTTPException(404, missing["description"])


@contextmanager
def _using_the_store() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise HTTPException(503, _NO_STORE["description"]) from None


@router.get("/doubts", tags=["see"], responses={503: _NO_STORE})
async def doubts(node: Node, response: Response) -> list[Doubt]:
    """The requests whose writes are in doubt: the oldest 1,000, oldest first."""
    response.headers["cache-control"] = "no-store"
    with _using_the_store():
        journals = node.gateway.compiled.build.running(Journal)
        return [Doubt(*_summary(journal, record)) for journal in journals for record in await journal.in_doubt()]


@router.get("/doubts/{id}", tags=["see"], responses={404: _NO_DOUBT, 503: _NO_STORE})
async def doubt(id: str, node: Node, response: Response) -> DoubtDetail:
    """One request in doubt, with each write's path, status and undo."""
    response.headers["cache-control"] = "no-store"
    with _using_the_store():
        journal, record = await _find(id, node)
    if record.is_recovering:
        raise HTTPException(404, _NO_DOUBT["description"])
    return DoubtDetail(*_summary(journal, record), [_detail(journal, write) for write in record.calls])


@router.get("/writes", tags=["see"], responses={503: _NO_STORE, **INVALID})
async def writes(
    node: Node, response: Response, limit: Annotated[int, Query(ge=1, le=MAX_LISTED)] = 100
) -> list[Unsettled]:
    """The oldest `limit` requests in doubt, and then up to as many that are still being undone."""
    response.headers["cache-control"] = "no-store"
    found: dict[str, Unsettled] = {}  # one may move from a list to the other between the two reads
    with _using_the_store():
        for journal in node.gateway.compiled.build.running(Journal):
            records = [*await journal.in_doubt(limit), *await journal.recovering(limit)]
            found |= {record.id: _unsettled(journal, record) async for record in paced(records)}
    return list(found.values())


@router.get("/writes/{id}", tags=["see"], responses={404: _SETTLED, 503: _NO_STORE})
async def write(id: str, node: Node, response: Response) -> Unsettled:
    """One of them. Ask after a retry to learn how it went: 404 means that nothing is left to do."""
    response.headers["cache-control"] = "no-store"
    with _using_the_store():
        return _unsettled(*await _find(id, node, _SETTLED))


@router.post(
    "/doubts/{id}/retry",
    tags=["steer"],
    status_code=202,
    response_class=Response,
    responses={404: _NO_DOUBT, 409: _CANNOT_RETRY, 503: _NO_STORE},
)
async def retry_doubt(id: str, request: Request, node: Node) -> None:
    """Try its failed undos again, and its writes in doubt where they are deduplicated. It leaves the list meanwhile.

    One that waits for its next attempt gets it within seconds.
    """
    with _using_the_store():
        journal, record = await _find(id, node)
        if not await journal.retry(id):
            raise HTTPException(409, (_IN_HAND if record.is_recovering else _NOTHING_TO_TRY)["description"])
    log.warning("%s retried request %s on %s", operator(request), record.request_id, record.route)


@router.delete(
    "/doubts/{id}",
    tags=["steer"],
    status_code=204,
    response_class=Response,
    responses={404: _NO_DOUBT, 409: _IN_HAND, 503: _NO_STORE},
)
async def resolve_doubt(id: str, request: Request, node: Node) -> None:
    """Say that you have put this request's writes right. Unless it has a response to replay, its key may run again.

    One that waits for its next attempt gets no more.
    """
    with _using_the_store():
        journal, record = await _find(id, node)
        if not await journal.resolve(id):
            if record.is_recovering:
                raise HTTPException(409, _IN_HAND["description"])
            raise HTTPException(404, _NO_DOUBT["description"])
    log.warning("%s resolved the doubt about request %s on %s", operator(request), record.request_id, record.route)


def writes_view(config: Config, reports: Sequence[Report]) -> Json | None:
    """The counts as of the last sweep. None if no write is recorded, nor is any left from an earlier file."""
    counts = {name: max(r.gauges.get(gauge.name, 0) for r in reports) for name, gauge in _COUNTS.items()}
    return counts if any(counts.values()) or any(route.guards_writes for route in config.routes) else None

"""The admin routes for writes that are in doubt."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from gateway.admin.parameters import Node
from gateway.admin.steering import log, operator
from gateway.features.writes.journal import Journal
from gateway.features.writes.record import Pending, Record, Write

router = APIRouter()

_NO_STORE = {"description": "The store of writes cannot be reached."}
_NOTHING_TO_TRY = {"description": "None of its writes can be sent again or undone by the gateway."}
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


async def _find(id: str, node: Node) -> tuple[Journal, Record]:
    for journal in node.gateway.compiled.build.running(Journal):
        if (record := await journal.find(id)) is not None and record.state == "in_doubt":
            return journal, record
    raise HTTPException(404, _NO_DOUBT["description"])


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
    return DoubtDetail(*_summary(journal, record), [_detail(journal, write) for write in record.calls])


@router.post(
    "/doubts/{id}/retry",
    tags=["steer"],
    status_code=202,
    response_class=Response,
    responses={404: _NO_DOUBT, 409: _NOTHING_TO_TRY, 503: _NO_STORE},
)
async def retry_doubt(id: str, request: Request, node: Node) -> None:
    """Try its failed undos again, and its writes in doubt where they are deduplicated. It leaves the list meanwhile."""
    with _using_the_store():
        journal, record = await _find(id, node)
        if not await journal.retry(id):
            raise HTTPException(409, _NOTHING_TO_TRY["description"])
    log.warning("%s retried request %s on %s", operator(request), record.request_id, record.route)


@router.delete("/doubts/{id}", tags=["steer"], status_code=204, responses={404: _NO_DOUBT, 503: _NO_STORE})
async def resolve_doubt(id: str, request: Request, node: Node) -> None:
    """Say that you have put this request's writes right. Unless it has a response to replay, its key may run again."""
    with _using_the_store():
        journal, record = await _find(id, node)
        if not await journal.resolve(id):
            raise HTTPException(404, _NO_DOUBT["description"])
    log.warning("%s resolved the doubt about request %s on %s", operator(request), record.request_id, record.route)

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

router = APIRouter()

_NO_STORE = {"description": "The store of writes cannot be reached."}
_NO_DOUBT = {"description": "No listed doubt has this id."}


@dataclass(frozen=True)
class Doubt:
    """A request whose writes are in doubt. `writes` is empty if its process was interrupted."""

    id: str
    request_id: str
    route: str
    started: datetime
    cause: str
    writes: Mapping[str, str]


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
        records = [
            record for journal in node.gateway.compiled.build.running(Journal) for record in await journal.in_doubt()
        ]
    return [
        Doubt(each.id, each.request_id, each.route, datetime.fromtimestamp(each.started, UTC), each.cause, each.writes)
        for each in records
    ]


@router.delete("/doubts/{id}", tags=["steer"], status_code=204, responses={404: _NO_DOUBT, 503: _NO_STORE})
async def resolve_doubt(id: str, request: Request, node: Node) -> None:
    """Say that you have put this request's writes right. Unless it has a response to replay, its key may run again."""
    with _using_the_store():
        for journal in node.gateway.compiled.build.running(Journal):
            record = next((each for each in await journal.in_doubt() if each.id == id), None)
            if record is not None and await journal.resolve(id):
                log.warning(
                    "%s resolved the doubt about request %s on %s", operator(request), record.request_id, record.route
                )
                return
    raise HTTPException(404, _NO_DOUBT["description"])

"""The admin routes that change something: breakers, faults, reloads, and writes that are in doubt."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response
from pydantic import ConfigDict

from gateway.admin import bodies, views
from gateway.admin.node import ClusterNode, Receipt
from gateway.admin.parameters import INVALID, NO_UPSTREAM, Node, Responses, UpstreamName
from gateway.core.types import Duration, Section, default
from gateway.features.fault.config import FaultConfig
from gateway.features.writes.journal import Journal
from gateway.resilience import clock
from gateway.resilience.breaker import Mode

router = APIRouter()

log = logging.getLogger("gateway.admin")
_NO_STORE = {"description": "The store of writes cannot be reached."}
_NO_DOUBT = {"description": "No listed doubt has this id."}
_NO_BREAKER: Responses = {409: {"model": bodies.Refusal, "description": "This upstream has no breaker."}}


class BreakerOrder(Section):
    mode: Mode
    """`auto` closes the breaker and returns it to automatic control."""


def _for_the_api(schema: dict[str, Any]) -> None:
    """In the configuration file a duration may be a `${VARIABLE}`, and here it may not."""
    for field in schema["properties"].values():
        for form in field.get("anyOf", [field]):
            if "pattern" in form:
                form["pattern"] = form["pattern"].removesuffix(r"|\$\{")
    schema["examples"] = [{"delay": "2s", "rate": 0.5, "expires": "1m"}]


class FaultOrder(FaultConfig):
    """Needs a `delay`, or one of `status` and `drop`, or both."""

    model_config = ConfigDict(json_schema_extra=_for_the_api)

    expires: Duration = default("5m")
    """How long the fault lasts."""


@dataclass(frozen=True)
class Doubt:
    """A request whose writes are in doubt. `writes` is empty if its process was interrupted."""

    id: str
    request_id: str
    route: str
    started: datetime
    cause: str
    writes: Mapping[str, str]


@dataclass(frozen=True)
class ReloadReceipt(Receipt):
    """`needs_restart` is there if the file changes keys that only a restart applies, and names them."""

    needs_restart: tuple[str, ...] = ()


def _operator(request: Request) -> str:
    return request.client.host if request.client else "an operator"


async def _submit(request: Request, node: ClusterNode, description: str, key: str, **fields: Any) -> Receipt:
    log.warning("%s asked to %s", _operator(request), description)
    return await node.submit(key, **fields)


@router.put("/upstreams/{name}/breaker", tags=["steer"], responses=NO_UPSTREAM | _NO_BREAKER | INVALID)
async def force_breaker(name: UpstreamName, body: BreakerOrder, request: Request, node: Node) -> Receipt:
    """Force the breaker open or closed in every process, or return it to automatic control.

    Without `redis`, a restart forgets it.
    """
    if node.gateway.upstreams[name].breaker is None:
        raise HTTPException(409, "This upstream has no breaker.")
    return await _submit(request, node, f"set the breaker of {name} to {body.mode}", f"breaker {name}", mode=body.mode)


@router.put("/upstreams/{name}/fault", tags=["steer"], responses=NO_UPSTREAM | INVALID)
async def inject_fault(name: UpstreamName, body: FaultOrder, request: Request, node: Node) -> Receipt:
    """Make calls to the upstream slow or fail, in every process, until the fault expires."""
    fault = body.model_dump(mode="json", exclude={"expires"}, exclude_defaults=True)
    description = f"inject {msgspec.json.encode(fault).decode()} into {name} for {body.expires:g}s"
    return await _submit(request, node, description, f"fault {name}", fault=fault, until=clock.now() + body.expires)


@router.delete("/upstreams/{name}/fault", tags=["steer"], responses=NO_UPSTREAM | INVALID)
async def clear_fault(name: UpstreamName, request: Request, node: Node) -> Receipt:
    """Remove an injected fault. A fault set in the configuration file stays."""
    return await _submit(request, node, f"clear the fault of {name}", f"fault {name}")


@router.post(
    "/reload",
    tags=["steer"],
    response_model_exclude_defaults=True,
    responses={422: {"model": Receipt, "description": "The file has problems, and was not applied."}},
)
async def reload(request: Request, response: Response, node: Node) -> ReloadReceipt:
    """Reload the configuration file in every process."""
    receipt = await _submit(request, node, "reload", "reload")
    response.status_code = 422 if receipt.problems else 200
    keys = () if receipt.problems else tuple(views.needs_restart(await node.reports()))
    return ReloadReceipt(receipt.processes, receipt.applied, receipt.problems, keys)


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
                    "%s resolved the doubt about request %s on %s", _operator(request), record.request_id, record.route
                )
                return
    raise HTTPException(404, _NO_DOUBT["description"])

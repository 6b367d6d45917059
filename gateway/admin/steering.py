"""The admin routes that change something: breakers and reloads."""

import logging
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import Response

from gateway.admin import bodies, views
from gateway.admin.node import ClusterNode, Receipt
from gateway.admin.parameters import INVALID, NO_UPSTREAM, Node, Responses, UpstreamName
from gateway.core.types import Section
from gateway.resilience.breaker import Mode

router = APIRouter()

log = logging.getLogger("gateway.admin")
_NO_BREAKER: Responses = {409: {"model": bodies.Refusal, "description": "This upstream has no breaker."}}


class BreakerOrder(Section):
    mode: Mode
    """`auto` closes the breaker and leaves it to automatic control, even if it had opened by itself."""


@dataclass(frozen=True)
class ReloadReceipt(Receipt):
    """`needs_restart` is there if the file changes keys that only a restart applies, and names them."""

    needs_restart: tuple[str, ...] = ()


def operator(request: Request) -> str:
    return request.client.host if request.client else "an operator"


async def submit_as(request: Request, node: ClusterNode, description: str, key: str, **fields: Any) -> Receipt:
    log.warning("%s asked to %s", operator(request), description)
    return await node.submit(key, **fields)


@router.put("/upstreams/{name}/breaker", tags=["steer"], responses=NO_UPSTREAM | _NO_BREAKER | INVALID)
async def force_breaker(name: UpstreamName, body: BreakerOrder, request: Request, node: Node) -> Receipt:
    """Force the breaker open or closed in every process, or close it under automatic control.

    Without `redis`, a restart forgets it.
    """
    if node.gateway.upstreams[name].breaker is None:
        raise HTTPException(409, "This upstream has no breaker.")
    return await submit_as(
        request, node, f"set the breaker of {name} to {body.mode}", f"breaker {name}", mode=body.mode
    )


@router.post(
    "/reload",
    tags=["steer"],
    response_model_exclude_defaults=True,
    responses={422: {"model": Receipt, "description": "The file has problems, and was not applied."}},
)
async def reload(request: Request, response: Response, node: Node) -> ReloadReceipt:
    """Reload the configuration file in every process."""
    receipt = await submit_as(request, node, "reload", "reload")
    response.status_code = 422 if receipt.problems else 200
    keys = () if receipt.problems else tuple(views.needs_restart(await node.reports()))
    return ReloadReceipt(receipt.processes, receipt.applied, receipt.problems, keys)

"""The admin route that purges the cache."""

import logging
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from gateway.admin import bodies
from gateway.admin.parameters import INVALID, Node, Responses
from gateway.admin.steering import operator
from gateway.core.types import Section
from gateway.features.cache.purges import Purges
from gateway.features.cache.tags import tag_slot

router = APIRouter()

log = logging.getLogger("gateway.admin")


class PurgeOrder(Section):
    tags: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=1000)]


class PurgeReceipt(bodies.Body):
    delivered: bool
    """Whether every process has dropped the responses. If not, they are told once Redis is back."""


_OTHERS: Responses = {
    202: {"model": PurgeReceipt, "description": "Redis cannot be reached. The purge is delivered once it can."},
    409: {"model": bodies.Refusal, "description": "No cache has tags."},
}


@router.post("/cache/purge", tags=["steer"], response_model=PurgeReceipt, responses=_OTHERS | INVALID)
async def purge(body: PurgeOrder, request: Request, response: Response, node: Node) -> dict[str, bool]:
    """Drop the cached responses that have any of these tags, in every process."""
    if not any(route.cache_tags for route in node.gateway.config.routes):
        raise HTTPException(409, "No cache has tags.")
    log.warning("%s asked to purge %d of the cache's tags", operator(request), len(body.tags))
    (purges,) = node.gateway.compiled.build.running(Purges)
    is_delivered = await purges.purge({*map(tag_slot, body.tags)})
    response.status_code = 200 if is_delivered else 202
    return {"delivered": is_delivered}

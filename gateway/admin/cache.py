"""The admin route that purges the cache, and the cache's figures for the dashboard."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from gateway.admin import bodies
from gateway.admin.parameters import INVALID, Node, Responses
from gateway.admin.report import Report
from gateway.admin.steering import operator
from gateway.admin.tallies import recent_and_total
from gateway.admin.views import Json
from gateway.core.types import Section
from gateway.features.cache.layer import CACHE_REQUESTS
from gateway.features.cache.purge_layer import INFORMED, UNDELIVERED
from gateway.features.cache.purges import Purges
from gateway.features.cache.step_layer import REDIS_HITS, STEP_CACHE_REQUESTS
from gateway.features.cache.tags import tag_slot
from gateway.model.root import Config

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


def cache_view(config: Config, reports: Sequence[Report]) -> Json | None:
    """None if nothing is cached."""
    cached = [r for r in config.routes if r.cache or any(step.cache for step in (r.compose or {}).values())]
    if not cached:
        return None
    recent, total = recent_and_total(
        reports, {route.name for route in cached}, (CACHE_REQUESTS, STEP_CACHE_REQUESTS, REDIS_HITS)
    )
    return {
        "recent": _by_tier(recent),
        "total": _by_tier(total),
        "has_redis": bool(config.cache_redis or config.redis),
        "tags": sorted({tag for route in config.routes for tag in route.cache_tags}),
        "undelivered": sum(report.gauges.get(UNDELIVERED.name, 0) for report in reports),
        "uninformed": sum(not report.gauges.get(INFORMED.name, 1) for report in reports),
    }


def _by_tier(counts: Mapping[str, int]) -> dict[str, int]:
    """The lookups of routes and of steps together. A request that passed the cache by is no lookup."""
    results = Counter[str]()
    for counter in (CACHE_REQUESTS, STEP_CACHE_REQUESTS):
        for (*_, result), count in counter.read(counts).items():
            results[result] += count
    redis = min(results["hit"], sum(REDIS_HITS.read(counts).values()))
    return {
        "memory": results["hit"] - redis,
        "redis": redis,
        "missed": results.total() - results["hit"] - results["bypass"],
    }

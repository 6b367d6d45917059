"""The admin routes that show state, metrics, requests and incidents."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import PlainTextResponse, Response, StreamingResponse

from gateway.admin import bodies, hystrix, views
from gateway.admin.cache import cache_view
from gateway.admin.doubts import writes_view
from gateway.admin.incidents import Order
from gateway.admin.login import login_view
from gateway.admin.metrics import exposition
from gateway.admin.node import ClusterNode
from gateway.admin.parameters import INVALID, NO_UPSTREAM, Node, Responses, UpstreamName
from gateway.admin.report import Report
from gateway.http.pacing import paced
from gateway.server.exchange import EXCHANGE
from gateway.telemetry.requests import Kind

router = APIRouter()

_FEATURES = {"writes": writes_view, "cache": cache_view, "login": login_view}

ReportScope = Annotated[
    Literal["replica", "fleet"], Query(description="This replica's workers, or all that share its Redis.")
]
_NO_REQUEST: Responses = {404: {"model": bodies.Refusal, "description": "No recorded request has this id."}}


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json", headers={"cache-control": "no-store"})


async def _reports(node: ClusterNode, scope: str) -> list[Report]:
    return await node.reports(fleet=scope == "fleet")


@router.get("/overview", include_in_schema=False)
async def overview(node: Node) -> Response:
    config, reports = node.gateway.config, await node.reports()
    features = {name: view(config, reports) for name, view in _FEATURES.items()}
    own = {"events": await node.past.timeline.events(reports), "silent_workers": node.silent_workers(reports)}
    return _json(await views.overview(config, reports, node.commands) | features | own)


@router.get("/upstreams", tags=["see"], response_model=dict[str, bodies.Upstream])
async def upstreams(node: Node) -> Response:
    """Each upstream's state and its metrics for the last 10 seconds, across all processes."""
    reports = await node.reports()
    return _json(
        {name: views.upstream_view(name, reports, node.commands) async for name in paced(node.gateway.upstreams)}
    )


@router.get("/routes", tags=["see"], response_model=list[bodies.Route])
async def routes(node: Node) -> Response:
    """Each route's steps and its metrics for the last 10 seconds, across all processes."""
    return _json(await views.route_views(node.gateway.config, await node.reports()))


@router.get("/requests", tags=["see"], response_model=list[bodies.RequestSummary], responses=INVALID)
async def requests(
    node: Node, kind: Kind | None = None, route: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Response:
    """Recent failed, degraded, slow and shed requests of all processes, the newest first."""
    return _json(await node.past.requests.latest(limit, kind, route))


@router.get("/requests/{id:path}", tags=["see"], response_model=bodies.FoundRequest, responses=_NO_REQUEST)
async def request(node: Node, id: str) -> Response:
    """One request by its X-Request-Id, with its incidents. A recent one has its steps and attempts."""
    if (found := await node.past.find(id)) is None:
        raise HTTPException(404, "No recorded request has this id. Only failed, degraded and slow ones are kept.")
    return _json(found)


@router.get("/incidents", tags=["see"], response_model=list[bodies.Incident], responses=INVALID)
async def incidents(
    node: Node,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
    order: Order = "worst",
) -> Response:
    """The last day's incidents, across all processes: those that go on, and then the worst or the latest to end."""
    return _json(await node.past.incidents.listed(limit, offset, order))


@router.get(
    "/upstreams/{name}/history", tags=["see"], response_model=list[bodies.Point], responses=NO_UPSTREAM | INVALID
)
async def upstream_history(name: UpstreamName, node: Node) -> Response:
    """The upstream's calls in the last hour, across all processes, in points of 30 seconds, the oldest first."""
    return _json(views.hour_history(await node.last_hour.read(name, views.last_second())))


@router.get("/metrics", tags=["see"], response_class=PlainTextResponse, responses=INVALID)
async def metrics(node: Node, scope: ReportScope = "replica") -> Response:
    """Metrics in the Prometheus text format."""
    page = await exposition(await _reports(node, scope), label_replicas=scope == "fleet")
    return Response(page, media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get(
    "/hystrix.stream",
    tags=["see"],
    response_class=StreamingResponse,
    responses=INVALID | {200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}}},
)
async def hystrix_stream(request: Request, node: Node, scope: ReportScope = "replica") -> StreamingResponse:
    """Server-sent events for Hystrix's dashboard and Turbine."""
    request.scope[EXCHANGE].cancel_on_disconnect = True

    async def events() -> AsyncIterator[bytes]:
        while not node.draining:
            reports = await _reports(node, scope)
            commands = [
                hystrix.command(name, spec, reports)
                async for name, spec in paced(node.gateway.config.upstreams.items())
                if not spec.split
            ]
            yield b"".join(b"data: %b\n\n" % msgspec.json.encode(each) for each in commands) or b"ping: \n\n"
            await asyncio.sleep(0.5)

    return StreamingResponse(events(), media_type="text/event-stream", headers={"cache-control": "no-store"})

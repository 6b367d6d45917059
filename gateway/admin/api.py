"""The admin port's application, with the routes that need no token: the dashboard's files and the probes."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse

from gateway.admin import bodies, cache, doubts, faults, steering, watching
from gateway.admin.access import Access, add_refusals
from gateway.admin.docs import OfflineDocsApp
from gateway.admin.node import ClusterNode
from gateway.admin.parameters import Node
from gateway.admin.variables import WithoutVariables

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_PAGE_HEADERS = {"content-security-policy": "default-src 'self'; frame-ancestors 'none'", "cache-control": "no-cache"}
router = APIRouter()


@router.get("/", include_in_schema=False)
@router.get("/static/{name}", include_in_schema=False)
async def dashboard(name: str = "index.html") -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_PAGE_HEADERS)


@router.get("/health/live", tags=["health"], response_model=bodies.Liveness)
async def live() -> dict[str, str]:
    """The process is running."""
    return {"status": "live"}


@router.get(
    "/health/ready",
    tags=["health"],
    response_model=bodies.Readiness,
    responses={503: {"model": bodies.Readiness, "description": "Starting or draining."}},
)
async def ready(node: Node) -> JSONResponse:
    """The public port accepts requests. Upstream health does not affect this."""
    status = "draining" if node.draining else "ready" if node.gateway.started else "starting"
    return JSONResponse({"status": status}, 200 if status == "ready" else 503)


async def _validation_error(request: Request, error: Exception) -> JSONResponse:
    """Respond with 422. Unlike FastAPI's handler, omit the input, which may not be valid JSON (NaN, for example)."""
    assert isinstance(error, RequestValidationError)
    return JSONResponse(
        {"detail": [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()]}, 422
    )


def create_api(node: ClusterNode, token: str | None) -> FastAPI:
    class AdminApp(OfflineDocsApp):
        def openapi(self) -> dict[str, Any]:
            return add_refusals(super().openapi(), has_token=bool(token))

    app = AdminApp(
        title="Gateway admin",
        version=version("resilient-gateway"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.node = node
    app.add_exception_handler(RequestValidationError, _validation_error)
    for routes in (router, watching.router, steering.router, faults.router, doubts.router, cache.router):
        app.include_router(routes)
    app.add_middleware(WithoutVariables, node=node)
    app.add_middleware(Access, token=token)
    return app

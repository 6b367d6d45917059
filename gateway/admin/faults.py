"""The admin routes that inject faults."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request
from pydantic import ConfigDict

from gateway.admin.node import Receipt
from gateway.admin.parameters import INVALID, NO_UPSTREAM, Node, UpstreamName
from gateway.admin.steering import submit_as
from gateway.core.types import Duration, default
from gateway.features.fault.config import FaultConfig
from gateway.resilience import clock

router = APIRouter()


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


@router.put("/upstreams/{name}/fault", tags=["steer"], responses=NO_UPSTREAM | INVALID)
async def inject_fault(name: UpstreamName, body: FaultOrder, request: Request, node: Node) -> Receipt:
    """Make calls to the upstream slow or fail, in every process, until the fault expires."""
    fault = body.model_dump(mode="json", exclude={"expires"}, exclude_defaults=True)
    description = f"inject {msgspec.json.encode(fault).decode()} into {name} for {body.expires:g}s"
    return await submit_as(request, node, description, f"fault {name}", fault=fault, until=clock.now() + body.expires)


@router.delete("/upstreams/{name}/fault", tags=["steer"], responses=NO_UPSTREAM | INVALID)
async def clear_fault(name: UpstreamName, request: Request, node: Node) -> Receipt:
    """Remove an injected fault. A fault set in the configuration file stays."""
    return await submit_as(request, node, f"clear the fault of {name}", f"fault {name}")

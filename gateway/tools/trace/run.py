"""Runs one request against the real upstreams, and against nothing that serving gateways share."""

import asyncio
import logging
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from time import perf_counter
from typing import Any

from starlette.types import Message as AsgiMessage

from gateway.core.layer import Facts
from gateway.http.errors import ClientError
from gateway.http.messages import SAFE, Request, Response
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.tools.simulation import routed, serve, unconnected
from gateway.tools.trace.watch import Message, Seen, WatchedPlan

RESPONSE_WAIT = 60
"""Seconds to wait for the response to begin."""
STREAM_WAIT = 2
"""Seconds to read a streamed response for, and to wait for calls that go on after the response."""


@dataclass(frozen=True)
class TracedRequest:
    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes
    claims: dict[str, Any] | None


@dataclass
class Run:
    request: TracedRequest
    route: RouteConfig | None
    seen: Seen
    facts: Facts
    """Those of the whole file."""
    began: float = 0
    ended: float = 0
    status: int | None = None
    response: Message = field(default_factory=Message)
    is_complete: bool = False
    log: list[logging.LogRecord] = field(default_factory=list)


def route_for(config: Config, request: TracedRequest) -> RouteConfig | None:
    try:
        return routed(unconnected(plan_for(config, "test")), request.method, request.target, request.headers)[0]
    except ClientError:
        return None


def writes_of(route: RouteConfig, method: str) -> list[str]:
    """Each way in which the request may change something."""
    found = [f"it is a {method}"] * (method not in SAFE and not route.only_reads)
    for name, step in (route.compose or {}).items():
        if step.writes:
            found.append(f"step {name} sends {step.method} to {step.upstream}")
    return found + ["the route runs Python"] * route.uses_python


def _isolated(config: Config, route: RouteConfig | None) -> Config:
    """Only the upstreams that the route may call look up their endpoints."""
    plan = plan_for(config)
    called = () if route is None else config.upstreams if route.uses_python else plan.worst_case(route).upstreams
    upstreams = {
        name: spec if name in called else spec.model_copy(update={"discovery": None})
        for name, spec in config.upstreams.items()
    }
    return config.model_copy(update={"upstreams": upstreams})


async def trace(config: Config, route: RouteConfig | None, request: TracedRequest) -> Run:
    plan = WatchedPlan(_isolated(config, route), Seen())
    run, gateway = Run(request, route, plan.seen, plan.everywhere), Gateway(plan)
    logger, kept = logging.getLogger("gateway"), BufferingHandler(capacity=10_000)
    logger.addHandler(kept)
    try:
        await gateway.start()
        await _ask(gateway, run)
        if run.seen.context and run.seen.context.memory.background:
            await asyncio.wait([run.seen.context.memory.background], timeout=STREAM_WAIT)
    finally:
        await gateway.stop()  # this waits for writes and their undos
        logger.removeHandler(kept)
    run.log = kept.buffer
    return run


async def _ask(gateway: Gateway, run: Run) -> None:
    request, asgi = run.request, gateway.compiled.asgi

    def with_claims(sent: Request) -> Awaitable[Response]:
        run.seen.context, sent.context.caller.claims = sent.context, request.claims
        return asgi.handler(sent)

    async def send(message: AsgiMessage) -> None:
        if "status" in message:
            run.status, run.response.headers = message["status"], message["headers"]
            limit.reschedule(asyncio.get_running_loop().time() + STREAM_WAIT)
        else:
            run.response.add(b"" if request.method == "HEAD" else message["body"])
            run.is_complete = not message.get("more_body")

    run.began = perf_counter()
    with suppress(TimeoutError):
        async with asyncio.timeout(RESPONSE_WAIT) as limit:
            watched = replace(asgi, handler=with_claims)
            await serve(watched, request.method, request.target, request.headers, request.body, send)
    run.ended = perf_counter()

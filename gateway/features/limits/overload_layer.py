"""`limits.queue_delay` and a route's `priority`: a request waits for its turn to start, or is shed."""

import asyncio
import math
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import Scope

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.features.cors.layer import is_preflight
from gateway.http.errors import ClientError, Overloaded, error_response
from gateway.http.messages import Handler, Request, Response, header
from gateway.http.reasons import OVERLOADED
from gateway.http.routing import Router
from gateway.model.plan import EdgeLayer, Plan
from gateway.server.admission import Admission, Priority
from gateway.server.asgi import request_of
from gateway.telemetry.counters import Counter, Gauge

SHED = Counter(
    "gateway_shed_requests", "Requests refused because the gateway had no time for them.", ("route", "priority"), "shed"
)
QUEUED = Gauge("gateway_queued_requests", "Requests waiting for their turn to start.")
SHEDDING = Gauge("gateway_shedding", "1 while the process is overloaded and sheds requests.")


def _priorities(plan: Plan) -> dict[str, Priority]:
    """Those that are not the default, by the route's name."""
    return {route.name: route.priority for route in plan.config.routes if route.priority != "normal"}


def _with_errors(plan: Plan) -> set[str]:
    return {route.name for route in plan.config.routes if route.errors}


class OverloadLayer(EdgeLayer[bool]):
    key = "overload"
    metrics = (SHED, QUEUED, SHEDDING)
    reasons = (OVERLOADED,)
    is_always_on = True

    def _priorities(self) -> dict[str, Priority]:
        return self.plan.once(_priorities)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        # The same one across reloads, since requests on both configurations share the processor.
        admission, limits = build.keep("admission", Admission), self.config.limits
        has_cors, count = self.config.cors is not None, build.counter(SHED)
        rules = _Rules(build.router, self._priorities(), has_cors)
        with_errors = self.plan.once(_with_errors)
        build.gauges |= {QUEUED: lambda: admission.queued, SHEDDING: lambda: admission.is_shedding}

        @build.on_commit
        def _() -> None:
            admission.delay, admission.size = limits.queue_delay or math.inf, limits.connections
            admission.classify = rules.classify

        async def shed(request: Request) -> Response:
            count(rules.route(request), rules.priority(request))  # which names the route in the access log too
            if not has_cors and request.context.route not in with_errors:
                return error_response(Overloaded(), request.context)
            # Pass it through the other edge layers, so that the route's `errors` and CORS apply to the refusal.
            request.context.outcome.refusal = Overloaded()
            try:
                return await inner(request)
            finally:
                request.context.outcome.refusal = None  # its traceback refers to the request, which would make a cycle

        async def queued(request: Request) -> Response:
            turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            admission.enqueue(rules.priority(request), turn)
            return await (inner if await turn else shed)(request)

        def admit(request: Request) -> Awaitable[Response]:
            is_admitted = request.context.outcome.is_admitted
            if is_admitted or rules.is_exempt(request):
                return inner(request)
            if is_admitted is None:  # another ASGI server, or a WebSocket
                return inner(request) if admission.try_start() else queued(request)
            return shed(request)

        return admit

    def describe(self, parent: Node, request: Request) -> None:
        delay = self.plan.config.limits.model_dump(mode="json")["queue_delay"]
        priority = self._priorities().get(request.context.route, "normal")
        parent.add(self.key, {"priority": priority, "queue_delay": delay or False})


@dataclass(frozen=True)
class _Rules:
    _router: Router
    _priorities: dict[str, Priority]
    _has_cors: bool

    def is_exempt(self, request: Request) -> bool:
        """A malformed request and a preflight cost no more to answer than to shed."""
        return request.context.outcome.refusal is not None or (self._has_cors and is_preflight(request))

    def classify(self, scope: Scope) -> Priority:
        if not self._priorities:
            return "normal"
        request = request_of(scope)
        request.headers, request.host = scope["headers"], header(scope["headers"], b"host")
        return "critical" if self.is_exempt(request) else self.priority(request)

    def priority(self, request: Request) -> Priority:
        return self._priorities.get(self.route(request), "normal") if self._priorities else "normal"

    def route(self, request: Request) -> str:
        if not request.context.route:
            with suppress(ClientError):
                self._router.match(request)
        return request.context.route

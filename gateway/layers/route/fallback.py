"""A route's `fallback`: a fixed response, or on a proxy the same request sent to a secondary upstream."""

import math
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from gateway.http.errors import FAILURES, may_repeat, reason_of
from gateway.http.messages import SAFE, Degraded, Handler, Request, Response
from gateway.layers.context import BuildContext
from gateway.layers.layer import Node, RouteLayer
from gateway.layers.route.respond import RespondConfig
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience import Fallback
from gateway.resilience.deadline import ignore_deadline
from gateway.schema.types import Many, Method, UpstreamName

if TYPE_CHECKING:
    from gateway.wiring.plan import Stack


class FallbackConfig(RespondConfig):
    """What a route answers when it fails: a fixed response, or on a proxy another upstream's."""

    upstream: UpstreamName | None = None
    """Gets the same request: a read, or a write that was never sent."""
    methods: Many[Method] = ()
    """Writes that it covers too, even if they may have been carried out."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.upstream is not None and self.model_fields_set - {"upstream", "methods"}:
            raise ValueError("a fallback is either an upstream, or a status, headers and body")
        return self


class RouteFallbackLayer(RouteLayer[FallbackConfig]):
    key = "fallback"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        part, is_secondary = self.route.part, self.settings.upstream is not None
        substitute = ignore_deadline(self._secondary.build(build)) if is_secondary else self.settings.handler()

        def covers(error: Exception, request: Request) -> bool:
            if request.context.covered:  # it has already fallen back
                return False
            if is_secondary:
                return may_repeat(error, request, self.settings.methods)
            return self._covers(request.method)

        async def fall_back(error: Exception, request: Request) -> Response:
            context = request.context
            mark = Degraded(context.step or part, reason_of(error), "secondary" if is_secondary else "fallback")
            context.step, context.covered = None, (context.upstream,)
            response = await substitute(request)
            context.degraded = (mark,)
            return response

        return Fallback(fall_back, on=FAILURES, when=covers).wrap(inner)

    def _covers(self, method: str) -> bool:
        return method in SAFE or method in self.settings.methods or self.route.only_reads

    @property
    def _secondary(self) -> "Stack":
        """The route's own proxy, pointed at the secondary. It has its own timeout, outside the route's deadline."""
        assert self.route.proxy is not None
        proxy = self.route.proxy.model_copy(update={"upstream": self.settings.upstream})
        return self.plan.route(self.route.model_copy(update={"proxy": proxy, "fallback": None})).innermost

    def describe(self, parent: Node, request: Request) -> None:
        if self.settings.upstream is None:
            parent.add("fallback", {"status": self.settings.status, "body": self.settings.body})
        else:
            (proxy,) = self._secondary.describe(Node(""), request).children
            parent.add("fallback").children = proxy.children

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if self.settings.upstream is None:
            return inner.covered() if self._covers(case.method) else inner
        secondary = self._secondary.worst_case(case._replace(deadline=math.inf, keys=("fallback",)))
        return inner.or_else(secondary, self._covers(case.method))._replace(
            critical_path=inner.critical_path + secondary.critical_path,
            overrun_seconds=inner.overrun_seconds + secondary.seconds,
        )

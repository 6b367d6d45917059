"""A route's `fallback`: a fixed response, or on a proxy the same request sent to a secondary upstream."""

import math

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.fallback.config import FallbackConfig
from gateway.http.context import Degraded
from gateway.http.errors import FAILURES, may_repeat, reason_of
from gateway.http.messages import SAFE, Handler, Request, Response
from gateway.model.plan import RouteLayer, Stack
from gateway.resilience import Fallback
from gateway.resilience.deadline import ignore_deadline


class RouteFallbackLayer(RouteLayer[FallbackConfig]):
    key = "fallback"

    def facts(self) -> Facts:
        return Facts(self.settings.templates(self.key), upstreams=[*filter(None, [self.settings.upstream])])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        part, is_secondary = self.route.part, self.settings.upstream is not None
        substitute = ignore_deadline(self._secondary.build(build)) if is_secondary else self.settings.handler()

        def covers(error: Exception, request: Request) -> bool:
            if request.context.outcome.covered:  # it has already fallen back
                return False
            if is_secondary:
                return may_repeat(error, request, self.settings.methods)
            return self._covers(request.method)

        async def fall_back(error: Exception, request: Request) -> Response:
            context = request.context
            mark = Degraded(context.outcome.step or part, reason_of(error), "secondary" if is_secondary else "fallback")
            context.outcome.step, context.outcome.covered = None, (context.outcome.upstream,)
            response = await substitute(request)
            context.outcome.degraded = (mark,)
            return response

        return Fallback(fall_back, on=FAILURES, when=covers).wrap(inner)

    def _covers(self, method: str) -> bool:
        return method in SAFE or method in self.settings.methods or self.route.only_reads

    @property
    def _secondary(self) -> Stack:
        """The route's own proxy, pointed at the secondary. It has its own timeout, outside the route's deadline."""
        assert self.route.proxy is not None
        proxy = self.route.proxy.model_copy(update={"upstream": self.settings.upstream})
        return Stack(self.plan.route(self.route.model_copy(update={"proxy": proxy, "fallback": None})).layers[-1:])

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

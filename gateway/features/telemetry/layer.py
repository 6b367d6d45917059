"""The layers that trace and measure. Each adds nothing unless tracing, the admin port or `server_timing` is on."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.steps import StepHandler
from gateway.http.context import Context, seconds_of
from gateway.http.messages import Handler, Request, Response
from gateway.model.plan import Place, PlacedLayer, RouteLayer


class _TelemetryLayer(PlacedLayer[bool, Any]):
    key = "telemetry"
    is_always_on = True


class RequestSpanLayer(_TelemetryLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        hide = self.config.variables.compared.hide
        return build.tracing.request(self.place.section.path, inner, hide) if build.tracing else inner


class StepSpanLayer(_TelemetryLayer):
    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return build.tracing.step(self.place.name, inner) if build.tracing else inner


class AttemptLayer(_TelemetryLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        name = self.place.name
        measured = build.metrics.upstream(name).wrap(inner, name) if build.metrics else inner
        return build.tracing.attempt(name, measured, self.config.variables.hide) if build.tracing else measured


class ServerTimingLayer(RouteLayer[list[str]]):
    """Each step's time as a Server-Timing header, on errors too. Its settings are the names of the route's steps."""

    key = "server_timing"

    @classmethod
    def read(cls, place: Place) -> list[str] | None:
        return list(place.section.compose) if place.plan.config.server_timing and place.section.compose else None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        names = self.settings

        async def timed(request: Request) -> Response:
            try:
                return await inner(request)
            finally:
                if timings := _timings(names, request.context):
                    request.context.add_header(b"server-timing", timings)

        return timed

    def describe(self, parent: Node, request: Request) -> None:
        parent.add(self.key)


def _timings(names: Sequence[str], context: Context) -> bytes:
    now, steps = perf_counter(), {step.name: step for step in context.outcome.steps or ()}
    metrics = [
        f"{name};dur={seconds_of(step, now) * 1000:.1f}" + (f';desc="{step.failure}"' if step.failure else "")
        for name in names
        if (step := steps.get(name))
    ]
    return ", ".join(metrics).encode()

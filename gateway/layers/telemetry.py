"""The layers that trace and measure. Each adds nothing to the stack unless tracing, or the admin port, is on."""

from typing import Any

from gateway.compose.state import StepHandler
from gateway.http.messages import Handler
from gateway.layers.context import BuildContext
from gateway.layers.layer import Layer, Place


class _TelemetryLayer(Layer[bool, Any]):
    key = "telemetry"

    @classmethod
    def read(cls, place: Place) -> bool:
        return True


class RequestSpanLayer(_TelemetryLayer):
    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        hide = build.config.variables.compared.hide
        return build.tracing.request(self.place.section.path, inner, hide) if build.tracing else inner


class StepSpanLayer(_TelemetryLayer):
    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        return build.tracing.step(self.place.name, inner) if build.tracing else inner


class AttemptLayer(_TelemetryLayer):
    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        name = self.place.name
        measured = build.metrics.upstream(name).wrap(inner, name) if build.metrics else inner
        return build.tracing.attempt(name, measured) if build.tracing else measured

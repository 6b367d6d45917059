"""The layers that trace and measure. Each adds nothing to the stack unless tracing, or the admin port, is on."""

from typing import Any

from gateway.core.build import Build
from gateway.core.steps import StepHandler
from gateway.http.messages import Handler
from gateway.model.plan import Place, PlacedLayer


class _TelemetryLayer(PlacedLayer[bool, Any]):
    key = "telemetry"

    @classmethod
    def read(cls, place: Place) -> bool:
        return True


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
        return build.tracing.attempt(name, measured) if build.tracing else measured

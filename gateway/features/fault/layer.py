"""`fault` makes attempts slow or fail on purpose, also at an operator's command. A drill can fail one step."""

import logging
from collections.abc import Iterator
from typing import Any

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import DRILL, FAILING_STEP
from gateway.core.steps import StepCall, StepHandler
from gateway.features.fault.config import FaultConfig
from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.http.messages import Handler, Response, whole
from gateway.model.plan import Place, StepLayer, UpstreamLayer
from gateway.resilience import Fault


class FaultLayer(UpstreamLayer[FaultConfig]):
    key = "fault"
    off_in = DRILL  # a drill injects its own failures

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        if edit.keys[0] == "fault" and edit.after.get("fault"):
            yield edit.change("resilience", "fault_injected", "its calls are slow or fail on purpose")

    def prepare(self) -> Iterator[tuple[int, str]]:
        yield logging.WARNING, f"the configuration injects a fault into {self.place.name}"

    def wrap(self, inner: Handler, build: Build) -> Handler:
        fault = self.settings

        def instead() -> Response | Exception:
            if fault.status:
                return whole(fault.status, b'{"detail":"The gateway injected this fault."}')
            return ConnectionLost()

        replaces = fault.status or fault.drop
        return Fault(delay=fault.delay or 0, instead=instead if replaces else None, rate=fault.rate).wrap(inner)


class StepOutageLayer(StepLayer[bool]):
    key = "outage"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        is_secondary = place.section.secondary is not None and place.section.secondary == place.section.upstream
        return (place.plan.mode == "replay" and not is_secondary) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        async def call_or_fail(call: StepCall) -> Any:
            if FAILING_STEP.get(call.state.request.context) == call.step:
                raise ConnectFailed
            return await inner(call)

        return call_or_fail

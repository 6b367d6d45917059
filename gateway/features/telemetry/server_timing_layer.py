"""`server_timing`: each step's time as a Server-Timing header, on errors too."""

from collections.abc import Sequence
from time import perf_counter

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.http.context import Context
from gateway.http.messages import Handler, Request, Response
from gateway.http.timing import seconds_of
from gateway.model.plan import Place, RouteLayer


class ServerTimingLayer(RouteLayer[list[str]]):
    """Its settings are the names of the route's steps."""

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

"""The limits on forms. `limits.spool` bounds the uploads that a process keeps on disk for the requests in flight."""

from collections.abc import Awaitable

from gateway.core.build import Build
from gateway.http.context import Memory
from gateway.http.forms import INTAKE, MULTIPART, URLENCODED, Intake, media_type
from gateway.http.messages import Handler, Request, Response
from gateway.http.spool import Room
from gateway.model.plan import EdgeLayer, Plan
from gateway.telemetry.counters import Gauge

SPOOLED = Gauge("gateway_spooled_bytes", "Uploads on disk for requests in flight, which `limits.spool` bounds.")


class SpoolLayer(EdgeLayer[bool]):
    key = "spool"
    metrics = (SPOOLED,)
    is_always_on = True
    off_in = ()

    def wrap(self, inner: Handler, build: Build) -> Handler:
        # The same one across reloads, since requests on the old configuration still hold their share.
        room, limits, limit = build.keep("spool", Room), self.config.limits, self._limit
        build.on_commit(lambda: setattr(room, "limit", limit))
        build.gauges[SPOOLED] = lambda: room.used

        async def with_form(request: Request) -> Response:
            INTAKE.set(request.context, intake := Intake(limits.form_parts, limits.file, room))
            try:
                response = await inner(request)
            except BaseException:
                _close(intake, request.context.memory)
                raise
            # A proxy may still be sending the upload when its response begins.
            response.when_closed(lambda: _close(intake, request.context.memory))
            return response

        def handle(request: Request) -> Awaitable[Response]:
            is_form = request.body and media_type(request.headers) in (MULTIPART, URLENCODED)
            return with_form(request) if is_form else inner(request)

        return handle

    @property
    def _limit(self) -> int:
        limits = self.config.limits
        if "spool" in limits.model_fields_set:
            return limits.spool
        return max(limits.spool, 4 * self.plan.once(_largest_body))


def _close(intake: Intake, memory: Memory) -> None:
    if memory.background is not None and not memory.background.done():
        memory.background.add_done_callback(lambda _: _close(intake, memory))
    elif intake.spool is not None:
        intake.spool.close()


def _largest_body(plan: Plan) -> int:
    return max([plan.config.limits.body or 0, *(route.body_limit or 0 for route in plan.config.routes)])

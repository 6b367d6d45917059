"""`limits.buffers`: counts the bodies that each request holds, and refuses a request for which there is no room."""

from gateway.core.build import Build
from gateway.http.buffers import Buffers
from gateway.http.messages import Handler, Request, Response, header
from gateway.http.reasons import OVERLOADED
from gateway.http.streams import BUFFER_LIMIT, Stream
from gateway.model.plan import EdgeLayer, Place
from gateway.telemetry.counters import Gauge

BUFFERED = Gauge("gateway_buffered_bytes", "Bodies held for requests in flight, which `limits.buffers` bounds.")


class BuffersLayer(EdgeLayer[bool]):
    key = "buffers"
    metrics = (BUFFERED,)
    reasons = (OVERLOADED,)

    @classmethod
    def read(cls, place: Place) -> bool:
        return True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        # The same one across reloads, since requests on the old configuration still hold their share.
        buffers, limit = build.keep("buffers", Buffers), self.config.limits.buffers_size
        build.on_commit(lambda: setattr(buffers, "limit", limit))
        build.gauges[BUFFERED], take = lambda: buffers.used, buffers.take

        async def counted(request: Request) -> Response:
            memory, went_well = request.context.memory, False
            memory.take = take
            try:
                response = await inner(request)
                went_well = response.status < 400 and not request.context.outcome.degraded
            finally:
                if memory.background is None:
                    buffers.release(memory, went_well)
                else:
                    memory.background.add_done_callback(lambda _: buffers.release(memory, False))
            if type(body := response.body) is bytes and len(body) > BUFFER_LIMIT:
                response.body = _CountedBody(body, buffers)
                if header(response.headers, b"content-length") is None:
                    response.headers.append((b"content-length", b"%d" % len(body)))
            return response

        return counted


class _CountedBody(Stream):
    """A large body, which counts until its client has read it."""

    def __init__(self, body: bytes, buffers: Buffers) -> None:
        super().__init__(len(body))
        self.when_closed(buffers.hold(body))
        self._unread = body

    async def _next(self) -> bytes:
        chunk, self._unread = self._unread, b""
        return chunk

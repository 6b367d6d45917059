"""`body_limit` bounds one body. `limits.buffers` bounds all that a process holds for the requests in flight."""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable, Iterator

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import Node
from gateway.http.context import Memory
from gateway.http.errors import Overloaded
from gateway.http.messages import Handler, Request, Response, header
from gateway.http.reasons import OVERLOADED, TOO_LARGE
from gateway.http.streams import BUFFER_LIMIT, PrefixedStream
from gateway.model.plan import EdgeLayer, RouteLayer
from gateway.telemetry.counters import Gauge

BUFFERED = Gauge("gateway_buffered_bytes", "Bodies held for requests in flight, which `limits.buffers` bounds.")


class BodyLimitLayer(RouteLayer[int]):
    """The router applies it, as it does `limits.body`, and this layer describes it."""

    key = "body_limit"
    reasons = (TOO_LARGE,)

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        if edit.keys == ("body_limit",):  # with none, `limits.body` applies, which may be more or less
            is_unknown = None in (edit.old, edit.new)
            yield from edit.guard(is_unknown or edit.new > edit.old, is_unknown or edit.new < edit.old, "bodies")

    def describe(self, parent: Node, request: Request) -> None:
        parent.add(self.key, {"size": self.route.model_dump(mode="json", include={self.key})[self.key]})


class Buffers:
    __slots__ = ("_garbage", "_readers", "limit", "used")

    def __init__(self) -> None:
        self.limit = self.used = self._garbage = 0
        self._readers: Counter[int] = Counter()

    def take(self, size: int) -> None:
        if self.used + size > self.limit:
            raise Overloaded("The gateway is holding too many large bodies.")
        self.used += size

    def release(self, memory: Memory, is_freed: bool) -> None:
        """Release all that a request has reserved.

        An error can keep a failed request's bodies in a reference cycle, as httpx's and the user's Python's may. The
        garbage collector counts objects and not bytes, so it is run here before such bodies add up.
        """
        size, memory.take = memory.reserved, None  # what a stray task holds from now on is not counted
        memory.background = None  # a task keeps its error, whose traceback keeps the request
        self.used -= size
        if not is_freed and size > BUFFER_LIMIT:
            self._garbage += size
            if self._garbage > self.limit // 8:
                self._garbage = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def hold(self, body: bytes) -> Callable[[], None]:
        """Count a body until the returned function is called. One that many clients share is counted once."""
        if id(body) not in self._readers:
            self.take(len(body))
        self._readers[id(body)] += 1

        def release() -> None:
            self._readers[id(body)] -= 1
            if not self._readers[id(body)]:
                del self._readers[id(body)]
                self.used -= len(body)

        return release


class BuffersLayer(EdgeLayer[bool]):
    key = "buffers"
    metrics = (BUFFERED,)
    reasons = (OVERLOADED,)
    is_always_on = True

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
                release = buffers.hold(body)  # a large body counts until its client has read it
                response.body = PrefixedStream(body)
                response.when_closed(release)
                if header(response.headers, b"content-length") is None:
                    response.headers.append((b"content-length", b"%d" % len(body)))
            return response

        return counted

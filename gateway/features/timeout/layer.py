"""`timeout` bounds one attempt. On a step that includes reading the body, and on a proxy it ends at the headers.

A route's `deadline` starts before the other layers, and cancels only what is inside the fallbacks.
"""

import asyncio
import math
from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Node
from gateway.core.steps import StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.http.errors import BadBody, ConnectFailed, LocalFailure, UpstreamTimeout
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import DEADLINE, TIMED_OUT
from gateway.http.spool import Spooled
from gateway.http.streams import BUFFER_LIMIT, Pipe, Stream, buffer
from gateway.model.plan import Place, PlacedLayer, RouteLayer, StepLayer, UpstreamLayer
from gateway.resilience.deadline import enforce_deadline, start_deadline
from gateway.resilience.timeout import Countdown
from gateway.resilience.timers import Stopwatch
from gateway.upstream.blame import Pace, Unreadable

SMALL_BODY_WAIT = 0.1
"""Seconds to wait for the rest of a small body. Once buffered, it can be retried if it is cut, and is written once."""


class TimeoutLayer(UpstreamLayer[bool]):
    """It is on even with no timeout, since it also reads the body."""

    key = "timeout"
    off_in = ()
    is_always_on = True

    def wrap(self, inner: Handler, build: Build) -> Handler:
        # A slow moment must not spoil a recording.
        timeout, is_timed, pace = self.upstream.timeout, self.plan.mode != "record", Pace()

        async def timed(request: Request) -> Response:
            loop = asyncio.get_running_loop()
            began, response = loop.time(), None
            with Countdown((request.timeout or timeout) if is_timed else None, UpstreamTimeout, loop) as countdown:
                if is_upload := isinstance(request.body, Stream):
                    request = replace(request, body=_PacedUpload(request.body, countdown))
                try:
                    response = await inner(request)
                    response.context = request.context
                    if request.reader is not None and response.status < 500:
                        body, reading = response.body, request.reader(response)
                        await (_read_in_time(body, reading, countdown) if isinstance(body, Pipe) else reading)
                    elif isinstance(response.body, Pipe):
                        response.body = await _buffered_if_small(response.body)
                except BaseException as error:
                    if response is not None:
                        response.close()
                        if isinstance(error, BadBody):
                            raise Unreadable(error.detail) from error
                    if isinstance(error, ConnectFailed):
                        error.time_left = countdown.left()
                    is_cancelled = isinstance(error, asyncio.CancelledError)
                    if is_cancelled and not is_upload and pace.has_hung(began, loop.time()):
                        error.args = (UpstreamTimeout(),)  # it stays a cancellation, so that nothing goes on after it
                    raise
            if not is_upload:
                pace.answered(began, loop.time())
            return response

        return timed

    def describe(self, parent: Node, request: Request) -> None:
        timeout, connect = request.timeout or self.upstream.timeout, self.upstream.time_to_connect
        parent.add("timeout", {"after": timeout and duration_text(timeout), "connect": duration_text(connect)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if timeout := case.timeout or self.upstream.timeout:
            return inner.limited_to(timeout).failing_with(TIMED_OUT)
        if case.deadline < math.inf:
            return inner
        remedy = "give it a `timeout`, or the route a `deadline`"
        return inner.warning("unbounded_wait", case.keys, f"if {self.place.name} hangs, so does this request", remedy)


async def _read_in_time(body: Pipe, reading: Awaitable[None], countdown: Countdown) -> None:
    """Await `reading`. A timeout is the gateway's own failure if the loop lagged and the body was still arriving.

    A large body takes more turns of the loop than a timeout waits for.
    """
    stopwatch = Stopwatch()
    try:
        await reading
    except asyncio.CancelledError:
        now = asyncio.get_running_loop().time()
        quarter = (now - stopwatch.began) / 4
        if stopwatch.stop() > quarter and body.fed_at > now - quarter:
            countdown.error = lambda: LocalFailure("The gateway was too busy to read the upstream's answer in time.")
        raise
    finally:
        stopwatch.pause()


async def _buffered_if_small(body: Pipe) -> bytes | Stream:
    is_small = body.length is not None and body.length <= BUFFER_LIMIT
    return await buffer(body, BUFFER_LIMIT) if is_small and await body.wait_for_end(SMALL_BODY_WAIT) else body


class _PacedUpload(Stream):
    """A client's upload. The timeout is paused while the client is awaited, and restarts at each chunk."""

    def __init__(self, upload: Stream, countdown: Countdown) -> None:
        super().__init__(upload.length)
        self._upload = upload.copy() if isinstance(upload, Spooled) else upload  # which leaves it for the next attempt
        self._countdown = countdown

    async def _next(self) -> bytes:
        self._countdown.pause()
        try:
            return await self._upload.read()
        finally:
            self._countdown.resume()


class _DeadlineLayer(PlacedLayer[float, Any]):
    key = "deadline"
    off_in = ("record", "fetch")  # a slow moment must not spoil a recording


class StartDeadlineLayer(_DeadlineLayer):
    """Starts the clock, so that time spent on keys, Redis or another client's cache miss counts too."""

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return start_deadline(inner, self.settings)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner.limited_to(max(self.settings, inner.uncut_seconds) + inner.overrun_seconds)


class RouteDeadlineLayer(_DeadlineLayer, RouteLayer[float]):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        """A composition is not cancelled as a whole. Its steps are, so that the optional ones can fall back."""
        return inner if self.route.compose else enforce_deadline(inner)

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("deadline", {"after": duration_text(self.settings)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        limited = inner.limited_to(self.settings)
        return limited if self.route.compose and not inner.runs_python else limited.failing_with(DEADLINE)


class StepDeadlineLayer(_DeadlineLayer, StepLayer[float]):
    reasons = (DEADLINE,)

    @classmethod
    def read(cls, place: Place) -> float | None:
        return place.route.deadline if place.route else None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return enforce_deadline(inner)

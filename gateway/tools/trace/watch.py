"""Layers that note what a request does. They are put among the configured ones, and only in a trace."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, cast

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.http.context import Context
from gateway.http.errors import GatewayError
from gateway.http.messages import Handler, Headers, Request, Response
from gateway.http.spool import Spooled
from gateway.http.streams import BUFFER_LIMIT, Stream, Tapped, buffer
from gateway.model.plan import Place, Plan, Stack, StepLayer, UpstreamLayer
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.model.upstream import UpstreamConfig
from gateway.runtime.stack import plan_for
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.transport import framed_headers
from gateway.values.needs import KEPT, Needs

MAX_KEPT = 4 * 2**20
"""Bytes that are kept of one body."""
ERROR_BODY_WAIT = 0.1
"""Seconds to wait for the body of a 5xx, which a step would discard unread."""

_running_step = ContextVar("running_step", default="")


@dataclass
class Message:
    headers: Headers = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    size: int = 0

    def add(self, data: bytes) -> None:
        self.body += data[: MAX_KEPT - len(self.body)]
        self.size += len(data)

    def watching(self, body: bytes | Stream) -> bytes | Stream:
        """The body to pass on in place of this one."""
        if isinstance(body, Stream):
            return Tapped(body, self.add)
        self.add(body)
        return body


@dataclass
class SeenCall:
    """One attempt on one endpoint."""

    step: str
    upstream: str
    method: str
    url: str
    target: str
    """Below the upstream's URL."""
    is_for_token: bool
    request: Message
    began: float = field(default_factory=perf_counter)
    ended: float | None = None
    status: int | None = None
    response: Message = field(default_factory=Message)
    error: BaseException | None = None


@dataclass
class SeenStep:
    began: float = field(default_factory=perf_counter)
    ended: float | None = None
    value: Any = None
    error: BaseException | None = None
    errors: list[Exception] = field(default_factory=list)
    """All that were raised inside it, even those that something covered."""
    call: StepCall | None = None


@dataclass
class Seen:
    context: Context | None = None
    steps: dict[str, SeenStep] = field(default_factory=dict)
    calls: list[SeenCall] = field(default_factory=list)


class WatchedPlan(Plan):
    def __init__(self, config: Config, seen: Seen) -> None:
        super().__init__(config, plan_for(config).order, "trace")
        self.seen = seen

    def step(self, route: RouteConfig, name: str, step: StepConfig) -> Stack:
        place, layers = Place(self, name, step, route), super().step(route, name, step).layers
        watched = (each for layer in layers for each in (_WatchErrors(place, self.seen), layer))
        return Stack([_WatchStep(place, self.seen), *watched])

    def endpoint(self, name: str, upstream: UpstreamConfig) -> Stack:
        return Stack([_WatchCall(Place(self, name, upstream), self.seen), *super().endpoint(name, upstream).layers])


class _WatchStep(StepLayer[Seen]):
    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        async def watched(call: StepCall) -> Any:
            step = self.settings.steps[call.step] = SeenStep(call=call)
            outer = _running_step.set(call.step)
            try:
                step.value = await inner(call)
            except BaseException as error:
                step.error = error
                raise
            finally:
                step.ended = perf_counter()
                _running_step.reset(outer)
            return step.value

        return watched

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        """A field that nothing reads is otherwise dropped, and would look as if it were missing."""
        return inner(wanted | KEPT)


class _WatchErrors(StepLayer[Seen]):
    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        async def watched(call: StepCall) -> Any:
            try:
                return await inner(call)
            except Exception as error:
                if error not in (errors := self.settings.steps[call.step].errors):
                    errors.append(error)
                raise

        return watched


class _WatchCall(UpstreamLayer[Seen]):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        async def watched(request: Request) -> Response:
            call, reader = self._begin(request), request.reader

            def note(response: Response) -> None:
                call.status, call.response.headers = response.status, response.headers.copy()
                response.body = call.response.watching(response.body)

            async def read(response: Response) -> None:
                note(response)
                if reader is not None:
                    await reader(response)

            sent = request.body.copy() if isinstance(request.body, Spooled) else request.body
            body = sent and call.request.watching(sent)
            try:
                response = await inner(replace(request, body=body, reader=reader and read))
                if call.status is None:
                    note(response)
            except BaseException as error:
                call.error = error
                raise
            finally:
                call.ended = perf_counter()
            if reader is not None and response.status >= 500:
                with suppress(GatewayError):
                    response.body = await buffer(response.body, BUFFER_LIMIT, ERROR_BODY_WAIT)
            return response

        return watched

    def _begin(self, request: Request) -> SeenCall:
        origin = cast(Endpoint, request.tried[-1]).origin
        url = b"%b://%b%b" % (origin.scheme, origin.authority, request.target_below(origin.prefix))
        call = SeenCall(
            step=request.step or _running_step.get(),
            upstream=self.place.name,
            method=request.method,
            url=url.decode(errors="replace"),
            target=request.target.decode(errors="replace"),
            is_for_token=not request.context.route,
            request=Message(framed_headers(request, origin)),
        )
        self.settings.calls.append(call)
        return call

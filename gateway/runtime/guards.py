"""Runs the layers of a route that is added in Python.

The dependency starts them in a task, in which they wait at their innermost point until the response begins. So they
judge the request before the endpoint runs, and still have their say on the response's headers.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.core.build import Build
from gateway.core.worst_case import Case
from gateway.http.bodies import BODY_LIMIT, check_body_size
from gateway.http.context import Slot
from gateway.http.counted import COUNTED
from gateway.http.errors import error_response
from gateway.http.hidden import with_hidden
from gateway.http.messages import Handler, Request, Response, header
from gateway.http.reasons import TOO_LARGE
from gateway.http.watch import SentElsewhere, is_event_stream
from gateway.model.plan import Plan, Stack
from gateway.model.route import RouteConfig
from gateway.runtime.own_streams import OwnStream
from gateway.runtime.stack import NOT_ON_OWN_ROUTES
from gateway.server.asgi import request_of, with_added
from gateway.server.forwarded import RequestSanitizer

_ENDPOINT = Slot[Handler]()
_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")


class Refused(Exception):
    def __init__(self, response: Response) -> None:
        self.response = response


class Guarded(NamedTuple):
    name: str
    handler: Handler
    reads_body: bool


def guard_stack(plan: Plan, route: RouteConfig) -> Stack:
    edge = [layer for layer in plan.edge().layers if not isinstance(layer, NOT_ON_OWN_ROUTES)]
    return Stack([*edge, *(layer for layer in plan.route(route).layers if not layer.is_innermost)])


def build_guards(plan: Plan, route: RouteConfig, build: Build) -> Guarded:
    def endpoint(request: Request) -> Awaitable[Response]:
        handler = _ENDPOINT.get(request.context)
        assert handler is not None
        return handler(request)

    stack = guard_stack(plan, route)
    reads_body = TOO_LARGE in stack.worst_case(Case("POST", ["POST"])).reasons
    return Guarded(route.name, stack.build(build, endpoint), reads_body)


class _Passage(NamedTuple):
    request: Request
    answer: asyncio.Future[Response]
    layers: asyncio.Task[Response]


class Visit:
    """One request to the application's own routes. FastAPI reads a body before any dependency runs, so it is kept."""

    def __init__(self, receive: Receive, send: Send, keeps: int) -> None:
        """It `keeps` so many bytes of the body."""
        self._stream = stream = OwnStream(receive, send)
        self._receive, self._send, self._keeps = stream.receive, stream.send, keeps
        self._kept: list[Message] = []
        self._unread: deque[Message] = deque()
        self._size = 0
        self._passages: list[_Passage] = []
        self._counted: set[Hashable] = set()
        self.request: Request | None = None
        """As the guards have passed it on."""

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        await self._stream.run(app(scope, self.receive, self.send))

    async def receive(self) -> Message:
        return self._unread.popleft() if self._unread else self._keep(await self._receive())

    def _keep(self, message: Message) -> Message:
        self._size += len(message.get("body", b""))
        if self._keeps and self._size <= self._keeps and message["type"].startswith("http."):
            self._kept.append(message)
        return message

    def _from_the_start(self) -> Callable[[], Awaitable[Message]]:
        at = 0

        async def receive() -> Message:
            nonlocal at
            if at == len(self._kept) and self._size <= self._keeps:
                self._unread.append(self._keep(await self._receive()))
            check_body_size(self._size, self._keeps)
            at += 1
            return self._kept[at - 1]

        return receive

    async def admit(self, guarded: Guarded, scope: Scope, sanitizer: RequestSanitizer, limit: int | None) -> Request:
        """The request as the guards pass it on. Raises Refused."""
        loop, request = asyncio.get_running_loop(), request_of(scope)
        passed: asyncio.Future[Request] = loop.create_future()
        answer: asyncio.Future[Response] = loop.create_future()

        async def endpoint(request: Request) -> Response:
            passed.set_result(request)
            return await answer

        async def run() -> Response:
            try:
                sanitizer.admit(request, with_hidden(scope), self._from_the_start())
                return await guarded.handler(request)
            except Exception as error:
                return error_response(error, request.context)

        context = request.context
        context.route = guarded.name
        context.params = {key: v if isinstance(v, int | float) else str(v) for key, v in scope["path_params"].items()}
        _ENDPOINT.set(context, endpoint)
        BODY_LIMIT.set(context, limit)
        COUNTED.set(context, self._counted)
        self._passages.append(passage := _Passage(request, answer, loop.create_task(run())))
        ends: list[asyncio.Future[Any]] = [passed, passage.layers]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if not passed.done():
            raise Refused(passage.layers.result())
        if self.request is None or passed.result().claims is not None:
            self.request = passed.result()
        return passed.result()

    async def send(self, message: Message) -> None:
        if message["type"] in _STARTS and self._passages:
            headers = list(message.get("headers") or ())
            is_socket = message["type"] == "websocket.accept"
            is_endless = is_socket or (is_event_stream(headers) and header(headers, b"content-length") is None)
            body = SentElsewhere() if is_endless else None
            for request, answer, layers in reversed(self._passages):
                if not layers.done():
                    answer.set_result(Response(200, headers, body or b""))  # its status is the endpoint's own affair
                    headers = (await layers).headers
                headers = with_added(headers, request.context.added_headers)
            if body is not None:
                body.close()
                if body.ends:
                    self._stream.watch(body.ends, is_socket)
            if header(headers, b"x-request-id") is None:
                headers.append((b"x-request-id", self._passages[-1].request.context.request_id))
            message = {**message, "headers": headers}
        await self._send(message)

    def close(self) -> None:
        self._kept.clear()
        for passage in self._passages:
            passage.layers.cancel()


VISIT: ContextVar[Visit] = ContextVar("visit")

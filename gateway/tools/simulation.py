"""Sending a request through the real handlers in process, to upstreams that are functions."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast
from urllib.parse import quote, unquote

from starlette.types import Message, Scope, Send

from gateway.core.build import Build
from gateway.http.context import Context, Slot
from gateway.http.errors import ClientError, ConnectFailed
from gateway.http.messages import Handler, Headers, Request, Response, header
from gateway.http.reasons import NO_ROUTE
from gateway.http.routing import Router
from gateway.model.live import Connect, keep_upstream
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.runtime.gateway import Gateway, route_to
from gateway.server.asgi import AsgiHandler, request_of
from gateway.upstream.transport import Address, ConnectionOptions
from gateway.values import decode

FOREVER = 86400
"""Seconds after which a response is taken never to come."""


@dataclass(frozen=True)
class StandIn:
    """A transport to every endpoint of an upstream, served by a handler."""

    handler: Handler

    def __call__(self, address: Address, options: ConnectionOptions) -> "StandIn":
        return self

    async def send(self, request: Request) -> Response:
        return await self.handler(request)

    def close(self) -> None:
        pass


class _Upstreams(Mapping[str, Handler]):
    """Each upstream's handler, which is built when it is first asked for."""

    def __init__(self, plan: Plan, build: Build, connect: Callable[[str], Connect]) -> None:
        self._plan, self._build, self._connect = plan, build, connect
        self._built: dict[str, Handler] = {}

    def __getitem__(self, name: str) -> Handler:
        plan, build = self._plan, self._build
        if name not in self._built:
            for side in (split := plan.config.upstreams[name].split) or ():
                build.handler(side)  # a split looks at its sides' breakers
            if not split:
                keep_upstream(build, name, plan.config, plan.mode, self._connect(name))
            self._built[name] = plan.upstream(name).build(build)
            build.commit()
        return self._built[name]

    def __contains__(self, name: object) -> bool:
        return name in self._plan.config.upstreams

    def __iter__(self) -> Iterator[str]:
        return iter(self._plan.config.upstreams)

    def __len__(self) -> int:
        return len(self._plan.config.upstreams)


_GATEWAY = Slot["Simulated"]()


class Simulated(Gateway):
    """A gateway with state of its own, which builds only the routes and upstreams that its requests reach.

    Those of one plan share its router, so a large file does not make each of them slow to make.
    """

    def __init__(self, plan: Plan, connect: Callable[[str], Connect]) -> None:
        """`connect` gives the transport of an upstream by its name."""
        self._connect = connect
        self._routes: dict[int, Handler] = {}
        super().__init__(plan)
        asgi = self.compiled.asgi

        def entering(request: Request) -> Awaitable[Response]:
            _GATEWAY.set(request.context, self)
            return asgi.handler(request)

        self.compiled = self.compiled._replace(asgi=replace(asgi, handler=entering))

    def handler_of(self, route: RouteConfig) -> Handler:
        if id(route) not in self._routes:
            self._routes[id(route)] = self.compiled.plan.route(route).build(self.compiled.build)
            self.compiled.build.commit()
        return self._routes[id(route)]

    def _build_upstreams(self, plan: Plan, build: Build) -> None:
        build.handlers = cast(dict[str, Handler], _Upstreams(plan, build, self._connect))

    def _build_router(self, plan: Plan, build: Build) -> Router:
        return plan.once(_shared_router)


def unconnected(plan: Plan) -> Gateway:
    """For finding a request's route."""

    async def refuse(request: Request) -> Response:
        raise ConnectFailed

    return Simulated(plan, lambda name: StandIn(refuse))


def _shared_router(plan: Plan) -> Router:
    def handle(route: RouteConfig, request: Request) -> Awaitable[Response]:
        return cast(Simulated, _GATEWAY.get(request.context)).handler_of(route)(request)

    return Router([route_to(partial(handle, route), route, plan) for route in plan.config.routes])


@dataclass(frozen=True)
class ClientResponse:
    """What the client got."""

    status: int
    headers: Headers
    body: bytes
    seconds: float

    def header(self, name: str) -> str | None:
        value = header(self.headers, name.encode())
        return None if value is None else value.decode("latin-1")

    def json(self) -> Any:
        return decode(self.body)


def scope_for(method: str, target: str, headers: Mapping[str, str], body: bytes = b"") -> Scope:
    path, _, query = quote(target, safe="/?%:@!$&'()*+,;=[]").partition("?")
    fields = {"host": "localhost"} | {name.lower(): value for name, value in headers.items()}
    if body:
        fields["content-length"] = str(len(body))
    return {
        "type": "http",
        "http_version": "1.1",
        "scheme": "http",
        "client": ("127.0.0.1", 0),
        "method": method,
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(name.encode(), value.encode()) for name, value in fields.items()],
    }


def matched(
    gateway: Gateway, method: str, target: str, headers: Mapping[str, str]
) -> tuple[RouteConfig | None, Request]:
    """The request's route, or None for a layer's own, and the request as it gets it. Raises ClientError."""
    request = request_of(scope := scope_for(method, target, headers))
    gateway.compiled.asgi.sanitizer.admit(request, scope, asyncio.Queue[Message]().get)
    name = gateway.compiled.router.match(request).name
    named = gateway.compiled.plan.once(_by_name).get(name, ())
    return next((route for route in named if request.method in (route.allowed or [request.method])), None), request


def _by_name(plan: Plan) -> dict[str, list[RouteConfig]]:
    found: dict[str, list[RouteConfig]] = {}
    for route in plan.config.routes:
        found.setdefault(route.name, []).append(route)
    return found


def routed(gateway: Gateway, method: str, target: str, headers: Mapping[str, str]) -> tuple[RouteConfig, Request]:
    """For a request that a configured route must take. Raises ClientError if none does."""
    route, request = matched(gateway, method, target, headers)
    if route is None:
        raise ClientError(NO_ROUTE, "The gateway answers this path itself, and calls no upstream for it.")
    return route, request


async def serve(
    asgi: AsgiHandler, method: str, target: str, headers: Mapping[str, str], body: bytes, send: Send
) -> None:
    incoming = asyncio.Queue[Message]()
    incoming.put_nowait({"type": "http.request", "body": body})
    await asgi.serve(scope_for(method, target, headers, body), incoming.get, send)


async def simulate(
    gateway: Gateway,
    target: str,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes = b"",
    asgi: AsgiHandler | None = None,
) -> ClientResponse:
    sent: list[Message] = []

    async def send(message: Message) -> None:
        sent.append(message)

    clock = asyncio.get_running_loop().time
    began = clock()
    await serve(asgi or gateway.compiled.asgi, method, target, headers or {}, body, send)
    content = b"".join(message.get("body", b"") for message in sent)
    return ClientResponse(sent[0]["status"], sent[0]["headers"], content, clock() - began)


async def exchange(
    gateway: Gateway,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
    prepare: Callable[[Context], None],
) -> ClientResponse | None:
    """The response, or None if it never comes. `prepare` is given the request's context before any layer is."""
    asgi = gateway.compiled.asgi

    def prepared(request: Request) -> Awaitable[Response]:
        prepare(request.context)
        return asgi.handler(request)

    responding = simulate(gateway, target, method, headers, body, replace(asgi, handler=prepared))
    try:
        return await asyncio.wait_for(responding, FOREVER)
    except TimeoutError:
        return None

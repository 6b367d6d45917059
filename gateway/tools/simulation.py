"""Sending a request through the real handlers in process, to upstreams that are functions."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from starlette.types import Message, Scope, Send

from gateway.http.messages import Handler, Headers, Request, Response, header
from gateway.model.route import RouteConfig
from gateway.runtime.gateway import Gateway
from gateway.server.asgi import AsgiHandler, request_of
from gateway.upstream.transport import Address, ConnectionOptions
from gateway.values import decode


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


def routed(gateway: Gateway, method: str, target: str, headers: Mapping[str, str]) -> tuple[RouteConfig, Request]:
    """The route that takes the request, and the request as that route gets it. Raises ClientError if none does."""
    request = request_of(scope := scope_for(method, target, headers))
    gateway.compiled.asgi.sanitizer.admit(request, scope, asyncio.Queue[Message]().get)
    name = gateway.compiled.router.match(request).name
    named = (route for route in gateway.config.routes if route.name == name)
    return next(route for route in named if request.method in (route.allowed or [request.method])), request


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

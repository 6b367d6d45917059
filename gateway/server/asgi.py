"""A compiled configuration as an ASGI application: it admits a request, handles it and sends the response."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote, unquote

from starlette.types import Receive, Scope, Send

from gateway.http.context import Context, new_request_id
from gateway.http.errors import ClientError, ClientLeft, GatewayError, error_response
from gateway.http.messages import CLIENT_LEFT, Handler, Headers, Request, Response, header, tokens, without
from gateway.http.streams import Stream
from gateway.http.writing import SLICE_SIZE, slices
from gateway.server.exchange import EXCHANGE
from gateway.server.forwarded import RequestSanitizer
from gateway.server.websocket import respond_to_handshake

Observer: TypeAlias = Callable[[Request, int, float], None]
"""Called with each request, its status and its duration in seconds, once its response has ended."""

_FRESHNESS = frozenset(
    {
        b"cache-control",
        b"expires",
        b"etag",
        b"last-modified",
        b"gateway-degraded",
        b"cdn-cache-control",
        b"surrogate-control",
    }
)


def request_of(scope: Scope) -> Request:
    """The request line, below the path at which the application is mounted."""
    path = scope.get("raw_path") or quote(scope["path"]).encode()
    if root := scope.get("root_path"):
        path = _below_root(path, root)
    context, websocket = Context(new_request_id()), scope["type"] == "websocket"
    return Request(
        "GET" if websocket else scope["method"], path, scope["query_string"], [], None, context, None, websocket
    )


def _below_root(path: bytes, root: str) -> bytes:
    """uvicorn puts the root path in front of each path, and Hypercorn does not. Only whole segments are taken off."""
    segments, depth = path.split(b"/"), root.count("/") + 1
    return b"/" + b"/".join(segments[depth:]) if unquote(b"/".join(segments[:depth])) == root else path


@dataclass(frozen=True, slots=True)
class AsgiHandler:
    sanitizer: RequestSanitizer
    handler: Handler
    """The edge layers, around the router."""
    observers: Sequence[Observer]

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        request, exchange = request_of(scope), scope.get(EXCHANGE)
        context, response, watch = request.context, None, None
        try:
            try:
                if exchange is not None:
                    exchange.cancel_on_disconnect = True
                    context.outcome.is_admitted = exchange.is_admitted
                    if exchange.refusal is not None:
                        raise exchange.refusal
                self.sanitizer.admit(request, scope, receive)
            except ClientError as refusal:
                context.outcome.refusal = refusal
            else:
                if root := scope.get("root_path"):
                    origin = context.origin
                    context.origin = origin._replace(prefix=origin.prefix + quote(root.rstrip("/")).encode())
                if exchange is None and not request.websocket:
                    watch = _DisconnectWatcher(request, receive)
            try:
                response = await self.handler(request)
            except ClientLeft:
                return
            except Exception as error:
                response = error_response(error, context)
            if context.added_headers:
                response.headers = with_added(response.headers, context.added_headers)
            if context.outcome.degraded:
                _mark_degraded(response, context)
            response.headers.append((b"x-request-id", context.request_id))
            body = response.body
            if request.websocket:
                context.outcome.responded_at = time.perf_counter()
                await respond_to_handshake(response, receive, send)
            elif (
                exchange is not None and isinstance(body, bytes) and len(body) <= SLICE_SIZE and exchange.is_writable()
            ):
                exchange.write((response.status, response.headers), body, False)
            else:
                context.outcome.responded_at = time.perf_counter()
                await _send(response, request, send, watch, takes_views=exchange is not None)
        except asyncio.CancelledError:
            if watch is None or not watch.absorb():
                raise
        finally:
            if watch is not None:
                watch.stop()
            status = CLIENT_LEFT
            if response is not None:
                status = response.status
                response.close()
            seconds = time.perf_counter() - began
            for observe in self.observers:
                observe(request, status, seconds)


def with_added(headers: Headers, added: Sequence[tuple[bytes, bytes]]) -> Headers:
    """Vary names each header once, however many layers depend on it."""
    varies = {value for name, value in added if name == b"vary"}.difference(tokens(header(headers, b"vary")))
    return headers + without([*added], {b"vary"}) + ([(b"vary", b", ".join(sorted(varies)))] if varies else [])


def _mark_degraded(response: Response, context: Context) -> None:
    parts = ", ".join(map(str, context.outcome.degraded))
    response.headers = without(response.headers, _FRESHNESS)
    response.headers += [(b"gateway-degraded", parts.encode()), (b"cache-control", b"no-store")]


async def _send(
    response: Response, request: Request, send: Send, watch: "_DisconnectWatcher | None", takes_views: bool
) -> None:
    """Send a response with backpressure. ASGI requires bytes, so only our own server `takes_views` of a body."""

    async def send_part(data: bytes) -> None:
        for view in slices(data):
            await send({"type": "http.response.body", "body": view if takes_views else bytes(view), "more_body": True})

    headers, body, last = response.headers, response.body, b""
    if isinstance(body, bytes) and len(body) > SLICE_SIZE and header(headers, b"content-length") is None:
        headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    if isinstance(body, Stream):
        # Flush the headers, since the first bytes may be long in coming.
        await send({"type": "http.response.body", "body": b"", "more_body": True})
        try:
            while chunk := await body.read():
                await send_part(chunk)
        except (GatewayError, ClientLeft) as error:
            # Returning without the last message makes the server break the connection, which tells the client.
            request.context.outcome.reason = error.reason if isinstance(error, GatewayError) else None
            return
    elif len(body) > SLICE_SIZE:
        await send_part(body)
    else:
        last = body
    if watch is not None:
        watch.stop()
    await send({"type": "http.response.body", "body": last})


class _DisconnectWatcher:
    """Under another ASGI server only `receive` says that the client left. This listens once the body has been read."""

    def __init__(self, request: Request, receive: Receive) -> None:
        self._task = asyncio.current_task()
        self._fired = False
        read = asyncio.Event()
        if isinstance(request.body, Stream):
            request.body.when_closed(read.set)
        else:
            read.set()
        self.stop = asyncio.create_task(self._listen(read, receive)).cancel

    async def _listen(self, read: asyncio.Event, receive: Receive) -> None:
        await read.wait()
        while (await receive())["type"] != "http.disconnect":
            pass
        self._fired = self._task is not None and self._task.cancel()

    def absorb(self) -> bool:
        """Whether the cancellation being handled is this one's alone."""
        return self._fired and self._task is not None and self._task.uncancel() == 0

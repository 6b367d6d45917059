"""A transport built on httpx, which also supports HTTP/2.

It uses httpx's transport layer directly. httpx's client would keep cookies, add headers, honour proxy variables,
normalize the path and decompress. Each exchange runs in a task that feeds a pipe, so closing the response just cancels
that task.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from operator import attrgetter
from typing import Any

import httpx

from gateway.http.errors import ConnectFailed, ConnectionLost, UpstreamError, UpstreamTimeout, drop_tracebacks
from gateway.http.messages import Request, Response
from gateway.http.resources import require_free_file
from gateway.http.streams import Pipe, Stream
from gateway.resilience.tasks import Tasks
from gateway.resilience.timeout import Countdown
from gateway.upstream.transport import (
    Address,
    ConnectionOptions,
    declared_length,
    framed_headers,
    malformed,
    may_resend,
    resending,
)

_unparsed = attrgetter("stream._httpcore_stream._stream._connection._h11_state.trailing_data")


class HttpxTransport:
    def __init__(self, address: Address, options: ConnectionOptions) -> None:
        self._address = address
        self._options = options
        self._pool: _Pool | None = None
        self._closed = False
        self._closing = Tasks()

    async def send(self, request: Request) -> Response:
        now = asyncio.get_running_loop().time()
        if self._pool is None or now >= self._pool.expires:
            self._retire_pool()
            self._pool = _Pool(self._address, self._options, now + self._options.max_age, self._closing)
        exchange = _HttpxExchange(self._address, self._options, request)
        task = self._pool.start(exchange)
        if self._closed:
            self._retire_pool()
        try:
            response = await exchange.response
        except BaseException:
            exchange.abandon(task)
            del exchange  # it keeps the error, whose traceback keeps this frame
            raise
        response.when_closed(partial(exchange.abandon, task))
        return response

    def close(self) -> None:
        self._closed = True
        self._retire_pool()

    def _retire_pool(self) -> None:
        """Close the current pool once its requests end. This enforces `max_age`, which httpx has no setting for."""
        if self._pool is not None:
            self._closing.run("closing connections", self._pool.close())
            self._pool = None


class _Pool:
    """Has one of httpx's pools for each HTTP/1.1 connection, and one for all that HTTP/2 may share.

    httpx's pool gives the same idle connection to every waiting request, and all but one then start again. Each time it
    looks through all its connections for each of them, so a burst would hold up the loop until its calls timed out.
    """

    def __init__(self, address: Address, options: ConnectionOptions, expires: float, closing: Tasks) -> None:
        self.expires = expires
        self._keep_idle = options.keep_idle
        self._closing = closing
        self._tasks: set[asyncio.Task[None]] = set()
        self._new = partial(
            httpx.AsyncHTTPTransport,
            # Loading the default certificates is slow, and plain HTTP needs none.
            verify=httpx.create_ssl_context(options.tls or address.secure, trust_env=False),
            trust_env=False,
            http1=address.secure or not options.http2,  # without TLS, HTTP/2 is by prior knowledge
            http2=options.http2,
            # With a limit, httpx queues requests and loses a slot for each one that is cancelled.
            limits=httpx.Limits(
                max_connections=None, max_keepalive_connections=None, keepalive_expiry=options.keep_idle
            ),
        )
        self._shared = self._new() if options.http2 else None
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()  # with their expiry times, soonest first

    def start(self, exchange: "_HttpxExchange") -> asyncio.Task[None]:
        task = asyncio.create_task(exchange.run(self))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def take(self) -> httpx.AsyncHTTPTransport:
        now = asyncio.get_running_loop().time()
        while self._idle and self._idle[0][0] <= now:
            self._closing.run("closing connections", self._idle.popleft()[1].aclose())
        return self._shared or (self._idle.pop()[1] if self._idle else self._new())

    def give_back(self, transport: httpx.AsyncHTTPTransport, is_reusable: bool) -> None:
        if transport is self._shared:
            return
        if is_reusable:
            self._idle.append((asyncio.get_running_loop().time() + self._keep_idle, transport))
        else:
            self._closing.run("closing connections", transport.aclose())

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        for transport in [self._shared] if self._shared else [transport for _, transport in self._idle]:
            await transport.aclose()


class _Body(httpx.AsyncByteStream):
    def __init__(self, body: bytes | Stream | None) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if isinstance(self._body, Stream):
            while chunk := await self._body.read():
                yield chunk
        elif self._body:
            yield self._body


class _HttpxExchange:
    def __init__(self, address: Address, options: ConnectionOptions, request: Request) -> None:
        self._address = address
        self._options = options
        self._request = request
        self._connected = False
        self._connecting = Countdown(options.connect_timeout, ConnectFailed)  # httpx's own would count the loop's lag
        self._ending = False
        self._may_read = asyncio.Event()
        self._may_read.set()
        self.pause_reading = self._may_read.clear
        self.resume_reading = self._may_read.set
        self.response: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

    def abandon(self, task: asyncio.Task[None]) -> None:
        if not self._ending:  # a cancellation in the middle of httpx's clean-up would strand the connection
            self._ending = True
            task.cancel()

    async def run(self, pool: _Pool) -> None:
        pipe: Pipe | None = None
        transport, is_reusable = pool.take(), False
        try:
            with self._connecting:
                self._connecting.pause()  # until `_trace` sees a connection begin
                response = await self._send_request(transport)
            async with aclosing(response):
                headers = [(name.lower(), value) for name, value in response.headers.raw]
                bodiless = self._request.method == "HEAD" or response.status_code in (204, 304)
                if "transfer-encoding" in response.headers and "content-length" in response.headers:
                    raise malformed()
                if self.response.cancelled():  # and its task has yet to cancel this one
                    return
                length = 0 if bodiless else declared_length(headers)
                pipe = Pipe(length, self, self._options.idle_timeout, UpstreamTimeout)
                self.response.set_result(Response(response.status_code, headers, pipe))
                assert isinstance(response.stream, httpx.AsyncByteStream)
                async for chunk in response.stream:
                    pipe.feed(chunk)
                    await self._may_read.wait()
                self._ending = True
                if response.http_version != "HTTP/2" and not _is_reusable(response, self._request.method, bodiless):
                    await response.extensions["network_stream"].aclose()
            is_reusable = True
            pipe.end()
        except Exception as error:
            if pipe is not None:
                pipe.end(_translate_error(error))
            elif not self.response.done():
                self.response.set_exception(_translate_error(error))
        finally:
            pool.give_back(transport, is_reusable)
            if pipe is not None and not is_reusable:
                pipe.end(ConnectionLost())  # if this was cancelled

    async def _send_request(self, transport: httpx.AsyncHTTPTransport) -> httpx.Response:
        address, request = self._address, self._request
        outgoing = httpx.Request(
            request.method,
            address.dialled,
            headers=framed_headers(request, address.origin),
            stream=_Body(request.body),
            extensions={
                "target": request.target_below(address.origin.prefix),
                "sni_hostname": self._options.server_name or address.host,
                "trace": self._trace,
            },
        )
        try:
            return await transport.handle_async_request(outgoing)
        except httpx.TransportError as error:
            if self._connected or not isinstance(_translate_error(error), ConnectionLost) or not may_resend(request):
                raise
        if self.response.cancelled():  # it could not be interrupted while httpx was cleaning up
            raise asyncio.CancelledError
        self._ending = False
        with resending(request):
            try:
                return await transport.handle_async_request(outgoing)
            except httpx.TransportError as error:
                raise _translate_error(error) from error

    async def _trace(self, event: str, _: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.started":
            self._connected = True
            try:
                require_free_file()
            except OSError as error:
                raise httpx.ConnectError(str(error)) from error
            self._connecting.resume()
        elif event.endswith(".send_request_headers.started"):
            self._connecting.pause()
        elif event.endswith(".response_closed.started"):
            self._ending = True


def _is_reusable(response: httpx.Response, method: str, bodiless: bool) -> bool:
    """Whether no bytes follow the response. httpx would reuse such a connection and give them to the next caller."""
    announced = response.headers.get("content-length", "1" if method == "HEAD" else "0") != "0"
    if bodiless and (announced or "transfer-encoding" in response.headers):
        return False
    try:
        return not _unparsed(response)[0]
    except AttributeError:  # this is a private httpx attribute; if it moves, reuse no connection
        return False


def _translate_error(error: Exception) -> Exception:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        failure: Exception = ConnectFailed()
    elif isinstance(error, httpx.RemoteProtocolError):
        # httpx raises the same class for a disconnect and for a malformed response.
        hung_up = any(
            words in str(error) for words in ("disconnected", "closed connection", "Terminated", "StreamReset")
        )
        failure = ConnectionLost() if hung_up else malformed()
    elif isinstance(error, httpx.TransportError | OSError):
        failure = ConnectionLost()
    elif isinstance(error, UpstreamError):
        drop_tracebacks(error)
        return error
    else:
        return error
    drop_tracebacks(error)
    failure.__cause__ = error
    return failure

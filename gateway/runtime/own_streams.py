"""Ends a WebSocket or an event stream of a route that is added in Python, when its caller's access ends."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from contextvars import Context

from starlette.types import Message, Receive, Send

from gateway.http.watch import ENDED, HasEnded, until_ended


class OwnStream:
    """Stands between the server and the application. To that, the end looks as if the client had left."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._is_over = False
        self._watch: asyncio.Task[None] | None = None

    async def run(self, application: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(None) as self._running:
                await application
        except TimeoutError:
            if not self._running.expired():
                raise
            await self._send({"type": "http.response.body"})
        finally:
            self._stop_watching()

    def watch(self, ends: Sequence[HasEnded], is_socket: bool) -> None:
        self._watch = asyncio.create_task(self._end(ends, is_socket), context=Context())

    def _stop_watching(self) -> None:
        if self._watch is not None:
            self._watch.cancel()

    async def _end(self, ends: Sequence[HasEnded], is_socket: bool) -> None:
        await until_ended(*ends)
        self._is_over = True
        if is_socket:  # it is not cancelled, so that its `except WebSocketDisconnect` runs
            with suppress(OSError, RuntimeError):  # the client has just left
                await self._send({"type": "websocket.close", "code": ENDED.code, "reason": ENDED.reason})
        else:
            self._running.reschedule(0)

    async def receive(self) -> Message:
        message = await self._receive()
        if self._is_over and message["type"].startswith("websocket."):
            return {"type": "websocket.disconnect", "code": ENDED.code, "reason": ENDED.reason}
        return message

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if not self._is_over:
            if kind == "websocket.close" or (kind == "http.response.body" and not message.get("more_body")):
                self._stop_watching()  # what runs on is a background task
            await self._send(message)
        elif kind == "websocket.send":
            raise ConnectionResetError(ENDED.reason)
        else:
            await asyncio.sleep(0)  # lets the cancellation in

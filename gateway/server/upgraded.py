"""The protocol for a client connection after its upgrade to WebSocket."""

import asyncio
from contextlib import suppress
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode
from websockets.server import ServerProtocol

from gateway.http.streams import BUFFER_LIMIT
from gateway.http.websocket import ClosesMidMessage, JoinsFragments, ReadsInPieces
from gateway.server.limits import Limits
from gateway.server.websocket import CLOSE_TIMEOUT


class _Protocol(ClosesMidMessage, JoinsFragments, ServerProtocol):
    pass


class UpgradedConnection(ReadsInPieces, WebSocketsSansIOProtocol):
    """Adds a write timeout, a write buffer limit and a lingering close to uvicorn's WebSocket protocol.

    Without them, it waits forever for a client that has stopped reading, buffers a pong for each of its pings, and
    resets a client that is still sending a bad message, which then never sees the close code.
    """

    _write_timer: asyncio.TimerHandle | None = None

    def __init__(self, limits: Limits, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._limits = limits
        self.conn = _Protocol(max_size=self.config.ws_max_size, logger=self.logger)

    def piece_received(self, data: bytes) -> None:
        if self.disconnected:  # lingering
            return
        super().piece_received(data)
        if self.transport.get_write_buffer_size() > 2 * self._limits.websocket_message + 4 * BUFFER_LIMIT:
            self.transport.abort()

    def send_receive_event_to_app(self) -> None:
        """Fail on text that is not UTF-8 before uvicorn does, since it would log a traceback."""
        if self.curr_msg_data_type == "text":
            try:
                b"".join(self.frames).decode()
            except UnicodeDecodeError:
                self.conn.fail(CloseCode.INVALID_DATA, "invalid UTF-8")
                self._close_after_failure()
        super().send_receive_event_to_app()

    def handle_parser_exception(self) -> None:
        self.handle_events()  # the good messages that came in the same read
        self._close_after_failure()

    def handle_ping(self) -> None:
        if not self.disconnected:
            super().handle_ping()

    def _close_after_failure(self) -> None:
        """Send the close frame, then discard what the client sends until it closes too, or for a short time."""
        if self.disconnected or (close := self.conn.close_sent) is None:
            return
        self.close_sent = self.disconnected = True
        self.stop_keepalive()
        self.queue.put_nowait({"type": "websocket.disconnect", "code": close.code, "reason": close.reason})
        self.transport.write(b"".join(self.conn.data_to_send()))
        if self.transport.can_write_eof():
            with suppress(OSError):
                self.transport.write_eof()
        self.read_paused = False
        self.transport.resume_reading()
        self.close_timer = self.close_timer or self.loop.call_later(CLOSE_TIMEOUT, self.transport.close)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_write_progress(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_write_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_write_timer()
        super().connection_lost(exc)

    def _check_write_progress(self, before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if before is not None and unsent >= before:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(self._limits.body_idle, self._check_write_progress, unsent)

    def _cancel_write_timer(self) -> None:
        if self._write_timer is not None:
            self._write_timer.cancel()

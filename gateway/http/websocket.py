"""What both ends of a relayed WebSocket change in the `websockets` library's protocol."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol

_PIECE = 8192
_TURN = 0.005
"""Seconds after which the rest of a read waits for the next turn of the event loop."""


class ClosesMidMessage(Protocol):
    """Accepts a Close between a message's fragments, as RFC 6455, section 5.4 allows. The library answers 1002."""

    def recv_frame(self, frame: Frame) -> None:
        if frame.opcode is Opcode.CLOSE:
            self.current_size = None
        super().recv_frame(frame)


class JoinsFragments(Protocol):
    """Gives all of a message's continuation frames as one. Kept apart, empty ones would take memory without limit."""

    _continued: bytearray | None = None

    def recv_frame(self, frame: Frame) -> None:
        super().recv_frame(frame)
        if frame.opcode is not Opcode.CONT:
            return
        self.events.pop()
        self._continued = continued = self._continued or bytearray()
        continued += frame.data
        if frame.fin:
            self._continued = None
            self.events.append(Frame(Opcode.CONT, bytes(continued)))


class PacedTransport:
    """Stands between a transport and its protocol, and passes on what was read in pieces.

    The cost is in the number of messages, of which one read can hold a hundred thousand. Pausing takes effect at the
    next piece. Nothing more is read until the last piece has been passed on.
    """

    def __init__(self, transport: asyncio.BaseTransport, deliver: Callable[[bytes], None]) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._deliver = deliver
        self._unread = bytearray()
        self._is_paused = self._is_holding = False
        self._next: asyncio.Handle | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def received(self, data: bytes) -> None:
        self._unread += data
        if self._next is None:
            self._pass_on()

    def flush(self) -> None:
        """Pass on the rest at once. TLS reports the end of the stream even while reading is paused."""
        rest, self._unread = bytes(self._unread), bytearray()
        if rest:
            self._deliver(rest)

    def pause_reading(self) -> None:
        self._is_paused = True

    def resume_reading(self) -> None:
        self._is_paused = False
        if self._is_holding and self._next is None:
            self._next = asyncio.get_running_loop().call_soon(self._pass_on)

    def _pass_on(self) -> None:
        self._next, unread, transport = None, self._unread, self._transport
        ends = time.perf_counter() + _TURN
        while unread and not self._is_paused and not transport.is_closing():
            if time.perf_counter() > ends:
                self._next = self._next or asyncio.get_running_loop().call_soon(self._pass_on)
                break
            piece = bytes(unread[:_PIECE])
            del unread[:_PIECE]
            self._deliver(piece)
        if bool(unread) != self._is_holding and not transport.is_closing():
            self._is_holding = bool(unread)
            (transport.pause_reading if unread else transport.resume_reading)()


class ReadsInPieces(asyncio.Protocol):
    """Goes before a connection's own base class, which is then given what was read through a `PacedTransport`."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._paced = PacedTransport(transport, self.piece_received)
        super().connection_made(cast(asyncio.Transport, self._paced))

    def data_received(self, data: bytes) -> None:
        self._paced.received(data)

    def piece_received(self, data: bytes) -> None:
        super().data_received(data)

    def eof_received(self) -> None:
        self._paced.flush()
        super().eof_received()

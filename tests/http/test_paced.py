"""A WebSocket's reads, which may hold any number of frames."""

import asyncio
import itertools
from types import SimpleNamespace

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from gateway.http import websocket
from gateway.http.websocket import JoinsFragments
from tests.virtual import virtual

DATA = bytes(range(256)) * 256


class Socket:
    is_reading = True

    def is_closing(self):
        return False

    def pause_reading(self):
        self.is_reading = False

    def resume_reading(self):
        self.is_reading = True


@virtual
async def test_a_slow_read_is_passed_on_over_several_turns_before_the_next(monkeypatch):
    monkeypatch.setattr(websocket, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.003).__next__))
    socket, pieces = Socket(), []
    websocket.PacedTransport(socket, pieces.append).received(DATA)
    assert len(pieces) == 1
    assert not socket.is_reading
    await asyncio.sleep(1)
    assert b"".join(pieces) == DATA
    assert socket.is_reading


@virtual
async def test_a_pause_holds_the_rest_until_reading_resumes_or_the_stream_ends():
    socket, pieces = Socket(), []
    transport = websocket.PacedTransport(socket, lambda piece: (pieces.append(piece), transport.pause_reading()))
    transport.received(DATA)
    transport.resume_reading()
    await asyncio.sleep(1)
    assert len(pieces) == 2
    assert not socket.is_reading
    transport.flush()
    assert b"".join(pieces) == DATA


def test_any_number_of_fragments_is_held_as_two():
    class Client(JoinsFragments, Protocol):
        pass

    client = Client(Side.CLIENT)
    client.receive_data((b"\x01\x01a" + b"\x00\x00\x00\x01b" * 1000 + b"\x89\x00" + b"\x80\x01c") * 2)
    message = [Frame(Opcode.TEXT, b"a", False), Frame(Opcode.PING, b""), Frame(Opcode.CONT, b"b" * 1000 + b"c")]
    assert client.events_received() == message * 2

"""What both ends of a relayed WebSocket change in the `websockets` library's protocol."""

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol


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

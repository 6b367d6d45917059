"""Streams a client's request body, and enforces its route's size limit and the idle timeout."""

from starlette.types import Receive

from gateway.http.bodies import BODY_LIMIT, check_body_size
from gateway.http.context import Context
from gateway.http.errors import ClientError, ClientLeft
from gateway.http.reasons import REQUEST_TIMEOUT
from gateway.http.streams import Stream
from gateway.resilience.timeout import Countdown


class Upload(Stream):
    """A request body. The stream closes itself once it has been read to the end."""

    def __init__(self, length: int | None, receive: Receive, idle: float, context: Context) -> None:
        super().__init__(length)
        self._receive = receive
        self._idle = idle
        self._context = context
        self._size = 0
        self._more = True

    async def _next(self) -> bytes:
        chunk = b""
        while self._more and not chunk:
            with Countdown(self._idle, lambda: ClientError(REQUEST_TIMEOUT)):
                message = await self._receive()
            if message["type"] != "http.request":
                raise ClientLeft
            chunk, self._more = message.get("body", b""), message.get("more_body", False)
            self._size += len(chunk)
            check_body_size(self._size, BODY_LIMIT.get(self._context))
            if not self._more:
                self.close()
        return chunk

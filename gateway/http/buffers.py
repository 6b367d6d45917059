"""The memory that one process holds in bodies for the requests in flight."""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable

from gateway.http.context import Memory
from gateway.http.errors import Overloaded
from gateway.http.streams import BUFFER_LIMIT


class Buffers:
    __slots__ = ("_garbage", "_readers", "limit", "used")

    def __init__(self) -> None:
        self.limit = self.used = self._garbage = 0
        self._readers: Counter[int] = Counter()

    def take(self, size: int) -> None:
        if self.used + size > self.limit:
            raise Overloaded("The gateway is holding too many large bodies.")
        self.used += size

    def release(self, memory: Memory, is_freed: bool) -> None:
        """Release all that a request has reserved.

        An error's traceback keeps a failed request's bodies in a reference cycle, so they are not freed at once. The
        garbage collector counts objects and not bytes, so it is run here before such bodies add up.
        """
        size, memory.take = memory.reserved, None  # what a stray task holds from now on is not counted
        self.used -= size
        if not is_freed and size > BUFFER_LIMIT:
            self._garbage += size
            if self._garbage > self.limit // 8:
                self._garbage = 0
                asyncio.get_running_loop().call_soon(gc.collect)

    def hold(self, body: bytes) -> Callable[[], None]:
        """Count a body until the returned function is called. One that many clients share is counted once."""
        if id(body) not in self._readers:
            self.take(len(body))
        self._readers[id(body)] += 1

        def release() -> None:
            self._readers[id(body)] -= 1
            if not self._readers[id(body)]:
                del self._readers[id(body)]
                self.used -= len(body)

        return release

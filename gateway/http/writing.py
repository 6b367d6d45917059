"""Writing to sockets: small writes in batches, and large bodies in slices."""

import asyncio
from collections.abc import Callable, Iterator

_pending: dict[asyncio.AbstractEventLoop, list[tuple[Callable[[bytes], None], bytes]]] = {}
SLICE_SIZE = 64 * 1024


def write_soon(loop: asyncio.AbstractEventLoop, write: Callable[[bytes], None], data: bytes) -> None:
    """Call `write(data)` on the next loop iteration, together with the other writes queued in this one.

    Each system call evicts CPU caches, so consecutive calls cost far less than the same calls spread through Python.
    """
    if (batch := _pending.get(loop)) is None:
        batch = _pending[loop] = []
        loop.call_soon(_write_all, loop)
    batch.append((write, data))


def _write_all(loop: asyncio.AbstractEventLoop) -> None:
    for write, data in _pending.pop(loop):
        try:
            write(data)
        except Exception as error:  # one connection's error must not block the other writes
            loop.call_exception_handler({"message": "a write failed", "exception": error})


def slices(data: bytes) -> Iterator[memoryview]:
    """Views of `data`, in order. They share its memory.

    A transport may copy whatever it is given, and keeps it until the peer has read it. Writing one slice at a time, and
    waiting in between while the transport is full, keeps that copy small however large the body is.
    """
    view = memoryview(data)
    return (view[start : start + SLICE_SIZE] for start in range(0, len(view), SLICE_SIZE))

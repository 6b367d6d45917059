"""Long work on the event loop, cut into slices so that requests are served between them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SLICE = 0.005


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and give the event loop a turn after every SLICE seconds."""
    ends = perf_counter() + SLICE
    for item in items:
        yield item
        if perf_counter() > ends:
            await asyncio.sleep(0)
            ends = perf_counter() + SLICE

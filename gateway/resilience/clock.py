"""The running event loop is the only clock: `loop.time()` measures a duration, and `now()` gives the date."""

import time
from asyncio import _get_running_loop


def now() -> float:
    """Seconds since 1970. A loop that keeps a time of its own has an `epoch`, the date at which that was 0."""
    loop = _get_running_loop()
    epoch: float | None = getattr(loop, "epoch", None)
    return time.time() if loop is None or epoch is None else epoch + loop.time()  # noqa: TID251

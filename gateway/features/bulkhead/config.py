"""The settings of bulkhead."""

from typing import Annotated

from pydantic import Field

from gateway.core.types import Count, Duration, Section, default


class BulkheadConfig(Section):
    """Caps the calls in flight to an upstream."""

    max_concurrent: Count = 1000
    """Calls in flight, streamed responses included."""
    max_queue: Annotated[int, Field(ge=0)] = 0
    """Calls that may wait for a permit."""
    max_wait: Duration = default("1s")
    """The longest wait in the queue."""
    adaptive: bool = False
    """Finds the limit from latency, between `min_concurrent` and `max_concurrent`."""
    min_concurrent: Count = 4
    """The least that `adaptive` allows."""

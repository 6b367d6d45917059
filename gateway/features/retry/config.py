"""The settings of retry."""

from typing import Annotated, Any

from pydantic import Field

from gateway.core.types import Count, Duration, ErrorStatus, Many, Method, Section, Size, Wait, default
from gateway.http.messages import IDEMPOTENT


class RetryConfig(Section):
    """Tries a failed call again, on another endpoint if there is one."""

    attempts: Annotated[Count, Field(le=100)] = 3
    """Attempts in all, the first included."""
    delay: Wait = default("100ms")
    """The first wait."""
    multiplier: Annotated[float, Field(ge=1, le=100)] = 2
    """Each wait is this many times the one before."""
    max_delay: Wait = default("10s")
    """The longest wait. A Retry-After beyond it ends the retries."""
    jitter: bool = True
    """Draws each wait between half and all of its length."""
    statuses: Many[ErrorStatus] | None = None
    """The statuses to retry. By default every 5xx is."""
    methods: Many[Method] = tuple(sorted(IDEMPOTENT))
    """The methods that may be sent twice. A request that was never sent is retried whatever its method."""
    replay_buffer: Size = default("64KiB")
    """The largest request body that is kept for another attempt."""

    @property
    def implied(self) -> dict[str, Any]:
        return {"statuses": self.statuses or "5xx"}


class BudgetConfig(Section):
    """Caps retries and hedges together, so that an outage cannot become a storm."""

    ratio: Annotated[float, Field(ge=0, le=100)] = 0.2
    """Extra attempts, as a share of the calls in the window."""
    minimum: Annotated[int, Field(ge=0)] = 20
    """Extra attempts allowed in a window however few the calls."""
    window: Duration = default("10s")
    """How far back it looks."""


class HedgeConfig(Section):
    """Sends a slow read again, to another endpoint if there is one, and takes the first response."""

    delay: Duration
    """How long an attempt may go unanswered before the next starts. The upstream's p95 is a good choice."""
    attempts: Annotated[Count, Field(ge=2, le=10)] = 2
    """Attempts in all, the first included."""

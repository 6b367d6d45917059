"""The settings of breaker."""

from typing import Any, Literal

from gateway.core.types import Count, Duration, ErrorStatus, Many, Section, Share, default

FailureKind = Literal["timeout", "connect_failed", "connection_lost", "bad_status", "bad_body", "bulkhead_full"]


class BreakerConfig(Section):
    """Stops calling an upstream that keeps failing, and lets one probe through after a cooldown."""

    min_calls: Count = 20
    """Calls that the window must hold before a rate counts."""
    failure_rate: Share | None = None
    """Opens when this share of the calls failed. It is 0.5 unless `consecutive_failures` is set."""
    window: Duration = default("10s")
    """How far back rates and `failures` look."""
    cooldown: Duration = default("5s")
    """How long it stays open before the probe."""
    consecutive_failures: Count | None = None
    """Opens after this many failures in a row."""
    slow_call: Duration | None = None
    """A call that takes this long is slow, even if it succeeds."""
    slow_rate: Share = 0.5
    """Opens when this share of the calls was slow."""
    failures: dict[FailureKind, Count] = default({})
    """Opens when one kind of failure came this often in the window, as in `{timeout: 10, connect_failed: 3}`."""
    statuses: Many[ErrorStatus] | None = None
    """The statuses that count as failures. By default every 5xx does."""

    @property
    def implied(self) -> dict[str, Any]:
        """The values in force for keys that are left out."""
        rate = {"failure_rate": 0.5} if self.failure_rate is None and self.consecutive_failures is None else {}
        return rate | {"statuses": self.statuses or "5xx"}

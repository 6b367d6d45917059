"""Whether the provider works, going by the gateway's latest calls to it. It is not probed."""

from dataclasses import dataclass

from gateway.resilience import clock
from gateway.telemetry.counters import Gauge

ANSWERED_AT = Gauge(
    "gateway_login_provider_answered_timestamp_seconds", "When a call to the login provider last worked, or 0."
)
FAILED_AT = Gauge(
    "gateway_login_provider_failed_timestamp_seconds", "When a call to the login provider last failed, or 0."
)


@dataclass
class Health:
    """Times, and not a flag, so that the latest news among the processes can be told."""

    answered_at: float = 0
    failed_at: float = 0

    def answered(self) -> None:
        self.answered_at = clock.now()

    def failed(self) -> None:
        self.failed_at = clock.now()

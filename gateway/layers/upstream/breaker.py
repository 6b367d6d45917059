"""`breaker`: stops calling an upstream that keeps failing."""

from typing import Any, Literal

from gateway.http.errors import BadBody, BadStatus, ConnectFailed, ConnectionLost, UpstreamError, UpstreamTimeout
from gateway.http.messages import Handler
from gateway.http.streams import Stream
from gateway.layers.context import BuildContext
from gateway.layers.layer import UpstreamLayer
from gateway.layers.upstream.statuses import is_exempt
from gateway.resilience import Breaker, BulkheadFull
from gateway.schema.types import Count, Duration, ErrorStatus, Many, Section, Share, default
from gateway.upstream.blame import Unreadable, failure_behind, isolating_errors

FailureKind = Literal["timeout", "connect_failed", "connection_lost", "bad_status", "bad_body", "bulkhead_full"]

_KINDS: dict[FailureKind, type[Exception]] = {
    "timeout": UpstreamTimeout,
    "connect_failed": ConnectFailed,
    "connection_lost": ConnectionLost,
    "bad_status": BadStatus,
    "bad_body": BadBody,
    "bulkhead_full": BulkheadFull,
}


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


class BreakerLayer(UpstreamLayer[BreakerConfig]):
    key = "breaker"
    reasons = ("circuit_open",)

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        name, config = self.place.name, self.settings
        if config.consecutive_failures is None and "bad_status" not in config.failures:  # these count every error
            inner = isolating_errors(inner)
        return build.upstreams[name].keep(self.key, lambda: _breaker(name, config)).wrap(inner)


def _breaker(name: str, config: BreakerConfig) -> Breaker:
    def ignore(error: Exception) -> bool:
        """A client's broken upload, or one bad record, says nothing about the upstream.

        Nor does an error of one endpoint, request or client while the others do well, except as the probe.
        """
        if isinstance(error, Unreadable) and "bad_body" not in config.failures:
            return True
        return not isinstance(error, UpstreamError) or (error.isolated and breaker.snapshot()["state"] == "closed")

    breaker = Breaker(
        name,
        **config.model_dump(exclude={"failures", "statuses"}),
        failures={_KINDS[kind]: count for kind, count in config.failures.items()},
        exclude=[lambda error: is_exempt(error, config.statuses)],
        ignore=ignore,
        paced=lambda request: isinstance(request.body, Stream),
        cancelled=failure_behind,
    )
    return breaker

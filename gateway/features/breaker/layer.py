"""`breaker`: stops calling an upstream that keeps failing."""

from collections.abc import Iterator

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.layer import Problem
from gateway.core.types import past_timeout
from gateway.features.breaker.config import BreakerConfig, FailureKind
from gateway.features.retry.layer import is_exempt
from gateway.http.errors import BadBody, BadStatus, ConnectFailed, ConnectionLost, UpstreamError, UpstreamTimeout
from gateway.http.messages import Handler
from gateway.http.reasons import CIRCUIT_OPEN
from gateway.http.streams import Stream
from gateway.model.plan import UpstreamLayer
from gateway.resilience import Breaker, BulkheadFull
from gateway.upstream.blame import Unreadable, failure_behind, isolating_errors

_KINDS: dict[FailureKind, type[Exception]] = {
    "timeout": UpstreamTimeout,
    "connect_failed": ConnectFailed,
    "connection_lost": ConnectionLost,
    "bad_status": BadStatus,
    "bad_body": BadBody,
    "bulkhead_full": BulkheadFull,
}


class BreakerLayer(UpstreamLayer[BreakerConfig]):
    key = "breaker"
    reasons = (CIRCUIT_OPEN,)

    @staticmethod
    def changes(edit: Edit) -> Iterator[Change]:
        if edit.keys == ("breaker",) and edit.new is None:
            yield edit.change("resilience", "protection_removed", "it is called however much it fails")
        elif edit.keys[0] == "breaker" and len(edit.keys) > 1:
            yield edit.change(
                "resilience", "protection_changed", "it may be cut off while healthy, or called while not"
            )

    def ignored(self) -> Iterator[Problem]:
        config = self.settings
        yield from config.without_partner((self.key, "slow_rate"), "slow_call")
        if config.consecutive_failures and not (config.failure_rate or config.slow_call):
            for key in filter(config.changes, ("min_calls",) if config.failures else ("min_calls", "window")):
                yield (self.key, key), "`consecutive_failures` does not use this; set `failure_rate`, or remove it"
        if (config.slow_call or 0) > (longest := self.plan.longest_attempt(self.place.name)):
            yield (self.key, "slow_call"), past_timeout(longest, "so no call would count as slow")

    def wrap(self, inner: Handler, build: Build) -> Handler:
        name, config = self.place.name, self.settings
        if config.consecutive_failures is None and "bad_status" not in config.failures:  # these count every error
            inner = isolating_errors(inner)
        upstream = self.live(build)
        upstream.breaker = upstream.breaker or _breaker(name, config)
        return upstream.breaker.wrap(inner)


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

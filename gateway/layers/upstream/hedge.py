"""`hedge`: sends a slow call again, and takes the first response."""

import math
from typing import Annotated

from pydantic import Field

from gateway.http.messages import Handler, Request
from gateway.http.streams import Stream
from gateway.layers.context import BuildContext
from gateway.layers.layer import UpstreamLayer
from gateway.layers.upstream.budget import budget_for
from gateway.layers.worst_case import Case, WorstCase
from gateway.resilience import Hedge
from gateway.schema.types import Count, Duration, Section


class HedgeConfig(Section):
    """Sends a slow read again, to another endpoint if there is one, and takes the first response."""

    delay: Duration
    """How long an attempt may go unanswered before the next starts. The upstream's p95 is a good choice."""
    attempts: Annotated[Count, Field(ge=2, le=10)] = 2
    """Attempts in all, the first included."""


class HedgeLayer(UpstreamLayer[HedgeConfig]):
    key = "hedge"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        count, budget = build.counter(self.place.name), budget_for(self, build)
        hedge = Hedge(**self.settings.model_dump(), when=_may_hedge, budget=budget, on_hedge=lambda _: count("hedge"))
        return hedge.wrap(inner)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if not case.is_safe:
            return inner
        delay = self.settings.delay

        def hedges_within(seconds: float) -> int:
            return math.floor(min(self.settings.attempts - 1, seconds / delay + 1e-9))

        return inner._replace(
            seconds=inner.seconds + hedges_within(inner.seconds) * delay,
            calls=inner.calls * (1 + hedges_within(inner.seconds)),
            unsent_seconds=inner.unsent_seconds + hedges_within(inner.unsent_seconds) * delay,
        )


def _may_hedge(request: Request) -> bool:
    """The losing copy of a write could land after the client's next one."""
    return request.is_safe and not isinstance(request.body, Stream) and not request.websocket

"""The admin API's response bodies, for its OpenAPI document. A test holds the real responses to these."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from gateway.resilience.breaker import Mode
from gateway.server.admission import Priority
from gateway.telemetry.requests import Kind

BreakerState = Literal["closed", "open", "half_open"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Refusal(Body):
    detail: str


class InvalidValue(Body):
    loc: list[str | int]
    msg: str
    type: str


class Invalid(Body):
    detail: list[InvalidValue]


class Liveness(Body):
    status: Literal["live"]


class Readiness(Body):
    status: Literal["starting", "ready", "draining"]


class Latency(Body):
    p50: float | None
    p90: float | None
    p99: float | None


class Calls(Body):
    rate: float
    """For each second."""
    outcomes: dict[str, int]
    latency_ms: Latency


class Traffic(Calls):
    failed_share: float


class Breaker(Body):
    state: BreakerState
    """The worst among the processes."""
    mode: Mode
    probe_in: float | None
    """Seconds."""
    processes: dict[BreakerState, int]


class Bulkhead(Body):
    limit: int
    in_flight: int
    queued: int


class Endpoint(Body):
    url: str
    state: Literal["healthy", "ejected", "unhealthy"]
    weight: float
    in_flight: int
    failures_in_a_row: int
    last_failure: str | None


class Fault(Body):
    delay: float | None
    """Seconds."""
    status: int | None
    drop: bool
    rate: float
    expires_in: float | None
    """Seconds, or null for a fault in the configuration file."""


class Setback(Body):
    at: float
    """When the call ended, in seconds since the epoch."""
    cause: str
    """Its reason, or its status if that is below 500. For an answer that was degraded, `degraded ` comes first."""


class Upstream(Traffic):
    breaker: Breaker | None
    bulkhead: Bulkhead | None
    endpoints: list[Endpoint]
    in_flight: int
    fault: Fault | None
    retries: int
    hedges: int
    degraded_answers: int
    failed_answers: int
    throttled: int
    """Calls that it answered with 429."""
    client_errors: dict[str, int]
    """Calls that it answered with another 4xx, by status."""
    since_success: list[Setback]
    """Up to 20 calls that ran since the last one that succeeded, however long ago, the newest first."""
    refusals_are_usual: bool
    """Whether its 4xx since the last success are no more than its past leads one to expect."""
    diverted: int
    """Calls that another side of a split took from it."""
    silent_for: int
    """Seconds for which calls have been in flight while none was answered."""


class Step(Body):
    name: str
    upstream: str | None
    needs: list[str]
    optional: bool
    each: bool
    timeout: float | None
    """Seconds, if it has its own."""
    degraded_share: float


class Route(Traffic):
    name: str
    kind: Literal["compose", "proxy", "respond", "login"]
    upstream: str | None
    priority: Priority
    steps: list[Step]
    since_success: list[Setback]
    """Up to 20 of its failed or degraded answers since the last second with a whole one, the newest first. Those that
    an upstream's failure or overload explains are left out."""
    refusals_are_usual: bool
    """Whether its 4xx since the last success are no more than its past leads one to expect."""
    degraded_share: float
    shed_share: float
    throttled_share: float
    """Answered with 429, by the gateway or by an upstream."""
    left_share: float
    """The client left before the answer."""
    cache: dict[str, int] | None
    cache_redis_hits: int
    """Those of its cache's hits that came from Redis."""
    cache_tags: list[str]
    """The templates of its own tags and its steps'."""
    purges: dict[str, int]


class DegradedPart(Body):
    part: str
    reason: str
    source: str
    """What stood in."""


class RequestSummary(Body):
    id: str
    at: float
    """When it began, in seconds since the epoch."""
    kind: Kind
    process: str
    method: str
    path: str
    route: str | None
    status: int
    """499 if the client left first."""
    duration_ms: float
    reason: str | None
    upstream: str | None
    step: str | None
    trace_id: str | None
    degraded: list[DegradedPart]


class Span(Body):
    start_ms: float
    duration_ms: float
    outcome: str


class RecordedStep(Span):
    name: str


class RecordedAttempt(Span):
    step: str | None
    upstream: str
    endpoint: str | None
    wait_ms: float
    """The part of its duration that it spent in the bulkhead's queue."""
    status: int | None


class RecordedUndo(Body):
    step: str
    upstream: str
    method: str
    start_ms: float
    duration_ms: float
    result: str
    """Its status, or the reason why it got none. Empty while it runs."""
    is_done: bool


class RecordedRequest(RequestSummary):
    steps: list[RecordedStep]
    attempts: list[RecordedAttempt]
    attempts_left_out: int
    stand_ins: list[DegradedPart]
    """What stood in for its steps, even if it then failed."""
    slow_after_ms: float
    fates: dict[str, str]
    """By step, what became of writes that it could not keep, as in `/writes`."""
    undos: list[RecordedUndo]
    """The first 40 attempts that its own process made."""


class Point(Calls):
    at: int
    """When it begins, in seconds since the epoch."""


class HurtRoute(Body):
    name: str
    failed: int
    degraded: int
    abandoned: int
    """Requests whose clients left while they waited for the upstream."""
    slow: int


class SampleRequest(Body):
    id: str
    """For `/requests/{id}`."""
    route: str
    kind: Literal["failed", "degraded", "abandoned", "slow"]
    reason: str


class Incident(Body):
    upstream: str
    state: Literal["ongoing", "ended", "unknown"]
    """`unknown` if the failures have stopped and no call has succeeded since."""
    start: int
    """In seconds since the epoch."""
    end: int
    """The end of its latest bad second."""
    cause: str
    fault_injected: bool
    breaker_opened: bool
    breaker_forced: bool
    calls: int
    failures: int
    reasons: dict[str, int]
    """The failures by reason. Three others are no failures: `slow` counts the calls that a step stopped waiting for,
    `slowed` those of a slowdown, and `forced_open` those that a forced breaker never let run."""
    routes: list[HurtRoute]
    samples: list[SampleRequest]


class FullRequest(RecordedRequest):
    incidents: list[Incident]


class RequestOutline(Body):
    """What is left of a request once newer ones have pushed out its record."""

    id: str
    at: int
    """When it ended, in seconds since the epoch."""
    kind: Kind
    route: str | None
    status: int
    reason: str | None
    upstreams: list[str]
    """Those that are blamed."""
    incidents: list[Incident]


FoundRequest = FullRequest | RequestOutline

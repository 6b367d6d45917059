"""The order of the layers at each level, outermost first. This is the only place that states it.

The request path, `explain`, `check`, the OpenAPI document and `drill` are all derived from these lists.
"""

from gateway.layers import deadline, policies, telemetry
from gateway.layers.edge.buffers import BuffersLayer
from gateway.layers.edge.compress import CompressLayer
from gateway.layers.edge.cors import CorsLayer
from gateway.layers.edge.match import MatchLayer
from gateway.layers.edge.overload import OverloadLayer
from gateway.layers.endpoint.fault import FaultLayer
from gateway.layers.endpoint.mock import MockLayer
from gateway.layers.endpoint.timeout import TimeoutLayer
from gateway.layers.endpoint.transport import TransportLayer
from gateway.layers.layer import AnyLayer
from gateway.layers.route.auth import AuthLayer
from gateway.layers.route.body_limit import BodyLimitLayer
from gateway.layers.route.cache import CacheLayer
from gateway.layers.route.compose import ComposeLayer
from gateway.layers.route.credentials import ClientCredentialsLayer
from gateway.layers.route.etag import EtagLayer
from gateway.layers.route.fallback import RouteFallbackLayer
from gateway.layers.route.idempotency import IdempotencyLayer, RunToTheEndLayer
from gateway.layers.route.personal import PersonalLayer
from gateway.layers.route.proxy import ProxyLayer
from gateway.layers.route.rate_limit import RateLimitLayer
from gateway.layers.route.request import RequestLayer
from gateway.layers.route.require import RequireLayer
from gateway.layers.route.respond import RespondLayer
from gateway.layers.route.server_timing import ServerTimingLayer
from gateway.layers.route.withhold import WithholdLayer
from gateway.layers.step.cache import StepCacheLayer
from gateway.layers.step.call import CallLayer
from gateway.layers.step.each import EachLayer
from gateway.layers.step.fail_when import FailWhenLayer
from gateway.layers.step.fallback import StepFallbackLayer
from gateway.layers.step.outage import StepOutageLayer
from gateway.layers.step.pages import PagesLayer
from gateway.layers.step.part import PartLayer
from gateway.layers.step.python import PythonLayer
from gateway.layers.step.secondary import SecondaryLayer
from gateway.layers.step.stale import StaleLayer
from gateway.layers.step.undo import UndoLayer
from gateway.layers.step.wait import WaitLayer
from gateway.layers.step.when import WhenLayer
from gateway.layers.upstream import statuses, writes
from gateway.layers.upstream.breaker import BreakerLayer
from gateway.layers.upstream.budget import BudgetLayer
from gateway.layers.upstream.bulkhead import BulkheadLayer
from gateway.layers.upstream.credentials import HeadersLayer, OAuth2Layer
from gateway.layers.upstream.hedge import HedgeLayer
from gateway.layers.upstream.mirror import MirrorLayer
from gateway.layers.upstream.pool import PoolLayer
from gateway.layers.upstream.retry import RetryLayer
from gateway.layers.upstream.split import SplitLayer

EDGE: list[type[AnyLayer]] = [
    OverloadLayer,
    CorsLayer,
    CompressLayer,
    MatchLayer,
    BuffersLayer,
]

ROUTE: list[type[AnyLayer]] = [
    BodyLimitLayer,
    telemetry.RequestSpanLayer,
    ServerTimingLayer,
    deadline.StartDeadlineLayer,
    AuthLayer,
    RateLimitLayer,
    RequestLayer,
    RequireLayer,
    WithholdLayer,  # after the guards, which may read what it takes, and before policies, which may set it
    ClientCredentialsLayer,
    policies.RoutePoliciesLayer,  # outside the cache, so that it sees every request
    IdempotencyLayer,  # inside auth, so that nobody is given a stored response without it
    RunToTheEndLayer,
    EtagLayer,  # outside the fallback, so that it knows when a response is degraded
    PersonalLayer,
    RouteFallbackLayer,  # outside the cache, so that a substitute is never stored
    CacheLayer,
    deadline.RouteDeadlineLayer,
    *(ProxyLayer, ComposeLayer, RespondLayer),  # a route has exactly one of these
]

STEP: list[type[AnyLayer]] = [
    telemetry.StepSpanLayer,
    WhenLayer,
    EachLayer,
    StepFallbackLayer,
    SecondaryLayer,
    StaleLayer,
    deadline.StepDeadlineLayer,
    WaitLayer,
    StepCacheLayer,
    PagesLayer,
    UndoLayer,
    FailWhenLayer,
    StepOutageLayer,
    PartLayer,
    *(CallLayer, PythonLayer),  # a step has exactly one of these
]

SPLIT: list[type[AnyLayer]] = [
    MirrorLayer,
    writes.WriteKeyLayer,  # so that a write has the same key on every side
    SplitLayer,  # each side has the whole upstream stack
]

UPSTREAM: list[type[AnyLayer]] = [
    MirrorLayer,  # outermost, so that a call is copied once, and without this upstream's credentials
    policies.UpstreamPoliciesLayer,
    writes.WriteKeyLayer,
    statuses.RestoreStatusesLayer,
    RetryLayer,  # outside the breaker and the pool, so that each attempt is counted and may pick another endpoint
    HedgeLayer,
    BudgetLayer,
    OAuth2Layer,
    HeadersLayer,
    writes.WriteLogLayer,
    telemetry.AttemptLayer,
    BreakerLayer,
    BulkheadLayer,
    statuses.RaiseStatusesLayer,
    PoolLayer,
]

ENDPOINT: list[type[AnyLayer]] = [
    TimeoutLayer,  # inside the breaker, which would otherwise see only cancellations
    FaultLayer,
    *(TransportLayer, MockLayer),  # an endpoint has exactly one of these
]

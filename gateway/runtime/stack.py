"""The order of the layers at each level, outermost first. This is the only place that states it.

The request path, `explain`, `check`, the OpenAPI document and `drill` are all derived from these lists.
"""

from gateway.core.layer import Mode
from gateway.features.auth.layer import AuthLayer
from gateway.features.auth.withhold_layer import WithholdLayer
from gateway.features.breaker.layer import BreakerLayer
from gateway.features.bulkhead.layer import BulkheadLayer
from gateway.features.cache.layer import CacheLayer
from gateway.features.cache.personal_layer import PersonalLayer
from gateway.features.cache.purge_layer import PurgeLayer, StepPurgeLayer, WrittenLayer
from gateway.features.cache.step_layer import StaleLayer, StepCacheLayer
from gateway.features.compose.call_layer import CallLayer, PartLayer
from gateway.features.compose.conditions_layer import FailWhenLayer, WhenLayer
from gateway.features.compose.layer import ComposeLayer
from gateway.features.compress.layer import CompressLayer
from gateway.features.cors.layer import CorsLayer
from gateway.features.credentials.layer import ClientCredentialsLayer, HeadersLayer, OAuth2Layer
from gateway.features.each.layer import EachLayer
from gateway.features.errors import layer as errors
from gateway.features.etag.layer import EtagLayer
from gateway.features.fallback.layer import RouteFallbackLayer, SecondaryLayer, StepFallbackLayer, WaitLayer
from gateway.features.fault.layer import FaultLayer, StepOutageLayer
from gateway.features.limits.bodies_layer import BodyLimitLayer, BuffersLayer
from gateway.features.limits.overload_layer import OverloadLayer
from gateway.features.limits.spool_layer import SpoolLayer
from gateway.features.login.layer import LoginLayer
from gateway.features.match.layer import MatchLayer
from gateway.features.mock.layer import MockLayer
from gateway.features.pages.layer import PagesLayer
from gateway.features.policies import layer as policies
from gateway.features.pool.layer import PoolLayer, TransportLayer
from gateway.features.proxy.layer import ProxyLayer
from gateway.features.python.layer import PythonLayer
from gateway.features.rate_limit.layer import RateLimitLayer
from gateway.features.releases.mirror_layer import MirrorLayer
from gateway.features.releases.split_layer import SplitLayer
from gateway.features.request.layer import RequestLayer
from gateway.features.require.layer import RequireLayer
from gateway.features.require.step_layer import StepGuardsLayer, StepRequireLayer
from gateway.features.respond.layer import RespondLayer
from gateway.features.retry import layer as retry
from gateway.features.telemetry import layer as telemetry
from gateway.features.timeout import layer as timeout
from gateway.features.writes import upstream_layer as writes
from gateway.features.writes.layer import IdempotencyLayer, RunToTheEndLayer
from gateway.features.writes.recovery_layer import RecoveryLayer
from gateway.features.writes.resend_layer import ResendLayer
from gateway.features.writes.undo_layer import UndoLayer
from gateway.http.reasons import GENERAL_REASONS, Reason
from gateway.model.plan import AnyLayer, Order, Plan
from gateway.model.root import Config
from gateway.telemetry.counters import Counter, Gauge

EDGE: list[type[AnyLayer]] = [
    RecoveryLayer,
    OverloadLayer,
    CorsLayer,  # outside login, since it looks at the cookies that login takes
    LoginLayer,
    CompressLayer,
    errors.EarlyErrorsLayer,
    BuffersLayer,
    SpoolLayer,
]

ROUTE: list[type[AnyLayer]] = [
    MatchLayer,
    telemetry.RequestSpanLayer,  # it has the status that the client gets
    errors.ErrorsLayer,  # outside all that stores or counts an error
    BodyLimitLayer,
    telemetry.ServerTimingLayer,
    timeout.StartDeadlineLayer,
    AuthLayer,
    RateLimitLayer,
    RequestLayer,
    RequireLayer,
    StepGuardsLayer,
    WithholdLayer,  # after the guards, which may read what it takes, and before policies, which may set it
    ClientCredentialsLayer,
    policies.RoutePoliciesLayer,  # outside the cache, so that it sees every request
    IdempotencyLayer,  # inside auth, so that nobody is given a stored response without it
    RunToTheEndLayer,
    PurgeLayer,
    EtagLayer,  # outside the fallback, so that it knows when a response is degraded
    PersonalLayer,
    RouteFallbackLayer,  # outside the cache, so that a substitute is never stored
    CacheLayer,
    timeout.RouteDeadlineLayer,
    errors.CauseLayer,
    *(ProxyLayer, ComposeLayer, RespondLayer),  # a route has exactly one of these
]

STEP: list[type[AnyLayer]] = [
    telemetry.StepSpanLayer,
    errors.StepCauseLayer,
    StepPurgeLayer,
    StepRequireLayer,
    WhenLayer,
    EachLayer,
    StepFallbackLayer,
    SecondaryLayer,
    StaleLayer,
    timeout.StepDeadlineLayer,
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
    ResendLayer,  # outside policies, so that what is stored to be sent again holds nothing of theirs
    policies.UpstreamPoliciesLayer,
    writes.WriteKeyLayer,
    retry.RestoreStatusesLayer,
    retry.RetryLayer,  # outside the breaker and the pool, so that each attempt is counted and may pick another endpoint
    retry.HedgeLayer,
    retry.BudgetLayer,
    OAuth2Layer,
    HeadersLayer,
    WrittenLayer,  # outside the log, so that a write is recorded with what it purges
    writes.WriteLogLayer,
    telemetry.AttemptLayer,
    BreakerLayer,
    BulkheadLayer,
    retry.RaiseStatusesLayer,
    PoolLayer,
]

ENDPOINT: list[type[AnyLayer]] = [
    timeout.TimeoutLayer,  # inside the breaker, which would otherwise see only cancellations
    FaultLayer,
    *(TransportLayer, MockLayer),  # an endpoint has exactly one of these
]

OWN_ROUTE_KEYS = ["auth", "rate_limit", "request", "require", "errors"]
"""The keys that a route which is added in Python can have. It gets the route layers that they turn on."""
NOT_ON_OWN_ROUTES = (RecoveryLayer, OverloadLayer, CorsLayer, CompressLayer)
"""Its guards run in all edge layers but these, which serve the whole process or are the job of middleware."""


def plan_for(config: Config, mode: Mode = "live") -> Plan:
    return Plan(config, _order(), mode)


def _order() -> Order:
    return Order(EDGE, ROUTE, STEP, SPLIT, UPSTREAM, ENDPOINT)


def declared_reasons() -> list[Reason]:
    own = (reason for kinds in _order() for kind in kinds for reason in kind.reasons)
    return list(dict.fromkeys([*GENERAL_REASONS, *own]))


def declared_metrics() -> list[Counter | Gauge]:
    return list(dict.fromkeys(metric for kinds in _order() for kind in kinds for metric in kind.metrics))


FAILURE_NAMES = [reason.name for reason in declared_reasons() if reason.is_failure]

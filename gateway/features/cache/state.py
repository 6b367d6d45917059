"""What all the caches of a process share, and what follows from the whole file for them."""

from functools import partial

from gateway.core.build import Build
from gateway.features.cache.fingerprint import fingerprint
from gateway.features.cache.purge_log import PurgeLog
from gateway.features.cache.purges import MachinePurges, Purges
from gateway.features.cache.shared import SharedStore
from gateway.http.messages import SAFE
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.resilience.cache import Store
from gateway.telemetry.counters import Counter, Gauge

REDIS_HITS = Counter(
    "gateway_cache_redis_hits",
    "Those hits of a route's or a step's cache that came from Redis. The rest came from memory.",
    ("route", "step"),
    "redis_hits",
)
UNDELIVERED = Gauge("gateway_cache_undelivered_purges", "Purged tags and paths that Redis is yet to be told of.")
INFORMED = Gauge("gateway_cache_knows_purges", "0 while entries that can be purged are not served, for lack of Redis.")


def kept_store(config: Config, build: Build, limit: str) -> Store:
    """The process's store whose size is the key of that name under `limits`."""
    size = getattr(config.limits, limit)
    return build.keep(("store", limit, size), lambda: Store(size))


def shared_store(config: Config, build: Build) -> SharedStore | None:
    if (redis := build.cache_redis) is None or (size := config.limits.shared_cache) is None:
        return None
    share = 1 / 2 if config.cache_redis else 1 / 4
    return build.service("shared cache", partial(SharedStore, redis, size, share), (size, share))


def purges_of(plan: Plan, build: Build) -> Purges:
    """A process whose file can purge nothing follows no others."""
    if not plan.once(can_purge):
        return build.keep("no purges", Purges)
    redis, folder = build.cache_redis, build.folder
    purges = build.service(
        "purges", lambda: PurgeLog(redis) if redis else MachinePurges(folder) if folder else Purges()
    )
    build.gauges |= {UNDELIVERED: lambda: purges.undelivered, INFORMED: purges.is_informed}
    return purges


def data_version(plan: Plan, upstream: str) -> str:
    """Changes when the upstream is pointed at another service, so that the old one's data is not served."""
    return fingerprint({side: plan.config.upstreams[side].data_source for side in sorted(plan.config.sides(upstream))})


def purges_its_path(route: RouteConfig) -> bool:
    """RFC 9111, section 4.4."""
    return route.cache is not None and not (route.allowed and route.allowed <= SAFE)


def paths_are_purged(plan: Plan) -> bool:
    """A write's Location may be on any route."""
    return any(map(purges_its_path, plan.config.routes))


def declared_tags(plan: Plan) -> set[str]:
    return {tag for route in plan.config.routes for tag in route.cache_tags}


def most_waits(plan: Plan, route: RouteConfig) -> int:
    """For others' misses. A second wait follows one for a call that may have begun before a purge."""
    config, has_step_cache = plan.config, any(step.cache for step in (route.compose or {}).values())
    is_purged = route.cache_tags or (route.cache and plan.once(paths_are_purged))
    return 2 if is_purged and (config.redis or config.cache_redis or (route.cache and has_step_cache)) else 1


def can_purge(plan: Plan) -> bool:
    return any(route.purge or route.cache_tags or purges_its_path(route) for route in plan.config.routes)

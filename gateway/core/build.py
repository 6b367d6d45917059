"""What layers build their handlers from. Building changes nothing that is live, so a file can still be refused."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

from gateway.http.messages import Handler
from gateway.http.routing import Router
from gateway.resilience.tasks import Tasks
from gateway.store.records import Store, Table
from gateway.store.redis import Redis
from gateway.store.redis_store import RedisStore
from gateway.store.sqlite_store import SqliteStore
from gateway.telemetry.counters import Counter, Gauge
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.tracing import Tracing


class Service(Protocol):
    async def start(self) -> None:
        """Raises OSError if it can never work, which refuses the file."""

    async def stop(self, timeout: float) -> None: ...


@runtime_checkable
class Deferring(Protocol):
    """A service that puts work off without a task for it. `gateway test` starts no service, and calls this instead."""

    async def catch_up(self, within: float) -> bool:
        """Wait for the next work that is due within these seconds, and begin it. Returns whether there was any."""


T = TypeVar("T")
S = TypeVar("S", bound=Service)


@dataclass
class Build:
    redis: Redis | None = None
    metrics: Metrics | None = None
    tracing: Tracing | None = None
    folder: Path | None = None
    """The folder that this process shares with the other workers, if there are any."""
    cache_redis: Redis | None = None
    """The cache has connections of its own, even to the same Redis, so that it never holds up a write's record."""
    tasks: Tasks = field(default_factory=Tasks)
    """For work that a request sets off and that ends by itself. What is left is cancelled when the gateway stops."""
    handlers: dict[str, Handler] = field(default_factory=dict, init=False)
    """Each upstream's stack, by name. They are built before the routes."""
    router: Router = field(default_factory=lambda: Router(()), init=False)
    """Empty until the routes are built, so only edge layers can use it."""
    gauges: dict[Gauge, Callable[[], float]] = field(default_factory=dict, init=False)
    services: dict[Service, bool] = field(default_factory=dict, init=False)
    """For each, whether it lasts."""
    _kept: dict[Hashable, tuple[object, Any]] = field(default_factory=dict, init=False)
    _earlier: dict[Hashable, tuple[object, Any]] = field(default_factory=dict, init=False)
    _changes: list[Callable[[], object]] = field(default_factory=list, init=False)

    def successor(self) -> "Build":
        """For the next configuration."""
        build = replace(self)
        build._earlier = self._kept
        build.services = {service: True for service, lasts in self.services.items() if lasts}
        build._kept = {key: item for key, item in self._kept.items() if any(item[1] is s for s in build.services)}
        return build

    def keep(self, key: Hashable, make: Callable[[], T], identity: object = None) -> T:
        """State that outlives a reload, while each configuration asks for it with an equal `identity`."""
        item = self._kept.get(key) or self._earlier.get(key)
        if item is None or item[0] != identity:
            item = (identity, make())
        self._kept[key] = item
        return cast(T, item[1])

    def kept(self, key: Hashable) -> Any:
        """What this configuration keeps under the key, or else the one before it. None if neither does."""
        return (self._kept.get(key) or self._earlier.get(key) or (None, None))[1]

    def running(self, kind: type[T]) -> list[T]:
        return [value for _, value in self._kept.values() if isinstance(value, kind)]

    def service(self, key: Hashable, make: Callable[[], S], identity: object = None, *, lasts: bool = False) -> S:
        """Kept state that is started before its first request. It is stopped once it is dropped, unless it `lasts`."""
        self.services[service := self.keep(key, make, identity)] = lasts
        return service

    def store(self, table: Table, file: Path | None, *, may_evict: bool = False) -> Store:
        """In Redis if there is one, or else in the file, or with neither in memory. A service opens and closes it."""
        return RedisStore(self.redis, table, file, may_evict) if self.redis else SqliteStore(file)

    def on_commit(self, apply: Callable[[], object]) -> None:
        """Make a change to kept state, only once the whole file is accepted."""
        self._changes.append(apply)

    def commit(self) -> None:
        changes, self._changes, self._earlier = self._changes, [], {}
        for apply in changes:
            apply()

    def counter(self, counter: Counter, *labels: str) -> Callable[..., None]:
        """The function takes the values of the remaining labels, and counts one if metrics are on."""
        return partial(self.metrics.count, counter, *labels) if self.metrics else lambda *labels: None

    def handler(self, upstream: str) -> Handler:
        if upstream not in self.handlers:
            raise LookupError(f"no upstream is named {upstream!r}")
        return self.handlers[upstream]

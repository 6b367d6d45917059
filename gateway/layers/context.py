"""What layers build their handlers from."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from gateway.cluster.redis import Redis
from gateway.http.messages import Handler
from gateway.http.routing import Router
from gateway.resilience.cache import Store
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.tracing import Tracing
from gateway.writes.journal import Journal

if TYPE_CHECKING:
    from gateway.config import Config
    from gateway.wiring.upstream import Upstream

T = TypeVar("T")

_next_version = itertools.count().__next__


class ReloadState:
    """State that survives a reload, for as long as each new configuration asks for it."""

    def __init__(self, before: "ReloadState | None") -> None:
        self._items: dict[Hashable, tuple[object, Any]] = {}
        self._before: dict[Hashable, tuple[object, Any]] = before._items if before else {}

    def get(self, key: Hashable, make: Callable[[], T], identity: object = None) -> T:
        """What `make` returned for `key`. It is made again when `identity` has changed."""
        item = self._items.get(key) or self._before.get(key)
        if item is None or item[0] != identity:
            item = (identity, make())
        self._items[key] = item
        return cast(T, item[1])

    def version(self, key: Hashable, identity: object) -> int:
        """A number that changes when `identity` does. In a cache key, it retires the old entries."""
        return self.get(key, _next_version, identity)


@dataclass(frozen=True)
class BuildContext:
    config: "Config"
    upstreams: Mapping[str, "Upstream"]
    state: ReloadState
    redis: Redis | None
    metrics: Metrics | None
    tracing: Tracing | None
    handlers: dict[str, Handler] = field(default_factory=dict)
    """Each upstream's stack, by name. They are built before the routes."""
    router: Router = field(default_factory=lambda: Router(()))
    """Empty until the routes are built, so only edge layers can use it."""
    journals: list[Journal] = field(default_factory=list)
    """The journal of writes, if a route needs it."""
    folder: Path | None = None
    """The folder that this process shares with the other workers, if there are any."""

    def handler(self, upstream: str) -> Handler:
        if upstream not in self.handlers:
            raise LookupError(f"no upstream is named {upstream!r}")
        return self.handlers[upstream]

    def store(self, limit: str) -> Store:
        """The process's store whose size is the key of that name under `limits`."""
        size = getattr(self.config.limits, limit)
        return self.state.get(("store", limit, size), lambda: Store(size))

    def data_version(self, upstream: str) -> int:
        """Changes when a reload points the upstream at another service, so that the old one's data is not served."""
        sources = {side: self.config.upstreams[side].data_source for side in self.config.sides(upstream)}
        return self.state.version(("data", upstream), sources)

    def counter(self, upstream: str) -> Callable[[str], None]:
        """Counts an upstream's events by name, if metrics are on."""
        return self.metrics.upstream(upstream).tally if self.metrics else lambda event: None

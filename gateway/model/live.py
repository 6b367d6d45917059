"""An upstream's state: its pool, its policies' counters, and the work that it does in the background.

It survives a reload that leaves the upstream's configuration unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, cast

from gateway.core.build import Build
from gateway.core.layer import Mode
from gateway.features.fault.config import FaultConfig
from gateway.http.messages import Handler
from gateway.model.root import Config, LimitsConfig
from gateway.model.upstream import UpstreamConfig, UrlConfig
from gateway.resilience import Breaker, Bulkhead
from gateway.resilience.tasks import Tasks
from gateway.upstream import discovery
from gateway.upstream.endpoint import Ejection
from gateway.upstream.health import HealthCheck
from gateway.upstream.native import NativeTransport
from gateway.upstream.pool import BALANCERS, Pool
from gateway.upstream.transport import Address, ConnectionOptions, Transport

_REAL_CALLS = ("trace", "fetch")
_NO_CONNECTIONS = ("record", "replay", "stubbed")
Connect: TypeAlias = Callable[[Address, ConnectionOptions], Transport]


def _transport(name: str) -> Connect:
    if name == "native":
        return NativeTransport
    from gateway.upstream.httpx_transport import HttpxTransport  # only a file that asks for httpx loads it

    return HttpxTransport


def live_upstream(build: Build, name: str) -> "Upstream":
    return cast(Upstream, build.kept(("upstream", name)))


def keep_upstream(build: Build, name: str, config: Config, mode: Mode, connect: Connect | None) -> "Upstream":
    """It is made again when its section changes, or a certificate is renewed."""
    spec, limits, old = config.upstreams[name], config.limits, live_upstream(build, name)
    if mode != "live":
        spec = spec.model_copy(update={"health": None, "discovery": spec.discovery if mode in _REAL_CALLS else None})
    files = [file.read_bytes() for file in (spec.tls.ca, spec.tls.cert, spec.tls.key) if file]

    def make() -> Upstream:
        upstream = Upstream(name, spec, limits, connect, connects=mode not in _NO_CONNECTIONS)
        if old is not None:
            upstream.inherit(old)
        return upstream

    identity = (spec.model_copy(update={"mirror": None}), limits.websocket_message, files)
    return build.service(("upstream", name), make, identity)


class Upstream:
    def __init__(
        self, name: str, spec: UpstreamConfig, limits: LimitsConfig, connect: Connect | None, *, connects: bool = True
    ) -> None:
        """`connect` replaces the configured transport. Unless it `connects` it has no TLS, which is slow to set up."""
        self._connects = connects
        self.name = name
        self.spec = spec
        self.fault = spec.fault
        self.pool = _pool(name, spec, limits, connect or _transport(spec.transport), connects)
        self._limits = limits
        self.breaker: Breaker | None = None
        self.bulkhead: Bulkhead | None = None
        self._other_pools: list[tuple[UpstreamConfig, Pool]] = []
        self._tasks = Tasks()

    def use_layers(self, wrap: Callable[[UpstreamConfig, Handler], Handler]) -> None:
        """`wrap` builds an endpoint's stack for a configuration, around the handler that sends to the endpoint."""
        self._wrap = wrap
        self.inject(self.fault)
        for spec, pool in self._other_pools:
            pool.use_layers(partial(wrap, spec))

    def inject(self, fault: FaultConfig | None) -> None:
        """Put a fault in force, or with None go back to the configured one, if any."""
        self.fault = fault or self.spec.fault
        self.pool.use_layers(partial(self._wrap, self.spec.model_copy(update={"fault": self.fault})))

    def other_server(self, role: str, url: str, timeout: float) -> Handler:
        """Calls a server that this upstream depends on, with its connection settings but a timeout of its own."""
        tls = self.spec.tls.model_copy(update={"server_name": None})
        spec = self.spec.model_copy(
            update={"urls": (UrlConfig(url=url),), "discovery": None, "fault": None, "tls": tls}
            | {"timeout": timeout, "connect_timeout": max(timeout, self.spec.connect_timeout)}
        )
        pool = _pool(f"{self.name}'s {role}", spec, self._limits, self.pool.connect, self._connects)
        self._other_pools.append((spec, pool))
        return pool.attempt

    def inherit(self, old: "Upstream") -> None:
        """Start with the endpoints that the old one had found, in case the lookup is failing just now."""
        if self.spec.mock or old.spec.mock:
            return
        if self.spec.discovery and (self.spec.urls, self.spec.discovery) == (old.spec.urls, old.spec.discovery):
            self.pool.update({endpoint.address: endpoint.weight for endpoint in old.pool.endpoints})

    async def start(self) -> None:
        """Returns once the first lookup of endpoints, if any, has succeeded or failed."""
        spec = self.spec
        if spec.mock:
            return
        if spec.discovery is not None:
            if spec.registry:
                urls = [entry.url for entry in spec.urls]
                service = spec.discovery.service or self.name
                lookup = discovery.eureka(urls, service, self.pool.options, spec.discovery.prefer_ip)
            else:
                lookup = discovery.dns(_weights(spec))
            finder = discovery.Discovery(self.pool, lookup, spec.discovery.interval)
            await finder.refresh()
            self._tasks.repeat(f"discovery for {self.name}", finder.run)
        if spec.health is not None:
            check = partial(HealthCheck(*spec.fixed_headers(), **spec.health.model_dump()).run, self.pool)
            self._tasks.repeat(f"the health check of {self.name}", check)

    async def stop(self, timeout: float) -> None:
        self._tasks.cancel()
        for pool in (self.pool, *(pool for _, pool in self._other_pools)):
            pool.close()


def _weights(spec: UpstreamConfig) -> dict[Address, int]:
    weights: dict[Address, int] = {}
    for entry in spec.urls:
        address = Address.parse(entry.url)
        weights[address] = weights.get(address, 0) + entry.weight
    return weights


def _pool(name: str, spec: UpstreamConfig, limits: LimitsConfig, connect: Connect, connects: bool) -> Pool:
    weights = _weights(spec)
    has_tls = connects and (spec.registry or any(address.secure for address in weights))
    options = ConnectionOptions(
        connect_timeout=spec.time_to_connect,
        idle_timeout=spec.idle_timeout,
        keep_idle=spec.keep_alive.idle,
        max_age=spec.keep_alive.max_age,
        tls=spec.tls.context() if has_tls else None,
        server_name=spec.tls.server_name,
        http2=spec.http2,
        max_message=limits.websocket_message,
    )
    ejection = Ejection(**spec.eject.model_dump()) if spec.eject else None
    pool = Pool(name, options, connect, BALANCERS[spec.balance], ejection, spec.timeout)
    if spec.mock or not spec.registry:
        pool.update(weights)
    return pool

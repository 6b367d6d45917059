"""`mirror`: copies a share of an upstream's calls to another, and counts how often the responses differ."""

from collections.abc import Iterator
from typing import Self

from gateway.core.build import Build
from gateway.core.layer import Facts, Mode, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.credentials.layer import has_credentials
from gateway.features.releases.config import MirrorConfig
from gateway.features.releases.copies import Copies, Mirror
from gateway.http.messages import SAFE, Handler
from gateway.model.plan import UpstreamLayer
from gateway.model.upstream import UpstreamConfig
from gateway.telemetry.counters import Counter
from gateway.upstream.transport import Address

MIRRORED = Counter(
    "gateway_mirror_calls",
    "Copies of an upstream's calls, by how the mirror's response compared.",
    ("mirror", "upstream", "result"),
)


class MirrorLayer(UpstreamLayer[MirrorConfig]):
    key = "mirror"
    metrics = (MIRRORED,)

    def facts(self) -> Facts:
        return Facts(upstreams=[self.settings.upstream])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        config, name = self.settings, self.place.name
        return Mirror(
            inner,
            build.handler(config.upstream),
            build.keep((self.key, name), Copies),
            build.tasks,
            build.counter(MIRRORED, config.upstream, name),
            hides_clients=any(map(has_credentials, self.config.side_configs(name))),
            **config.model_dump(exclude={"upstream"}),
        ).send

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        config = self.settings
        if case.method not in config.methods or not config.rate:
            return inner
        return inner._replace(calls=inner.calls + self.plan.upstream(config.upstream).worst_case(case).calls)

    def in_mode(self, mode: Mode) -> Self | None:
        """A copy changes nothing that a client gets."""
        return self if mode in ("live", "test") else None

    def problems(self) -> Iterator[Problem]:
        mirror, name, upstreams = self.settings, self.place.name, self.config.upstreams
        target, writes = upstreams[mirror.upstream], " and ".join(each for each in mirror.methods if each not in SAFE)
        served = {service for side in self.config.sides(name) for service in _services(side, upstreams[side])}
        if target.mirror or target.split:
            yield ("mirror", "upstream"), "copies go to another upstream, which has `urls` and no `mirror` of its own"
        elif (self.upstream.split or {}).get(mirror.upstream):
            yield (
                ("mirror", "upstream"),
                "this side also serves clients, and copies could open its breaker; declare it twice",
            )
        if mirror.rate and writes and served & _services(mirror.upstream, target):
            problem = f"{mirror.upstream} is the same service as {name}, so each {writes} would be carried out twice"
            remedy = "mirror writes to a service with its own data, or take them out of `methods`"
            yield ("mirror", "methods"), f"{problem}; {remedy}"


def _services(name: str, upstream: UpstreamConfig) -> set[object]:
    """Equal for two ways to write one service. One address may serve several hosts, and a registry many services."""
    if upstream.mock:
        return set()
    if upstream.registry and upstream.discovery:
        within: object = (upstream.discovery.service or name).lower()
    else:
        within = upstream.fixed_headers()[0]
    addresses = [Address.parse(entry.url) for entry in upstream.urls]
    return {(_machine(each.host), each.port, each.prefix, within) for each in addresses}


def _machine(host: str) -> str:
    return "127.0.0.1" if host == "localhost" else host.lower()

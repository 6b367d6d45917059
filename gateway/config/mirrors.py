"""The check that no `mirror` makes a service carry out a write twice."""

from collections.abc import Iterator

from gateway.config.document import Keys
from gateway.config.root import Config
from gateway.config.upstream import UpstreamConfig
from gateway.http.messages import SAFE
from gateway.upstream.transport import Address


def mirror_problems(config: Config) -> Iterator[tuple[Keys, str]]:
    for name, upstream in config.upstreams.items():
        if not (mirror := upstream.mirror) or not mirror.rate or SAFE.issuperset(mirror.methods):
            continue
        served = {service for side in config.sides(name) for service in _services(side, config.upstreams[side])}
        if served & _services(mirror.upstream, config.upstreams[mirror.upstream]):
            writes = " and ".join(method for method in mirror.methods if method not in SAFE)
            problem = f"{mirror.upstream} is the same service as {name}, so each {writes} would be carried out twice"
            remedy = "mirror writes to a service with its own data, or take them out of `methods`"
            yield ("upstreams", name, "mirror", "methods"), f"{problem}; {remedy}"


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

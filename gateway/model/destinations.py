"""Where routes lead: which upstreams are one service, and which of its paths each route sends or hides."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from urllib.parse import unquote_to_bytes

from gateway.features.proxy.protected import Area, Areas, Protection
from gateway.http.conditions import Conditions
from gateway.http.query import parameters
from gateway.http.routing import Param, host_rank, pattern
from gateway.http.shapes import ANY, Shape
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.model.route_index import RouteIndex
from gateway.templates.template import split
from gateway.upstream.transport import Address

_PATH_PARAMETER = re.compile(r"\{\{\s*path\.(\w+)\s*\}\}")
_VALUE = re.compile(r"\0(\w*)\0")


class Destinations:
    """A service is named by one of its upstreams. Upstreams that share an address are one service."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._config = plan, plan.config
        self._mounts = cache(self._find_mounts)  # by upstream, of which many routes share each

    @cached_property
    def _service(self) -> dict[str, str]:
        addresses: dict[str, list[object]] = defaultdict(list)
        sharing: dict[object, list[str]] = defaultdict(list)
        for name, upstream in self._config.upstreams.items():
            registered = upstream.discovery.service if upstream.registry and upstream.discovery else None
            for address in (Address.parse(entry.url) for entry in upstream.urls):
                addresses[name].append(key := (address.host, address.port, registered and registered.lower()))
                sharing[key].append(name)
        services: dict[str, str] = {}
        for first in sorted(self._config.upstreams):
            for name in (reached := [first]):
                if name not in services:
                    services[name] = first
                    reached += (other for key in addresses[name] for other in sharing.pop(key, ()))
        return services

    def _find_mounts(self, name: str) -> set[tuple[str, str]]:
        """The service and base path of all that may get this upstream's calls: itself, its sides and their mirrors."""
        upstreams = self._config.upstreams
        names = {name, *(upstreams[name].split or ())}
        names |= {mirror.upstream for each in names if (mirror := upstreams[each].mirror)}
        return {
            (self._service[each], "" if upstreams[each].registry else Address.parse(entry.url).prefix)
            for each in names
            for entry in upstreams[each].urls
        }

    def behind(self, *upstreams: str | None) -> frozenset[str]:
        return frozenset(service for name in upstreams if name for service, _ in self._mounts(name))

    def services(self, route: RouteConfig) -> frozenset[str]:
        """Those that the route names."""
        steps = (route.compose or {}).values()
        return self.behind(*_proxied(route), *(name for step in steps for name in (step.upstream, step.secondary)))

    def sent(self, route: RouteConfig, within: Shape | None = None) -> Iterator[tuple[str, Shape]]:
        """Each service of a proxy, and the paths that it gets for the route's paths, or for those `within` them."""
        shape = sent_shape(route, route.proxy.new_path if route.proxy else None, within)
        for service, base in sorted({mount for name in _proxied(route) for mount in self._mounts(name)}):
            yield service, _below(base, shape)

    def protections(self, route: RouteConfig) -> list[Protection]:
        """The checks for a proxy's calls. There is none where no other route to the service has more guards."""
        assert route.proxy is not None
        found = []
        for service, base in sorted(self._mounts(route.proxy.upstream)):
            if service in self._areas and self._areas[service].has_more_guards_than(self._plan.facts(route).guards):
                own = _area(self._plan, route, _below(base, sent_shape(route, route.proxy.new_path)))
                found.append(Protection(self._areas[service], own, base.encode()))
        return found

    @cached_property
    def _areas(self) -> dict[str, Areas]:
        routes = self._config.routes
        if not self._plan.everywhere.guards:
            return {}
        areas: dict[str, list[Area]] = defaultdict(list)
        proxies = [route for route in routes if route.proxy and is_predictable(route)]
        distinct: dict[str | None, dict[object, RouteConfig]] = defaultdict(dict)
        for route in proxies:
            for service, shape in (sent := tuple(self.sent(route))):
                areas[service].append(_area(self._plan, route, shape))
            alike = (
                route.path,
                route.host,
                route.match is None,
                route.allowed is None,
                route.proxy and route.proxy.new_path,
            )
            for key in (None, *(service for service, _ in sent)):
                distinct[key].setdefault((alike, sent), route)
        index = cache(lambda service: RouteIndex(distinct[service].values()))
        for route in routes:
            if self._plan.facts(route).guards and not route.proxy:
                for key in sorted(self.services(route)) or (None,):
                    for service, shape in self._hidden(route, index(key), key):
                        areas[service].append(_area(self._plan, route, shape))
        return {service: Areas(each) for service, each in areas.items()}

    def _hidden(self, route: RouteConfig, proxies: RouteIndex, service: str | None) -> Iterator[tuple[str, Shape]]:
        """What the proxies would send for this route's paths, were it not there. A composition hides only its own."""
        for proxy, shape, overlap in proxies.behind(route, any_match=True):  # an upstream may read other values
            if precedence(route) <= precedence(proxy):
                continue
            whole = set(self.sent(proxy)) if overlap != shape else set()  # as when a rewrite drops the path
            yield from (each for each in self.sent(proxy, overlap) if each not in whole and service in (None, each[0]))


def precedence(route: RouteConfig) -> tuple[object, ...]:
    """Greater for the route that the router prefers."""
    host = [-each for each in host_rank(route.host)]
    return Shape.of(route.path).rank, host, route.match is not None, route.allowed is not None


def is_predictable(route: RouteConfig) -> bool:
    """Whether the client's path alone decides the path that a proxy sends."""
    rewrite = (route.proxy and route.proxy.new_path) or ""
    return "{{" not in _PATH_PARAMETER.sub("", rewrite).partition("?")[0]


def sent_shape(route: RouteConfig, template: str | None, within: Shape | None = None) -> Shape:
    """The paths that a template gives for the route's paths, or for those `within` them."""
    within = within or Shape.of(route.path)
    if not template:
        return within
    parsed = pattern(route.path)
    values = {param.name: _value(param, within.segments[at]) for at, param in parsed.params}
    marked = split(_PATH_PARAMETER.sub("\0\\1\0", template))
    parts = "".join(part if isinstance(part, str) else "\0\0" for part in marked).partition("?")[0][1:].split("/")
    if parts[-1] != "**":
        return Shape(tuple(_segment(part, values) for part in parts), False)
    segments = (*(_segment(part, values) for part in parts[:-1]), *within.segments[len(parsed.segments) :])
    return Shape(segments, within.wildcard)


def _value(param: Param, segment: bytes | Param) -> bytes | Param:
    if isinstance(segment, bytes):
        return param.value_in(segment)
    return segment._replace(before=segment.before[len(param.before) :], after=segment.after.removesuffix(param.after))


def _segment(text: str, values: Mapping[str, bytes | Param]) -> bytes | Param:
    parts = _VALUE.split(text)
    before, after = unquote_to_bytes(parts[0]), unquote_to_bytes(parts[-1])
    if len(parts) == 1:
        return before
    value = values.get(parts[1], ANY) if len(parts) == 3 else ANY
    if isinstance(value, bytes):
        return before + value + after
    return value._replace(before=before + value.before, after=value.after + after)


def _proxied(route: RouteConfig) -> list[str]:
    names = (route.proxy and route.proxy.upstream, route.fallback and route.fallback.upstream)
    return [name for name in names if name]


def _below(base: str, shape: Shape) -> Shape:
    return shape._replace(segments=(*map(unquote_to_bytes, base.split("/")[1:]), *shape.segments))


def _area(plan: Plan, route: RouteConfig, shape: Shape) -> Area:
    """A parameter that a rewrite fixes, as in /index.php?page=admin, is part of what the upstream routes by."""
    fixed = parameters(((route.proxy and route.proxy.rewrite) or "").partition("?")[2].encode())
    query = {name: value for name, value, _ in fixed if value and "{{" not in name + value}
    headers, matched = (route.match.headers, route.match.query) if route.match else ({}, {})
    conditions = Conditions(headers, matched | query) if route.match or query else None
    return Area(shape, route.allowed, route.host, conditions, plan.facts(route).guards)

"""Checks that span upstreams, or routes: what `split` and `mirror` name, and routes that lead past another's guards."""

from collections import defaultdict
from collections.abc import Iterator

from gateway.config.destinations import Destinations, RouteIndex, is_predictable, precedence, sent_shape
from gateway.config.document import Keys
from gateway.config.root import Config
from gateway.config.route import RouteConfig
from gateway.http.routing import lacks, lacks_to_override
from gateway.http.shapes import Shape

_WRITES = ("POST", "PUT", "PATCH", "DELETE")


def overlap_problems(config: Config) -> Iterator[tuple[Keys, str]]:
    for name, upstream in config.upstreams.items():
        for side in upstream.split or ():
            if config.upstreams[side].split:
                yield ("upstreams", name, "split", side), "a side cannot be split again; list its sides here"
        if mirror := upstream.mirror:
            keys, target = ("upstreams", name, "mirror", "upstream"), config.upstreams[mirror.upstream]
            if target.mirror or target.split:
                yield keys, "copies go to another upstream, which has `urls` and no `mirror` of its own"
            elif (upstream.split or {}).get(mirror.upstream):
                yield keys, "this side also serves clients, and copies could open its breaker; declare it twice"
    if not any(route.guards for route in config.routes):
        return
    for index, route in enumerate(config.routes):
        if route.match and (guarded := _passed_around(config, route)):
            missing = _listed(lacks_to_override(route.guards, guarded.guards))
            message = f"any client could use this to pass around {guarded.name}; give this route the same {missing}"
            yield ("routes", index, "match"), message
    destinations = Destinations(config)
    yield from _hidden_by_twins(config)
    yield from _open_writes(config, destinations)
    yield from _open_aliases(config, destinations)


def _listed(keys: list[str]) -> str:
    return ", ".join(dict.fromkeys(f"`{key.partition('.')[0]}`" for key in keys))


def _passed_around(config: Config, route: RouteConfig) -> RouteConfig | None:
    """A guarded route that would get this one's requests if they did not match. The router checks partial overlaps."""
    shape = Shape.of(route.path)
    others = [
        other
        for other in config.routes
        if not other.match and other.host in (None, route.host) and Shape.of(other.path).covers(shape)
    ]
    for method in sorted(route.allowed or {"*"}.union(*(other.allowed or () for other in others))):
        taking = [other for other in others if _takes(other, method)]
        if taking and lacks_to_override(route.guards, (nearest := max(taking, key=precedence)).guards):
            return nearest
    return None


def _takes(route: RouteConfig, method: str) -> bool:
    return route.allowed is None or method in route.allowed


def _hidden_by_twins(config: Config) -> Iterator[tuple[Keys, str]]:
    first: dict[tuple[object, str], RouteConfig] = {}
    for index, route in enumerate(config.routes):
        for method in sorted(route.allowed or ["*"]):
            twin = first.setdefault((route.reach, method), route)
            if twin is not route and "respond" not in twin.guards and (missing := lacks(twin.guards, route.guards)):
                message = f"{twin.name} above takes this route's requests, without its {_listed(missing)}"
                yield ("routes", index), f"{message}; remove one of them, or give them different `methods`"
                break


def _keeps_out(route: RouteConfig) -> dict[str, object]:
    """The guards that say who may come in, and not how often or with what."""
    ignored = ("rate_limit", "request", "auth" if route.auth and route.auth.optional else "")
    return {key: guard for key, guard in route.guards.items() if key not in ignored}


def _open_writes(config: Config, destinations: Destinations) -> Iterator[tuple[Keys, str]]:
    """A write that a guarded route does not take falls to another route, which must mean to take it."""
    writers = RouteIndex(route for route in config.routes if any(_takes(route, method) for method in _WRITES))
    for index, route in enumerate(config.routes):
        guards = _keeps_out(route)
        if not route.allowed or not ("GET" in route.allowed or guards.keys() & {"auth", "require"}) or not guards:
            continue
        services, shape = _fronted(route, destinations), Shape.of(route.path)
        near = list(writers.behind(route)) if services or route.respond else []
        for other, theirs, overlap in near:
            if not other.proxy or not (route.respond or services & destinations.services(other)):
                continue
            is_stated = theirs == shape and (other.methods or "auth" in other.model_fields_set)
            if is_stated or not (missing := lacks(other.guards, guards)):
                continue
            before = [
                each
                for each, wide, _ in near
                if wide.covers(overlap) and precedence(each) > precedence(other)
                if each.host in (None, route.host, other.host) and each.match in (None, route.match, other.match)
            ]
            taken = [method for method in _WRITES if _takes(other, method) and method not in route.allowed]
            if left := ", ".join(method for method in taken if not any(_takes(each, method) for each in before)):
                message = (
                    f"{left} on this path would go through {other.name}, without this route's {_listed(missing)}; "
                    f"guard those methods too, or add a route for {route.path} with `methods: [{left}]` "
                    "and either `auth: false` or `respond: {status: 405}`"
                )
                yield ("routes", index, "methods"), message
                break


def _fronted(route: RouteConfig, destinations: Destinations) -> frozenset[str]:
    """The services for which the route's path means something. A composition's does where a step calls that path."""
    if route.compose is None:
        return destinations.services(route)
    own = Shape.of(route.path)
    return destinations.behind(
        *(step.upstream for step in route.compose.values() if step.path and sent_shape(route, step.path) == own)
    )


def _open_aliases(config: Config, destinations: Destinations) -> Iterator[tuple[Keys, str]]:
    """Two routes that send the same paths to one service. Where one's are narrower, the proxy refuses each request."""
    groups: dict[object, list[tuple[int, RouteConfig]]] = defaultdict(list)
    for index, route in enumerate(config.routes):
        if route.proxy and is_predictable(route) and not route.match:
            query = (route.proxy.rewrite or "").partition("?")[2]
            for service, shape in destinations.sent(route):
                groups[service, shape.folded, query, route.host].append((index, route))
    for group in groups.values():
        guarded = [route for _, route in group if _keeps_out(route).keys() & {"auth", "require"}]
        for index, route in group:
            for other in guarded if "auth" not in route.model_fields_set and not route.require else ():
                shares_methods = not (route.allowed and other.allowed) or route.allowed & other.allowed
                if shares_methods and route.reach != other.reach:
                    missing = _listed(lacks(route.guards, _keeps_out(other)))
                    message = f"this reaches the same paths of the upstream as {other.name}, without its {missing}"
                    yield ("routes", index), f"{message}; guard it too, or write `auth: false` to leave it open"
                    break

"""Refuses a route that leads past another's guards."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from gateway.config.document import Keys
from gateway.http.routing import lacks, lacks_to_override
from gateway.http.shapes import Shape
from gateway.model.destinations import Destinations, is_predictable, precedence, sent_shape
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.model.route_index import GuardIndex, RouteIndex

_WRITES = ("POST", "PUT", "PATCH", "DELETE")


def overlap_problems(plan: Plan) -> Iterator[tuple[Keys, str]]:
    if not plan.everywhere.guards:
        return
    for index, route in enumerate(plan.config.routes):
        if route.match and (guarded := _passed_around(plan, route)):
            missing = _listed(lacks_to_override(plan.facts(route).guards, plan.facts(guarded).guards))
            message = f"any client could use this to pass around {guarded.name}; give this route the same {missing}"
            yield ("routes", index, "match"), message
    destinations = plan.once(Destinations)
    yield from _hidden_by_twins(plan)
    yield from _open_writes(plan, destinations)
    yield from _open_aliases(plan, destinations)


def _listed(keys: list[str]) -> str:
    return ", ".join(dict.fromkeys(f"`{key.partition('.')[0]}`" for key in keys))


def _passed_around(plan: Plan, route: RouteConfig) -> RouteConfig | None:
    """A guarded route that would get this one's requests if they did not match. The router checks partial overlaps."""
    shape = Shape.of(route.path)
    others = [
        other
        for other in plan.once(_unconditional).near(route, "covering")
        if other.host in (None, route.host) and Shape.of(other.path).covers(shape)
    ]
    for method in sorted(route.allowed or {"*"}.union(*(other.allowed or () for other in others))):
        taking = [other for other in others if _takes(other, method)]
        if taking and lacks_to_override(
            plan.facts(route).guards, plan.facts(nearest := max(taking, key=precedence)).guards
        ):
            return nearest
    return None


def _unconditional(plan: Plan) -> RouteIndex:
    return RouteIndex(route for route in plan.config.routes if not route.match)


def _takes(route: RouteConfig, method: str) -> bool:
    return route.allowed is None or method in route.allowed


def _hidden_by_twins(plan: Plan) -> Iterator[tuple[Keys, str]]:
    first: dict[tuple[object, str], RouteConfig] = {}
    for index, route in enumerate(plan.config.routes):
        for method in sorted(route.allowed or ["*"]):
            twin = first.setdefault((route.reach, method), route)
            if (
                twin is not route
                and "respond" not in plan.facts(twin).guards
                and (missing := lacks(plan.facts(twin).guards, plan.facts(route).guards))
            ):
                message = f"{twin.name} above takes this route's requests, without its {_listed(missing)}"
                yield ("routes", index), f"{message}; remove one of them, or give them different `methods`"
                break


def _keeps_out(plan: Plan, route: RouteConfig) -> dict[str, object]:
    """The guards that say who may come in, and not how often or with what."""
    ignored = ("rate_limit", "request", "auth" if route.auth and route.auth.optional else "")
    return {key: guard for key, guard in plan.facts(route).guards.items() if key not in ignored}


def _open_writes(plan: Plan, destinations: Destinations) -> Iterator[tuple[Keys, str]]:
    """A write that a guarded route does not take falls to another route, which must mean to take it."""
    writing = [route for route in plan.config.routes if any(_takes(route, method) for method in _WRITES)]
    writers, by_guards = RouteIndex(writing), GuardIndex(writing, partial(_keeps_out, plan))
    for index, route in enumerate(plan.config.routes):
        guards = _keeps_out(plan, route)
        if not route.allowed or not ("GET" in route.allowed or guards.keys() & {"auth", "require"}) or not guards:
            continue
        services, shape = _fronted(route, destinations), Shape.of(route.path)
        laxer = by_guards.that_may(partial(lacks, required=guards)) if services or route.respond else []
        for other, theirs, overlap in (found for each in laxer for found in each.behind(route)):
            if not other.proxy or not (route.respond or services & destinations.services(other)):
                continue
            is_stated = theirs == shape and (other.methods or "auth" in other.model_fields_set)
            if is_stated or not (missing := lacks(plan.facts(other).guards, guards)):
                continue
            before = [
                each
                for each, wide, _ in writers.behind(route)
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


def _open_aliases(plan: Plan, destinations: Destinations) -> Iterator[tuple[Keys, str]]:
    """Two routes that send the same paths to one service. Where one's are narrower, the proxy refuses each request."""
    groups: dict[object, list[tuple[int, RouteConfig]]] = defaultdict(list)
    for index, route in enumerate(plan.config.routes):
        if route.proxy and is_predictable(route) and not route.match:
            query = (route.proxy.rewrite or "").partition("?")[2]
            for service, shape in destinations.sent(route):
                groups[service, shape.folded, query, route.host].append((index, route))
    for group in groups.values():
        guarded = [route for _, route in group if _keeps_out(plan, route).keys() & {"auth", "require"}]
        for index, route in group:
            for other in guarded if "auth" not in route.model_fields_set and not route.require else ():
                shares_methods = not (route.allowed and other.allowed) or route.allowed & other.allowed
                if shares_methods and route.reach != other.reach:
                    missing = _listed(lacks(plan.facts(route).guards, _keeps_out(plan, other)))
                    message = f"this reaches the same paths of the upstream as {other.name}, without its {missing}"
                    yield ("routes", index), f"{message}; guard it too, or write `auth: false` to leave it open"
                    break

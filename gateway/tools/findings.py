"""Settings that are valid, but will not do what their author expects. Each layer finds those that concern it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gateway.core.worst_case import Finding, WorstCase
from gateway.http.messages import SAFE
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.stack import plan_for
from gateway.tools.types.routes import TypeChecker
from gateway.values.spelling import suggestion

_MOST_PROBLEMS = 50


def findings(config: Config, worst_cases: Sequence[WorstCase] | None = None) -> list[Finding]:
    """`worst_cases` are the routes', if the caller has already worked them out."""
    plan = plan_for(config)
    worst_cases = worst_cases or list(map(plan.worst_case, config.routes))
    found = [*_shadowed(config), *_unused(plan), *_unused_for_writes(plan)]
    if not config.routes and not config.upstreams:  # each upstream would have its own warning
        message = "there is no route, so every request gets 404"
        remedy = "add `routes`, unless your own application adds its routes to `create_app`"
        found.append(Finding("no_routes", ("routes",), message, remedy, is_note=True))
    checker = TypeChecker(config)
    for index, (route, worst) in enumerate(zip(config.routes, worst_cases, strict=True)):
        declared = (each for layer in plan.declaring("findings", route) for each in layer.findings())
        own = _unless_accepted(route, [*worst.findings, *checker.route(route).findings, *declared])
        found += [each._replace(keys=("routes", index, *each.keys)) for each in own]
    return [*found, *_of_documents(config)]


def _of_documents(config: Config) -> Iterator[Finding]:
    upstreams = [(name, side.openapi) for name in config.upstreams for side in config.side_configs(name)]
    for document, name in {document: name for name, document in reversed(upstreams) if document}.items():
        for number, (problem, code) in enumerate(islice(document.problems.items(), _MOST_PROBLEMS), 1):
            more = len(document.problems) - number if number == _MOST_PROBLEMS else 0
            message = f"{problem} (and {more} more in this document)" if more else problem
            remedy = "correct the document; until then that part is not checked"
            yield Finding(code, ("upstreams", name, "openapi"), message, remedy, is_note=True)


def _unless_accepted(route: RouteConfig, found: list[Finding]) -> Iterator[Finding]:
    names = {name for each in found for name in (each.code, each.name)}
    yield from (each for each in found if each.code not in route.accept and each.name not in route.accept)
    for name in route.accept:
        if name not in names:
            message = f"this route has no finding {name!r}{suggestion(name, sorted(names))}"
            yield Finding("unused_accept", ("accept",), message, "remove it")


def _shadowed(config: Config) -> Iterator[Finding]:
    taken: dict[object, list[RouteConfig]] = {}
    for index, route in sorted(enumerate(config.routes), key=lambda pair: pair[1].allowed is None):
        earlier = taken.setdefault(route.reach, [])
        methods = {method for other in earlier for method in other.allowed or ()}
        if any(other.allowed is None for other in earlier) or (route.allowed and route.allowed <= methods):
            message = f"this route can never match: {earlier[0].path} above takes all of its requests"
            yield Finding(
                "unreachable_route", ("routes", index), message, "remove it, or give it other `methods` or a `host`"
            )
        earlier.append(route)


def _unused(plan: Plan) -> Iterator[Finding]:
    if any(route.uses_python for route in plan.config.routes):  # a function may call any upstream
        return
    used = set(plan.reached(name for route in plan.config.routes for name in plan.facts(route).upstreams))
    for name in plan.config.upstreams:
        if name not in used:
            remedy = "remove it, unless your own code calls it"
            yield Finding("unused_upstream", ("upstreams", name), "no route calls this upstream", remedy)


def _unused_for_writes(plan: Plan) -> Iterator[Finding]:
    """They are notes, since a write of a route that is gone may still wait in the store."""
    config = plan.config
    written = {name for route in config.routes for name in _written_to(plan, route)}
    deduplicating = [name for name, upstream in config.upstreams.items() if upstream.deduplicates]
    remedy = "remove it, once no earlier write waits in the store"
    for name in deduplicating:
        if name not in written:
            keys = ("upstreams", name, "deduplicates")
            yield Finding("unused_deduplicates", keys, "no route writes to this upstream", remedy, is_note=True)
    if config.store_key and not any(route.guards_writes for route in config.routes):
        message = "nothing is sealed, since no route records its writes"
        yield Finding("unused_store_key", ("store_key",), message, remedy, is_note=True)


def _written_to(plan: Plan, route: RouteConfig) -> Iterable[str]:
    if route.uses_python:  # a function may call any upstream
        return plan.config.upstreams
    has_writes = not (route.allowed and route.allowed <= SAFE) if route.proxy else not route.only_reads
    if route.compose and not any(step.secondary for step in route.compose.values()):
        return plan.reached(step.upstream for step in route.compose.values() if step.writes and step.upstream)
    return plan.reached(plan.facts(route).upstreams) if has_writes else ()

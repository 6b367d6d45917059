"""The configured routes as OpenAPI 3.1."""

import re
from collections.abc import Iterable
from contextlib import suppress
from zlib import crc32

from gateway.core.document import TEXT_SCHEMA, OperationDocument, place_of
from gateway.core.layer import Facts
from gateway.core.worst_case import Case
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.openapi.bundle import Bundle, Json
from gateway.openapi.document import Operation
from gateway.openapi.normal import NotUnderstood
from gateway.openapi.operations import METHODS
from gateway.runtime.guards import guard_stack
from gateway.runtime.stack import plan_for
from gateway.tools.openapi.paths import Listing, listings, proxied
from gateway.tools.openapi.responses import problem_schema, responses
from gateway.tools.types.routes import RouteTypes, TypeChecker


def add_routes(document: Json, config: Config) -> Json:
    """Add the configured routes to an OpenAPI document. Of routes that differ only by host, the first is shown."""
    paths, components = document.setdefault("paths", {}), document.setdefault("components", {})
    plan, checker, bundle = plan_for(config), TypeChecker(config), Bundle("#/components/schemas/")
    bundle.definitions = components.setdefault("schemas", {})
    bundle.definitions["GatewayProblem"] = problem_schema()
    schemes = components.pop("securitySchemes", {})
    for edge in plan.edge_layers:
        edge.add_paths(paths, schemes)
    types: dict[int, RouteTypes] = {}
    for listing in listings(config, paths):
        route = listing.route
        if id(route) not in types:
            types[id(route)] = checker.route(route)
        operation = _operation(route, plan.facts(route), listing.path_parameters(bundle))
        if listing.operation is not None:
            with suppress(NotUnderstood):  # `check` reports it
                operation = _with_upstreams_request(operation, listing.operation, route, plan, bundle)
        worst = plan.worst_case(route, method=listing.method)
        rules = [rule for layer in plan.declaring("error_shapes", route) for rule in layer.error_shapes()]
        relayed = _relayed_from(listing, config)
        operation["responses"] = responses(route, relayed, worst, types[id(route)], bundle, rules)
        passed: list[Config | RouteConfig | str] = [config, route, *plan.reached(plan.facts(route).upstreams)]
        for section in passed:
            for layer in plan.declaring("document", section):
                layer.document(OperationDocument(listing.method, operation, bundle, schemes))
        if listing.operation is not None and "security" not in operation:
            security = _upstreams_security(listing.operation, _supplied(route, plan), schemes)
            operation |= {"security": security} if any(security) else {}
        operation["responses"] = dict(sorted(operation["responses"].items()))
        paths.setdefault(listing.path, {})[listing.method.lower()] = operation
    _add_operation_ids(paths)
    if schemes:
        components["securitySchemes"] = schemes
    return document


def add_guards(document: Json, config: Config, routes: Iterable[RouteConfig], own: Json) -> Json:
    """Add what their guards ask and answer to the operations of routes that were added in Python, which `own` lists."""
    plan, bundle, components = plan_for(config), Bundle("#/components/schemas/"), document["components"]
    bundle.definitions, schemes = components["schemas"], components.get("securitySchemes", {})
    checker = TypeChecker(config)
    for route in routes:
        stack = guard_stack(plan, route)
        for method in route.methods or ():
            if method.lower() in own.get("paths", {}).get(route.path, ()):
                operation = document["paths"][route.path][method.lower()]
                operation.setdefault("parameters", [])
                worst = stack.worst_case(Case(method, [method]))
                rules = [rule for layer in stack.layers for rule in layer.error_shapes()]
                for status, error in responses(route, [], worst, checker.route(route), bundle, rules).items():
                    if status[0] in "45":
                        known = operation["responses"].setdefault(status, error)
                        known["content"] = known.get("content", {}) | error["content"]
                for layer in stack.layers:
                    layer.document(OperationDocument(method, operation, bundle, schemes))
    if schemes:
        components["securitySchemes"] = schemes
    return document


def _add_operation_ids(paths: Json) -> None:
    """An id comes from the method and the path alone, so that it outlives other changes to the file."""

    def key(name: str) -> str:  # generators change the case and the punctuation
        return re.sub(r"[\W_]", "", name).lower()

    operations = [(path, method, item[method]) for path, item in paths.items() for method in METHODS if method in item]
    taken = {key(each["operationId"]) for _, _, each in operations if "operationId" in each}
    for path, method, operation in operations:
        if "operationId" not in operation:
            name = "_".join([method, *(re.findall(r"[^\W_]+", path.replace("{", " by ")) or ["root"])])
            if key(name) in taken:
                name += f"_{crc32(path.encode()):08x}"
            taken.add(key(name))
            paths[path][method] = {"operationId": name} | operation


def _operation(route: RouteConfig, facts: Facts, parameters: list[Json]) -> Json:
    reads = {read[:2] for read in facts.reads}
    reads |= {("headers", name.lower()) for name in route.forward_headers}
    named = sorted(read for read in reads if len(read) == 2)
    places = {"query": "query", "headers": "header", "cookies": "cookie"}
    operation: Json = {
        "summary": route.summary or _summary(route),
        "parameters": parameters
        + [{"name": n, "in": places[kind], "schema": TEXT_SCHEMA} for kind, n in named if kind in places],
    }
    fields: Json = {name: {} for kind, name in named if kind == "body"}
    if any(read[:1] == ("files",) for read in reads):
        fields |= {name: {"type": "string", "format": "binary"} for kind, name in named if kind == "files"}
        form = {"schema": {"type": "object", "properties": fields}}
        operation["requestBody"] = {"content": {"multipart/form-data": form}}
    elif any(read[:1] == ("body",) for read in reads):
        schema = {"type": "object", "properties": fields} if fields else {}
        operation["requestBody"] = {"content": {"application/json": {"schema": schema}}}
    return operation


def _summary(route: RouteConfig) -> str:
    if route.compose:
        return f"Composed of {', '.join(route.compose)}"
    return f"Forwarded to {route.proxy.upstream}" if route.proxy else "A fixed response"


def _relayed_from(listing: Listing, config: Config) -> list[Operation | None]:
    """The operations whose responses a proxy relays. A fallback upstream with no document is taken to be alike."""
    route = listing.route
    if not route.proxy:
        return []
    secondary = config.side_configs(route.fallback.upstream)[0] if route.fallback and route.fallback.upstream else None
    if secondary is None or secondary.openapi in (None, config.side_configs(route.proxy.upstream)[0].openapi):
        return [listing.operation]
    same = (each for each in proxied(route, secondary) if (each.path, each.method) == (listing.path, listing.method))
    return [listing.operation, next((each.operation for each in same), None)]


def _with_upstreams_request(own: Json, operation: Operation, route: RouteConfig, plan: Plan, bundle: Bundle) -> Json:
    """Add what the upstream's document asks of a client."""
    supplied = _supplied(route, plan)
    parameters = {place_of(each): each for each in own["parameters"]}
    for each in operation.parameters():
        place = place_of(each.value)
        if place[0] != "path" and place not in supplied:
            parameters[place] = bundle.add_part(each)
    spec = operation.spec.value if isinstance(operation.spec.value, dict) else {}
    added = {key: spec[key] for key in ("summary", "description", "tags", "deprecated") if spec.get(key)}
    if route.summary:
        added.pop("summary", None)
    if operation.request_body().value:
        added["requestBody"] = bundle.add_part(operation.request_body())
    return own | added | {"parameters": list(parameters.values())}


def _supplied(route: RouteConfig, plan: Plan) -> set[tuple[str, str]]:
    """The parameters of a proxy that a client has no say in."""
    assert route.proxy is not None
    supplied = (*plan.facts(route).supplied, *plan.facts(plan.config.sides(route.proxy.upstream)[0]).supplied)
    return {place_of({"in": kind, "name": name}) for kind, name in supplied}


def _upstreams_security(operation: Operation, supplied: set[tuple[str, str]], schemes: Json) -> list[Json]:
    """Its security requirements that are left to the client. Their schemes are added to `schemes`."""
    requirements = []
    for requirement in operation.spec.child("security").members().values():
        left = {}
        for name, scopes in requirement.members().items():
            scheme = operation.schemes.get(name)
            if (
                isinstance(scheme, dict)
                and place_of({"in": "header", "name": "authorization"} | scheme) not in supplied
            ):
                while schemes.setdefault(name, scheme) != scheme:
                    name += "_2"
                left[name] = scopes.value
        requirements.append(left)
    return requirements

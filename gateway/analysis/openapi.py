"""The configured routes as OpenAPI 3.1."""

import re
from contextlib import suppress
from urllib.parse import parse_qs
from zlib import crc32

from gateway.analysis.openapi_paths import Listing, listings, proxied
from gateway.analysis.openapi_responses import PROBLEM, responses
from gateway.analysis.request_schemas import with_request_schemas
from gateway.config import Config
from gateway.config.route import RouteConfig
from gateway.http.routing import pattern
from gateway.layers.route.auth import AuthConfig
from gateway.openapi.bundle import Bundle, Json
from gateway.openapi.document import METHODS, Operation
from gateway.openapi.files import BrokenReference, Located
from gateway.typecheck.routes import RouteTypes, TypeChecker
from gateway.wiring.plan import Plan

_TEXT = {"type": "string"}


def add_routes(document: Json, config: Config) -> Json:
    """Add the configured routes to an OpenAPI document. Of routes that differ only by host, the first is shown."""
    paths, components = document.setdefault("paths", {}), document.setdefault("components", {})
    plan, checker, bundle = Plan(config), TypeChecker(config), Bundle("#/components/schemas/")
    bundle.definitions = components.setdefault("schemas", {})
    bundle.definitions["GatewayProblem"] = PROBLEM
    schemes = components.pop("securitySchemes", {})
    for route in config.routes:
        schemes |= _security_schemes(route.auth) if route.auth else {}
    types: dict[int, RouteTypes] = {}
    matched: dict[object, list[RouteConfig]] = {}
    for route in filter(lambda route: route.match, config.routes):
        matched.setdefault(pattern(route.path).shape, []).append(route)
    for listing in listings(config, paths):
        route = listing.route
        if id(route) not in types:
            types[id(route)] = checker.route(route)
        operation = _operation(route, listing.path_parameters(bundle))
        if listing.operation is not None:
            with suppress(BrokenReference):  # `check` reports it
                operation = _with_upstreams_request(operation, listing.operation, route, config, bundle, schemes)
        worst = plan.worst_case(route, method=listing.method)
        operation["responses"] = responses(route, _relayed_from(listing, config), worst, types[id(route)], bundle)
        operation = with_request_schemas(operation, route, listing.method, bundle)
        if "idempotency_conflict" in worst.reasons:
            operation["parameters"] = _with_idempotency_key(operation["parameters"], route)
        if route.etag and listing.method in ("GET", "HEAD"):
            operation = _with_etag(operation)
        operation["parameters"] = _with_conditions(
            operation["parameters"], route, matched.get(pattern(route.path).shape, [])
        )
        paths.setdefault(listing.path, {})[listing.method.lower()] = config.variables.hide(operation)
    _add_operation_ids(paths)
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


def _security_schemes(auth: AuthConfig) -> Json:
    schemes = {"bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}} if auth.takes_tokens else {}
    key_header = auth.api_keys and auth.api_keys.header
    for place, name in (("query", auth.query), ("cookie", auth.cookie), ("header", key_header)):
        if name:
            schemes[re.sub(r"[^\w.-]", "_", f"{place}.{name}")] = {"type": "apiKey", "in": place, "name": name}
    return schemes


def _operation(route: RouteConfig, parameters: list[Json]) -> Json:
    reads = {read[:2] for reads in route.reads.values() for read in reads}
    reads |= {("headers", name.lower()) for name in route.forward_headers}
    named = sorted(read for read in reads if len(read) == 2)
    places = {"query": "query", "headers": "header"}
    operation: Json = {
        "summary": route.summary or _summary(route),
        "parameters": parameters
        + [{"name": n, "in": places[kind], "schema": _TEXT} for kind, n in named if kind in places],
    }
    if route.auth:
        operation["security"] = [{name: []} for name in _security_schemes(route.auth)]
        if route.auth.optional:
            operation["security"].append({})
    if any(read[:1] == ("body",) for read in reads):
        fields: Json = {name: {} for kind, name in named if kind == "body"}
        schema = {"type": "object", "properties": fields} if fields else {}
        operation["requestBody"] = {"content": {"application/json": {"schema": schema}}}
    return operation


def _with_conditions(parameters: list[Json], route: RouteConfig, matched: list[RouteConfig]) -> list[Json]:
    """The route's own conditions are required. Those of `matched`, other routes with its path, are optional."""
    found = {_place(each): each for each in parameters}
    for other in matched:
        if other.match and (not route.allowed or not other.allowed or route.allowed & other.allowed):
            for place, values in (("header", other.match.headers), ("query", other.match.query)):
                for name in values:
                    added = {"name": name, "in": place, "schema": _TEXT, "description": "It chooses a route."}
                    parameter = found.setdefault(_place(added), added)
                    if other is route:
                        found[_place(added)] = parameter | {"required": True}
    return list(found.values())


def _with_idempotency_key(parameters: list[Json], route: RouteConfig) -> list[Json]:
    """It replaces the same header of a template or of the upstream's document, which may require it too."""
    assert route.idempotency is not None
    same = [each for each in parameters if _place(each) == ("header", "idempotency-key")]
    key = {
        "name": "Idempotency-Key",
        "in": "header",
        "required": route.idempotency.required or any(each.get("required") for each in same),
        "description": "A new random value for each write, and the same one for each retry of it.",
        "schema": {"type": "string", "minLength": 1, "maxLength": 255},
    }
    return [*(each for each in parameters if each not in same), key]


def _with_etag(operation: Json) -> Json:
    tag = {"ETag": {"description": "Names this body. A degraded response has none.", "schema": _TEXT}}
    listed = {"304": {"description": "The body is the one that If-None-Match names."}} | operation["responses"]
    for status, response in listed.items():
        if status in ("304", "default") or (status[0] == "2" and status != "204"):
            listed[status] = response | {"headers": response.get("headers", {}) | tag}
    parameters = [each for each in operation["parameters"] if _place(each) != ("header", "if-none-match")]
    parameters.append({"name": "If-None-Match", "in": "header", "description": "An earlier ETag.", "schema": _TEXT})
    return operation | {"parameters": parameters, "responses": dict(sorted(listed.items()))}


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


def _with_upstreams_request(
    own: Json, operation: Operation, route: RouteConfig, config: Config, bundle: Bundle, schemes: Json
) -> Json:
    """Add what the upstream's document asks of a client."""
    supplied = _supplied(route, config)
    parameters = {_place(each): each for each in own["parameters"]}
    for each in operation.parameters():
        place = _place(each.value)
        if place[0] != "path" and place not in supplied:
            parameters[place] = bundle.add_part(each)
    spec = operation.spec.value if isinstance(operation.spec.value, dict) else {}
    added = {key: spec[key] for key in ("summary", "description", "tags", "deprecated") if spec.get(key)}
    if route.summary:
        added.pop("summary", None)
    if operation.request_body().value:
        added["requestBody"] = bundle.add_part(operation.request_body())
    if not route.auth and any(security := _upstreams_security(operation, supplied, schemes)):
        added["security"] = security
    return own | added | {"parameters": list(parameters.values())}


def _place(parameter: Json) -> tuple[str, str]:
    kind, name = str(parameter.get("in")), str(parameter.get("name"))
    return kind, name.lower() if kind == "header" else name


def _supplied(route: RouteConfig, config: Config) -> set[tuple[str, str]]:
    """The parameters that the gateway sets or removes on the way, so that a client has no say in them."""
    assert route.proxy is not None
    upstream, rules = config.side_configs(route.proxy.upstream)[0], route.proxy.request_headers
    headers = [*upstream.headers, *((*rules.set, *rules.remove) if rules else ())]
    headers += ["authorization"] if upstream.oauth2 else []
    headers += [route.auth.api_keys.header] if route.auth and route.auth.api_keys else []
    query = parse_qs((route.proxy.rewrite or "").partition("?")[2], keep_blank_values=True)
    return {("header", name.lower()) for name in headers} | {("query", name) for name in query}


def _upstreams_security(operation: Operation, supplied: set[tuple[str, str]], schemes: Json) -> list[Json]:
    """Its security requirements that are left to the client. Their schemes are added to `schemes`."""
    root = Located(operation.item.file.root, operation.item.file)
    listed = operation.spec.child("security")
    requirements = []
    for requirement in (root.child("security") if listed.value is None else listed).members().values():
        left = {}
        for name, scopes in requirement.members().items():
            scheme = root.child("components").child("securitySchemes").child(name).resolved().value
            if isinstance(scheme, dict) and _place({"in": "header", "name": "authorization"} | scheme) not in supplied:
                while schemes.setdefault(name, scheme) != scheme:
                    name += "_2"
                left[name] = scopes.value
        requirements.append(left)
    return requirements

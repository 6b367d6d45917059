"""Which paths and methods the public OpenAPI document lists, and the upstream operation behind each proxied one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote

from gateway.http.context import Context
from gateway.http.errors import ClientError
from gateway.http.messages import Request
from gateway.http.routing import Route, Router, pattern
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig
from gateway.openapi.bundle import Bundle, Json
from gateway.openapi.document import ANY, ApiDocument, Operation
from gateway.openapi.normal import Located, NotUnderstood
from gateway.openapi.operations import METHODS
from gateway.runtime.stack import plan_for
from gateway.templates.template import split

_PARAMETER = re.compile(r"\{([^}]*)\}")
_USUAL_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_OWN_PATHS = ("/docs", "/openapi.json")


class Listing(NamedTuple):
    """One operation of the public document."""

    route: RouteConfig
    method: str
    path: str
    parameters: list[Json | Located]
    """Those in the path, in order. The route's own are plain values."""
    operation: Operation | None = None

    def path_parameters(self, bundle: Bundle) -> list[Json]:
        copies = (bundle.add_part(each) if isinstance(each, Located) else each for each in self.parameters)
        return [
            {"name": name, "in": "path", "required": True} | {key: each[key] for key in each if key != "name"}
            for name, each in zip(_PARAMETER.findall(self.path), copies, strict=True)
        ]


def listings(config: Config, taken: Json) -> list[Listing]:
    """Sorted by path and method. `taken` has the paths of routes added in Python, which win over a `**`.

    OpenAPI cannot tell apart paths that differ only in their parameters' names or types, or by host. Such paths share
    the first one's names, and each method is listed for the most specific route, or the one with no `match`.
    """
    facts = plan_for(config).facts
    routes = [route for route in config.routes if not (route.respond and route.respond.status == 404)]
    router = _router(route for route in config.routes if not facts(route).conditions)
    spellings = {_shape(path): path for path in taken}
    found: dict[tuple[str, str], Listing] = {}
    for route in sorted(
        routes,
        key=lambda r: (r.path.endswith("**"), -r.path.count(":int}"), bool(facts(r).conditions), r.methods is None),
    ):
        for each in _of_route(route, config):
            path = spellings.get(_shape(each.path), each.path)
            is_own = each.method.lower() in taken.get(path, ()) or (
                config.openapi and each.method == "GET" and path in _OWN_PATHS
            )
            if not (is_own and pattern(route.path).wildcard) and (facts(route).conditions or _reaches(each, router)):
                spellings[_shape(path)] = path
                found.setdefault((path, each.method), each._replace(path=path))
    shown = (_without_variables(each, config) for each in found.values())
    return sorted(shown, key=lambda each: (each.path, METHODS.index(each.method.lower())))


def _without_variables(listing: Listing, config: Config) -> Listing:
    """A variable may be a secret, as in a webhook's path. It becomes a parameter, which those who know it can give."""
    written, given = listing.route.path, iter(listing.parameters)
    if (hidden := config.variables.compared.hide(written)) == written:
        return listing
    rest = listing.path.split("/")[written.removesuffix("/**").count("/") + 1 :]
    hidden = "/".join([hidden.removesuffix("/**").replace(":int}", "}"), *rest])
    variable = {"schema": {"type": "string"}, "description": "A fixed value, which is not published."}
    parameters = [variable if sign else next(given) for sign in re.findall(r"(\$?)\{[^}]*\}", hidden)]
    path = re.sub(r"\$\{([^}]*)\}", lambda found: "{" + re.sub(r"\W", "_", found[1]) + "}", hidden)
    return listing._replace(path=_with_distinct_names(path if path[0] == "/" else f"/{path}"), parameters=parameters)


def _router(routes: Iterable[RouteConfig]) -> Router:
    return Router(Route(route.name, pattern(route.path), route.allowed, route.host, _never_called) for route in routes)


def _never_called(request: Request) -> NoReturn:
    raise AssertionError("this router only matches")


def _shape(path: str) -> str:
    return _PARAMETER.sub("{}", path)


def _reaches(listing: Listing, router: Router) -> bool:
    """Whether the router gives the listing's route a typical request for it."""
    schemas = (p.child("schema").value if isinstance(p, Located) else p["schema"] for p in listing.parameters)
    values = ("918273645" if isinstance(s, dict) and s.get("type") == "integer" else "~any~" for s in schemas)
    path = quote(_PARAMETER.sub(lambda _: next(values), listing.path), safe="/%").encode()
    host = listing.route.host.replace("*", "any").encode() if listing.route.host else None
    try:
        reached = router.match(Request(listing.method, path, b"", [], None, Context(b""), host))
    except ClientError:
        return False
    return reached.name == listing.route.name


def _of_route(route: RouteConfig, config: Config) -> list[Listing]:
    documented = proxied(route, config.side_configs(route.proxy.upstream)[0]) if route.proxy else []
    if documented and (route.methods is None or pattern(route.path).wildcard):
        return documented
    path, parameters = _own_path(route, with_rest=True)
    methods = route.methods or (("GET",) if route.compose else _USUAL_METHODS)
    return documented + [Listing(route, method, path, parameters) for method in methods if method.lower() in METHODS]


def _own_path(route: RouteConfig, with_rest: bool) -> tuple[str, list[Any]]:
    parsed = pattern(route.path)
    path = route.path.removesuffix("/**").replace(":int}", "}")
    parameters: list[Json] = [
        {"schema": {"type": "integer", "minimum": 0} if param.integer else {"type": "string"}}
        for _, param in parsed.params
    ]
    if parsed.wildcard and with_rest:
        return f"{path}/{{rest-of-path}}", [
            *parameters,
            {"schema": {"type": "string"}, "description": "Any number of segments."},
        ]
    return path, parameters


def proxied(route: RouteConfig, upstream: UpstreamConfig) -> list[Listing]:
    """The upstream's documented operations that the route's path leads to. Fixed segments go before parameters."""
    if route.proxy is None or upstream.openapi is None:
        return []
    if rewrite := route.proxy.new_path:
        target = "".join(part if isinstance(part, str) else ANY for part in split(rewrite)).partition("?")[0]
    else:
        target = _PARAMETER.sub(ANY, route.path)
    has_rest, prefix = target.endswith("/**"), unquote(target.removesuffix("/**")).split("/")
    own_path, own_parameters = _own_path(route, with_rest=not has_rest)
    found = []
    for sent, operations in _below(upstream.openapi, upstream.base_path):
        segments = sent.split("/")
        head, rest = segments[: len(prefix)], "".join(f"/{each}" for each in segments[len(prefix) :])
        if len(head) == len(prefix) and (has_rest or not rest) and all(map(_accepts, head, prefix)):
            path = _with_distinct_names(own_path + rest) or "/"
            for method, operation in operations.items():
                if route.allowed is None or method in route.allowed:
                    parameters = own_parameters + _parameters(operation, _PARAMETER.findall(rest))
                    found.append(Listing(route, method, path, parameters, operation))
    return found


def _below(document: ApiDocument, base: str) -> Iterator[tuple[str, dict[str, Operation]]]:
    """Each documented path as it is written after the upstream's URL, whose own path is `base`.

    The document's paths are below one of its `servers`, or else below the root, or else below `base`.
    """
    for mount in (*document.base_paths, "", base):
        if paths := [path for path in document.paths if (mount + path).startswith(base + "/")]:
            for path in sorted(paths, key=lambda path: ["{" in segment for segment in path.split("/")]):
                yield (mount + path).removeprefix(base), document.paths[path]
            return


def _accepts(documented: str, segment: str) -> bool:
    return bool(re.fullmatch(".+".join(map(re.escape, _shape(documented).split("{}"))), segment))


def _with_distinct_names(path: str) -> str:
    seen: set[str] = set()

    def distinct(match: re.Match[str]) -> str:
        name = match[1]
        while name in seen:
            name += "_2"
        seen.add(name)
        return f"{{{name}}}"

    return _PARAMETER.sub(distinct, path)


def _parameters(operation: Operation, names: list[str]) -> list[Json | Located]:
    try:
        known = {each.child("name").value: each for each in operation.parameters() if each.child("in").value == "path"}
    except NotUnderstood:
        known = {}
    return [known.get(name, {"schema": {"type": "string"}}) for name in names]

"""The guards of a route that is added in Python, checked as a configured route's are."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from gateway.config.document import Document
from gateway.config.errors import explain_error, unknown_key
from gateway.config.loading import ConfigError
from gateway.config.references import route_problems
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.stack import OWN_ROUTE_KEYS


def guarded_route(plan: Plan, given: Mapping[str, Any], path: str, methods: Collection[str]) -> RouteConfig:
    """A route with these keys and the file's defaults. Its handler only holds a place. Raises ConfigError."""
    place = f"the guards of {path}"
    route = check_guards(plan.config, given, place, path=path, methods=sorted(methods))
    problems = [Document().problem(*each) for each in route_problems(plan, route)]
    if not (plan.facts(route).guards or route.rate_limits):
        problems.append(Document().problem((), "there is none; name one, such as `auth`, here or in `defaults.route`"))
    if problems:
        raise ConfigError(place, problems)
    return route


def check_guards(config: Config, given: Mapping[str, Any], place: str = "guards", **where: Any) -> RouteConfig:
    """What can be checked before the route is known. Raises ConfigError."""
    if unknown := [key for key in given if key not in OWN_ROUTE_KEYS]:
        raise ConfigError(place, [Document().problem((key,), unknown_key(key, OWN_ROUTE_KEYS)) for key in unknown])
    defaults = {key: value for key, value in config._route_defaults.items() if key in OWN_ROUTE_KEYS}
    keys = {"path": "/", "respond": {}, **where, **defaults, **given}
    try:
        return RouteConfig.model_validate(keys, context={"folder": config._folder, "upstreams": list(config.upstreams)})
    except ValidationError as error:
        data = {"routes": [keys]}
        found = (explain_error(each | {"loc": ("routes", 0, *each["loc"])}, data) for each in error.errors())
        raise ConfigError(place, [Document().problem(at[2:], message) for at, message in found]) from None

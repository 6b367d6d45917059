"""Finds the steps and path parameters that have only another name."""

from collections.abc import Callable
from typing import Any

from gateway.http.routing import pattern
from gateway.model.route import RouteConfig
from gateway.tools.diff.templates import Renames
from gateway.tools.diff.version import Version


def renames_of(old: Version, was: RouteConfig, new: Version, now: RouteConfig) -> Renames:
    if was.uses_python or was.policies:  # Python reads them by name
        return {}
    params = dict(pattern(now.path).params)
    path = {each.name: params[at].name for at, each in pattern(was.path).params if at in params}
    found = {"path": {name: other for name, other in path.items() if name != other}}
    before, after = was.compose or {}, now.compose or {}
    if before.keys() <= after.keys():
        return found

    def blind(version: Version, route: RouteConfig, renames: Renames) -> dict[str, Any]:
        nameless = dict.fromkeys(route.compose or {}, "")
        every = {**renames, "steps": nameless, "responses": nameless}
        return {name: version.settings.of(step, every, ("needs",)) for name, step in (route.compose or {}).items()}

    ours, theirs = blind(old, was, found), blind(new, now, {})
    steps: dict[str, str] = {}
    likenesses: list[Callable[[dict[str, Any]], object]] = [
        lambda step: step,
        lambda step: [step.get(key) for key in ("upstream", "method", "path")],
    ]
    for likeness in likenesses:
        for name in [each for each in before if each not in after and each not in steps]:
            free = (each for each in after if each not in before and each not in steps.values())
            if other := next((each for each in free if likeness(theirs[each]) == likeness(ours[name])), None):
                steps[name] = other
    return found | {"steps": steps, "responses": steps}

"""What changed for the requests that took one route and now take another, or the same one."""

import math
from collections.abc import Container, Iterator
from typing import Any

from gateway.core.changes import Change, Edit, edits, listed
from gateway.core.types import duration_text
from gateway.core.worst_case import WorstCase
from gateway.http.messages import SAFE
from gateway.model.route import RouteConfig
from gateway.tools.diff.checks import checks
from gateway.tools.diff.credentials import flow_changes, flows
from gateway.tools.diff.documents import new_findings, proxied_changes
from gateway.tools.diff.headers import browser_changes
from gateway.tools.diff.judging import judged
from gateway.tools.diff.renames import renames_of
from gateway.tools.diff.shapes import shape_changes
from gateway.tools.diff.steps import Steps, shown_changes
from gateway.tools.diff.templates import shown_path
from gateway.tools.diff.timeouts import shortened
from gateway.tools.diff.version import Version

_HANDLERS = ("proxy", "compose", "respond")


class RoutePair:
    def __init__(self, old: Version, was: RouteConfig, new: Version, now: RouteConfig) -> None:
        self._old, self._was, self._new, self._now = old, was, new, now
        self._renames = renames_of(old, was, new, now)
        self._edits = list(edits(old.route(was, self._renames), new.route(now, {})))
        self._layers = [*new.plan.order.route, *new.plan.order.step]
        self._guards = {*old.plan.facts(was).guards, *new.plan.facts(now).guards}

    def lost_guards(self) -> list[str]:
        """The guards that the new route lacks, or has in a looser form."""
        guarding = (edit for edit in self._edits if edit.keys[0] in self._old.plan.facts(self._was).guards)
        return sorted(
            {
                edit.keys[0]
                for edit in guarding
                if any(each.kind == "security" for each in judged(edit, self._layers, (), self._guards))
            }
        )

    def may_refuse_more(self) -> bool:
        guarding = (edit for edit in self._edits if edit.keys[0] in self._guards)
        return any(each.kind == "breaking" for edit in guarding for each in judged(edit, self._layers))

    def lost_scope(self) -> list[str]:
        """What kept a caller to their own data on the old route, where the new one calls the same upstream."""
        before, after = flows(self._old, self._was), flows(self._new, self._now)
        called = set(self._new.plan.reached(self._new.plan.facts(self._now).upstreams))
        return sorted({flow.what for flow in before - after if flow.to in called and "claim" in flow.what})

    def changes(self, is_affected: bool) -> Iterator[Change]:
        """`is_affected` says whether something changed outside the route that it depends on."""
        old, was, new, now = self._old, self._was, self._new, self._now
        is_reordered = [*(was.compose or ())] != [*(now.compose or ())]
        if not (self._edits or is_affected or is_reordered):
            return
        typed = list(self._typed())
        yield from typed
        kinds = {each.kind for each in typed}
        steps = Steps(was, now, self._renames, new.types(now), checks(old, was, self._renames))
        for edit in self._edits:
            if edit.keys[0] == "compose" and len(edit.keys) > 1:
                found = [*steps.changes(edit, kinds), *(each for kind in self._layers for each in kind.changes(edit))]
                yield from [*found, *self._shortened(edit)] or judged(edit, ())
            else:
                otherwise = [*self._of_route(edit, kinds), *self._shortened(edit)]
                yield from judged(edit, self._layers, otherwise, self._guards)
                if edit.keys == ("proxy", "response_headers", "remove"):
                    yield from browser_changes(edit)
        yield from steps.guards_passed_by()
        yield from steps.order_and_names(new.config.server_timing)
        yield from flow_changes(flows(old, was), flows(new, now))
        yield from new_findings(old, was, new, now, self._renames)
        yield from _worse(old.plan.worst_case(was), new.plan.worst_case(now))

    def _shortened(self, edit: Edit) -> Iterator[Change]:
        """A step's or a proxy's timeout replaces its upstream's."""
        inherited = None
        if edit.keys[-1] == "timeout" and edit.keys[0] in ("proxy", "compose"):
            caller = self._now.proxy or (self._now.compose or {})[edit.keys[1]]
            sides = self._new.config.side_configs(caller.upstream) if caller.upstream else []
            inherited = max((side.timeout or math.inf for side in sides), default=None)
        return shortened(edit, inherited)

    def _typed(self) -> Iterator[Change]:
        if self._was.proxy and self._now.proxy:
            yield from proxied_changes(self._old, self._was, self._new, self._now)
        before, after = self._old.types(self._was), self._new.types(self._now)
        if not self._was.proxy and not self._now.proxy:
            yield from shape_changes(before.body, after.body)
        if before.fallback and after.fallback:
            yield from shape_changes(before.fallback, after.fallback, "its fallback")
        elif after.fallback and self._now.fallback and self._now.fallback.status < 300 and not self._now.proxy:
            found = shape_changes(before.body, after.fallback, "its new fallback")
            yield from (each for each in found if each.kind == "breaking")

    def _of_route(self, edit: Edit, typed: Container[str]) -> Iterator[Change]:
        match edit.keys:
            case (key,) if key in _HANDLERS and edit.new is not None:
                kind: Any = "breaking" if key == "respond" else "security"
                yield Change(kind, "handler_changed", f"now answers with {key}, so its responses may be anything")
            case ("status",) | ("respond" | "fallback", "status"):
                yield edit.change("breaking", "status_changed")
            case ("response", *_, "python") | ("response", "python"):
                yield edit.change("security", "python_changed", "it runs other Python, which cannot be judged")
            case ("response", *rest):
                yield from shown_changes(edit, typed, is_whole=not rest and None in (edit.old, edit.new))
            case ("respond" | "fallback", "body", *_):
                yield from shown_changes(edit, typed)
            case ("headers", _) | ("respond" | "fallback", "headers", _) | ("proxy", "response_headers", "set", _):
                yield from [*browser_changes(edit), *shown_changes(edit, ())]


def _time(seconds: float) -> str:
    return duration_text(round(seconds, 3)) if seconds < math.inf else "no limit"


def _worse(old: WorstCase, new: WorstCase) -> Iterator[Change]:
    if needed := set(new.requires) - set(old.requires):
        yield Change("resilience", "upstream_required", f"now fails while {' or '.join(sorted(needed))} is down")
    if new.seconds > old.seconds + 1e-6:
        detail = f"has a longer worst case: {_time(new.seconds)}, which was {_time(old.seconds)}"
        yield Change("resilience", "slower", detail)
    if new.calls > old.calls:
        yield Change("info", "more_calls", f"may make {new.calls} calls for one request, which was {old.calls}")


def opened(version: Version, route: RouteConfig, methods: set[str], is_new: bool) -> Iterator[Change]:
    """For requests that no route took, or that another one did."""
    facts, what = version.plan.facts(route), "is new" if is_new else f"now takes {listed(methods)} that it did not"
    if facts.requires_caller or (route.respond and route.respond.status >= 400):
        yield Change("info", "route_added", what)
    else:
        guards = f"its guards ({', '.join(facts.guards)}) do not require a known caller"
        yield Change("security", "unguarded_route", f"{what}, and {guards if facts.guards else 'anyone may call it'}")
    if route.proxy and methods - SAFE:
        yield Change("writes", "write_added", f"now passes {listed(methods - SAFE)} to {route.proxy.upstream}")
    for step in (route.compose or {}).values():
        if step.writes:
            yield Change("writes", "write_added", f"now calls {step.method} {shown_path(step.path)} on {step.upstream}")
    if is_new and route.uses_python:
        yield Change("security", "python_changed", "is new and runs Python, which cannot be judged")

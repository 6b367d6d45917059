"""All the changes between two versions of a configuration."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from gateway.core.changes import KINDS, WITHHELD, Change, edits, listed
from gateway.model.route import RouteConfig
from gateway.tools.diff.credentials import CLIENT, Flow, flow_changes, flows
from gateway.tools.diff.judging import judged
from gateway.tools.diff.routes import RoutePair, opened
from gateway.tools.diff.routing import USUAL_METHODS, Move, by_identity, identity, lead_to_same, moves
from gateway.tools.diff.secrets import without_keys
from gateway.tools.diff.settings import leaves
from gateway.tools.diff.timeouts import shortened
from gateway.tools.diff.top import top_changes
from gateway.tools.diff.trust import Trust
from gateway.tools.diff.version import Version, label
from gateway.tools.diff.written import VARIABLES

_SHOWS_OR_SENDS = ("proxy", "compose", "respond", "response", "headers", "fallback")


def compare(old: Version, new: Version) -> list[Change]:
    """The gravest first. No variable's value is in them."""

    def hidden(text: str) -> str:
        text = new.variables.hide(old.variables.hide(text))
        return without_keys(text)

    found = (
        each._replace(detail=hidden(each.detail), route=each.route and hidden(each.route))
        for each in dict.fromkeys(_Comparison(old, new).changes())
    )
    return sorted(found, key=lambda each: KINDS.index(each.kind))


def _about(route: RouteConfig, changes: Iterable[Change]) -> Iterator[Change]:
    return (each._replace(route=label(route), detail=f"{label(route)} {each.detail}") for each in changes)


class _Comparison:
    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = old, new
        self._before, self._after = by_identity(old), by_identity(new)
        self._upstreams = {name for name, settings in new.upstreams.items() if old.upstreams.get(name) != settings}
        self._reaches = {route.reach for route in new.config.routes}
        trees = old.code.trees, new.code.trees
        self._modules = {name for name in trees[0].keys() & trees[1].keys() if trees[0][name] != trees[1][name]}

    def changes(self) -> Iterator[Change]:
        old, new = self._old, self._new
        for edit in edits(old.top, new.top):
            for each in judged(edit, new.plan.order.edge, top_changes(edit)):
                yield each._replace(detail=f"The gateway {each.detail}")
        for name in old.upstreams | new.upstreams:
            for each in self._of_upstream(name):
                yield each._replace(upstream=name, detail=f"The upstream {name} {each.detail}")
        for key, now in self._after.items():
            if was := self._before.get(key):
                yield from _about(now, RoutePair(old, was, new, now).changes(self._is_affected(now)))
        moved = moves(old, new)
        for move in moved:
            yield from self._of_move(move)
        yield from self._gained(moved)
        yield from self._of_python()

    def _is_affected(self, route: RouteConfig) -> bool:
        if route.uses_python:
            return True
        plan = self._new.plan
        return not self._upstreams.isdisjoint(plan.reached(plan.facts(route).upstreams))

    def _of_upstream(self, name: str) -> Iterator[Change]:
        before, after, order = self._old.upstreams.get(name), self._new.upstreams.get(name), self._new.plan.order
        if before is None or after is None:
            yield Change("info", *(("upstream_added", "is new") if after else ("upstream_removed", "is gone")))
            if after is None or not isinstance(after["tls"], dict):
                return
            # It must not arrive unnoticed with its certificate check off.
            before = after | {"tls": after["tls"] | {"verify": True}}
        layers = [*dict.fromkeys([*order.split, *order.upstream, *order.endpoint])]
        for edit in edits(before, after):
            if edit.keys != (WITHHELD,):  # each route that this affects says so
                yield from judged(edit, layers, shortened(edit))

    def _of_move(self, move: Move) -> Iterator[Change]:
        was, now = move.old, move.new
        if was is None:
            return
        methods = move.methods - {"HEAD"} or move.methods
        which = "requests" if move.methods >= (was.allowed or USUAL_METHODS) else f"{listed(methods)} requests"
        is_gone = identity(was) not in self._after
        if now is None:
            is_kept = was.reach in self._reaches
            detail = f"no longer takes {listed(methods)}" if is_kept else f"is gone, so its {which} find no route"
            yield from _about(was, [Change("breaking", "method_removed" if is_kept else "route_removed", detail)])
            return
        pair = RoutePair(self._old, was, self._new, now)
        if is_gone and identity(now) not in self._before:  # one route, whose path or methods were edited
            yield from _about(now, pair.changes(True))
            return
        detail = f"now takes {which} that went to {label(was)}"
        if lost := pair.lost_guards():
            yield from _about(now, [Change("security", "guard_bypassed", f"{detail}, without its {listed(lost)}")])
        if lost := pair.lost_scope():
            yield from _about(now, [Change("security", "guard_bypassed", f"{detail}, and leaves out {listed(lost)}")])
        if is_gone:
            yield from _about(was, [Change("breaking", "route_removed", f"loses its {which} to {label(now)}")])
            found = flow_changes(flows(self._old, was), flows(self._new, now))
            yield from _about(was, (each for each in found if each.kind == "security"))
        else:
            is_catch_all = was.path.endswith("/**") and not now.respond and not now.path.endswith("/**")
            is_harmless = is_catch_all and not pair.may_refuse_more()
            yield from _about(now, [Change("info" if is_harmless else "breaking", "rerouted", detail)])

    def _gained(self, moved: list[Move]) -> Iterator[Change]:
        """For each new or widened route, the requests that it did not take before."""
        gained: dict[int, tuple[RouteConfig, set[str]]] = {}
        edited = set()
        for was, now, methods in moved:
            if now is None or identity(now) in self._before:
                continue
            if was is not None and identity(was) not in self._after:
                edited.add(id(now))
            else:
                gained.setdefault(id(now), (now, set()))[1].update(methods)
        for key, (route, methods) in gained.items():
            yield from _about(route, opened(self._new, route, methods, key not in edited))
            if key not in edited:
                sent = {flow for flow in flows(self._new, route) if flow.to != CLIENT}
                yield from _about(route, flow_changes(sent & self._old_flows, sent))
                yield from _about(route, [*self._side_doors(route), *self._new_variables(route)])
                yield from _about(route, self._old_trust.changes(self._new, route))

    def _side_doors(self, route: RouteConfig) -> Iterator[Change]:
        """A new proxy may lead, by another path, to what an old one keeps behind stricter guards."""
        for was in self._old_proxies.get((route.proxy.upstream, not route.proxy.new_path), ()) if route.proxy else ():
            if lead_to_same(was, route):
                lost = {"auth", "require"}.intersection(RoutePair(self._old, was, self._new, route).lost_guards())
                if lost:
                    detail = f"may reach what {label(was)} leads to, without its {listed(lost)}"
                    yield Change("security", "guard_bypassed", detail)

    def _new_variables(self, route: RouteConfig) -> Iterator[Change]:
        """A variable may be a secret, which a new route could show or send anywhere."""
        uses = self._new.route(route, {})[VARIABLES] or ()
        if names := {f"${{{name}}}" for top, _, name in uses if top in _SHOWS_OR_SENDS}:
            yield Change("security", "variable_changed", f"is new, and may show or send {listed(names)}")

    @cached_property
    def _old_proxies(self) -> dict[tuple[str, bool], list[RouteConfig]]:
        """By upstream: under False all of them, and under True those that rewrite the path."""
        found: dict[tuple[str, bool], list[RouteConfig]] = {}
        for route in self._before.values():
            if route.proxy:
                for rewrites in {False, bool(route.proxy.new_path)}:
                    found.setdefault((route.proxy.upstream, rewrites), []).append(route)
        return found

    @cached_property
    def _old_flows(self) -> set[Flow]:
        return {flow for route in self._before.values() for flow in flows(self._old, route)}

    @cached_property
    def _old_trust(self) -> Trust:
        return Trust(self._old, self._before.values())

    def _of_python(self) -> Iterator[Change]:
        if not self._modules:
            return
        new, unclaimed = self._new, set(self._modules)
        for route in self._after.values():
            functions = (each.value for each in leaves(new.route(route, {})) if callable(each.value))
            if changed := self._modules & {name for each in functions for name in new.code.behind(each.__module__)}:
                unclaimed -= changed
                detail = f"runs Python that changed, in {listed(changed)}; review it, since it cannot be judged"
                yield from _about(route, [Change("security", "python_changed", detail)])
        if unclaimed:
            detail = f"The gateway runs Python that changed, in {listed(unclaimed)}; review it"
            yield Change("security", "python_changed", f"{detail}, since it cannot be judged")

"""The note for a write that a later write's failure would leave behind."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from gateway.core.worst_case import Finding
from gateway.http.messages import SAFE
from gateway.model.route import RouteConfig


def writes_without_undo(route: RouteConfig) -> Iterator[Finding]:
    """A POST is taken for a read on a route that takes GET."""
    if route.compose is None or SAFE & (route.allowed or SAFE):
        return
    steps = route.compose
    writes = [name for name, step in steps.items() if step.writes]
    earlier: dict[str, set[str]] = {}
    for name in TopologicalSorter({name: step.inputs for name, step in steps.items()}).static_order():
        earlier[name] = set(steps[name].inputs).union(*(earlier[each] for each in steps[name].inputs))
    for name in writes:
        later = [other for other in writes if other != name and other not in earlier[name]]
        if steps[name].each and not steps[name].batch:
            later.append("another of its items")
        if later and not (steps[name].undo or steps[name].may_stay):
            message = f"this write is listed in doubt if {' or '.join(later)} then fails"
            remedy = "give it an `undo`, make it the last write with `needs`, or write `undo: false` if it may stay"
            yield Finding("no_undo", ("compose", name), message, remedy, name, is_note=True)

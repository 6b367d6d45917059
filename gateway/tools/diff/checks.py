"""Steps that the response does not show. Such a step may be there only to refuse a caller."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit
from gateway.model.route import RouteConfig
from gateway.tools.diff.settings import leaves
from gateway.tools.diff.templates import Renames
from gateway.tools.diff.version import Version


def checks(version: Version, route: RouteConfig, renames: Renames) -> set[str]:
    """By their new names, the required reads whose values the client does not get."""
    shown = list(leaves(version.route(route, {}).get("response")))
    reads = {read[:2] for leaf in shown for read in leaf.reads or ()}
    may_show_all = route.merges or reads & {(), ("steps",)} or any(callable(leaf.value) for leaf in shown)
    return {
        renames.get("steps", {}).get(name, name)
        for name, step in (route.compose or {}).items()
        if not (step.optional or step.writes) and (step.into is False or not (may_show_all or ("steps", name) in reads))
    }


def check_changes(edit: Edit) -> Iterator[Change]:
    """For an edit to one of those steps."""
    match edit.keys[2:]:
        case ("fallback" | "when",) if edit.old is None:
            yield edit.change("security", "guard_loosened", "a step that may be a check no longer has to succeed")
        case ("cache",) | ("cache", "ttl") | ("stale",) if edit.new and (not edit.old or edit.new > edit.old):
            yield edit.change("security", "guard_loosened", "a step that may be a check can pass on an old answer")

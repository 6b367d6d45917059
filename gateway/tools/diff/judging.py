"""Asks the layers what an edit means. One that nobody knows is still reported."""

from collections.abc import Container, Iterable, Iterator

from gateway.core.changes import Change, Edit, listed
from gateway.model.plan import Kinds
from gateway.tools.diff.written import VARIABLES


def judged(edit: Edit, layers: Kinds, otherwise: Iterable[Change] = (), guards: Container[str] = ()) -> list[Change]:
    if edit.keys == (VARIABLES,):
        return list(_of_variables(edit))
    if found := [change for layer in layers for change in layer.changes(edit)]:
        return found
    if edit.keys[0] in guards:
        return [edit.change("security", "guard_changed", "other requests may get in")]
    return list(otherwise) or [edit.change("info", "setting_changed")]


def _of_variables(edit: Edit) -> Iterator[Change]:
    """Equal values here say nothing of those in production. A section that comes or goes is reported by itself."""
    old, new = ({key for key, value in each.items() if value is not None} for each in (edit.before, edit.after))
    for verb, uses in (("now", edit.added), ("no longer", edit.removed)):
        if names := {f"{key} from ${{{name}}}" for top, key, name in uses if top not in old ^ new}:
            detail = f"{verb} takes {listed(names)}, whose value in production is not known here"
            yield Change("security", "variable_changed", detail)

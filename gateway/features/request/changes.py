"""What an edit to `request` means, for `gateway diff`."""

from collections.abc import Iterator, Mapping
from typing import Any

from gateway.core.changes import Change, Edit
from gateway.openapi.comparing import differences
from gateway.openapi.directions import directed


def request_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] != "request":
        return
    if edit.keys[1:2] == ("files",):
        yield from _file_changes(edit)
    elif edit.new is None:
        yield edit.change("security", "guard_removed", "requests that do not fit get in")
    elif edit.old is None:
        yield edit.change("breaking", "request_narrowed", "requests that do not fit are refused")
    else:
        for each in differences(directed(edit.old.value, "request"), directed(edit.new.value, "request")):
            what = f"{edit.keys[1]}{each.place} {each.text}"
            if each.is_wider:
                yield Change("security", "guard_loosened", f"accepts requests that it refused: {what}")
            if each.is_narrower:
                yield Change("breaking", "request_narrowed", f"refuses requests that it accepted: {what}")


def _file_changes(edit: Edit) -> Iterator[Change]:
    old, new = edit.old, edit.new
    match edit.keys[3:]:
        case ("required",):
            yield from edit.guard(old, new, "requests")
        case ("max_size",) if None in (old, new):
            yield edit.change("security", "guard_changed", "larger files may get in, depending on `limits.file`")
        case ("max_size" | "max_count",):
            yield from edit.guard(new > old, new < old, "files")
        case ("types",):
            yield from edit.guard(not _covers(old, new), not _covers(new, old), "files")
        case _ if old is None:  # a file that is not listed is refused, but only where a form is checked at all
            was_checked = _checks_form(edit.before)
            yield from edit.guard(was_checked, new["required"] or not was_checked, "requests")
        case _:
            is_checked = _checks_form(edit.after)
            yield from edit.guard(old["required"] or not is_checked, is_checked, "requests")


def _checks_form(route: Mapping[str, Any]) -> bool:
    return bool(route["request"].get("form") or route["request"].get("files"))


def _covers(types: frozenset[str] | None, others: frozenset[str] | None) -> bool:
    """None stands for every type."""
    if types is None or others is None:
        return types is None
    return all(each in types or each.partition("/")[0] + "/*" in types for each in others)

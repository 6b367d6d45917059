"""What an edit to `request` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit
from gateway.openapi.comparing import differences


def request_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] != "request":
        return
    if edit.new is None:
        yield edit.change("security", "guard_removed", "requests that do not fit get in")
    elif edit.old is None:
        yield edit.change("breaking", "request_narrowed", "requests that do not fit are refused")
    else:
        for each in differences(edit.old.value, edit.new.value):
            what = f"{edit.keys[1]}{each.place} {each.text}"
            if each.is_wider:
                yield Change("security", "guard_loosened", f"accepts requests that it refused: {what}")
            if each.is_narrower:
                yield Change("breaking", "request_narrowed", f"refuses requests that it accepted: {what}")

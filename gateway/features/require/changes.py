"""What an edit to `require` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def require_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] != "require":
        return
    rules = edit.old or [], edit.new or []
    old, new = ({rule["that"]: rule for rule in reversed(each)} for each in rules)
    for that in reversed(old | new):
        if that not in new:
            yield Change("security", "guard_removed", f"no longer requires {that.text}, so others may call it")
        elif that not in old:
            yield Change("breaking", "guard_added", f"now refuses requests unless {that.text}")
        elif old[that]["status"] != new[that]["status"]:
            detail = f"now refuses with {new[that]['status']}, and not {old[that]['status']}, unless {that.text}"
            yield Change("breaking", "status_changed", detail)
        elif old[that]["detail"] != new[that]["detail"]:
            detail = f"now gives another reason when it refuses, unless {that.text}"
            is_fixed = not new[that]["detail"].reads
            yield Change("info", "setting_changed", detail) if is_fixed else Change("security", "shows_more", detail)
    was, now = ([that for that in each if that in old and that in new] for each in (old, new))
    if was != now:
        yield Change("info", "setting_changed", "checks `require` in another order, so another rule may refuse first")


def step_require_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("compose", name, "require"):
            changes = require_changes(edit._replace(keys=("require",)))
        case ("compose", name) if edit.new is None or edit.old is None:
            old, new = ((step or {}).get("require") for step in (edit.old, edit.new))
            changes = require_changes(edit._replace(keys=("require",), old=old, new=new))
        case ("compose", name, "when" | "tolerate" | "cache" | "secondary" | "pick" | "query" | "body" | "headers", *_):
            if edit.before["compose"][name].get("require"):
                yield edit.change("security", "guard_changed", "its `require` may let other requests in")
            return
        case _:
            return
    yield from (each._replace(detail=f"in its step {name}, {each.detail}") for each in changes)

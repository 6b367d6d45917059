"""What an edit to `cors` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit, listed


def cors_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("cors",) if edit.new is not None:
            origins = listed(edit.new.get("origins") or ["no origin"])
            yield Change("security", "guard_loosened", f"now lets pages on {origins} read its responses")
        case ("cors",):
            yield Change("breaking", "guard_tightened", "no longer lets pages on other origins call it")
        case ("cors", "credentials"):
            yield from edit.guard(edit.new, edit.old, "pages with cookies")
        case ("cors", "origins" | "methods" | "headers" | "expose" as key):
            was_any, is_any = ("*" in (each or ()) for each in (edit.old, edit.new))
            who = "pages" if key == "origins" else "pages' requests"
            yield from edit.guard(not was_any and edit.added, not is_any and edit.removed, who)

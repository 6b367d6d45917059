"""What an edit to a fallback means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def fallback_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("fallback",) | ("compose", _, "fallback" | "secondary") if edit.new is None:
            yield edit.change("resilience", "fallback_removed", "clients feel more of an outage")
        case ("fallback",) if edit.new.get("methods"):
            yield edit.change("writes", "write_repeated", "a write that may have been made is covered too")
        case ("fallback", "methods") if edit.added:
            yield edit.change("writes", "write_repeated", "a write that may have been made is covered too")
        case ("fallback", "methods" | "upstream"):
            yield edit.change("resilience", "fallback_changed")
        case ("compose", _, "tolerate") if edit.added & {401, 403}:
            yield Change("security", "guard_loosened", f"now goes on when its step {edit.keys[1]} refuses the caller")
        case ("compose", _, "fail_when") if edit.old is not None:
            yield edit.change("security", "guard_changed", "an answer that ended the request may now pass")

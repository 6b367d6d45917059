"""What an edit to `idempotency` or an undo means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def write_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("idempotency",) if edit.new is None:
            yield edit.change("writes", "idempotency_removed", "a client's retry writes twice")
        case ("idempotency", *_):
            yield edit.change("writes", "idempotency_changed")
            if edit.new["required"] if len(edit.keys) == 1 else edit.keys[1] == "required" and edit.new:
                yield Change("breaking", "guard_tightened", "now refuses a write that has no Idempotency-Key")
            if edit.keys[-1] == "ignore_headers" and edit.added:
                yield edit.change("security", "now_cacheable", "callers who differ in these get each other's responses")
        case ("compose", _, "undo") if isinstance(edit.old, dict):
            yield edit.change("writes", "undo_removed", "the write stays when the request fails")
        case ("compose", _, "undo", *_):
            yield edit.change("writes", "undo_changed", "a failed request is taken back in another way")


def resend_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys == ("deduplicates",):
        yield edit.change("writes", "write_repeated" if edit.new else "write_changed")

"""What an edit to `proxy` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit, listed


def proxy_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("proxy", "upstream" | "rewrite" | "preserve_host"):
            yield edit.change("security", "source_changed", "its clients may reach what they could not")
        case ("proxy", "request_headers", "remove") if edit.removed:
            yield Change("security", "guard_loosened", f"now passes on a client's own {listed(edit.removed)}")
        case ("proxy", "request_headers", "set", _) if edit.new is None:
            yield edit.change("security", "guard_loosened", "a client may send its own")
        case ("proxy", "request_headers", "set", _):
            yield edit.change("security", "credential_changed", "the upstream may take the caller for another")
        case ("proxy", "response_headers", "remove") if edit.removed:
            yield Change("security", "shows_more", f"now shows the upstream's {listed(edit.removed)}")
        case ("proxy", "response_headers", "remove"):
            yield Change("breaking", "field_removed", f"no longer gives the upstream's {listed(edit.added)}")
        case ("proxy", "response_headers", "set", _) if edit.new is None:
            yield edit.change("security", "shows_more", "clients get the upstream's own")
        case ("proxy", "rewrite_urls"):
            yield edit.change("breaking", "value_changed", "links and cookies point elsewhere")

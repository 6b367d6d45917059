"""What an edit to retries means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit, listed
from gateway.http.messages import SAFE


def retry_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("retry" | "hedge" | "budget",) if edit.new is None:
            yield edit.change("resilience", "protection_removed")
        case ("retry",) | ("retry", "methods"):
            if writes := (edit.new.get("methods", SAFE) if len(edit.keys) == 1 else edit.added) - SAFE:
                yield Change("writes", "write_repeated", f"may now get {listed(writes)} twice, from a retry")
        case ("budget", "ratio" | "minimum") if edit.new > edit.old:
            yield edit.change("resilience", "protection_loosened", "it may get more retries in an outage")

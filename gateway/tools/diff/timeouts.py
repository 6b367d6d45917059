"""A wait that is cut short may refuse healthy calls. One that grows shows in the worst case."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def shortened(edit: Edit, inherited: float | None = None) -> Iterator[Change]:
    """`inherited` is the limit that holds where this one is not set. With neither, there is no limit."""
    match edit.keys:
        case (
            ("deadline" | "timeout" | "connect_timeout" | "idle_timeout",)
            | ("proxy" | "health", "timeout")
            | ("compose", _, "timeout" | "wait")
        ):
            old, new = (inherited if each is None else each for each in (edit.old, edit.new))
            if new is not None and (old is None or new < old):
                yield edit.change("resilience", "timeout_shortened", "slow calls that succeeded may fail")

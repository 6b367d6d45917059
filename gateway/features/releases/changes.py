"""What an edit to a split or a mirror means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit, listed
from gateway.http.messages import SAFE


def release_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("mirror",) | ("mirror", "upstream") if edit.new is not None:
            mirror = edit.after["mirror"]
            yield Change("security", "address_changed", f"now has its calls copied to {mirror['upstream']}")
            if writes := mirror.get("methods", SAFE) - SAFE:
                yield Change("writes", "write_repeated", f"now has {listed(writes)} copied to {mirror['upstream']}")
        case ("mirror", "methods") if edit.added:
            detail = f"now has {listed(edit.added)} copied to {edit.after['mirror']['upstream']}"
            yield Change("security", "address_changed", detail)
            if edit.added - SAFE:
                yield Change("writes", "write_repeated", detail)
        case ("split", *side) if edit.new and not edit.old:
            yield Change("security", "address_changed", f"now shares its calls with {listed(side or edit.new)}")

"""Fixed response headers by which a browser protects its user."""

import re
from collections.abc import Iterator

from gateway.core.changes import Change, Edit, listed

_PROTECTS = re.compile(
    r"(content-security|referrer|permissions|cross-origin-\w+)-policy|strict-transport-security"
    r"|x-(frame|content-type)-options|content-disposition"
)
_GRANTS = re.compile(r"access-control-.*|set-cookie|location|refresh")


def browser_changes(edit: Edit) -> Iterator[Change]:
    """For an edit to one header of a response, or to those that a proxy removes."""
    name = edit.keys[-1]
    if edit.keys == ("proxy", "response_headers", "remove"):
        if lost := [each for each in edit.added if _PROTECTS.fullmatch(each)]:
            yield Change("security", "guard_removed", f"no longer gives browsers the upstream's {listed(lost)}")
    elif _PROTECTS.fullmatch(name) and edit.old is not None:
        yield edit.change("security", "guard_changed", "browsers may protect their users less")
    elif _GRANTS.fullmatch(name) and edit.new is not None:
        yield edit.change("security", "guard_changed", "browsers may trust or visit another site")

"""What an edit to `rate_limit` means, for `gateway diff`."""

from collections.abc import Iterator
from typing import Any

from gateway.core.changes import Change, Edit, listed, shown


def rate_limit_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] != "rate_limit":
        return
    old, new = edit.old or [], edit.new or []
    if not new:
        yield Change("security", "guard_removed", "no longer has a rate limit")
        return
    if not all(any(_implies(each, limit) for each in new) for limit in old):
        yield Change("security", "guard_loosened", f"may let in more requests: {_text(new)}, which was {_text(old)}")
    if not all(any(_implies(each, limit) for each in old) for limit in new):
        detail = f"may answer 429 sooner: its limit is {_text(new)}, which was {_text(old)}"
        yield Change("breaking", "guard_tightened" if old else "guard_added", detail)


def _implies(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether requests that fit one limit always fit the other."""
    if (one["key"], one.get("name")) != (other["key"], other.get("name")):
        return False
    if not all(isinstance(each[key], int) for each in (one, other) for key in ("limit", "burst")):
        return one == other
    return bool(one["limit"] / one["per"] <= other["limit"] / other["per"] and one["burst"] <= other["burst"])


def _text(limits: list[dict[str, Any]]) -> str:
    def text(limit: dict[str, Any]) -> str:
        burst = f" with bursts of {shown(limit['burst'])}" * (limit["burst"] != limit["limit"])
        name = f" named {limit.get('name')}" * ("name" in limit)
        return f"{shown(limit['limit'])} in {limit['per']}{burst} ({limit['key']}){name}"

    return listed(map(text, limits)) if limits else "none"

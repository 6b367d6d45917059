"""What an edit to `policies` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def policy_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys == ("policies",):
        old, new = (", ".join(each["python"].text for each in side or ()) or "none" for side in (edit.old, edit.new))
        what = f"other settings for its policies {new}" if old == new else f"the policies {new}, which were {old}"
        yield Change("security", "python_changed", f"now has {what}; review them, since they cannot be judged")

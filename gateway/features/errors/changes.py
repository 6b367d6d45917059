"""What an edit to `errors` means, for `gateway diff`."""

from collections.abc import Iterator
from typing import Any

from gateway.core.changes import Change, Edit, Opaque
from gateway.features.errors.config import reads_error


def errors_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] != "errors":
        return
    yield edit.change("breaking", "errors_changed", "clients may get errors of another shape or status")
    old, new = edit.old or [], edit.new or []
    if set(_shown(new)) - set(_shown(old)):
        yield edit.change("security", "shows_more", "an error may show more of an upstream's answer or of the caller")
    elif set(_hiding(old)) - set(_hiding(new)):
        yield edit.change("security", "shows_more", "an upstream's error that was replaced may reach clients")


def _shown(rules: list[dict[str, Any]]) -> Iterator[object]:
    """Each template that reads what the client does not know, with the conditions that lead to it."""
    for at, rule in enumerate(rules):
        for each in _templates([rule.get("body"), rule.get("headers")]):
            reads = each.reads or ()
            is_of_caller = any(read[:1] in (("claims",), ("headers",), ("cookies",)) for read in reads)
            if is_of_caller or reads_error(reads, "body") or reads_error(reads, "headers"):
                yield each, tuple(earlier.get("when") for earlier in rules[: at + 1])


def _hiding(rules: list[dict[str, Any]]) -> Iterator[object]:
    """For each rule that replaces the body, its condition and those of the earlier rules that keep it."""
    for at, rule in enumerate(rules):
        if "body" in rule:
            yield rule.get("when"), frozenset(each.get("when") for each in rules[:at] if "body" not in each)


def _templates(value: Any) -> Iterator[Opaque]:
    if isinstance(value, Opaque):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _templates(each)

"""What an edit means for a composition's calls and for what it shows."""

from collections.abc import Container, Iterator, Mapping
from itertools import combinations
from typing import Any

from gateway.core.changes import Change, Edit
from gateway.model.route import RouteConfig
from gateway.model.step import SENT_KEYS, StepConfig
from gateway.tools.diff.checks import check_changes
from gateway.tools.diff.credentials import IDENTIFYING
from gateway.tools.diff.settings import leaves
from gateway.tools.diff.templates import Renames, shown_path
from gateway.tools.types.routes import RouteTypes

_DECIDES_VALUE = (*SENT_KEYS, "upstream", "method", "python", "when", "each", "batch", "pick", "pages", "join")
_DECIDES_WRITE = (*_DECIDES_VALUE, "needs", "safe", "secondary", "max_items", "tolerate", "fail_when", "fallback")


class Steps:
    """The steps of both versions of a route, by their new names."""

    def __init__(
        self, was: RouteConfig, now: RouteConfig, renames: Renames, types: RouteTypes, checks: set[str]
    ) -> None:
        self._checks = checks
        self._names = renames.get("steps", {})
        self._old = {self._names.get(name, name): step for name, step in (was.compose or {}).items()}
        self._new, self._now, self._types = now.compose or {}, now, types
        self._writes = {name for steps in (self._old, self._new) for name in steps if steps[name].writes}
        self._feeds = [name for name in self._writes if name in self._new]
        for name in self._feeds:
            reads = (read for each in self._new[name].reads.values() for read in each)
            self._feeds += {read[1] for read in reads if read[:1] == ("steps",) and len(read) > 1} - {*self._feeds}

    def changes(self, edit: Edit, typed: Container[str]) -> Iterator[Change]:
        """`typed` has the kinds of change that the response's types have shown already."""
        name, key = edit.keys[1], edit.keys[2:3]
        if not key:
            yield from self._added_or_removed(name, typed)
            return
        if name in self._checks:
            yield from check_changes(edit)
        if name in self._writes and key[0] in _DECIDES_WRITE and key[0] != "pick":
            yield edit.change("writes", "write_changed")
        elif name in self._feeds and key[0] in (*_DECIDES_VALUE, "fallback"):
            yield edit.change("writes", "write_changed", "a write may get other values")
        if key[0] == "pick":
            yield from shown_changes(edit, typed, is_whole=len(edit.keys) == 3)
        elif key[0] == "fallback" and (len(edit.keys) > 3 or None not in (edit.old, edit.new)):
            yield from shown_changes(edit, typed)
        elif key[0] == "max_items" or edit.keys[2:] == ("pages", "max"):
            if edit.new < edit.old:
                yield edit.change("breaking", "limit_lowered", "long lists are cut shorter")
        elif key[0] == "pages":
            yield edit.change("breaking", "value_changed", "clients may get other items")
        elif key[0] in ("into", "join"):
            if edit.new is not False and "security" not in typed:
                yield edit.change("security" if edit.old is False else "breaking", "value_changed")
            elif edit.old is not False and "breaking" not in typed:
                yield edit.change("breaking", "value_changed")
        elif key[0] == "python":
            yield edit.change("security", "python_changed", "it runs other Python, which cannot be judged")
        elif key[0] == "when":
            yield edit.change("breaking" if edit.old is None else "security", "condition_changed")
        elif key[0] in ("upstream", "path", "each", "batch") and edit.keys[-1] != "size":
            yield edit.change("security", "source_changed", "it may show or send other data")
        elif key[0] in ("tolerate", "fail_when", "format", "method") and name not in self._writes:
            yield edit.change("breaking", "status_changed", "clients may get another status")
        elif key[0] in ("query", "body", "form", "multipart", "content", "headers") and _may_widen(edit):
            yield edit.change("security", "source_changed", "it may show or send other data")

    def _added_or_removed(self, name: str, typed: Container[str]) -> Iterator[Change]:
        is_added = name in self._new
        step = self._new[name] if is_added else self._old[name]
        call = "Python" if step.python else f"{step.method} {shown_path(step.path)} on {step.upstream}"
        detail = f"{'now' if is_added else 'no longer'} calls {call}, in its step {name}"
        if step.writes:
            yield Change("writes", "write_added" if is_added else "write_removed", detail)
        is_merged = self._now.merges and step.into is not False
        if is_added and (step.python or (is_merged and "security" not in typed)):
            yield Change("security", "python_changed" if step.python else "shows_more", detail)
        elif not is_added and is_merged and "breaking" not in typed:
            yield Change("breaking", "field_removed", detail)
        elif not is_added and name in self._checks:
            yield Change("security", "guard_removed", f"{detail}, whose refusal ended the request")
        elif not step.writes:
            yield Change("info", "step_added" if is_added else "step_removed", detail)

    def guards_passed_by(self) -> Iterator[Change]:
        """A step may stop waiting for a `require` through any edit to itself, or to a step between the two."""
        for name in filter(self._old.__contains__, self._new):
            lost = _awaited(self._old, name, self._names) - _awaited(self._new, name, {})
            for guard in sorted(lost & self._new.keys()):
                if self._old[guard].require and self._new[guard].require:
                    detail = f"now runs its step {name} without waiting for the `require` of {guard}"
                    yield Change("security", "guard_loosened", detail)

    def order_and_names(self, is_timed: bool) -> Iterator[Change]:
        for old, new in self._names.items():
            step = self._new[new]
            if is_timed or step.optional or step.stale or step.secondary or step.pages or step.each:
                yield Change("info", "step_renamed", f"now calls its step {old} {new} in its response's headers")
        merged = [name for name, step in self._new.items() if name in self._old and step.into is not False]
        order = [*self._old]
        for first, second in combinations(merged if self._now.merges else (), 2):
            if order.index(first) > order.index(second) and self._may_collide(first, second):
                detail = f"now merges {second} after {first}, so a field that both give comes from {second}"
                yield Change("breaking", "merge_order", detail)

    def _may_collide(self, *names: str) -> bool:
        ours, theirs = (_keys(self._new[name]) for name in names)
        if ours is not None and theirs is not None:
            return bool(ours & theirs)
        is_typed = all(_keys(self._new[name]) is not None or self._types.operations.get(name) for name in names)
        return not is_typed or any(each.code == "overwritten_field" for each in self._types.findings)


def _awaited(steps: Mapping[str, StepConfig], name: str, new_names: Mapping[str, str]) -> set[str]:
    """The steps that end before this one starts."""
    found = [name]
    for each in found:
        found += {new_names.get(other, other) for other in steps[each].inputs} - {*found}
    return set(found[1:])


def _keys(step: StepConfig) -> set[str] | None:
    """The fields that it merges into the response, if its settings say."""
    if isinstance(step.into, str):
        return {step.into}
    is_plain = step.pick and not step.join and isinstance(step.fallback, dict | None)
    return {*(step.pick or ()), *(step.fallback or ())} if is_plain else None


def _computed(value: Any) -> bool:
    return any(each.reads is not None or callable(each.value) for each in leaves(value))


def _may_widen(edit: Edit) -> bool:
    """Whether a filter is gone, or a value comes from somewhere else. Where credentials go is followed on its own."""
    if edit.keys[2] == "headers":
        reads = (read for leaf in leaves([edit.old, edit.new]) for read in leaf.reads or ())
        return any(read[:1] not in (("headers",), ("cookies",), ("claims",)) for read in reads) or (
            edit.old is not None
            and edit.new is not None
            and bool(_computed([edit.old, edit.new]) or IDENTIFYING.search(edit.keys[-1]))
        )
    return edit.old is not None or _computed(edit.new)


def shown_changes(edit: Edit, typed: Container[str], is_whole: bool = False) -> Iterator[Change]:
    """For a template that gives a part of the response. Types see names and kinds, and not where a value is from."""
    is_gain, is_loss = (edit.new is None, edit.old is None) if is_whole else (edit.old is None, edit.new is None)
    if is_gain:
        if "security" not in typed and (is_whole or _computed(edit.new)):
            yield edit.change("security", "shows_more", "it may show more")
    elif is_loss:
        if "breaking" not in typed:
            yield edit.change("breaking", "field_removed", "clients may miss a value")
    elif _computed(edit.new):
        yield edit.change("security", "value_changed", "it may show other data")
    elif _computed(edit.old):
        yield edit.change("breaking", "value_changed", "clients get a fixed value")

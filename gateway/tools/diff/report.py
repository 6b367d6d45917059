"""The changes as text, JSON or Markdown, and which of them were accepted."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gateway.core.changes import Change


def _names(change: Change) -> set[str]:
    places = (change.route, change.upstream)
    return {change.code, *(f"{change.code}:{place}" for place in places if place)}


def _one_line(text: str) -> str:
    """A user's text cannot start a line of its own, or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _code(text: str) -> str:
    """In a code span, nothing is markup, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {_one_line(text)} {fence}"


class Report:
    def __init__(self, changes: Sequence[Change], accept: Sequence[str]) -> None:
        self._changes, self._accept = changes, set(accept)
        known = {name for each in changes for name in _names(each)}
        self.unused = [f"--accept {_one_line(name)} matches no change." for name in accept if name not in known]
        self.failing = [each for each in changes if each.kind != "info" and not self._is_accepted(each)]

    def _is_accepted(self, change: Change) -> bool:
        return not self._accept.isdisjoint(_names(change))

    @property
    def summary(self) -> str:
        if not self._changes:
            return "Nothing changes for clients or upstreams."
        counts = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in self.failing).items())
        total = f"{len(self._changes)} change{'s' * (len(self._changes) != 1)}"
        return f"{total}. To review: {counts}." if counts else f"{total}, and none to review."

    def text(self) -> str:
        lines = [
            f"{each.kind:<10}  {_one_line(each.detail)} [{each.code}]{' (accepted)' * self._is_accepted(each)}"
            for each in self._changes
        ]
        return "\n".join([*lines, self.summary])

    def json(self) -> list[dict[str, Any]]:
        return [{key: getattr(each, key) for key in ("kind", "route", "code", "detail")} for each in self._changes]

    def markdown(self) -> str:
        lines = ["### gateway diff", "", self.summary]
        for kind in dict.fromkeys(each.kind for each in self._changes):
            lines += ["", f"**{kind}**", ""]
            lines += [
                f"- {_code(each.detail)} ({each.code}{', accepted' * self._is_accepted(each)})"
                for each in self._changes
                if each.kind == kind
            ]
        return "\n".join([*lines, *(line for each in self.unused for line in ("", _code(each)))])

"""An expression as a tree. Its code, what it needs decoded, what it reads and its type are all derived from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Kind: TypeAlias = Literal[
    "current",  # @
    "root",  # $
    "variable",  # value: its name
    "literal",  # value: itself
    "field",  # value: its name. This and the next four apply to the current value.
    "index",  # value: the position
    "slice",  # value: start, stop and step
    "flatten",
    "values",  # an object's values, as in `*`
    "chain",  # the second child, applied to the result of the first
    "projection",  # children: a list, what each item gives and, in a filter, the condition
    "list",
    "object",  # value: the name of each child
    "not",
    "or",
    "and",
    "choice",  # a ? b : c
    "compare",  # value: the operator
    "call",  # value: the Function. Arithmetic is a call too.
    "key",  # &child, which a function applies to each item of its list
    "let",  # value: the name of each child but the last, which may use them
]


@dataclass(frozen=True, slots=True)
class Node:
    kind: Kind
    children: tuple["Node", ...] = ()
    value: Any = field(default=None, hash=False)
    depth: int = field(default=1, init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((child.depth for child in self.children), default=0))

    def walk(self) -> Iterator["Node"]:
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return iter(nodes)

    @property
    def path(self) -> tuple[str, ...] | None:
        """The names, if it is a plain dotted path."""
        if self.kind == "field":
            return (self.value,)
        if self.kind != "chain":
            return None
        first, second = (child.path for child in self.children)
        return first + second if first and second else None

    @property
    def is_null_test(self) -> bool:
        return self.kind == "compare" and self.value in ("==", "!=") and NULL_LITERAL in self.children


CURRENT = Node("current")
NULL_LITERAL = Node("literal")

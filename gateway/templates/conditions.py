"""A guard's condition, in which what cannot be compared is neither true nor false, and so refuses."""

from collections.abc import Iterator
from functools import cached_property

from gateway.templates.comparing import is_true
from gateway.templates.compiler import compile_tree
from gateway.templates.expression import Expression, Scope
from gateway.templates.scope import reads_name
from gateway.templates.tree import Node
from gateway.values.names import Names, NeededNames
from gateway.values.needs import DECODED


class Condition:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self._evaluate = compile_tree(
            expression.tree, lambda error: error, is_guard=True, reads_all=() in expression.reads
        )

    def holds(self, scope: Scope) -> bool:
        try:
            return is_true(self._evaluate(scope))
        except (ValueError, ArithmeticError):
            return False

    def reads(self, part: str) -> bool:
        return reads_name(self.expression.reads, part)

    def names_in(self, part: str) -> Names:
        """What it reads of `body`, `query` or `headers`."""
        words = frozenset(_words(self.expression.tree)) - {read[0] for read in self.expression.reads if read}
        return NeededNames(self.expression.needs(DECODED).field(part), words)

    @cached_property
    def body_names(self) -> Names:
        return self.names_in("body")


def _words(tree: Node) -> Iterator[str]:
    """Its fields, and the text that it may compare with `keys()` or give to `lookup()`."""
    for node in tree.walk():
        if node.kind in ("field", "literal"):
            values = node.value if isinstance(node.value, list | dict) else [node.value]
            yield from (value for value in values if isinstance(value, str))

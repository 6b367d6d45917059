"""A guard's condition, in which what cannot be compared is neither true nor false, and so refuses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from gateway.templates.comparing import is_true
from gateway.templates.compiler import compile_tree
from gateway.templates.expression import Expression, Scope
from gateway.templates.functions.lists import among_names, contains
from gateway.templates.needs import input_needs, reads_in
from gateway.templates.scope import reads_name
from gateway.templates.tree import Node
from gateway.values.names import Names, NeededNames
from gateway.values.needs import DECODED

_SCOPES = (("scope",), ("scp",))  # RFC 8693, section 4.2, and Microsoft Entra's name for it
_CLIENTS_OWN = {(name,) for name in ("path", "query", "body", "files", "cookies")} | {
    ("headers", name) for name in ("accept", "accept-language", "content-type", "user-agent", "referer")
}
"""A client may write there what it likes, so a search for a part grants it nothing. A proxy may set other headers."""


class Condition:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self._evaluate = compile_tree(
            _matching_whole_names(expression.tree), lambda error: error, is_guard=True, reads_all=() in expression.reads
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


def _matching_whole_names(node: Node, is_on_scope: bool = True) -> Node:
    """The tree, with a `contains()` that takes no part of a text for a match wherever a role may be meant."""
    if not any(each.value is contains for each in node.walk()) or (is_on_scope and _reads_only_the_client(node)):
        return node
    on_scope = {"chain": 1, "projection": 1, "key": 0}.get(node.kind, len(node.children))
    children = tuple(
        _matching_whole_names(each, is_on_scope and at < on_scope) for at, each in enumerate(node.children)
    )
    if node.value is not contains:
        return replace(node, children=children)
    is_scope = (children[0].path or ())[-1:] in _SCOPES
    return replace(node, children=children, value=among_names(" " if is_scope else None))


def _reads_only_the_client(node: Node) -> bool:
    try:
        current, root = input_needs(node, DECODED)
    except KeyError:  # a variable of an outer `let`
        return False
    return all(read[:1] in _CLIENTS_OWN or read[:2] in _CLIENTS_OWN for read in reads_in(current | root))


def _words(tree: Node) -> Iterator[str]:
    """Its fields, and the text that it may compare with `keys()` or give to `lookup()`."""
    for node in tree.walk():
        if node.kind in ("field", "literal"):
            values = node.value if isinstance(node.value, list | dict) else [node.value]
            yield from (value for value in values if isinstance(value, str))

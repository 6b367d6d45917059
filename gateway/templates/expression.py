"""One `{{ … }}`: parsed and compiled when the file loads."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from gateway.http.errors import BadBody, GatewayError
from gateway.http.reasons import BAD_BODY, BAD_REQUEST
from gateway.templates.comparing import Unusable
from gateway.templates.compiler import compile_tree
from gateway.templates.functions.times import NOW
from gateway.templates.needs import Read, input_needs, reads_in
from gateway.templates.parser import Parser
from gateway.templates.tokens import Invalid
from gateway.values.needs import DECODED, Needs

Scope: TypeAlias = Mapping[str, Any]

_TYPES = {dict: "an object", list: "a list", str: "text", bool: "a boolean"}
_FROM_CLIENT = {"path", "query", "headers", "body", "claims", "cookies", "files"}
_OF_RESPONSES = ("headers", "body")
"""`response.{tag: headers.etag}` is clear enough."""


class BadValue(GatewayError):
    """A template's value is missing or unusable. This is a client error if the expression reads only client input."""

    def __init__(self, expression: "Expression", problem: str, met: Any = None) -> None:
        """The client is not shown the template, only which of its own values is at fault."""
        self.kind = BAD_REQUEST if expression.from_client else BAD_BODY
        if not expression.from_client:
            super().__init__("A value from an upstream is missing, or cannot be used.")
        else:
            names = " or ".join(sorted(".".join(read) for read in expression.reads - {(NOW,)}))
            super().__init__(f"The request's {names} {problem if expression.fields else 'cannot be used'}.")
        self.note = f"{{{{ {expression.source} }}}} {problem}" + (
            "" if met is None else f": it is {_TYPES.get(type(met), 'a number')}"
        )

    def as_failure(self) -> GatewayError:
        """Convert to an upstream failure, which a route's fallback covers. A client error is returned unchanged."""
        return self.as_upstream_failure() if self.reason == "bad_body" else self

    def as_upstream_failure(self) -> BadBody:
        failure = BadBody("A value from an upstream is missing, or cannot be used.")
        failure.note = self.note
        return failure


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source.strip()
        parser = Parser(self.source)
        self.tree, self._inner_paths = parser.tree, parser.inner_paths
        self.refuse_unclear(_FROM_CLIENT | {"steps", "responses"})
        current, root = input_needs(self.tree, DECODED)
        # A function's own read is named even where all of `$` is needed, since `$` alone does not bring the time.
        by_functions = (node.value.reads_root for node in self.tree.walk() if node.kind == "call")
        self.root_reads = frozenset([*reads_in(root), *((name,) for name in by_functions if name)])
        """What it reads through `$`. In `pick`, that is all that it reads of the scope."""
        self.reads: frozenset[Read] = self.root_reads.union(reads_in(current))
        names = {read[0] if read else "" for read in self.reads} - {NOW}
        self.from_client = bool(names) and names <= _FROM_CLIENT
        self.fields = self.tree.path
        """The names, if it is a plain dotted path."""
        self.evaluate = compile_tree(self.tree, self._failure, reads_all=() in self.reads)

    def needs(self, wanted: Needs) -> Needs:
        """What it needs of the scope, given what is needed of its result."""
        current, root = input_needs(self.tree, wanted)
        return current | root

    def calls(self, *functions: str) -> bool:
        return any(node.kind == "call" and node.value.name in functions for node in self.tree.walk())

    def refuse_unclear(self, names: Collection[str]) -> None:
        """Raises ValueError if one of these names of the scope stands where it would be taken as a field."""
        for name, text, at, is_of_item in self._inner_paths:
            if name in names and (is_of_item or name not in _OF_RESPONSES):
                whose = "item's" if is_of_item else "value's"
                remedy = f"write $.{text} for the template's `{name}`, or @.{text} for this {whose} own field"
                raise Invalid(self.source, at, remedy)

    def _failure(self, error: Exception) -> BadValue:
        if isinstance(error, Unusable):
            return BadValue(self, str(error))
        return BadValue(self, f"met a value that it cannot use ({type(error).__name__})")


expression = lru_cache(maxsize=32768)(Expression)
"""Loading compiles the same text many times, and an Expression never changes."""

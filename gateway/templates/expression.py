"""Compiles and validates a JMESPath expression at load time, and finds the scope fields that it reads."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import TYPES_MAP

from gateway.http.errors import BadBody, GatewayError
from gateway.http.reasons import BAD_BODY, BAD_REQUEST
from gateway.templates.functions import TemplateFunctions, interpret
from gateway.templates.needs import Node, input_needs
from gateway.values.needs import Needs

Scope: TypeAlias = Mapping[str, Any]
Read: TypeAlias = tuple[str, ...]
"""A field path that an expression reads, such as ("steps", "user", "id"). An empty path is the whole scope."""

# In these, only the first child is evaluated against the node's own input.
_CHAINS = {
    "subexpression",
    "index_expression",
    "projection",
    "value_projection",
    "filter_projection",
    "flatten",
    "pipe",
}
_TYPES = {dict: "an object", list: "a list", str: "text", bool: "a boolean"}
_FROM_CLIENT = {"path", "query", "headers", "body", "claims"}


class BadValue(GatewayError):
    """A template's value is missing or unusable. This is a client error if the expression reads only client input."""

    def __init__(self, expression: "Expression", problem: str, met: Any = None) -> None:
        """The client is not shown the template, only which of its own values is at fault."""
        self.kind = BAD_REQUEST if expression.from_client else BAD_BODY
        if not expression.from_client:
            super().__init__("A value from an upstream is missing, or cannot be used.")
        else:
            names = " or ".join(sorted(".".join(read) for read in expression.reads))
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
        try:
            tree = _negating_whole_paths(dict(jmespath.compile(self.source).parsed))
            _check_functions({"type": "root", "children": [tree]})
            self.reads = frozenset(_reads(tree))
        except (JMESPathError, RecursionError, IndexError, TypeError):
            hint = _quoting_hint(self.source)
            hint += " A number goes in backticks: `1`." if re.search(r"[\s=<>(]\d", source) else ""
            raise ValueError(f"{{{{ {self.source} }}}} is not a valid JMESPath expression.{hint}") from None
        self.from_client = all(read and read[0] in _FROM_CLIENT for read in self.reads)
        self.tree = tree
        self.fields = fields = _fields(tree)
        """The names, if it is a plain dotted path."""
        self.evaluate: Callable[[Scope], Any] = self._search if fields is None else _lookup(fields)

    def needs(self, wanted: Needs) -> Needs:
        """What it needs of its input, given what is needed of its result."""
        return input_needs(self.tree, wanted)

    def _search(self, scope: Scope) -> Any:
        try:
            return interpret(self.tree, scope)
        except JMESPathTypeError as error:
            met = TYPES_MAP.get(error.actual_type, error.actual_type)
            expected = " or ".join(error.expected_types)
            raise BadValue(self, f"gave {error.function_name}() {met}, where it takes {expected}") from None
        except (ValueError, TypeError, ArithmeticError) as error:
            raise BadValue(self, f"met a value that it cannot use ({type(error).__name__})") from None


expression = lru_cache(maxsize=8192)(Expression)
"""Loading compiles the same text many times, and an Expression never changes."""


def _quoting_hint(source: str) -> str:
    if named := re.fullmatch(r"(claims\.)?([\w.-]+[:/][\w.:/-]+)", source):
        quoted = f'{named[1] or ""}"{named[2]}"'
        return f" A name with : or / needs double quotes, and YAML needs single ones around those: '{quoted}'."
    return ' A name with a hyphen needs quotes: headers."x-name".' if "-" in source else ""


def is_true(value: Any) -> bool:
    """JMESPath's truth: null, false and empty values are false, and zero is true."""
    return not (value is None or value is False or value in ("", [], {}))


def _lookup(fields: Read) -> Callable[[Scope], Any]:
    """Build a fast evaluator for a plain dotted path, bypassing the JMESPath interpreter."""
    if len(fields) == 1:
        (only,) = fields
        return lambda value: value.get(only) if type(value) is dict else None

    def evaluate(value: Any) -> Any:
        for name in fields:
            if not isinstance(value, dict):
                return None
            value = value.get(name)
        return value

    return evaluate


def _children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _negating_whole_paths(node: Node) -> Node:
    """The library reads `!a.b` as `(!a).b`, which is always null. This makes it `!(a.b)`."""
    children = [_negating_whole_paths(child) if isinstance(child, dict) else child for child in node["children"]]
    if node["type"] in _CHAINS - {"pipe"} and children[0]["type"] == "not_expression":
        path = {**node, "children": [*children[0]["children"], *children[1:]]}
        return {**children[0], "children": [_negating_whole_paths(path)]}
    return {**node, "children": children}


def _fields(node: Node) -> Read | None:
    if node["type"] == "field":
        return (node["value"],)
    if node["type"] != "subexpression":
        return None
    parts = [_fields(child) for child in node["children"]]
    return None if None in parts else tuple(name for part in parts for name in part or ())


def _reads(node: Node) -> Iterator[Read]:
    kind, children = node["type"], _children(node)
    if (fields := _fields(node)) is not None:
        yield fields
    elif kind in ("current", "identity"):
        yield ()
    elif kind == "subexpression" and (start := _fields(children[0])) is not None:
        for child in children[1:]:
            if (more := _fields(child)) is None:
                yield from (start + read for read in list(_reads(child)) or [()])
                return
            start += more
    elif kind != "expref":
        for child in children[:1] if kind in _CHAINS else children:
            yield from _reads(child)


def _check_functions(node: Node) -> None:
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        if name not in TemplateFunctions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function {name}()")
        signature: Any = TemplateFunctions.FUNCTION_TABLE[name]["signature"]
        if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(signature)} argument{'s' * (len(signature) > 1)}, not {given}")
    for at, child in enumerate(_children(node)):
        is_call = node["type"] == "function_expression"
        if child["type"] == "expref" and not (is_call and "expref" in signature[min(at, len(signature) - 1)]["types"]):
            raise ValueError("& goes only where a function such as sort_by() takes an expression")
        _check_functions(child)

"""A guard's condition, in which what cannot be compared is neither true nor false, and so refuses."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

from gateway.templates.expression import Expression, Scope, is_true
from gateway.templates.functions import NULLS, Interpreter
from gateway.templates.needs import Node
from gateway.templates.scope import reads_name
from gateway.values import as_text
from gateway.values.names import Names, NeededNames
from gateway.values.needs import DECODED

_TESTS = ("comparator", "not_expression", "and_expression", "or_expression", "function_expression")
"""Any other left side of `||` is a value, and its default must not stand in for one that is unknown."""
_CONVERSIONS = ("to_number", "not_null")


class _Unknown(ValueError):
    """As in SQL, only a true side of `||` or a false side of `&&` makes up for it."""


class Condition:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def holds(self, scope: Scope) -> bool:
        try:
            return is_true(_interpret(self.expression.tree, scope))
        except (ValueError, TypeError, ArithmeticError):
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


def _words(node: Node) -> Iterator[str]:
    """Its fields, and the text that it may compare with `keys()`."""
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] == "literal":
        values = node["value"] if isinstance(node["value"], list | dict) else [node["value"]]
        yield from (value for value in values if isinstance(value, str))
    for child in node["children"]:
        yield from _words(child) if isinstance(child, dict) else ()


def _is_test(node: Node) -> bool:
    return node["type"] in _TESTS and not (node["type"] == "function_expression" and node["value"] in _CONVERSIONS)


def _kind(value: Any) -> type:
    return int if isinstance(value, float) else type(value)


def _check_comparable(left: Any, right: Any) -> None:
    """One missing side differs from any value. An upstream may convert between the other kinds."""
    if left is None or right is None:
        if left is right:
            raise _Unknown
    elif _kind(left) is not _kind(right):
        raise _Unknown
    elif (isinstance(left, float) or isinstance(right, float)) and left == right and _exact(left) != _exact(right):
        raise _Unknown  # equal as doubles, and not as decimals


def _exact(number: float) -> Decimal:
    return Decimal(as_text(number))


class _Strict(Interpreter):
    def visit_comparator(self, node: Any, value: Any) -> Any:
        if self.is_test_for_null(node):
            return super().visit_comparator(node, value)
        left, right = self.visit(node["children"][0], value), self.visit(node["children"][1], value)
        _check_comparable(left, right)
        if node["value"] not in ("eq", "ne") and (_kind(left) not in (int, str) or right is None):
            raise _Unknown
        return self.COMPARATOR_FUNC[node["value"]](left, right)

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        if node["value"] == "to_number":
            return self._number(node, value)
        if node["value"] != "contains":
            return super().visit_function_expression(node, value)
        subject, wanted = (self.visit(child, value) for child in node["children"])
        if not isinstance(subject, list) or node["children"][1] in NULLS:
            call: Any = {**node, "children": [_literal(subject), _literal(wanted)]}
            return super().visit_function_expression(call, value)
        found = next(([item] for item in subject if _kind(item) is _kind(wanted) and item == wanted), None)
        for item in found or subject:
            _check_comparable(item, wanted)
        return found is not None

    def _number(self, node: Any, value: Any) -> Any:
        """What is no number is not missing either: many upstreams read `500x` as 500."""
        given = [self.visit(child, value) for child in node["children"]]
        call: Any = {**node, "children": list(map(_literal, given))}
        number = super().visit_function_expression(call, value)
        if number is None and given[0] not in (None, ""):
            raise _Unknown
        return number

    def visit_or_expression(self, node: Any, value: Any) -> Any:
        return self._either(node, value, decisive=True)

    def visit_and_expression(self, node: Any, value: Any) -> Any:
        return self._either(node, value, decisive=False)

    def _either(self, node: Any, value: Any, decisive: bool) -> Any:
        first, second = node["children"]
        try:
            left = self.visit(first, value)
        except _Unknown:
            if not _is_test(first) or is_true(self.visit(second, value)) is not decisive:
                raise
            return decisive
        return left if is_true(left) is decisive else self.visit(second, value)

    def visit_field(self, node: Any, value: Any) -> Any:
        """A list has no field, but an upstream that takes many objects at once reads it in each."""
        if isinstance(value, dict):
            return value.get(node["value"])
        if value is not None and node not in NULLS:
            raise _Unknown
        return None

    def visit_index(self, node: Any, value: Any) -> Any:
        return super().visit_index(node, _list(value))

    def visit_slice(self, node: Any, value: Any) -> Any:
        return super().visit_slice(node, _list(value))

    def visit_flatten(self, node: Any, value: Any) -> Any:
        return super().visit_flatten(self._of_list(node, value), value)

    def visit_projection(self, node: Any, value: Any) -> Any:
        return super().visit_projection(self._of_list(node, value), value)

    def visit_filter_projection(self, node: Any, value: Any) -> Any:
        return super().visit_filter_projection(self._of_list(node, value), value)

    def _of_list(self, node: Node, value: Any) -> Any:
        first, *rest = node["children"]
        return {**node, "children": [_literal(_list(self.visit(first, value))), *rest]}


def _list(value: Any) -> Any:
    if value is not None and not isinstance(value, list):
        raise _Unknown
    return value


def _literal(value: Any) -> Node:
    return {"type": "literal", "value": value, "children": []}


_interpret: Callable[[Any, Any], Any] = _Strict().visit

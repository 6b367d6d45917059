"""JMESPath as templates use it: with exact decimal arithmetic, and with the functions that a page needs."""

import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, DivisionByZero, InvalidOperation, Overflow
from functools import reduce
from typing import Any

from jmespath import Options
from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from gateway.values import Number, as_text
from gateway.values.identity import Identities

_EXACT = Context(
    prec=60, rounding=ROUND_HALF_UP, Emax=400, Emin=-400, traps=[InvalidOperation, DivisionByZero, Overflow]
)
_QUOTIENT = Context(prec=17, rounding=ROUND_HALF_UP, Emax=400, Emin=-400, traps=_EXACT.traps)
_NUMERAL = re.compile(r"[+-]?(\d++(\.\d*+)?|\.\d++)([eE][+-]?\d{1,3})?", re.ASCII)
_MAX_SEPARATORS = 2**20
_ORDERED = frozenset({int, float, Number, str})
NULLS: Any = [{"type": "literal", "value": None, "children": []}, {"type": "field", "value": "null", "children": []}]
"""The ways to write null. Without backticks it is parsed as a field, which is missing."""

_NUMBER: Any = {"types": ["number"]}
_NUMBERS: Any = {"types": ["array-number"]}
_STRING: Any = {"types": ["string"]}
_STRINGS: Any = {"types": ["array-string"]}
_LIST: Any = {"types": ["array"]}
_KEY: Any = {"types": ["expref"]}
_ANY: Any = {"types": []}


def _decimal(number: float) -> Decimal:
    return Decimal(as_text(number))


def _number(value: Decimal) -> Number:
    """In its shortest form, as a float would be written."""
    text = f"{_EXACT.plus(value).normalize(_EXACT):f}"
    return Number(text if "." in text else text + ".0")


def _exactly(operation: Callable[[Decimal, Decimal], Decimal], numbers: list[float]) -> float:
    result = reduce(operation, map(_decimal, numbers))
    return int(result) if all(type(number) is int for number in numbers) else _number(result)


def _nulls_last(function: str, items: list[Any], keys: list[Any]) -> list[Any]:
    kinds = {"number" if isinstance(key, float) or type(key) is int else type(key).__name__ for key in keys} - {
        "NoneType"
    }
    if not (kinds <= {"number"} or kinds <= {"str"}):
        raise JMESPathTypeError(function, None, " and ".join(sorted(kinds)), ["number", "string"])
    return [items[at] for at in sorted(range(len(items)), key=lambda at: (keys[at] is None, keys[at]))]


class TemplateFunctions(Functions):
    @signature(_NUMBERS)
    def _func_sum(self, numbers: list[float]) -> float:
        return _exactly(_EXACT.add, [0, *numbers])

    @signature(_NUMBERS)
    def _func_avg(self, numbers: list[float]) -> float | None:
        return _number(_QUOTIENT.divide(_decimal(self._func_sum(numbers)), len(numbers))) if numbers else None

    @signature(_NUMBER)
    def _func_abs(self, number: float) -> float:
        return Number(number.spelling.removeprefix("-")) if isinstance(number, Number) else abs(number)

    @signature(_ANY)
    def _func_to_string(self, value: Any) -> str:
        return as_text(value)

    @signature(_ANY)
    def _func_to_number(self, value: Any) -> float | None:
        if not isinstance(value, str):
            return value if isinstance(value, float) or type(value) is int else None
        if not _NUMERAL.fullmatch(text := value.strip()):
            return None
        if text.lstrip("+-").isdigit():
            return int(text)
        number = Decimal(text)
        return Number(f"{number:f}" if abs(number.adjusted()) <= _EXACT.prec else f"{number:e}")

    @signature(_NUMBER, _NUMBER)
    def _func_add(self, left: float, right: float) -> float:
        return _exactly(_EXACT.add, [left, right])

    @signature(_NUMBER, _NUMBER)
    def _func_subtract(self, left: float, right: float) -> float:
        return _exactly(_EXACT.subtract, [left, right])

    @signature(_NUMBER, _NUMBER)
    def _func_multiply(self, left: float, right: float) -> float:
        return _exactly(_EXACT.multiply, [left, right])

    @signature(_NUMBER, _NUMBER)
    def _func_divide(self, left: float, right: float) -> float | None:
        return _number(_QUOTIENT.divide(_decimal(left), _decimal(right))) if right else None

    @signature(_NUMBER, _NUMBER)
    def _func_round(self, number: float, places: float) -> float:
        """Halves go away from zero, and the result is written with exactly that many places."""
        rounded = _EXACT.plus(_EXACT.quantize(_decimal(number), _EXACT.scaleb(1, -_decimal(places))))
        return Number(f"{rounded:f}") if places > 0 else int(rounded)

    @signature(_STRING, _STRING)
    def _func_split(self, text: str, separator: str) -> list[str]:
        return text.split(separator) if text and separator else list(text)

    @signature(_STRING, _STRINGS)
    def _func_join(self, separator: str, texts: list[str]) -> str:
        """A client that gives both could make a result of the square of their size."""
        if len(separator) * len(texts) > max(_MAX_SEPARATORS, 16 * len(texts) + sum(map(len, texts))):
            raise OverflowError
        return separator.join(texts)

    @signature(_STRING)
    def _func_lower(self, text: str) -> str:
        return text.lower()

    @signature(_STRING)
    def _func_upper(self, text: str) -> str:
        return text.upper()

    @signature(_LIST)
    def _func_unique(self, items: list[Any]) -> list[Any]:
        first: dict[object, Any] = {}
        identity = Identities().of
        for item in items:
            first.setdefault(identity(item), item)
        return list(first.values())

    @signature(_LIST, _KEY)
    def _func_group_by(self, items: list[Any], key: Any) -> dict[str, list[Any]]:
        """An item whose key is null is left out."""
        groups: dict[str, list[Any]] = {}
        for item in items:
            if (name := key.visit(key.expression, item)) is not None:
                groups.setdefault(as_text(name), []).append(item)
        return groups

    @signature(_LIST)
    def _func_sort(self, items: list[Any]) -> list[Any]:
        return _nulls_last("sort", items, items)

    @signature(_LIST, _KEY)
    def _func_sort_by(self, items: list[Any], key: Any) -> list[Any]:
        return _nulls_last("sort_by", items, [key.visit(key.expression, item) for item in items])


class Interpreter(TreeInterpreter):
    def __init__(self) -> None:
        super().__init__(Options(custom_functions=TemplateFunctions()))

    @staticmethod
    def is_test_for_null(node: Any) -> bool:
        return node["value"] in ("eq", "ne") and any(side in NULLS for side in node["children"])

    def visit_comparator(self, node: Any, value: Any) -> Any:
        """Two missing values are not equal, as in SQL. Text is not ordered against a number, and the rest give null."""
        left, right = self.visit(node["children"][0], value), self.visit(node["children"][1], value)
        if node["value"] in ("eq", "ne"):
            if left is None and right is None and not self.is_test_for_null(node):
                return False
        elif type(left) not in _ORDERED or type(right) not in _ORDERED:
            return None
        return self.COMPARATOR_FUNC[node["value"]](left, right)


interpret: Callable[[Any, Any], Any] = Interpreter().visit
"""Evaluates a parsed expression against a value."""

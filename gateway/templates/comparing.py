"""Truth, equality and order of JSON values. Numbers are compared as decimals, and `true` is not 1."""

from collections.abc import Callable
from typing import Any

from gateway.values import codec
from gateway.values.codec import NUMBERS, Number

MAX_DIGITS = 500
_TOO_LONG = 10**MAX_DIGITS

JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
JSON_TYPES |= dict.fromkeys(NUMBERS, "number")


class Unusable(ValueError):
    """Why an evaluation fails, in words that follow the expression. They hold none of its values."""


class Undecided(ValueError):
    """In a guard, neither true nor false. As in SQL, a true side of `||` or a false side of `&&` makes up for it."""


def exact(number: float) -> Any:
    """The integer or the Decimal that was written. A long one would make each step that reads it slow."""
    if len(number.spelling) > MAX_DIGITS if type(number) is Number else abs(number) >= _TOO_LONG:
        raise Unusable(f"met a number of over {MAX_DIGITS} digits")
    return codec.exact(number)


def is_true(value: Any) -> bool:
    """JMESPath's truth: null, false and empty values are false, and zero is true."""
    return bool(value) or type(value) in NUMBERS


def same(left: Any, right: Any) -> bool:
    kind = type(left)
    if kind in NUMBERS:
        return type(right) in NUMBERS and exact(left) == exact(right)
    if kind is not type(right):
        return False
    if kind is list:
        return len(left) == len(right) and all(map(same, left, right))
    if kind is dict:
        return left.keys() == right.keys() and all(map(same, left.values(), map(right.get, left)))
    return bool(left == right)


def ordered(test: Callable[[Any, Any], bool], left: Any, right: Any) -> bool | None:
    """Null, unless both are numbers or both are text."""
    if type(left) in NUMBERS and type(right) in NUMBERS:
        return test(exact(left), exact(right))
    kinds = {JSON_TYPES[type(left)], JSON_TYPES[type(right)]}
    if kinds == {"string", "number"}:
        raise Unusable("compared text with a number; apply to_number() to the text")
    return test(left, right) if kinds == {"string"} else None


def check_comparable(left: Any, right: Any) -> None:
    """For a guard. One missing side differs from any value. An upstream may convert between the other kinds."""
    if left is None or right is None:
        if left is right:
            raise Undecided
    elif JSON_TYPES[type(left)] != JSON_TYPES[type(right)]:
        raise Undecided
    elif type(left) in NUMBERS and (left == right) != same(left, right):
        raise Undecided  # an upstream that reads doubles would disagree with one that reads decimals


def check_orderable(left: Any, right: Any) -> None:
    check_comparable(left, right)
    if right is None or JSON_TYPES[type(left)] not in ("number", "string"):
        raise Undecided

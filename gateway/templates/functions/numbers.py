"""Arithmetic, in decimals: 0.1 + 0.2 is 0.3."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_HALF_UP, Context, Decimal, DivisionByZero, InvalidOperation, Overflow
from functools import reduce
from typing import Any

from gateway.templates.comparing import Undecided, Unusable, exact
from gateway.templates.functions.declaration import function
from gateway.templates.types import INTEGER, MAYBE_NULL, NUMBER
from gateway.values import Number, as_text
from gateway.values.codec import NUMBERS

_MAX_EXPONENT = 400
_TRAPS = [InvalidOperation, DivisionByZero, Overflow]
_EXACT = Context(prec=60, rounding=ROUND_HALF_UP, Emax=_MAX_EXPONENT, Emin=-_MAX_EXPONENT, traps=_TRAPS)
_QUOTIENT = Context(prec=17, rounding=ROUND_HALF_UP, Emax=_MAX_EXPONENT, Emin=-_MAX_EXPONENT, traps=_TRAPS)
_LARGEST = 10 ** (_MAX_EXPONENT + 1) - 1
_NUMERAL = re.compile(r"[+-]?(\d++(\.\d*+)?|\.\d++)([eE][+-]?\d{1,3})?", re.ASCII)

_arithmetic = function("number number", NUMBER, steps=40, item_steps=0)


def shortest(value: Decimal | int) -> Number:
    """As a float would be written."""
    text = f"{_EXACT.normalize(_EXACT.plus(value)):f}"
    return Number(text if "." in text else text + ".0")


def bounded(number: float) -> Any:
    """As a decimal or an integer that is cheap to work with."""
    if not -_LARGEST <= (value := exact(number)) <= _LARGEST:
        raise Unusable(f"met a number of over {_MAX_EXPONENT} digits")
    return value


def whole(number: float, least: float = -math.inf) -> int:
    """For a count or a position."""
    if (value := bounded(number)) != int(value) or value < least:
        raise Unusable(f"needs a whole number{'' if least < 0 else ' that is not negative'}")
    return int(value)


def _exactly(on_integers: Callable[[Any, Any], Any], on_decimals: Callable[[Any, Any], Decimal], *pair: float) -> Any:
    left, right = pair
    if type(left) is int is type(right):
        return bounded(on_integers(exact(left), exact(right)))
    return shortest(on_decimals(exact(left), exact(right)))


@_arithmetic
def add(left: float, right: float) -> Any:
    return _exactly(operator.add, _EXACT.add, left, right)


@_arithmetic
def subtract(left: float, right: float) -> Any:
    return _exactly(operator.sub, _EXACT.subtract, left, right)


@_arithmetic
def multiply(left: float, right: float) -> Any:
    return _exactly(operator.mul, _EXACT.multiply, left, right)


@function("number number", NUMBER | MAYBE_NULL, steps=40, item_steps=0)
def divide(left: float, right: float) -> float | None:
    return _quotient(left, right) if exact(right) else None


def _divisor(number: float) -> Any:
    if not (value := exact(number)):
        raise Unusable("divided by zero")
    return value


def _quotient(left: float, right: float) -> float:
    return shortest(_QUOTIENT.divide(exact(left), _divisor(right)))


def _divmod(left: float, right: float) -> tuple[int, Any]:
    """The quotient is rounded down, so the remainder has the divisor's sign."""
    divisor = _divisor(right)
    if type(left) is int is type(right):
        return divmod(int(exact(left)), int(divisor))
    times, rest = _EXACT.divmod(exact(left), divisor)
    if rest and (rest < 0) != (divisor < 0):
        return int(times) - 1, shortest(_EXACT.add(rest, divisor))
    return int(times), shortest(rest)


def _negated(number: float) -> float:
    if not exact(number) or type(number) is int:
        return -number or number
    text = as_text(number)
    return Number(text[1:] if text.startswith("-") else f"-{text}")


@function("array-number", NUMBER, steps=40)
def sum_(numbers: list[float]) -> Any:
    if {int}.issuperset(map(type, numbers)):
        return bounded(sum(numbers))
    return shortest(reduce(_EXACT.add, map(exact, numbers)))


@function("array-number", NUMBER | MAYBE_NULL, steps=80)
def avg(numbers: list[float]) -> float | None:
    return _quotient(sum_.run(numbers), len(numbers)) if numbers else None


@function("number", NUMBER, item_steps=0)
def abs_(number: float) -> float:
    exact(number)  # refuses one that is too long to copy in a step
    return Number(number.spelling.removeprefix("-")) if isinstance(number, Number) else abs(number)


@function("number", INTEGER, steps=30, item_steps=0)
def floor(number: float) -> Any:
    return math.floor(bounded(number))


@function("number", INTEGER, steps=30, item_steps=0)
def ceil(number: float) -> Any:
    return math.ceil(bounded(number))


@_arithmetic
def round_(number: float, places: float) -> float:
    """Halves go away from zero, and the result is written with exactly that many places."""
    rounded = _EXACT.plus(_EXACT.quantize(exact(number), _EXACT.scaleb(1, -whole(places))))
    return Number(f"{rounded:f}") if places > 0 else int(rounded)


def _to_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value if type(value) in NUMBERS else None
    if not _NUMERAL.fullmatch(text := value.strip()):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    number = Decimal(text)
    return Number(f"{number:f}" if abs(number.adjusted()) <= _EXACT.prec else f"{number:e}")


def _to_number_in_guard(value: Any) -> Any:
    """What is no number is not missing either: many upstreams read `500x` as 500."""
    if (number := _to_number(value)) is None and value not in (None, ""):
        raise Undecided
    return number


to_number = function("any", NUMBER | MAYBE_NULL, steps=30, in_guard=_to_number_in_guard, converts=True)(_to_number)

OPERATORS = {
    sign: replace(add, name=sign, run=run, result=INTEGER if sign == "//" else NUMBER)
    for sign, run in {
        "+": add.run,
        "-": subtract.run,
        "*": multiply.run,
        "/": _quotient,
        "//": lambda left, right: _divmod(left, right)[0],
        "%": lambda left, right: _divmod(left, right)[1],
    }.items()
}
SIGNS = {"+": replace(abs_, name="+", run=lambda number: number), "-": replace(abs_, name="-", run=_negated)}

"""Nested values as the fields of a query or a form, in the brackets that Stripe, Rails, PHP and Express read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

_NESTED = (Mapping, list, tuple)


class UnusableName(ValueError):
    """A key that would name another field than its own."""


def fields_of(
    name: str, value: Any, is_leaf: Callable[[Any], bool] = lambda _: False, *, is_written: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each single value with its name. A list of single values repeats the name, with `[]` if it is inside another.

    Only the keys that are written in the configuration may hold brackets. Raises UnusableName.
    """

    def is_nested(each: Any) -> bool:
        return isinstance(each, _NESTED) and not is_leaf(each)

    def walk(name: str, value: Any, is_inner: bool) -> Iterator[tuple[str, Any]]:
        if not is_nested(value):
            if value is not None or not is_inner:
                yield name, value
        elif isinstance(value, Mapping):
            for key, member in value.items():
                if not is_written and (key == "" or "[" in str(key) or "]" in str(key)):
                    raise UnusableName("a key that is empty or has a bracket cannot name a field")
                stem, bracket, rest = str(key).partition("[")
                yield from walk(f"{name}[{stem}]{bracket}{rest}", member, True)
        else:
            is_numbered = not name.endswith("[]") and any(map(is_nested, value))
            repeated = name + "[]" if is_inner and not name.endswith("[]") else name
            for at, item in enumerate(value):
                yield from walk(f"{name}[{at}]" if is_numbered else repeated, item, is_inner or is_numbered)

    return walk(name, value, False)

"""Functions on objects, and on values of any type."""

from functools import reduce
from typing import Any

from gateway.templates.comparing import JSON_TYPES, Unusable, exact
from gateway.templates.functions.declaration import function
from gateway.templates.types import (
    NULL,
    STRING,
    Type,
    array_of,
    as_one_object,
    items_of,
    merged,
    object_of,
    of,
    union,
    values_of,
)
from gateway.values import as_text
from gateway.values.codec import NUMBERS
from gateway.values.needs import OPENED


@function("object", array_of(STRING), item_steps=1)
def keys(value: dict[str, Any]) -> list[str]:
    return list(value)


@function("object", lambda value: array_of(values_of(value)), item_steps=1)
def values(value: dict[str, Any]) -> list[Any]:
    return list(value.values())


@function("object", lambda value: array_of(array_of(STRING | values_of(value))))
def items(value: dict[str, Any]) -> list[list[Any]]:
    return list(map(list, value.items()))


@function("array-array", lambda pairs: object_of({}, items_of(items_of(pairs))))
def from_items(pairs: list[list[Any]]) -> dict[str, Any]:
    if not all(len(pair) == 2 and type(pair[0]) is str for pair in pairs):
        raise Unusable("gave from_items() an item that is not a name and a value; to_string() makes a name")
    return {pair[0]: pair[1] for pair in pairs}


def _merged_type(*objects: Type) -> Type:
    return of(reduce(merged, (as_one_object(each.only("object", "unknown")) for each in objects)))


@function("object*", _merged_type, needs=lambda wanted: [wanted | OPENED], item_steps=1)
def merge(*objects: dict[str, Any]) -> dict[str, Any]:
    return {name: value for each in objects for name, value in each.items()}


@function("object|null string|number|boolean|null", lambda table, _: values_of(table) | NULL, item_steps=0)
def lookup(table: dict[str, Any] | None, key: Any) -> Any:
    """A number finds the field that is named by its digits, as group_by() names them."""
    if type(key) in NUMBERS:
        exact(key)  # refuses one that is too long to write out in a step
    return None if table is None or key is None else table.get(as_text(key))


def _first_type(*options: Type) -> Type:
    return union(*(each.without("null") for each in options[:-1]), options[-1])


@function("any*", _first_type, needs=lambda wanted: [wanted | OPENED], item_steps=0, converts=True)
def not_null(*options: Any) -> Any:
    return next((each for each in options if each is not None), None)


@function("any", STRING, steps=2, item_steps=0)
def type_(value: Any) -> str:
    return JSON_TYPES[type(value)]

"""Functions on lists."""

from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from typing import Any

from gateway.templates.comparing import JSON_TYPES, Undecided, Unusable, check_comparable, exact, same
from gateway.templates.functions.declaration import Function, function
from gateway.templates.types import (
    BOOLEAN,
    INTEGER,
    NEVER,
    NULL,
    STRING,
    UNKNOWN,
    Type,
    array_of,
    items_of,
    object_of,
    union,
)
from gateway.values import Number, as_text
from gateway.values.codec import NUMBERS
from gateway.values.identity import Identities
from gateway.values.needs import DECODED, SIZED, Needs, of_items


def _same_items(items: Type, *_: Type) -> Type:
    return array_of(items_of(items))


def _one_item(items: Type, *_: Type) -> Type:
    return items_of(items) | NULL


def _items_by_key(wanted: Needs) -> list[Needs]:
    return [of_items(wanted.item), DECODED]


def _item_by_key(wanted: Needs) -> list[Needs]:
    return [of_items(wanted), DECODED]


def _fit_doubles(numbers: list[Number]) -> bool:
    """Doubles tell apart all decimals of up to 15 digits, unless an exponent takes them out of range."""
    spellings = [number.spelling for number in numbers]
    return max(map(len, spellings)) <= 15 and "e" not in "".join(spellings).lower()


def _comparable(name: str, keys: list[Any]) -> list[Any]:
    """Keys that Python orders as templates do."""
    types = set(map(type, keys))
    if types <= {str} or types == {int}:
        return keys
    if types <= NUMBERS:
        return list(map(float if types == {Number} and _fit_doubles(keys) else exact, keys))
    met = " and ".join(sorted({JSON_TYPES[each] for each in types}))
    raise Unusable(f"gave {name}() {met}, where it takes number or string")


def _sorted(name: str, items: list[Any], keys: list[Any]) -> list[Any]:
    """Nulls go last."""
    nulls = []
    if type(None) in set(map(type, keys)):
        nulls = [item for item, key in zip(items, keys, strict=True) if key is None]
        items = [item for item, key in zip(items, keys, strict=True) if key is not None]
        keys = [key for key in keys if key is not None]
    order = sorted(range(len(items)), key=_comparable(name, keys).__getitem__)
    return [*map(items.__getitem__, order), *nulls]


def _extreme(choose: Callable[..., int], items: list[Any], keys: list[Any], suffix: str = "") -> Any:
    key = _comparable(choose.__name__ + suffix, keys).__getitem__
    return items[choose(range(len(items)), key=key)] if items else None


@function("array", _same_items, item_steps=20)
def sort(items: list[Any]) -> list[Any]:
    return _sorted("sort", items, items)


@function("array &", _same_items, needs=_items_by_key, item_steps=20)
def sort_by(items: list[Any], keys: list[Any]) -> list[Any]:
    return _sorted("sort_by", items, keys)


@function("array", _one_item)
def min_(items: list[Any]) -> Any:
    return _extreme(min, items, items)


@function("array", _one_item)
def max_(items: list[Any]) -> Any:
    return _extreme(max, items, items)


@function("array &", _one_item, needs=_item_by_key)
def min_by(items: list[Any], keys: list[Any]) -> Any:
    return _extreme(min, items, keys, "_by")


@function("array &", _one_item, needs=_item_by_key)
def max_by(items: list[Any], keys: list[Any]) -> Any:
    return _extreme(max, items, keys, "_by")


@function("& array", lambda results, _: array_of(results), needs=lambda wanted: [wanted.item, SIZED], item_steps=1)
def map_(results: list[Any], items: list[Any]) -> list[Any]:
    return results


@function(
    "array &",
    lambda items, _: object_of({}, _same_items(items)),
    needs=lambda wanted: _items_by_key(wanted.any_field),
)
def group_by(items: list[Any], keys: list[Any]) -> dict[str, list[Any]]:
    """An item whose key is null is left out."""
    groups: dict[str, list[Any]] = {}
    for item, key in zip(items, keys, strict=True):
        if key is not None:
            groups.setdefault(as_text(key), []).append(item)
    return groups


@function("array", _same_items, item_steps=20, is_deep=lambda _: True)
def unique(items: list[Any]) -> list[Any]:
    first: dict[object, Any] = {}
    identity = Identities().of
    for item in items:
        first.setdefault(identity(item), item)
    return list(first.values())


def _reversed_type(value: Type) -> Type:
    return value.map(
        lambda each: {"array": _same_items(value), "string": STRING, "unknown": UNKNOWN}.get(each.kind, NEVER)
    )


@function("array|string", _reversed_type, needs=lambda wanted: [of_items(wanted.item)], item_steps=1)
def reverse(value: Any) -> Any:
    return value[::-1]


@function("array*", lambda *lists: array_of(array_of(union(*map(items_of, lists)))))
def zip_(*lists: list[Any]) -> list[list[Any]]:
    return list(map(list, zip(*lists, strict=False)))


@function("any", lambda value: array_of(items_of(value) | value.without("array")), item_steps=1)
def to_array(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


@function("string|array|object", INTEGER, needs=lambda _: [SIZED], steps=2, item_steps=0)
def length(value: Any) -> int:
    return len(value)


def _is_deep_search(subject: Any, wanted: Any) -> bool:
    """Whether Python's own `in` could be wrong."""
    return not {int}.issuperset(map(type, subject)) if type(wanted) is int else not isinstance(wanted, str | None)


def _contains(subject: Any, wanted: Any) -> bool:
    if type(subject) is str and type(wanted) is not str:
        raise Unusable(f"gave contains() {JSON_TYPES[type(wanted)]}, where text can only contain text")
    return any(map(same, subject, repeat(wanted))) if _is_deep_search(subject, wanted) else wanted in subject


def _contains_in_guard(subject: Any, wanted: Any) -> bool:
    is_found = _contains(subject, wanted)
    if is_found and wanted is None:
        raise Undecided  # a missing value is not among a list's nulls
    if type(subject) is list and not is_found:
        for item in subject:
            check_comparable(item, wanted)
    return is_found


contains = function("array|string any", BOOLEAN, item_steps=2, is_deep=_is_deep_search, in_guard=_contains_in_guard)(
    _contains
)


def among_names(separator: str | None) -> Function:
    """`contains` for a guard on who asks. Text is one name, or names with this between them."""

    def in_guard(subject: Any, wanted: Any) -> bool:
        is_found = _contains_in_guard(subject, wanted)
        if is_found and type(subject) is str and wanted not in (subject.split(separator) if separator else [subject]):
            raise Undecided  # `not-admin` is not `admin`, though under `!` a search for a part may be meant
        return is_found

    return replace(contains, in_guard=in_guard)

"""A sample value for a schema. It is the same each time, and fits the schema wherever a simple walk can find one."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec

from gateway.openapi.directions import is_unsent
from gateway.openapi.fits import Fits
from gateway.openapi.normal import CHOICES, NULL, Definitions, Json, name_in
from gateway.openapi.strings import sample_strings
from gateway.values import encode
from gateway.values.codec import decode_checked

_FULL_VALUES = 1000
"""After this many values, a sample gets only what is required."""
_MAX_VALUES = 5000
_MAX_DEPTH = 24
_MAX_ITEMS = 100


class Sampler:
    """One for all the schemas of a document."""

    def __init__(self, definitions: Definitions) -> None:
        self._named = definitions.schemas
        self._fits = Fits(definitions)
        self._validators: dict[int, tuple[Any, Any]] = {}
        self._count = 0

    def sample(self, schema: Any, examples: Sequence[Any] = ()) -> Any:
        """The first example that fits. If none does, what fits of the first is kept."""
        self._count = 0
        try:
            return self._value(schema, (), 0, given=[each for one in examples for each in _readings(one)])
        finally:
            self._validators.clear()
            self._fits.forget()

    def checker(self, schema: Any) -> Callable[[Any], bool]:
        return self._fits.checker(schema)

    def _value(self, schema: Any, inside: tuple[str, ...], depth: int, skip: int = 0, given: Sequence[Any] = ()) -> Any:
        """The first candidate that fits, or else the first. `inside` has the references that led here."""
        self._count += 1
        if depth > _MAX_DEPTH or self._count > _MAX_VALUES:
            return None
        if id(schema) not in self._validators:
            self._validators[id(schema)] = self._fits.compiled(schema), schema
        validator, tried = self._validators[id(schema)][0], []
        start = _merged({"$given": next((each for each in given if isinstance(each, dict | list)), None)}, {})
        for candidate in chain(given, self._candidates([schema], start, inside, depth)):
            if validator.is_valid(candidate) and (skip := skip - 1) < 0:
                return candidate
            tried.append(candidate)
        return tried[0] if tried else None

    def _candidates(self, pending: list[Any], flat: Json, inside: tuple[str, ...], depth: int) -> Iterator[Any]:
        """Values for `flat`, once the pending schemas are merged into it. Each choice is tried in turn."""
        merged: set[str] = set(flat.get("$merged", ()))
        choices: list[list[Any]] = list(flat.get("$choices", ()))
        for part in (each for each in pending if isinstance(each, dict)):
            if (name := name_in(part)) and name not in merged:
                merged.add(name)
                inside += (name,)
                pending.append(self._named[name])
            pending += part.get("allOf", ())
            choices += [part[key] for key in CHOICES if key in part]
            flat = _merged(flat, part)
        if flat["$given"] is None:
            yield from _written(flat)
        if not choices:
            yield from self._by_type(flat, inside, depth)
            return
        is_brief = self._is_brief(inside)
        for option in sorted(choices[0], key=lambda option: (option == NULL) != is_brief):
            self._count += 1
            if self._count < _MAX_VALUES:
                yield from self._candidates(
                    [option], flat | {"$merged": merged, "$choices": choices[1:]}, inside, depth
                )

    def _is_brief(self, inside: tuple[str, ...]) -> bool:
        """A schema that is inside itself gets only what it requires, which ends the recursion."""
        return len(set(inside)) < len(inside) or self._count > _FULL_VALUES

    def _by_type(self, schema: Json, inside: tuple[str, ...], depth: int) -> Iterator[Any]:
        is_brief = self._is_brief(inside)
        for kind in sorted(_kinds(schema), key=lambda kind: (kind == "null") != is_brief):
            if isinstance(given := schema["$given"], dict if kind == "object" else list if kind == "array" else ()):
                yield self._mended(schema, inside, depth + 1, given)
            if kind == "object":
                for is_full in (False,) if is_brief else (True, False):
                    yield self._object(schema, inside, depth + 1, is_full)
            elif kind == "array":
                for least in (0,) if is_brief else (1, 0):
                    yield self._array(schema, inside, depth + 1, least)
            elif kind in ("integer", "number"):
                yield from _numbers(schema)
            elif kind == "string":
                yield from sample_strings(schema)
                yield from (f"string{number}" for number in range(2, 10))
            else:
                yield from (True, False) if kind == "boolean" else (None,)

    def _mended(self, schema: Json, inside: tuple[str, ...], depth: int, given: Any) -> Any:
        """An example that does not fit, with its wrong parts replaced and its missing ones added."""
        if isinstance(given, list):
            return [self._value(schema.get("items", {}), inside, depth, given=[each]) for each in given]
        properties, others = schema["properties"], schema.get("additionalProperties", {})
        kept = {
            name: self._value(properties.get(name, others), inside, depth, given=[each])
            for name, each in given.items()
            if properties.get(name, others) is not False
        }
        missing = [name for name in schema["required"] if name not in kept]
        return kept | self._object(schema | {"required": missing}, inside, depth, is_full=False)

    def _object(self, schema: Json, inside: tuple[str, ...], depth: int, is_full: bool) -> Json:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        shown = [name for name, each in properties.items() if isinstance(each, dict)]
        if not properties and isinstance(others, dict) and (others or schema.get("minProperties")):
            shown = ["key"]
        names = dict.fromkeys([*(shown if is_full else ()), *schema["required"]])
        members = {name: properties.get(name, others) for name in names}
        sent = {name: each for name, each in members.items() if not is_unsent(each, self._named, "response")}
        return {name: self._value(each, inside, depth) for name, each in sent.items()}

    def _array(self, schema: Json, inside: tuple[str, ...], depth: int, least: int) -> list[Any]:
        first, rest = schema.get("prefixItems", []), schema.get("items", {})
        size = min(max(int(schema.get("minItems", 0)), len(first), least), _MAX_ITEMS)
        schemas = islice([*first, *[rest] * size], size)
        is_unique = bool(schema.get("uniqueItems"))
        return [self._value(each, inside, depth, skip=index * is_unique) for index, each in enumerate(schemas)]


def _merged(flat: Json, part: Json) -> Json:
    """The outer schema's keywords win, and a property that both have must fit both."""
    ours, theirs = flat.get("properties", {}), part.get("properties", {})
    both = {name: {"allOf": [ours[name], theirs[name]]} for name in theirs if name in ours}
    required = part.get("required", ())
    return part | flat | {"properties": ours | theirs | both, "required": [*flat.get("required", ()), *required]}


def _written(schema: Json) -> list[Any]:
    """A null shows a client nothing, so it is left for the type to give."""
    lists: Json = {key: schema[key] if isinstance(schema.get(key), list) else [] for key in ("examples", "enum")}
    examples = [each for one in (schema.get("example"), *lists["examples"]) for each in _readings(one)]
    values = [*examples, schema.get("default"), *lists["enum"], schema.get("const")]
    return list({encode(value): value for value in values if value is not None}.values())


def _readings(example: Any) -> list[Any]:
    """Many documents give an example as the text of its JSON."""
    if isinstance(example, str):
        with suppress(ValueError):
            value = decode_checked(example.encode(), msgspec.json.decode)
            return [value, example] if isinstance(value, dict | list) else [example, value]
    return [example]


def _kinds(schema: Json) -> list[str]:
    if written := schema.get("type"):
        return written if isinstance(written, list) else [written]
    if schema.get("properties") or schema.get("required"):
        return ["object"]
    return ["array"] if "items" in schema else ["object", "string", "number", "null"]


def _numbers(schema: Json) -> Iterator[int | float]:
    keys = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
    bounds = [Decimal(str(schema[key])) for key in keys if isinstance(schema.get(key), int | float)]
    step = Decimal(str(schema.get("multipleOf") or 1))
    starts = [math.ceil(start / step) for start in (Decimal(1), *bounds)]
    near = [(start + offset) * step for start in starts for offset in (0, 1, -1, *range(2, 9))]
    between = [sum(bounds) / Decimal(len(bounds))] if bounds else []
    return iter(dict.fromkeys(int(each) if each == int(each) else float(each) for each in near + between))

"""Puts the values that a request asked for into a sample response, so that batches and joins find their records."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gateway.openapi.query import from_text, kinds_of

MAX_RECORDS = 1000


class Asked(NamedTuple):
    """A parameter, or a field of the request's body."""

    fields: tuple[str, ...]
    """The names that it may have in a record, the likeliest first."""
    values: list[Any]


def echoes(sample: Any, asked: Asked) -> Iterator[Any]:
    """Copies of the sample with the values in it, the likeliest first. The sample is not changed."""
    if not asked.values:
        return
    if isinstance(sample, list):
        yield from _records(sample, asked)
    elif isinstance(sample, dict):
        if len(asked.values) == 1 and (field := _field(sample, asked)):
            yield sample | {field: _like(sample[field], asked.values[0])}
            return
        for name, member in sample.items():  # an envelope, such as {"results": [...]}
            if isinstance(member, list):
                yield from (sample | {name: records} for records in _records(member, asked))


def _records(sample: list[Any], asked: Asked) -> Iterator[list[Any]]:
    """One record for each value. If the sample has that record already, it is used."""
    records = [each for each in sample if isinstance(each, dict)]
    if not records or not (field := _field(records[0], asked)):
        return
    parts = (
        part for value in asked.values for part in (re.split("[,|]", value) if isinstance(value, str) else [value])
    )
    keys = list(dict.fromkeys(_like(records[0][field], part) for part in parts))[:MAX_RECORDS]
    yield [next((each for each in records if each.get(field) == key), records[0] | {field: key}) for key in keys]


def _field(record: dict[str, Any], asked: Asked) -> str | None:
    names = {_plain(name): name for name, value in record.items() if not isinstance(value, dict | list)}
    return next((names[_plain(field)] for field in asked.fields if _plain(field) in names), None)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _like(example: Any, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    converted = from_text(value, {"number"} if type(example) in (int, float) else kinds_of(example))
    return float(converted) if isinstance(converted, float) else converted

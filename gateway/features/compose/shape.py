"""What a step keeps of a response: `pick`."""

from collections.abc import Callable, Mapping
from typing import Any

from gateway.features.compose.parts import NOTHING
from gateway.http.errors import BadBody
from gateway.templates.expression import BadValue, expression
from gateway.values.needs import OPENED, Needs, of_items, union


class Shape:
    """Picks fields of an object, or of each object in a list. With `merged`, the result must be an object."""

    def __init__(self, pick: Mapping[str, str] | None, merged: bool) -> None:
        self._pick = None if pick is None else [(name, expression(source)) for name, source in pick.items()]
        self._merged = merged
        renames = any(source.fields != (name,) for name, source in self._pick or ())
        self._nulls = None if renames else dict.fromkeys(pick or ())

    def needs(self, wanted: Needs) -> Needs:
        """What is needed of the response, given what is needed of the step's value."""
        if self._pick is None:
            return wanted | OPENED if self._merged else wanted
        picked = wanted | wanted.item
        record = union(OPENED, *(source.needs(picked.field(name)) for name, source in self._pick))
        return record | of_items(record | of_items(wanted.item.item))  # a list inside the list is left as it is

    def apply(self, value: Any) -> Any:
        if self._merged and type(value) is not dict and value is not NOTHING:
            raise BadBody("The response is not an object, so it cannot be merged. `into` keeps any value.")
        if self._pick is None:
            return value
        return self._all_picked(value, self._picked) if type(value) is list else self._picked(value)

    def apply_each(self, values: list[Any]) -> list[Any]:
        """`apply` for each of a batch's records."""
        return values if self._pick is None else self._all_picked(values, self.apply)

    def _all_picked(self, values: list[Any], pick_one: Callable[[Any], Any]) -> list[Any]:
        if (nulls := self._nulls) is not None and {dict}.issuperset(map(type, values)):
            # The decoder has usually dropped the other fields, so only the order and the missing ones are left to do.
            records = list(map(nulls.__or__, values))
            if sum(map(len, records)) == len(nulls) * len(records):
                return records
        return list(map(pick_one, values))

    def _picked(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        try:
            return {name: source.evaluate(value) for name, source in self._pick or ()}
        except BadValue as error:
            raise error.as_upstream_failure() from None

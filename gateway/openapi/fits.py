"""Whether a value fits any schema of a document.

A validator of the library holds a copy of all that its schema refers to, which in a large document is most of it. So
each definition is compiled once, when a value first reaches it, and a reference calls that validator.
"""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

from gateway.openapi.directions import Directed
from gateway.openapi.implied import with_implied_types
from gateway.openapi.normal import UNREAD, Definitions, Json, combined, name_in, with_subschemas
from gateway.openapi.validation import compile_schema

_REFERENCE = "x-gateway-reference"
_NOTES = ("description", "example", "examples", "default")


class Fits:
    """For responses."""

    def __init__(self, definitions: Definitions, *, strict: bool = False) -> None:
        """A `strict` one has a `Validator`'s implied types, and nothing fits a part that it cannot check."""
        self._strict = strict
        self._named = definitions.schemas
        self._directed = Directed(self._named, "response")
        self._validators: dict[str, Any] = {}
        self._results: dict[tuple[str, int], tuple[bool, Any]] = {}
        fits = self._fits_definition

        class Reference:
            def __init__(self, parent: Json, name: str, path: object) -> None:
                self.name = name

            def validate(self, value: Any) -> None:
                if not fits(self.name, value):
                    raise ValueError(self.name)

        self._keywords = {_REFERENCE: Reference}
        self._unchecked = compile_schema(not strict)

    def compiled(self, schema: Any) -> Any:
        return self._compiled(self._typed(self._directed.copy(schema), is_definition=False))

    def checker(self, schema: Any) -> Callable[[Any], bool]:
        validator = self.compiled(schema)

        def fits(value: Any) -> bool:
            try:
                return bool(validator.is_valid(value))
            finally:
                self.forget()

        return fits

    def forget(self) -> None:
        """Lets go of the values that were checked."""
        self._results.clear()

    def _compiled(self, schema: Any) -> Any:
        try:
            return compile_schema(self._linked(schema), keywords=self._keywords)
        except ValueError:  # one bad pattern in a document should not stop its mock
            return self._unchecked

    def _definition(self, name: str) -> Any:
        schema = self._directed.copy(self._named[name]) if name in self._named else self._directed.variants[name]
        return self._typed(schema, is_definition=True)

    def _typed(self, schema: Any, is_definition: bool) -> Any:
        if not self._strict:
            return schema
        return with_implied_types(schema, ChainMap(self._named, self._directed.variants), is_definition=is_definition)

    def _linked(self, schema: Any, in_place: bool = False) -> Any:
        """`unevaluatedProperties` must see what its references evaluate, so those are written in place."""
        if not isinstance(schema, dict):
            return schema
        if self._strict and UNREAD in schema:
            return False
        in_place = in_place or "unevaluatedProperties" in schema or "unevaluatedItems" in schema
        same_value = set(map(id, combined(schema, {}))) if in_place else ()
        copy = with_subschemas(schema, lambda each: self._linked(each, id(each) in same_value))
        for key in ("$ref", *_NOTES):
            copy.pop(key, None)
        if (name := name_in(schema)) and in_place:
            copy["allOf"] = [*copy.get("allOf", ()), self._linked(self._definition(name), in_place)]
        elif name:
            copy[_REFERENCE] = name
        return copy

    def _fits_definition(self, name: str, value: Any) -> bool:
        if (key := (name, id(value))) not in self._results:
            if name not in self._validators:
                self._validators[name] = self._compiled(self._definition(name))
            self._results[key] = self._validators[name].is_valid(value), value  # holding it keeps its id its own
        return self._results[key][0]

"""`readOnly` and `writeOnly`: a field that travels one way is not required on the other."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from gateway.openapi.normal import Json, certain_parts, closure, combined, name_in, with_subschemas

Direction: TypeAlias = Literal["request", "response"]
_UNSENT = {"request": "readOnly", "response": "writeOnly"}


def unsent_fields(schema: Any, named: Mapping[str, Any], direction: Direction) -> frozenset[str]:
    return frozenset(
        name
        for part in certain_parts(schema, named)
        for name, member in part.get("properties", {}).items()
        if is_unsent(member, named, direction)
    )


def is_unsent(member: Any, named: Mapping[str, Any], direction: Direction) -> bool:
    return any(part.get(_UNSENT[direction]) for part in certain_parts(member, named))


class Directed:
    """Copies schemas, so that a validator that knows nothing of directions requires only what is sent."""

    def __init__(self, named: Mapping[str, Any], direction: Direction) -> None:
        self._named, self._direction = named, direction
        self.variants: Json = {}
        """Further definitions: those whose required field is marked only by a schema that includes them."""

    def copy(self, schema: Any, unsent: frozenset[str] = frozenset()) -> Any:
        if not isinstance(schema, dict):
            return schema
        same_value = {id(each) for each in combined(schema, {}) if each is not None}
        if same_value or "required" in schema or ("$ref" in schema and "properties" in schema):
            unsent |= unsent_fields(schema, self._named, self._direction)
        copy = with_subschemas(schema, lambda each: self.copy(each, unsent if id(each) in same_value else frozenset()))
        if unsent and "required" in schema:
            copy["required"] = [name for name in schema["required"] if name not in unsent]
        if unsent and (name := name_in(schema)):
            copy["$ref"] += self._variant(name, unsent)
        return copy

    def _variant(self, name: str, unsent: frozenset[str]) -> str:
        target = self._named[name]
        required = {each for part in closure([target], self._named).values() for each in part.get("required", ())}
        if not (more := unsent & required - unsent_fields(target, self._named, self._direction)):
            return ""
        suffix = "." + "\0".join(sorted(more)).encode(errors="replace").hex()
        if name + suffix not in self.variants:
            self.variants[name + suffix] = self.copy(target, more)
        return suffix


def directed(whole: Any, direction: Direction) -> Any:
    """For a schema that needs no file."""
    if not isinstance(whole, dict):
        return whole
    copier = Directed(whole.get("$defs", {}), direction)
    copy = copier.copy(whole)
    return copy | {"$defs": copy["$defs"] | copier.variants} if copier.variants else copy

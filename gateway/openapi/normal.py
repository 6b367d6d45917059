"""The one form in which the rest of the gateway sees a schema, and the ways through it.

It is well-formed JSON Schema 2020-12 with no identifiers. Each `$ref` is `#/$defs/NAME`, and no schema combines itself.
`nullable` is an `anyOf` with null, a discriminator's options each say what their tag is, and a base's subtypes are
its options. `reading` makes it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

Json: TypeAlias = dict[str, Any]

ONE_SCHEMA = frozenset(
    {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains"}
    | {"not", "if", "then", "else"}
)
LISTS_OF_SCHEMAS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMAS_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas"})
CHOICES = ("anyOf", "oneOf")
NULL: Json = {"type": "null"}
PREFIX = "#/$defs/"
UNREAD = "x-gateway-unread"
"""Marks a part that was not understood, with its place and the reason."""


class NotUnderstood(ValueError):
    pass


@dataclass(eq=False)
class Definitions:
    """The schemas that references name. A name may have a suffix after a dot, which only tells it from another."""

    schemas: Json = field(default_factory=dict)
    origins: dict[str, Hashable] = field(default_factory=dict)
    """Equal for what was read from the same part of the same file."""
    places: dict[str, str] = field(default_factory=dict)
    sources: list[Any] = field(default_factory=list)
    """Keeps alive the values whose identities the origins hold."""

    def new(self, name: str, origin: Hashable, place: str) -> str:
        name = f"{name}.{len(self.origins)}" if name in self.origins else name
        self.origins[name], self.places[name] = origin, place
        return name


class Located(NamedTuple):
    """A part of a document or a schema, with what its references name."""

    value: Any
    definitions: Definitions

    def child(self, key: str | int) -> "Located":
        """Its value is None if there is no such member."""
        is_there = (
            key in self.value if isinstance(self.value, dict) else isinstance(self.value, list) and isinstance(key, int)
        )
        return Located(self.value[key] if is_there else None, self.definitions)

    def members(self) -> dict[str, "Located"]:
        """A list's are named by their positions."""
        value = self.value
        pairs = value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
        return {str(key): Located(each, self.definitions) for key, each in pairs}

    @property
    def reference(self) -> str | None:
        """The name of the definition that it refers to."""
        return name_in(self.value) if isinstance(self.value, dict) else None

    def target(self) -> "Located":
        return Located(self.definitions.schemas[self.reference or ""], self.definitions)

    def resolved(self) -> "Located":
        """Itself, or the end of its chain of references."""
        return self.target().resolved() if self.reference else self


def name_in(schema: Json) -> str | None:
    return schema["$ref"].rpartition("/")[2] if "$ref" in schema else None


def with_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy, with each schema that is directly inside it changed."""
    copy = dict(schema)
    for key, member in schema.items():
        if key in ONE_SCHEMA:
            copy[key] = change(member)
        elif key in LISTS_OF_SCHEMAS:
            copy[key] = list(map(change, member))
        elif key in SCHEMAS_BY_NAME or key == "$defs":
            copy[key] = {name: change(each) for name, each in member.items()}
    return copy


def unless_null(schema: Json) -> Any:
    """The other option of a schema that is nullable, or else None."""
    options = schema.get("anyOf", ())
    return options[options[0] == NULL] if len(options) == 2 and NULL in options else None


def certain(schema: Json, named: Mapping[str, Any]) -> Iterator[Any]:
    """The schemas that a value of this one must fit too, unless it is null."""
    yield from (named.get(name_in(schema) or ""), unless_null(schema), *schema.get("allOf", ()))


def combined(schema: Json, named: Mapping[str, Any]) -> Iterator[Any]:
    """The schemas that one may apply to its own value, without the tests of `if` and `not`."""
    yield from (named.get(name_in(schema) or ""), schema.get("then"), schema.get("else"))
    for key in ("allOf", *CHOICES):
        yield from schema.get(key, ())
    yield from schema.get("dependentSchemas", {}).values()


def tested(schema: Json, named: Mapping[str, Any]) -> Iterator[Any]:
    """All that it combines, and those tests."""
    yield from (*combined(schema, named), schema.get("if"), schema.get("not"))


def closure(
    schemas: Iterable[Any],
    named: Mapping[str, Any],
    step: Callable[[Json, Mapping[str, Any]], Iterable[Any]] = combined,
) -> dict[int, Json]:
    """The schemas and all that they lead to, by identity."""
    found: dict[int, Json] = {}
    pending = list(schemas)
    for schema in pending:
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += step(schema, named)
    return found


def certain_parts(schema: Any, named: Mapping[str, Any]) -> list[Json]:
    return list(closure([schema], named, certain).values())


def listed_values(schema: Json) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def tags_of(schema: Any, field: str, named: Mapping[str, Any]) -> list[Any] | None:
    """All the values that it allows for a field, if it lists them."""
    members = (part.get("properties", {}).get(field) for part in certain_parts(schema, named))
    lists = [each for part in closure(members, named, certain).values() if (each := listed_values(part)) is not None]
    return [tag for tag in lists[0] if all(tag in each for each in lists[1:])] if lists else None

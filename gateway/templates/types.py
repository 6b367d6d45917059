"""Types of JSON values. A type is a set of alternatives, each of one kind."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from gateway.openapi.normal import Located

Kind: TypeAlias = Literal["unknown", "null", "boolean", "integer", "number", "string", "array", "object"]
Outages: TypeAlias = frozenset[str]
NONE: Outages = frozenset()


class Field(NamedTuple):
    type: "Type"
    required: bool = True
    outages: Outages = NONE
    """The upstreams whose failure can take it away."""


@dataclass(frozen=True, eq=False)
class Alternative:
    kind: Kind
    fields: Mapping[str, Field] = field(default_factory=dict)
    members: "Type | None" = None
    """An array's items, or the values of an object's other fields. With None, an object has no others."""
    schema: Located | None = None
    """A schema that all of its values fit. Every object and array that came from a schema has one."""
    outages: Outages = NONE
    """It occurs only while one of these upstreams is failing."""
    picked_by: str | None = None
    """The step whose `pick` chose its fields. If its kind is unknown, any object that it is or holds has those."""
    is_unproven: bool = False
    """Only a lack of knowledge allows it. It is published, and raises no alarm."""
    is_false: bool = False
    """It is the one value of its kind that is false, such as the empty text."""
    values: tuple[Any, ...] | None = None
    """All that a text, a number or a boolean can be, if a literal or an enum says so."""
    is_written: bool = False
    """It is a literal in a template."""


class Type:
    """Its alternatives are worked out on first use, since schemas refer to themselves."""

    def __init__(self, find: Callable[[], Iterable[Alternative]], schema: Located | None = None) -> None:
        self._find = find
        self.schema = schema

    @cached_property
    def alternatives(self) -> tuple[Alternative, ...]:
        return tuple(dict.fromkeys(self._find()))

    @property
    def kinds(self) -> set[Kind]:
        return {each.kind for each in self.alternatives}

    def only(self, *kinds: Kind) -> "Type":
        return self.without(*(self.kinds - set(kinds)))

    def without(self, *kinds: Kind) -> "Type":
        return of(*(each for each in self.alternatives if each.kind not in kinds)) if self.kinds & set(kinds) else self

    def map(self, change: Callable[[Alternative], "Type"]) -> "Type":
        return union(*(change(each).during(each.outages) for each in self.alternatives))

    def during(self, outages: Outages) -> "Type":
        """The same, for a value that occurs only in these outages."""
        return of(*(replace(each, outages=each.outages | outages) for each in self.alternatives)) if outages else self

    def __or__(self, other: "Type") -> "Type":
        return union(self, other)


def of(*alternatives: Alternative) -> Type:
    return Type(lambda: alternatives)


def union(*types: Type) -> Type:
    distinct = [each for each in dict.fromkeys(types) if each is not NEVER]
    if len(distinct) < 2:
        return distinct[0] if distinct else NEVER
    return Type(lambda: (alternative for each in distinct for alternative in each.alternatives))


NEVER = of()
UNKNOWN, NULL, BOOLEAN = of(Alternative("unknown")), of(Alternative("null")), of(Alternative("boolean"))
INTEGER, NUMBER, STRING = of(Alternative("integer")), of(Alternative("number")), of(Alternative("string"))
MAYBE_NULL = of(Alternative("null", is_unproven=True))


def array_of(items: Type) -> Type:
    return of(Alternative("array", members=items))


def object_of(fields: Mapping[str, Type], others: Type | None = None) -> Type:
    return of(Alternative("object", {name: Field(type) for name, type in fields.items()}, others))


def type_of_literal(value: Any) -> Type:
    if isinstance(value, dict):
        return object_of({name: type_of_literal(member) for name, member in value.items()})
    if isinstance(value, list):
        return array_of(union(*map(type_of_literal, value)))
    kind = kind_of_scalar(value)
    return of(Alternative(kind, values=None if kind in ("null", "unknown") else (value,), is_written=True))


def kind_of_scalar(value: Any) -> Kind:
    kinds: dict[type, Kind] = {type(None): "null", bool: "boolean", int: "integer", str: "string"}
    return "number" if isinstance(value, float) else kinds.get(type(value), "unknown")


def when_false(value: Type) -> Type:
    """What is left of it on the left of `&&`."""

    def false(each: Alternative) -> Type:
        if each.kind in ("null", "unknown"):
            return of(each)
        never = each.kind in ("integer", "number") or any(member.required for member in each.fields.values())
        if never or (each.schema and _excludes_false(each.schema.value)):
            return NEVER
        return of(Alternative(each.kind, is_unproven=each.kind != "boolean", is_false=True))

    return value.map(false)


def _excludes_false(schema: Any) -> bool:
    if "enum" in schema or "const" in schema:
        return all(schema.get("enum") or [schema.get("const")])
    is_formatted = schema.get("format") in ("uri", "date", "date-time", "uuid", "email")
    return is_formatted or any(schema.get(key) for key in ("minLength", "minItems", "minProperties"))


def items_of(value: Type) -> Type:
    """The items of those alternatives that may be arrays."""
    return value.map(
        lambda each: of(each) if each.kind == "unknown" else each.members or NEVER if each.kind == "array" else NEVER
    )


def values_of(value: Type) -> Type:
    """The fields' values of those alternatives that may be objects."""

    def values(each: Alternative) -> Type:
        if each.kind != "object":
            return UNKNOWN if each.kind == "unknown" else NEVER
        return union(each.members or NEVER, *(member.type for member in each.fields.values()))

    return value.map(values)


def as_one_object(value: Type) -> Alternative:
    """One object type for all the alternatives. A field is required only if each of them has it."""
    alternatives = value.alternatives
    others = union(
        *(
            UNKNOWN if each.kind == "unknown" else each.members or NEVER
            for each in value.only("object", "unknown").alternatives
        )
    )
    fields = {}
    for name in dict.fromkeys(name for each in alternatives for name in each.fields):
        types, required, outages = [], True, NONE
        for each in alternatives:
            if (found := each.fields.get(name)) is not None:
                types.append(found.type.during(each.outages))
                outages |= found.outages
            elif each.kind in ("object", "unknown"):
                types.append(UNKNOWN if each.kind == "unknown" else each.members or NEVER)
            if found is None or not found.required or each.kind == "unknown":
                required, outages = False, outages | each.outages
        fields[name] = Field(union(*types), required, outages)
    return Alternative("object", fields, None if others is NEVER else others)


def merged(earlier: Alternative, later: Alternative) -> Alternative:
    """Two objects merged, with the later one's fields winning."""
    fields = {name: old._replace(type=old.type | (later.members or NEVER)) for name, old in earlier.fields.items()}
    for name, new in later.fields.items():
        old = earlier.fields.get(name) or Field(earlier.members or NEVER, required=False)
        outages = NONE if old.required else old.outages | new.outages
        fields[name] = new if new.required else Field(old.type | new.type, old.required, outages)
    others = union(earlier.members or NEVER, later.members or NEVER)
    return Alternative("object", fields, None if others is NEVER else others)

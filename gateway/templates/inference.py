"""The type of a template's result, from the type of its scope."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gateway.templates.expression import Expression
from gateway.templates.functions import Function
from gateway.templates.template import split
from gateway.templates.tree import NULL_LITERAL, Node
from gateway.templates.types import (
    BOOLEAN,
    MAYBE_NULL,
    NEVER,
    NULL,
    STRING,
    UNKNOWN,
    Alternative,
    Kind,
    Type,
    array_of,
    items_of,
    object_of,
    of,
    type_of_literal,
    union,
    values_of,
    when_false,
)
from gateway.values.spelling import suggestion


class Report(Protocol):
    def __call__(self, code: str, subject: str, message: str, remedy: str, /, *below: str | int) -> None:
        """Records a finding. `below` leads from the key that is being checked to the member at fault."""


def kinds_in_words(value: Type) -> str:
    words = {"array": "a list", "object": "an object", "string": "text", "null": "null", "integer": "a number"}
    return " or ".join(sorted({words.get(kind, f"a {kind}") for kind in value.kinds}))


@dataclass(frozen=True)
class Inference:
    report: Report
    has_default: bool = False
    """Whether a null is expected here, as on the left of `||`."""
    keys: tuple[str | int, ...] = ()
    outer: Mapping[str, Type] = field(default_factory=dict)
    """The types of `$` and of the variables."""
    not_null: frozenset[Node] = frozenset()
    """What a condition has shown not to be null, for this current value."""

    def at(self, key: str | int) -> "Inference":
        return Inference(self.report, keys=(*self.keys, key))

    def template(self, source: Any, scope: Type) -> Type:
        if isinstance(source, Mapping):
            return object_of({name: self.at(name).template(member, scope) for name, member in source.items()})
        if isinstance(source, list | tuple):
            return array_of(union(*(self.at(at).template(item, scope) for at, item in enumerate(source))))
        if not isinstance(source, str) or "{{" not in source:
            return type_of_literal(source)
        types = [self.expression(part, scope) if isinstance(part, Expression) else STRING for part in split(source)]
        return types[0] if len(types) == 1 else STRING

    def expression(self, expression: Expression, value: Type, root: Type | None = None) -> Type:
        return replace(self, outer={"$": root or value})._node(expression.tree, value)

    def _node(self, node: Node, value: Type) -> Type:
        result = self._unnarrowed(node, value)
        return result.without("null") if node in self.not_null else result

    def _given(self, condition: Node, holds: bool) -> "Inference":
        return replace(self, not_null=self.not_null.union(_not_null(condition, holds)))

    @property
    def _inside(self) -> "Inference":
        """For another current value."""
        return replace(self, not_null=frozenset()) if self.not_null else self

    def _unnarrowed(self, node: Node, value: Type) -> Type:
        children = node.children
        match node.kind:
            case "field":
                return self._field(value, node.value)
            case "current":
                return value
            case "root" | "variable":
                return self.outer[node.value or "$"]
            case "literal":
                return type_of_literal(node.value)
            case "chain":
                return self._inside._node(children[1], self._node(children[0], value))
            case "index":
                return items_of(value) | NULL
            case "slice":
                if value.kinds - {"null"} == {"string"}:
                    self._wrong_type("slice", "a slice of text is null", "write join('', split(text, '')[:n])")
                return array_of(items_of(value)) | _null_unless(value, "array")
            case "flatten":
                items = items_of(value)
                return array_of(items_of(items) | items.without("array")) | _null_unless(value, "array")
            case "values":
                return array_of(values_of(value)) | _null_unless(value, "object")
            case "projection":
                return self._projection(self._node(children[0], value), *children[1:])
            case "list" | "object":
                members = [self._node(child, value.without("null")) for child in children]
                if node.kind == "list":
                    return array_of(union(*members)) | _null_if_null(value)
                return object_of(dict(zip(node.value, members, strict=True))) | _null_if_null(value)
            case "not":
                self._node(children[0], value)
                return BOOLEAN
            case "or":
                left = replace(self, has_default=True)._node(children[0], value)
                return _when_true(left) | self._given(children[0], False)._node(children[1], value)
            case "and":
                left = when_false(self._node(children[0], value))
                return left | self._given(children[0], True)._node(children[1], value)
            case "choice":
                self._node(condition := children[0], value)
                chosen = self._given(condition, True)._node(children[1], value)
                return chosen | self._given(condition, False)._node(children[2], value)
            case "compare":
                return self._compare(node.value, *(self._node(child, value) for child in children))
            case "let":
                bound = {name: self._node(each, value) for name, each in zip(node.value, children, strict=False)}
                kept = frozenset(each for each in self.not_null if all(n.kind != "variable" for n in each.walk()))
                return replace(self, outer={**self.outer, **bound}, not_null=kept)._node(children[-1], value)
        return self._call(node.value, children, value)

    def _field(self, value: Type, name: str) -> Type:
        def of_one(each: Alternative) -> Type:
            if (found := each.fields.get(name)) is not None:
                return found.type if found.required else found.type | NULL.during(found.outages)
            if each.kind in ("unknown", "null"):
                return UNKNOWN if each.kind == "unknown" else of(each)
            return (each.members or NEVER) | NULL if each.kind == "object" else NULL

        return UNKNOWN if self._is_missing(value.without("null"), name) else value.map(of_one)

    def _is_missing(self, value: Type, name: str) -> bool:
        """Reports a field that no alternative can have."""
        live = [each for each in value.alternatives if not each.outages]
        for each in value.alternatives:
            is_open = (
                each.members is not None if each.kind == "object" else each.kind == "unknown" and not each.picked_by
            )
            if name in each.fields or is_open:
                return False
        if not live:
            return False
        known = dict.fromkeys(other for each in value.alternatives for other in each.fields)
        code = "unknown_field"
        if step := next((each.picked_by for each in live if each.picked_by), None):
            code = "defaulted_field" if self.has_default else "unpicked_field"
            message, remedy = f"the `pick` of {step} leaves out {name!r}{suggestion(name, known)}", "add it to `pick`"
        elif "object" in value.kinds:
            message, remedy = f"there is no field {name!r}{suggestion(name, known)}", "correct the name"
        else:
            message = f"this is {kinds_in_words(value)}, so it has no field {name!r}"
            remedy = f"write [*].{name} or [0].{name}" if "array" in value.kinds else "correct the template"
        self.report(code, name, message, remedy, *self.keys)
        return True

    def _projection(self, base: Type, each: Node, condition: Node | None = None) -> Type:
        inside, item = self._inside, items_of(base)
        if condition is not None:
            inside._node(condition, item)
            inside = inside._given(condition, True)
        return array_of(inside._node(each, item).without("null")) | _null_unless(base, "array")

    def _compare(self, sign: str, left: Type, right: Type) -> Type:
        sides = [_json_kinds(left), _json_kinds(right)]
        if {"number"} in sides and any("string" in side and side.isdisjoint(("number", "unknown")) for side in sides):
            effect = {"==": "is never true", "!=": "is always true"}.get(sign, "fails")
            self._wrong_type(sign, f"{sign} between text and a number {effect}", "apply to_number() to the text")
        return BOOLEAN if sign in ("==", "!=") else BOOLEAN | MAYBE_NULL

    def _call(self, function: Function, children: tuple[Node, ...], value: Type) -> Type:
        inference = replace(self, has_default=True) if function.name == "not_null" else self
        types = {at: inference._node(child, value) for at, child in enumerate(children) if child.kind != "key"}
        for at, given in types.items():
            takes, kinds = function.parameter(at).name.partition("-")[0].split("|"), _json_kinds(given)
            if kinds and takes != ["any"] and kinds.isdisjoint([*takes, "unknown"]):
                message = f"{function.label} takes {' or '.join(takes)}, and this is {kinds_in_words(given)}"
                remedy = {"number": "apply to_number()", "string": "apply to_string()"}.get(takes[0], "correct it")
                self._wrong_type(function.name, message, remedy)
        for at, child in enumerate(children):
            if child.kind == "key":
                types[at] = self._inside._node(child.children[0], items_of(types[1 - at]))
        result = function.result
        return result if isinstance(result, Type) else result(*(types[at] for at in range(len(children))))

    def _wrong_type(self, subject: str, message: str, remedy: str) -> None:
        self.report("wrong_type", subject, message, remedy, *self.keys)


def _not_null(condition: Node, holds: bool) -> Iterator[Node]:
    """What cannot be null when the condition holds, or when it does not."""
    children = condition.children
    if condition.kind == "not":
        yield from _not_null(children[0], not holds)
    elif condition.kind == ("and" if holds else "or"):
        yield from (found for child in children for found in _not_null(child, holds))
    elif condition.is_null_test and holds == (condition.value == "!="):
        yield from (found for child in children if child != NULL_LITERAL for found in _with_holders(child))
    elif holds:
        yield from _with_holders(condition)


def _with_holders(node: Node) -> Iterator[Node]:
    yield node
    if node.kind == "chain" and node.children[1].kind in ("field", "index"):
        yield from _with_holders(node.children[0])


def _when_true(value: Type) -> Type:
    def true(each: Alternative) -> Alternative:
        return replace(each, values=tuple(filter(None, each.values))) if has_false(each) and each.values else each

    def has_false(each: Alternative) -> bool:
        return each.kind in ("string", "boolean") and not all(each.values or ())

    if any(each.is_false or has_false(each) for each in value.alternatives):
        value = of(*(true(each) for each in value.alternatives if not each.is_false))
    return value.without("null")


def _json_kinds(value: Type) -> set[str]:
    """Null, and what only a lack of knowledge allows, are left out."""
    kinds = {each.kind for each in value.alternatives if not each.is_unproven} - {"null"}
    return {"number" if kind == "integer" else kind for kind in kinds}


def _null_unless(value: Type, *kinds: Kind) -> Type:
    """A null for each alternative that may be of another kind."""
    return value.without(*kinds).map(lambda each: MAYBE_NULL if each.kind == "unknown" or each.is_unproven else NULL)


def _null_if_null(value: Type) -> Type:
    return _null_unless(value.only("null", "unknown"))

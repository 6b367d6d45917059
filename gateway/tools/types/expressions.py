"""The type of a template's result, from the type of its scope."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

from gateway.core.types import suggestion
from gateway.templates.expression import Expression
from gateway.templates.needs import Node
from gateway.templates.template import split
from gateway.tools.types.types import (
    BOOLEAN,
    INTEGER,
    MAYBE_NULL,
    NEVER,
    NULL,
    NUMBER,
    STRING,
    UNKNOWN,
    Alternative,
    Kind,
    Type,
    array_of,
    as_one_object,
    items_of,
    merged,
    object_of,
    of,
    type_of_literal,
    union,
    values_of,
)


class Report(Protocol):
    def __call__(self, code: str, subject: str, message: str, remedy: str, /, *below: str | int) -> None:
        """Records a finding. `below` leads from the key that is being checked to the member at fault."""


_RESULTS: dict[str, Type] = {
    **dict.fromkeys(("abs", "sum", "add", "subtract", "multiply", "round"), NUMBER),
    **dict.fromkeys(("avg", "divide", "to_number"), NUMBER | MAYBE_NULL),
    **dict.fromkeys(("length", "ceil", "floor"), INTEGER),
    **dict.fromkeys(("contains", "starts_with", "ends_with"), BOOLEAN),
    **dict.fromkeys(("join", "to_string", "type", "lower", "upper"), STRING),
    **dict.fromkeys(("keys", "split"), array_of(STRING)),
}


def kinds_in_words(value: Type) -> str:
    words = {"array": "a list", "object": "an object", "string": "text", "null": "null", "integer": "a number"}
    return " or ".join(sorted({words.get(kind, f"a {kind}") for kind in value.kinds}))


@dataclass(frozen=True)
class Inference:
    report: Report
    has_default: bool = False
    """Whether a null is expected here, as on the left of `||`."""
    keys: tuple[str | int, ...] = ()

    def at(self, key: str | int) -> "Inference":
        return Inference(self.report, keys=(*self.keys, key))

    def template(self, source: Any, scope: Type) -> Type:
        if isinstance(source, Mapping):
            return object_of({name: self.at(name).template(member, scope) for name, member in source.items()})
        if isinstance(source, list | tuple):
            return array_of(union(*(self.at(at).template(item, scope) for at, item in enumerate(source))))
        if not isinstance(source, str):
            return type_of_literal(source)
        types = [self.expression(part, scope) if isinstance(part, Expression) else STRING for part in split(source)]
        return types[0] if len(types) == 1 else STRING

    def expression(self, expression: Expression, value: Type) -> Type:
        return self._node(expression.tree, value)

    def _node(self, node: Node, value: Type) -> Type:
        kind, children = node["type"], node["children"]
        match kind:
            case "field":
                return self._field(value, node["value"])
            case "current" | "identity":
                return value
            case "literal":
                return type_of_literal(node["value"])
            case "subexpression" | "pipe" | "index_expression":
                for child in children:
                    value = self._node(child, value)
                return value
            case "index":
                return items_of(value) | NULL
            case "slice":
                return array_of(items_of(value)) | _null_unless(value, "array")
            case "flatten":
                base = self._node(children[0], value)
                return array_of(items_of(items_of(base)) | items_of(base).without("array")) | _null_unless(
                    base, "array"
                )
            case "projection" | "filter_projection" | "value_projection":
                return self._projection(node, self._node(children[0], value))
            case "multi_select_dict":
                fields = {pair["value"]: self._node(pair["children"][0], value.without("null")) for pair in children}
                return object_of(fields) | _null_if_null(value)
            case "multi_select_list":
                items = union(*(self._node(child, value.without("null")) for child in children))
                return array_of(items) | _null_if_null(value)
            case "or_expression":
                left = replace(self, has_default=True)._node(children[0], value)
                return left.without("null") | self._node(children[1], value)
            case "and_expression":
                return self._node(children[0], value) | self._node(children[1], value)
            case "comparator":
                for child in children:
                    self._node(child, value)
                return BOOLEAN if node["value"] in ("eq", "ne") else BOOLEAN | MAYBE_NULL
            case "not_expression":
                self._node(children[0], value)
                return BOOLEAN
            case "function_expression":
                return self._function(node["value"], children, value)
        return UNKNOWN

    def _field(self, value: Type, name: str) -> Type:
        def field(each: Alternative) -> Type:
            if (found := each.fields.get(name)) is not None:
                return found.type if found.required else found.type | NULL.during(found.outages)
            if each.kind in ("unknown", "null"):
                return UNKNOWN if each.kind == "unknown" else of(each)
            return (each.members or NEVER) | NULL if each.kind == "object" else NULL

        return UNKNOWN if self._is_missing(value.without("null"), name) else value.map(field)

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
        known = dict.fromkeys(field for each in value.alternatives for field in each.fields)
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

    def _projection(self, node: Node, base: Type) -> Type:
        of_values = node["type"] == "value_projection"
        member = values_of(base) if of_values else items_of(base)
        if node["type"] == "filter_projection":
            self._node(node["children"][2], member)
        items = self._node(node["children"][1], member).without("null")
        return array_of(items) | _null_unless(base, "object" if of_values else "array")

    def _function(self, name: str, children: list[Node], value: Type) -> Type:
        inference = replace(self, has_default=True) if name == "not_null" else self
        arguments = [inference._node(child, value) for child in children if child["type"] != "expref"]
        first = arguments[0] if arguments else UNKNOWN
        items = items_of(first)
        keys = [self._node(child["children"][0], items) for child in children if child["type"] == "expref"]
        match name:
            case "map":
                return array_of(keys[0])
            case "sort" | "sort_by" | "unique":
                return array_of(items)
            case "reverse":
                return first.map(
                    lambda each: {"array": array_of(items), "string": STRING, "unknown": UNKNOWN}.get(each.kind, NEVER)
                )
            case "min" | "max" | "min_by" | "max_by":
                return items | NULL
            case "values":
                return array_of(values_of(first))
            case "group_by":
                return object_of({}, array_of(items))
            case "to_array":
                return array_of(items | first.without("array"))
            case "not_null":
                return union(*(each.without("null") for each in arguments[:-1]), arguments[-1])
            case "merge":
                return of(reduce(merged, (as_one_object(each.only("object", "unknown")) for each in arguments)))
        return _RESULTS.get(name, UNKNOWN)


def _null_unless(value: Type, *kinds: Kind) -> Type:
    """A null for each alternative that may be of another kind."""
    return value.without(*kinds).map(lambda each: MAYBE_NULL if each.kind == "unknown" or each.is_unproven else NULL)


def _null_if_null(value: Type) -> Type:
    return _null_unless(value.only("null", "unknown"))

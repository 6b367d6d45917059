"""The types that a schema's keywords imply. In JSON Schema `required` alone accepts a list, and `maximum` any text."""

from collections.abc import Collection, Mapping
from typing import Any

from gateway.openapi.normal import Json, closure, combined, name_in, with_subschemas

_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties", "unevaluatedProperties"}
    | {"propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"},
    "array": {"items", "prefixItems", "unevaluatedItems", "contains", "minItems", "maxItems", "uniqueItems"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"pattern", "minLength", "maxLength"},
}


def implied_kinds(parts: Collection[Json]) -> set[str]:
    """For the schemas of one value. There are none if one of them says what the value is."""
    if any(part.get("type", "null") != "null" or part.keys() & {"enum", "const"} for part in parts):
        return set()
    return {kind for kind, keywords in _KEYWORDS.items() if any(part.keys() & keywords for part in parts)}


def with_implied_types(root: Any, named: Mapping[str, Any] | None = None, *, is_definition: bool = False) -> Any:
    """A copy in which each value has a type. Inside the whole, another schema may allow null, so that stays allowed."""
    if named is None:
        named = root.get("$defs", {}) if isinstance(root, dict) else {}
    tested = _tested(root, named)

    def typed(schema: Any, is_root: bool = False) -> Any:
        if not isinstance(schema, dict) or id(schema) in tested:
            return schema
        parts = closure([schema], named).values()
        kinds = implied_kinds(parts)
        if not kinds:
            return inside(schema)
        if not is_root or any("type" in part for part in parts):
            kinds.add("null")
        return {"type": sorted(kinds)} | inside(schema)

    def inside(schema: Any) -> Any:
        if not isinstance(schema, dict) or id(schema) in tested:
            return schema
        same_value = set(map(id, combined(schema, {})))
        same_value |= set(map(id, schema.get("$defs", {}).values()))
        return with_subschemas(schema, lambda each: inside(each) if id(each) in same_value else typed(each))

    return inside(root) if is_definition else typed(root, is_root=True)


def _tested(root: Any, named: Mapping[str, Any]) -> set[int]:
    """The schemas below an `if` or a `not`, where a narrower schema could let more through."""
    tested: set[int] = set()
    pending = [(root, False)]
    while pending:
        schema, is_tested = pending.pop()
        if not isinstance(schema, dict) or (is_tested and id(schema) in tested):
            continue
        children: list[Any] = []
        with_subschemas(schema, children.append)
        if is_tested:
            tested.add(id(schema))
            children.append(named.get(name_in(schema) or ""))
        pending += [(each, is_tested or each is schema.get("if") or each is schema.get("not")) for each in children]
    return tested

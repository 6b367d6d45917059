"""Rewrites `anyOf` and `oneOf`, so that their errors are few and name the field that is wrong."""

from typing import Any

from gateway.openapi.normal import CHOICES, NULL, Json, certain_parts, tags_of, with_subschemas
from gateway.openapi.subtypes import other_tags


def without_branch_errors(whole: Any) -> Any:
    """An equivalent schema. A failed `anyOf` or `oneOf` collects every error of every branch, and `if` collects none.

    The errors of the branch that was meant are kept: the only one besides null, or the one whose tag the value has.
    """
    named = whole.get("$defs", {}) if isinstance(whole, dict) else {}
    moved: Json = {}

    def by_reference(branch: Any) -> Json:
        """A branch is used twice, which would double the schema with each level."""
        moved[name := f"branch.{len(moved)}"] = branch
        return {"$ref": f"#/$defs/{name}"}

    def rewritten(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        copy = with_subschemas(schema, rewritten)
        for key in schema.keys() & CHOICES:
            branches = copy.pop(key)
            others = [each for each in branches if each != NULL]
            if key == "anyOf" and len(others) == 1 and NULL in branches:
                condition = {"if": NULL, "else": others[0]}
            elif found := _tags([each for each in schema[key] if each != NULL], named):
                condition = _by_tag(key, list(map(by_reference, others)), NULL in branches, *found)
            else:
                condition = {"if": {key: branches}, "else": False}
            copy["allOf"] = [*copy.get("allOf", ()), condition]
        return copy

    copy = rewritten(whole)
    return copy | {"$defs": copy.get("$defs", {}) | moved} if moved else copy


def _tags(branches: list[Any], named: Json) -> tuple[str, list[list[Any]]] | None:
    """A field that tells the branches apart, and the values that each has for it. The last may take all the others."""
    for field in (
        name for part in certain_parts(branches and branches[0], named) for name in part.get("properties", ())
    ):
        tags: list[list[Any]] = []
        for branch in branches:
            if branch is branches[-1] and branch == other_tags(field, [tag for own in tags for tag in own]):
                continue
            if not (own := tags_of(branch, field, named)) or any(tag in other for other in tags for tag in own):
                break
            tags.append(own)
        else:
            return field, tags
    return None


def _by_tag(key: str, branches: list[Json], may_be_null: bool, field: str, tags: list[list[Any]]) -> Json:
    def has(values: list[Any]) -> Json:
        return {"type": "object", "required": [field], "properties": {field: {"enum": values}}}

    has_any = has([tag for own in tags for tag in own])
    return {
        "if": has_any,
        "then": {"allOf": [{"if": has(own), "then": branch} for own, branch in zip(tags, branches, strict=False)]},
        "else": {"if": {key: branches + [NULL] * may_be_null}, "else": has_any},
    }

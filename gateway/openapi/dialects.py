"""The keywords of older drafts, OpenAPI 3.0 and Swagger 2.0, as JSON Schema 2020-12 writes them."""

from collections.abc import Callable
from typing import Any

from gateway.openapi.normal import LISTS_OF_SCHEMAS, NULL, SCHEMAS_BY_NAME, Json

KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_NOTES = ("description", "default", "readOnly", "writeOnly", "style", "explode")
"""These are about a field, whether it is null or not."""
_COUNTED = ("Length", "Items", "Properties", "Contains")


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _is_type(value: Any) -> bool:
    return value in KINDS or (isinstance(value, list) and bool(value) and all(each in KINDS for each in value))


WELL_FORMED: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "required": _is_names,
    "enum": lambda value: isinstance(value, list),
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    "discriminator": lambda value: isinstance(value, dict) and isinstance(value.get("propertyName"), str),
    **dict.fromkeys(("pattern", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("uniqueItems", "readOnly", "writeOnly"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), lambda value: type(value) in (int, float)
    ),
    **dict.fromkeys(
        (end + what for end in ("min", "max") for what in _COUNTED),
        lambda value: type(value) in (int, float) and value >= 0 and value % 1 == 0,
    ),
    **dict.fromkeys(LISTS_OF_SCHEMAS, lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys((*SCHEMAS_BY_NAME, "dependencies"), lambda value: isinstance(value, dict)),
}


def modern(written: Json, draft: int) -> Json:
    """A shallow copy. An old spelling is understood in every draft, since documents mix them."""
    if draft <= 7 and "$ref" in written:  # what is beside a reference does not count
        return {key: written[key] for key in ("$ref", *_NOTES) if key in written}
    schema = dict(written)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        first = schema.pop("items")
        schema |= ({"prefixItems": first} if first else {}) | ({} if rest is None else {"items": rest})
    if isinstance(schema.get("dependencies"), dict):
        for name, each in schema.pop("dependencies").items():
            key = "dependentRequired" if isinstance(each, list) else "dependentSchemas"
            if isinstance(known := schema.get(key, {}), dict):
                schema[key] = known | {name: each}
    if schema.get("type") == "file":
        schema |= {"type": "string", "format": "binary"}
    elif schema.get("type") == "string" and schema.get("format") == "int-or-string":
        schema["type"] = ["string", "integer"]
    if isinstance(schema.get("discriminator"), str):
        schema["discriminator"] = {"propertyName": schema["discriminator"]}
    if isinstance(schema.get("examples"), dict):
        schema["examples"] = [e.get("value", e) if isinstance(e, dict) else e for e in schema["examples"].values()]
    return schema


def with_null(schema: Json, written: Json) -> Json:
    if written.get("nullable") is not True and written.get("x-nullable") is not True:
        return schema
    notes = {key: schema.pop(key) for key in _NOTES if key in schema}
    return {"anyOf": [schema, dict(NULL)], **notes}

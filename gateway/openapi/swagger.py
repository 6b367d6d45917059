"""The parts of a Swagger 2.0 document as OpenAPI 3 writes them."""

from typing import Any

from gateway.openapi.normal import UNREAD, Json

_NOT_OF_SCHEMA = ("name", "in", "description", "required", "collectionFormat", "allowEmptyValue")
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FLOWS = {"application": "clientCredentials", "accessCode": "authorizationCode"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def own_schema(written: Json) -> Json:
    """Of a parameter or a header, which has its schema's keywords among its own."""
    schema = _without(written, *_NOT_OF_SCHEMA)
    return schema | ({"items": own_schema(schema["items"])} if isinstance(schema.get("items"), dict) else {})


def more_of(written: Json) -> Json:
    """A parameter's example and style."""
    more = {"example": written["x-example"]} if "x-example" in written else {}
    if written.get("type") != "array" or written.get("in") not in ("query", "formData"):
        return more
    joined = str(written.get("collectionFormat"))
    return more | {"style": _STYLES.get(joined, "form"), "explode": joined == "multi"}


def operation(read: Json, written: Json) -> Json:
    """`read` has its parts in Swagger's places, and `written` its media types or the document's."""
    consumes, produces = (_media_types(written.get(key)) for key in ("consumes", "produces"))
    parameters = read["parameters"]
    converted = read | {
        "parameters": [each for each in parameters if each.get("in") not in ("body", "formData")],
        "responses": {status: _response(each, produces) for status, each in read["responses"].items()},
    }
    if body := next((each for each in parameters if each.get("in") == "body"), None):
        content = {kind: {"schema": body.get("schema", {})} for kind in consumes}
        converted["requestBody"] = _only(body, "description", "required") | {"content": content}
    elif fields := [each for each in parameters if each.get("in") == "formData"]:
        converted["requestBody"] = _form(fields, consumes)
    return converted


def _media_types(listed: Any) -> list[str]:
    return list(map(str, listed)) if listed and isinstance(listed, list) else ["application/json"]


def _form(fields: list[Json], consumes: list[str]) -> Json:
    required = [str(each.get("name")) for each in fields if each.get("required") is True]
    properties = {str(each.get("name")): (each.get("schema") or {}) | _only(each, "description") for each in fields}
    media: Json = {
        "schema": {"type": "object", "properties": properties} | ({"required": required} if required else {})
    }
    if encoding := {str(each.get("name")): _only(each, "style", "explode") for each in fields if "style" in each}:
        media["encoding"] = encoding
    if not any(kind.startswith((_FORM, _MULTIPART)) for kind in consumes):  # the document's own, meant for bodies
        consumes = [_MULTIPART if any(each.get("format") == "binary" for each in properties.values()) else _FORM]
    return {"required": bool(required), "content": dict.fromkeys(consumes, media)}


def _response(read: Json, produces: list[str]) -> Json:
    response, examples = {"description": ""} | _only(read, "description", "headers", UNREAD), read.get("examples", {})
    content = {
        kind: _only(read, "schema") | ({"example": examples[kind]} if kind in examples else {})
        for kind in (*(produces if "schema" in read else ()), *examples)
    }
    return response | ({"content": content} if content else {})


def scheme(written: Json) -> Json:
    kind, flow = written.get("type"), str(written.get("flow"))
    converted = _without(written, "flow", "authorizationUrl", "tokenUrl", "scopes")
    if kind == "oauth2":
        details: Json = {"scopes": {}} | _only(written, "authorizationUrl", "tokenUrl", "scopes")
        return converted | {"flows": {_FLOWS.get(flow, flow): details}}
    return converted | ({"type": "http", "scheme": "basic"} if kind == "basic" else {})


def _only(written: Json, *keys: str) -> Json:
    return {key: written[key] for key in keys if key in written}


def _without(written: Json, *keys: str) -> Json:
    return {key: each for key, each in written.items() if key not in keys}

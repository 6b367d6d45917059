"""A Swagger 2.0 document as OpenAPI 3.0. Its `definitions` stay where they are, so references to them still hold."""

from typing import Any
from urllib.parse import quote

from gateway.openapi.bundle import Json
from gateway.openapi.files import BrokenReference, Located, SchemaFile

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
_OF_PARAMETER = ("name", "in", "description", "required")
_NOT_OF_SCHEMA = (*_OF_PARAMETER, "collectionFormat", "allowEmptyValue")
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_FLOWS = {"application": "clientCredentials", "accessCode": "authorizationCode"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def from_swagger(file: SchemaFile) -> SchemaFile:
    """Raises BrokenReference for a path that cannot be read. Any other broken reference is kept as it is."""
    root = Located(file.root, file)
    paths = {path: item for path, item in root.child("paths").members().items() if path.startswith("/")}
    schemes = root.child("securityDefinitions").members()
    converted = {
        "openapi": "3.0.3",
        "servers": [{"url": str(root.child("basePath").value or "/")}],
        "paths": {path: _path_item(item.resolved(), root) for path, item in paths.items()},
        "components": {"securitySchemes": {name: _scheme(each) for name, each in schemes.items()}},
    }
    return SchemaFile(file.path, _without(root, "swagger", "securityDefinitions") | converted)


def _path_item(item: Located, root: Located) -> Json:
    return {method: _operation(spec, item, root) for method, spec in item.members().items() if method in _METHODS}


def _operation(spec: Located, item: Located, root: Located) -> Json:
    listed = [_followed(each, root) for owner in (item, spec) for each in owner.child("parameters").members().values()]
    parameters = {(str(each.get("in")), str(each.get("name", each.get("$ref")))): each for each in listed}.values()
    consumes, produces = (_media_types(key, spec, root) for key in ("consumes", "produces"))
    operation = _without(spec, "consumes", "produces", "schemes") | {
        "parameters": [_parameter(each) for each in parameters if each.get("in") not in ("body", "formData")],
        "responses": {
            status: _response(_followed(each, root), produces)
            for status, each in spec.child("responses").members().items()
            if not status.startswith("x-")
        },
    }
    if body := next((each for each in parameters if each.get("in") == "body"), None):
        content = {kind: {"schema": body.get("schema", {})} for kind in consumes}
        operation["requestBody"] = _only(body, "description", "required") | {"content": content}
    elif fields := [each for each in parameters if each.get("in") == "formData"]:
        operation["requestBody"] = _form(fields, consumes)
    return operation


def _media_types(key: str, spec: Located, root: Located) -> list[str]:
    listed = (root if spec.child(key).value is None else spec).child(key)
    return [str(each.value) for each in listed.members().values()] or ["application/json"]


def _parameter(written: Json) -> Json:
    if "$ref" in written:
        return written
    parameter = _only(written, *_OF_PARAMETER) | {"schema": _schema(written)}
    if "x-example" in written:
        parameter["example"] = written["x-example"]
    return parameter | (_style(written) if written.get("in") == "query" else {})


def _style(written: Json) -> Json:
    if written.get("type") != "array":
        return {}
    joined = str(written.get("collectionFormat"))
    return {"style": _STYLES.get(joined, "form"), "explode": joined == "multi"}


def _schema(written: Json) -> Json:
    """Of a parameter or a header, which has its schema's keywords among its own."""
    schema = {key: each for key, each in written.items() if key not in _NOT_OF_SCHEMA}
    if isinstance(schema.get("items"), dict):
        schema["items"] = _schema(schema["items"])
    return schema | ({"type": "string", "format": "binary"} if schema.get("type") == "file" else {})


def _form(fields: list[Json], consumes: list[str]) -> Json:
    required = [str(each.get("name")) for each in fields if each.get("required") is True]
    properties = {str(each.get("name")): _schema(each) | _only(each, "description") for each in fields}
    media: Json = {
        "schema": {"type": "object", "properties": properties} | ({"required": required} if required else {})
    }
    if encoding := {str(each.get("name")): style for each in fields if (style := _style(each))}:
        media["encoding"] = encoding
    if not any(kind.startswith((_FORM, _MULTIPART)) for kind in consumes):  # the document's own, meant for bodies
        consumes = [_MULTIPART if any(each.get("type") == "file" for each in fields) else _FORM]
    return {"required": bool(required), "content": dict.fromkeys(consumes, media)}


def _response(written: Json, produces: list[str]) -> Json:
    if "$ref" in written:
        return written
    response: Json = {"description": written.get("description", "")}
    if isinstance(headers := written.get("headers"), dict):
        response["headers"] = {
            name: _only(each, "description") | {"schema": _schema(each)}
            for name, each in headers.items()
            if isinstance(each, dict)
        }
    examples = written["examples"] if isinstance(written.get("examples"), dict) else {}
    for kind in dict.fromkeys([*(produces if "schema" in written else ()), *examples]):
        example = {"example": examples[kind]} if kind in examples else {}
        response.setdefault("content", {})[kind] = _only(written, "schema") | example
    return response


def _scheme(written: Located) -> Json:
    kind, flow = written.child("type").value, str(written.child("flow").value)
    scheme = _without(written, "flow", "authorizationUrl", "tokenUrl", "scopes")
    if kind == "oauth2":
        details: Json = {"scopes": {}} | _only(written.value, "authorizationUrl", "tokenUrl", "scopes")
        return scheme | {"flows": {_FLOWS.get(flow, flow): details}}
    return scheme | ({"type": "http", "scheme": "basic"} if kind == "basic" else {})


def _followed(part: Located, root: Located) -> Json:
    """A parameter or a response, to be written in the root's file."""
    try:
        found = part.resolved()
    except BrokenReference:
        found = part
    if not isinstance(found.value, dict):
        return {}
    return found.value if found.file is root.file else _moved(found.value, found.file)


def _moved(value: Any, file: SchemaFile) -> Any:
    """A copy whose references name the same things from any other file."""
    if isinstance(value, list):
        return [_moved(each, file) for each in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _moved(each, file) for key, each in value.items()}
    if (reference := Located(value, file).reference) and "://" not in reference and not reference.startswith("/"):
        is_own = reference.startswith("#")
        copy["$ref"] = quote(str(file.path)) + reference if is_own else f"{quote(str(file.path.parent))}/{reference}"
    return copy


def _only(written: Json, *keys: str) -> Json:
    return {key: written[key] for key in keys if key in written}


def _without(written: Located, *keys: str) -> Json:
    return {key: each.value for key, each in written.members().items() if key not in keys}

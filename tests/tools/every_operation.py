"""A configuration that calls each operation of a document correctly, and reads the fields that it declares."""

import json
import re

from gateway.config import load_config
from gateway.openapi.document import json_content, read_document
from gateway.openapi.normal import unless_null


def field_paths(schema, depth=3):
    """An expression for each declared field. It reads the schema without the type checker."""
    schema = schema.resolved()
    for key in ("allOf", "anyOf", "oneOf"):
        for part in schema.child(key).members().values():
            yield from field_paths(part, depth)
    if schema.child("items").value:
        yield from ("[*]" + rest for rest in field_paths(schema.child("items"), depth))
    for name, member in schema.child("properties").members().items() if depth else ():
        yield from (f".{json.dumps(name)}{rest}" for rest in ["", *field_paths(member, depth - 1)])


def value_for(parameter):
    """One that its schema allows."""
    schema = parameter.child("schema").resolved()
    schema = schema.child("items").resolved() if schema.child("items").value else schema
    schema = schema.child("anyOf").child(0).resolved() if schema.child("anyOf").value else schema
    return str((schema.child("enum").value or ["1"])[0])


def sample(schema, depth=3):
    """A value with each field that the schema declares. Below the depth, a template of unknown type stands for it."""
    schema = schema.resolved()
    written = schema.value if isinstance(schema.value, dict) else {}
    if (inner := unless_null(written)) is not None:
        return sample(schema._replace(value=inner), depth)
    if written.get("enum"):
        return written["enum"][0]
    if not depth or written.keys() & {"allOf", "anyOf", "oneOf"}:
        return "{{ body }}"
    if "properties" in written:
        declared = {name: sample(each, depth - 1) for name, each in schema.child("properties").members().items()}
        return dict.fromkeys(written.get("required", ()), "{{ body }}") | declared
    if "items" in written:
        return [sample(schema.child("items"), depth - 1)]
    return {"string": "a", "integer": 1, "number": 1.5, "boolean": True}.get(str(written.get("type")), "{{ body }}")


def body_for(documented):
    if content := json_content(documented):
        return {"body": sample(content.child("schema"))}
    for kind, content in documented.child("content").members().items():
        if "form" in kind:
            fields = sample(content.child("schema"))
            if isinstance(fields, dict):
                return {"multipart" if "multipart" in kind else "form": fields}
    return {"content": "a"} if documented.value else {}


def route(number, operation):
    step = {"upstream": "api", "method": operation.method, "path": re.sub(r"{.*?}", "{{ path.id }}", operation.path)}
    parameters = operation.parameters()
    for place, key in (("query", "query"), ("header", "headers")):
        step[key] = {each.value["name"]: value_for(each) for each in parameters if each.value["in"] == place}
    step["headers"] = {name: each for name, each in step["headers"].items() if name.lower() != "content-length"}
    step |= body_for(operation.request_body())
    contents = filter(None, map(json_content, operation.successes().values()))
    paths = [path for content in contents for path in field_paths(content.child("schema"))]
    reads = ["{{ steps.a" + path + " }}" for path in paths[:: len(paths) // 20 + 1]]
    return {
        "path": f"/{number}/{{id}}",
        "methods": operation.method,
        "compose": {"a": step | {"fallback": None}},
        "response": {"all": "{{ steps.a }}"} | {f"field{at}": read for at, read in enumerate(reads)},
    }


def configuration(file):
    operations = [each for methods in read_document(file).paths.values() for each in methods.values()]
    upstreams = {"api": {"urls": "http://api", "openapi": str(file)}}
    routes = [route(number, operation) for number, operation in enumerate(operations)]
    return load_config({"version": 1, "upstreams": upstreams, "routes": routes})

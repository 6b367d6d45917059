"""A configuration that calls each operation of a document correctly, and reads the fields that it declares."""

import json
import re

from gateway.config import load_config
from gateway.openapi.document import json_content, read_document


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


def route(number, operation):
    step = {"upstream": "api", "method": operation.method, "path": re.sub(r"{.*?}", "{{ path.id }}", operation.path)}
    required = [each.value for each in operation.parameters() if each.value.get("required")]
    for place, key in (("query", "query"), ("header", "headers")):
        step[key] = {each["name"]: "1" for each in required if each["in"] == place}
    step |= {"body": "{{ body }}"} if operation.request_body().value else {}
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

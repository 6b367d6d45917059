"""The normal form: references, drafts, directions, discriminators, and documents that are odd or broken."""

import json
from pathlib import Path

import pytest
from jsonschema.validators import validator_for

from gateway import ConfigError
from gateway.openapi.bundle import standalone
from gateway.openapi.comparing import differences
from gateway.openapi.document import read_document
from gateway.openapi.reading import inline
from gateway.openapi.samples import Sampler
from gateway.openapi.validation import Validator
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from loadtests.documents import mock_everything
from tests.virtual import load

DRAFT = {number: f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 7)}
NUMBER, OBJECT = {"type": "integer"}, {"type": "object"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def errors(schema, value, direction="request", folder=Path(), **named):
    whole = standalone(inline(schema | ({"components": {"schemas": named}} if named else {}), folder))
    return [each.pointer for each in Validator(whole, direction).violations(value)]


def tree(anchor, reference):
    children = {"properties": {"all": {"type": "array", "items": reference}}}
    base = {"$id": "tree", **anchor, **OBJECT, **children}
    return {"$id": "https://a.test/strict", **anchor, "$ref": "tree", "required": ["n"], "$defs": {"tree": base}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", **NUMBER}}}, 1, "a"),
        ({"$id": "https://a.test/x", "$ref": "y", "$defs": {"a": {"$id": "y", **NUMBER}}}, 1, "a"),
        (
            {"$ref": "urn:a", "$defs": {"a": {"$id": "urn:a", "$ref": "#/$defs/b", "$defs": {"b": NUMBER}}, "b": {}}},
            1,
            "a",
        ),
        (
            tree({"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
            {"n": 1, "all": [{"n": 2}]},
            {"n": 1, "all": [{}]},
        ),
        (
            {"$schema": "https://json-schema.org/draft/2019-09/schema"}
            | tree({"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
            {"n": 1, "all": [{"n": 2}]},
            {"n": 1, "all": [{}]},
        ),
        ({"$schema": DRAFT[7], "items": [NUMBER], "additionalItems": False}, [1], [1, 2]),
        ({"$schema": DRAFT[7], "items": [NUMBER]}, [1, "a"], ["a"]),
        ({"$schema": DRAFT[7], "dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"$schema": DRAFT[7], "dependencies": {"a": {"required": ["b"]}}}, {"b": 1}, {"a": 1}),
        ({"$schema": DRAFT[7], "$ref": "#/definitions/a", "maximum": 0, "definitions": {"a": NUMBER}}, 1, "a"),
        ({"$schema": DRAFT[7], "allOf": [{"$ref": "#n"}], "definitions": {"a": {"$id": "#n", **NUMBER}}}, 1, "a"),
        ({"$schema": DRAFT[4], "allOf": [{"$ref": "#n"}], "definitions": {"a": {"id": "#n", **NUMBER}}}, 1, "a"),
        ({"$schema": DRAFT[4], "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "array", "prefixItems": [NUMBER], "unevaluatedItems": False}, [1], [1, 2]),
    ],
    ids=str,
)
def test_a_schema_is_checked_as_its_draft_says(schema, good, bad):
    oracle = validator_for(schema)(schema)
    assert (oracle.is_valid(good), oracle.is_valid(bad)) == (True, False)
    assert not errors(schema, good)
    assert errors(schema, bad)


def test_a_file_with_the_url_that_it_came_from_finds_its_neighbour(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"$id": "https://a.test/a.json", "items": {"$ref": "b.json#n"}}))
    (tmp_path / "b.json").write_text(json.dumps({"$defs": {"b": {"$anchor": "n", **NUMBER}}}))
    assert errors({"$ref": "a.json"}, [1, "a"], folder=tmp_path) == ["/1"]


@pytest.mark.parametrize("flag", ["readOnly", "writeOnly"])
@pytest.mark.parametrize("form", range(5))
def test_a_field_is_required_only_in_the_direction_that_it_travels(flag, form):
    marked, needed = {"properties": {"id": {flag: True}}}, {"required": ["id", "name"]}
    named = {"Id": {flag: True}, "Marked": marked, "Needed": needed}
    schema = [
        marked | needed,
        {"properties": {"id": {"allOf": [ref("Id")], "nullable": True}}} | needed,
        {"allOf": [ref("Marked"), needed]},
        {"allOf": [ref("Needed"), marked]},
        marked | {"anyOf": [needed, {"required": ["other"]}]},
    ][form]
    free, bound = ("request", "response") if flag == "readOnly" else ("response", "request")
    assert not errors(schema, {"name": "a"}, free, **named)
    assert errors(schema, {}, free, **named)
    assert errors(schema, {"name": "a"}, bound, **named)


def pets(**more):
    return {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind", **more}}


def subtypes(base):
    return {name: {"allOf": [base, {"required": [field]}]} for name, field in (("Cat", "lives"), ("Dog", "bark"))}


@pytest.mark.parametrize(
    ("named", "cat"),
    [
        ({"Pet": pets(), **subtypes(OBJECT)}, "Cat"),
        ({"Pet": pets(mapping={"c": "Cat", "d": "#/components/schemas/Dog"}), **subtypes(OBJECT)}, "c"),
        ({"Pet": pets() | {"oneOf": [ref("Furry")]}, "Furry": pets(), **subtypes(OBJECT)}, "Cat"),
        ({"Pet": {"allOf": [{"oneOf": pets()["oneOf"]}], "discriminator": "kind"}, **subtypes(OBJECT)}, "Cat"),
        ({"Pet": pets() | {"required": ["kind"]}, **subtypes(ref("Pet"))}, "Cat"),
    ],
)
def test_the_tag_chooses_the_option_and_the_error_names_the_field(named, cat):
    assert errors(ref("Pet"), {"kind": cat, "lives": 9, "bark": 1}, **named) == []
    assert errors(ref("Pet"), {"kind": cat, "bark": 1}, **named) == ["/lives"]
    assert errors(ref("Pet"), {"kind": "Eel", "lives": 9}, **named) == ["/kind"]
    assert set(errors(ref("Pet"), {}, **named)) == {"/kind"}


@pytest.mark.parametrize(
    ("schema", "examples", "value"),
    [
        (OBJECT, ['{"name": "Rex"}'], {"name": "Rex"}),
        (NUMBER, ["5"], 5),
        ({"type": "boolean", "example": "false"}, [], False),
        ({}, ["5"], "5"),
        (OBJECT | {"example": '{"name": "Rex"}'}, [], {"name": "Rex"}),
        ({"type": "string"}, ['{"name": "Rex"}'], '{"name": "Rex"}'),
        (NUMBER, ["a", 2], 2),
        (
            {"required": ["a", "b"], "properties": {"a": NUMBER, "b": NUMBER}},
            [{"a": "x", "c": 3}],
            {"a": 1, "b": 1, "c": 3},
        ),
    ],
)
def test_an_example_is_used_as_far_as_it_fits(schema, examples, value):
    read = inline(schema, Path())
    assert Sampler(read.definitions).sample(read.value, examples) == value


def answering(schema):
    return {"responses": {"200": {"description": "", "content": {"application/json": {"schema": schema}}}}}


def written(folder, operation, **named):
    document = {"openapi": "3.1.0", "paths": {"/x": {"get": operation}}, "components": {"schemas": named}}
    (folder / "api.json").write_text(json.dumps(document))
    return folder / "api.json"


def calling(file, pick="name"):
    step = f"{{upstream: up, path: /x, pick: [{pick}], fallback: null}}"
    return load(
        f"upstreams: {{up: {{urls: 'http://up', openapi: {file}}}}}\nroutes: [{{path: /, compose: {{s: {step}}}}}]"
    )


def codes(config):
    return [each.code for each in findings(config)]


async def test_an_operation_in_another_file_is_typed_mocked_and_read_again_when_it_changes(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/get.json").write_text(json.dumps(answering({"$ref": "../user.json"})))
    (tmp_path / "user.json").write_text(json.dumps({"required": ["name"], "properties": {"name": NUMBER}}))
    file = written(tmp_path, {"$ref": "parts/get.json"})
    assert (codes(calling(file)), codes(calling(file, "nme"))) == ([], ["unknown_field"])
    assert (await mock_everything(file))[0] == []
    assert read_document(file) is read_document(file)
    (tmp_path / "user.json").write_text(json.dumps({"properties": {"nme": NUMBER}}))
    assert codes(calling(file, "nme")) == []


@pytest.mark.parametrize(
    ("operation", "place"),
    [
        ({"$ref": "gone.json"}, "get"),
        ({"$ref": "#/paths/~1x/get"}, "get"),
        ("text", "get"),
        ({"parameters": [{"name": "a", "in": "nowhere"}]}, "get/parameters/0"),
        ({"parameters": [{"name": "a", "in": "query", "style": "csv"}]}, "get/parameters/0"),
        ({"responses": {"200": {"content": []}}}, "get/responses/200/content"),
        *(
            (answering(schema), "get/responses/200/content/application~1json/schema")
            for schema in ({"type": "text"}, {"$schema": DRAFT[3]}, {"$ref": "#nothing"}, {"$ref": 5}, 5)
        ),
    ],
    ids=str,
)
def test_what_is_not_understood_is_reported_with_its_place(tmp_path, operation, place):
    config = calling(written(tmp_path, operation))
    (found,) = findings(config)
    assert found.message.startswith(f"api.json#/paths/~1x/{place}: ")
    assert add_routes({}, config)["paths"]


def chain(count, link):
    return {f"S{at}": link(ref(f"S{at + 1}")) for at in range(count)} | {f"S{count}": {"properties": {"name": NUMBER}}}


def circle(key, count=10):
    refs = [ref(f"S{at}") for at in range(count)]
    return {f"S{at}": {key: [*refs[:at], *refs[at + 1 :], {"properties": {"name": NUMBER}}]} for at in range(count)}


@pytest.mark.parametrize(
    ("named", "code"),
    [
        *((circle(key), "unknown_field") for key in ("anyOf", "oneOf", "allOf")),
        (chain(25, lambda each: {"anyOf": [each, dict(each)]}), "unknown_field"),
        (chain(25, lambda each: {"allOf": [each, dict(each)]}), "unknown_field"),
        (chain(3000, lambda each: {"required": ["next"], "properties": {"next": each}}), "unknown_field"),
        ({"S0": {"oneOf": [{"properties": {f"f{at}": NUMBER}} for at in range(100)]}}, "unknown_field"),
        (chain(3000, lambda each: each), "not_understood"),
        ({"S0": ref("S0")}, "not_understood"),
        ({"S0": {"not": ref("S0")}}, "not_understood"),
    ],
)
def test_schemas_that_are_circular_long_or_wide_are_typed_or_reported(tmp_path, named, code):
    config = calling(file := written(tmp_path, answering(ref("S0")), **named), "nme")
    assert set(codes(config)) == {code}
    assert add_routes({}, config)["paths"]
    assert len(json.dumps(Sampler(read_document(file).definitions).sample({"$ref": "#/$defs/S0"}))) < 10_000


def test_a_change_at_the_end_of_a_long_chain_is_found():
    named = chain(1000, lambda each: {"properties": {"next": each}})
    old, new = (
        standalone(inline(ref("S0") | {"components": {"schemas": named | {"S1000": last}}}, Path()))
        for last in (NUMBER, OBJECT)
    )
    assert differences(old, old) == []
    assert any(each.is_narrower for each in differences(old, new))


def test_choices_that_name_each_other_allow_what_one_of_them_does():
    assert (errors(ref("S0"), {"name": 1}, **circle("anyOf")), errors(ref("S0"), {"name": ""}, **circle("anyOf"))) == (
        [],
        [""],
    )


@pytest.mark.parametrize(
    "schema",
    [
        "&a {properties: {a: *a}}",
        "{items: " * 200 + "{}" + "}" * 200,
        "{items: " * 20_000 + "{}" + "}" * 20_000,
        "{allOf: [&a0 {}, " + ", ".join(f"&a{at + 1} {{allOf: [*a{at}, *a{at}]}}" for at in range(40)) + "]}",
    ],
    ids=["itself", "deep", "deeper", "aliases"],
)
def test_a_document_that_expands_without_end_is_refused(tmp_path, schema):
    (tmp_path / "api.yaml").write_text(
        "openapi: 3.1.0\npaths: {/x: {get: {}}}\ncomponents: {schemas: {A: " + schema + "}}"
    )
    with pytest.raises(ConfigError, match=r"deep|expand"):
        calling(tmp_path / "api.yaml")


def test_routes_that_name_one_schema_publish_it_once(tmp_path):
    file = written(
        tmp_path, answering(ref("User")), User={"properties": {"name": ref("Name")}}, Name={"type": "string"}
    )
    request = f"methods: POST, request: {{body: {{$ref: '{file}#/components/schemas/User'}}}}"
    routes = ", ".join(
        f"{{path: /{at}, {request}, compose: {{s: {{upstream: up, path: /x, into: s}}}}}}" for at in "ab"
    )
    config = load(f"upstreams: {{up: {{urls: 'http://up', openapi: {file}}}}}\nroutes: [{routes}]")
    assert add_routes({}, config)["components"]["schemas"].keys() == {"GatewayProblem", "User", "Name"}

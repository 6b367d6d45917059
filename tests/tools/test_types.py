"""`check` as a compiler, and the types that it publishes."""

import json
from decimal import Decimal
from typing import TypedDict

import pytest
from pydantic import BaseModel

from gateway import ConfigError
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.virtual import load

DOCUMENT = """
openapi: 3.0.3
info: {title: Shop, version: 1}
servers: [{url: 'http://shop/v1'}]
paths:
  /users/{id}:
    get:
      responses:
        200: {description: ok, content: {application/json: {schema: {$ref: 'models.json#/User'}}}}
  /users:
    get:
      parameters: [{name: ids, in: query, required: true}]
      responses:
        200: {description: ok, content: {application/json: {schema: {type: array, items: {$ref: 'models.json#/User'}}}}}
"""
MODELS = {
    "Base": {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}},
    "User": {
        "allOf": [
            {"$ref": "#/Base"},
            {
                "required": ["name", "city", "friends"],
                "properties": {
                    "name": {"type": "string"},
                    "city": {"type": "string", "nullable": True},
                    "boss": {"$ref": "#/User"},
                    "friends": {"type": "array", "items": {"type": "integer"}},
                    "pet": {
                        "oneOf": [
                            {"properties": {"barks": {"type": "boolean"}}},
                            {"properties": {"purrs": {"type": "boolean"}}},
                        ]
                    },
                },
            },
        ]
    },
}
USER = "user: {upstream: shop, path: /users/1%s}"


@pytest.fixture
def typed(tmp_path):
    (tmp_path / "shop.yaml").write_text(DOCUMENT)
    (tmp_path / "models.json").write_text(json.dumps(MODELS))

    def make(steps, route="", upstream="openapi: shop.yaml"):
        upstreams = f"upstreams: {{shop: {{urls: 'http://shop/v1', {upstream}}}}}"
        return load(f"{upstreams}\nroutes: [{{path: /, compose: {{{steps}}}, {route}}}]", tmp_path)

    return make


def published(config):
    return add_routes({}, config)["paths"]["/"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]


def second(path, more=""):
    return f", b: {{upstream: shop, path: '/users/{{{{ {path} }}}}', into: b, {more}}}"


@pytest.mark.parametrize(
    ("steps", "name", "words"),
    [
        (USER % "" + second("steps.user.boss.boss.nmae || `1`"), "unknown_field:nmae", "did you mean 'name'?"),
        (USER % ", pick: [nome]", "unknown_field:nome", "did you mean 'name'?"),
        (USER % "" + second("steps.user.friends.id"), "unknown_field:id", "is a list"),
        ("a: {upstream: shop, path: /user/1}", "undocumented_path:path", "did you mean '/users/{id}'?"),
        (USER % ", method: POST", "undocumented_method:method", "it has GET"),
        ("a: {upstream: shop, path: '/users?id=1', into: a}", "missing_parameter:ids", "the step sends 'id'"),
        (USER % ", pick: [name]" + second("[steps.user][?@ != `1`] | [0].id"), "unpicked_field:id", "leaves out 'id'"),
        (USER % "" + second("steps.user.city"), "null_in_url:steps.user.city", "may be null"),
        (USER % ", fallback: {}" + second("steps.user.id"), "null_in_url:steps.user.id", "lost while shop is failing"),
        (USER % ", fallback: {id: unknown}", "fallback_type:id", "is text, where a response has a number"),
        (USER % ", into: u, fallback: []", "fallback_type:user", "is a list"),
        (
            USER % ", pick: [name]" + ", b: {upstream: shop, path: /users/2, pick: [id], fallback: {name: ''}}",
            "overwritten_field:name",
            "the fallback of b",
        ),
    ],
)
def test_a_mistake_is_found_and_can_be_accepted_by_name(typed, steps, name, words):
    (finding,) = findings(typed(steps))
    assert finding.name == name
    assert words in finding.message
    assert not finding.is_note
    assert findings(typed(steps, f"accept: '{name}'")) == []


@pytest.mark.parametrize(
    "steps",
    [
        USER % "" + second("steps.user.id"),
        USER % "" + second("steps.user.city || `1`"),
        USER % "" + second("steps.user.city", "when: '{{ steps.user.city }}'"),
        USER % "" + second("steps.user.pet.purrs", "fallback: null"),
        USER % "" + second("query.id"),
        USER % "" + second("to_number(steps.user.name)"),
        USER % ", fallback: {}" + second("steps.user.id", "when: '{{ responses.user.status == `200` }}'"),
        USER % ", when: '{{ query.all }}'" + second("steps.user.id", "when: '{{ query.all }}'"),
        USER % ", fail_when: '{{ !(response.body.city) }}'" + second("steps.user.city"),
        USER % "" + second("item.city", "each: '{{ [steps.user][?city] }}'"),
        "a: {upstream: shop, path: /users/group%2Fname}",
        USER % ""
        + ", b: {upstream: shop, path: /users, each: '{{ steps.user.friends }}', batch: {param: ids}, into: b}",
    ],
)
def test_what_is_right_raises_no_alarm(typed, steps):
    assert findings(typed(steps)) == []


@pytest.mark.parametrize(
    "schema",
    [
        "{allOf: [{properties: {a: {properties: {b: {}}}}}, {properties: {a: {properties: {c: {}}}}}]}",
        "{allOf: [{properties: {id: {}}}, {additionalProperties: true}]}",
        "{properties: {kind: {}}, discriminator: {propertyName: kind}}",
        "{properties: {kind: {}}, if: {required: [kind]}, then: {properties: {a: {}}}}",
    ],
)
def test_a_field_that_the_schema_allows_in_another_way_raises_no_alarm(typed, schema):
    assert findings(typed(USER % f", schema: {schema}, pick: {{b: a.b}}", upstream="")) == []


def test_a_negation_covers_the_whole_path(typed):
    assert findings(typed(USER % ", fail_when: '{{ !response.body.city }}'")) == []
    (finding,) = findings(typed(USER % ", fail_when: '{{ !response.body.ctiy }}'"))
    assert finding.name == "unknown_field:ctiy"


def test_types_follow_the_scope_into_a_pick(typed):
    (finding,) = findings(typed(USER % ", into: false" + second("`1`", "pick: {x: $.steps.user.nmae}")))
    assert finding.name == "unknown_field:nmae"


def test_an_untyped_pick_that_seems_to_mean_the_scope_is_a_finding(typed):
    steps = USER % ", into: false" + second("`1`", "pick: {x: '%s'}")
    (finding,) = findings(typed(steps % "steps.user.id", upstream=""))
    assert finding.name == "unknown_field:steps"
    assert findings(typed(steps % "@.steps.user.id", upstream="")) == []


def test_an_item_that_may_be_skipped_may_be_null_and_its_list_may_not(typed):
    step = "a: {upstream: shop, path: /users/1, each: '{{ `[1]` }}', pick: [name], into: a, when: '{{ item }}'}"
    schema = published(typed(step))
    assert schema["required"] == ["a"]
    assert schema["properties"]["a"]["type"] == "array"
    assert {"type": "null"} in schema["properties"]["a"]["items"]["anyOf"]


def test_without_types_only_a_sure_mistake_fails_a_strict_check(typed):
    assert (
        findings(typed(USER % ", fallback: {}" + second("steps.user.anything.at.all", "fallback: 0"), upstream=""))
        == []
    )
    (removed,) = findings(
        typed(USER % ", into: u, pick: [name]" + second("[steps.user][?@ != `1`] | [0].id"), upstream="")
    )
    assert not removed.is_note
    (lost,) = findings(typed(USER % ", fallback: {}" + second("steps.user.id"), upstream=""))
    assert lost.is_note


def test_a_field_that_an_outage_can_take_is_optional_and_names_its_upstream(typed):
    schema = published(typed(USER % ", pick: [id, name, city], fallback: {id: 0}"))
    assert schema["required"] == ["id"]
    assert schema["properties"]["name"] == {
        "type": "string",
        "description": "Missing while shop is failing.",
        "x-depends-on": ["shop"],
    }
    assert schema["properties"]["city"]["anyOf"] == [{"type": "string"}, {"type": "null"}]


def test_a_schema_or_a_saved_drill_stands_in_for_a_document(typed, tmp_path):
    assert published(typed(USER % ", schema: {$ref: 'models.json#/Base'}", upstream=""))["required"] == ["id"]
    recording = {"upstream": "shop", "path": "/users/1", "body": {"id": 1, "tags": [], "city": None}}
    (tmp_path / "drill.json").write_text(json.dumps({"version": 1, "recordings": [recording]}))
    properties = published(typed(USER % "", upstream="samples: drill.json"))["properties"]
    assert properties == {"id": {"type": "number"}, "tags": {"type": "array", "items": {}}, "city": {}}


class Price(TypedDict):
    amount: Decimal


class Model(BaseModel):
    name: str


def price(context) -> Price: ...
def model(context) -> Model: ...
def untyped(context): ...


@pytest.mark.parametrize(
    ("function", "properties"), [("price", {"amount": "number"}), ("model", {"name": "string"}), ("untyped", {})]
)
def test_a_functions_annotation_is_its_type(typed, function, properties):
    schema = published(typed(f"a: {{python: '{__name__}:{function}'}}"))
    assert {name: each["type"] for name, each in schema.get("properties", {}).items()} == properties


@pytest.mark.parametrize(
    ("text", "message"),
    [("swagger: '2.0'", "has no paths"), ("a: [", ":1: this is not valid YAML"), ("[]", "not an OpenAPI")],
)
def test_a_document_that_cannot_be_used_is_refused(typed, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        typed(USER % "", upstream="openapi: bad.yaml")


@pytest.mark.parametrize("user", [{"type": "object", "required": [{}]}, {"properties": [{}]}, {"enum": 1}, []])
def test_a_malformed_schema_is_reported_and_does_not_stop_the_check(typed, tmp_path, user):
    (tmp_path / "models.json").write_text(json.dumps({"User": user}))
    assert {each.code for each in findings(typed(USER % ", pick: [id]"))} == {"not_understood"}


def test_an_extension_with_a_reference_is_not_published(typed):
    schema = "{type: string, x-kept: 1, x-was: {$ref: 'models.json#/Base'}}"
    assert published(typed(USER % f", into: u, schema: {schema}"))["properties"]["u"] == {"type": "string", "x-kept": 1}


def test_a_broken_reference_is_reported_and_its_type_is_unknown(typed, tmp_path):
    (tmp_path / "models.json").write_text("{}")
    assert {each.code for each in findings(typed(USER % ", pick: [anything]"))} == {"broken_reference"}

"""`mock`: an upstream that responds from its document."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from gateway import ConfigError
from gateway.openapi.bundle import standalone
from gateway.openapi.reading import inline
from gateway.openapi.samples import Sampler
from tests.virtual import load

DOCUMENT = """
openapi: 3.0.3
info: {title: Shop, version: 1}
servers: [{url: /v1}]
paths:
  /users/{user}:
    get: {responses: {200: &user {content: {application/json: {schema: {$ref: '#/components/schemas/User'}}}}}}
    delete: {responses: {404: {}, 204: {}}}
  /users:
    post: {responses: {201: *user}}
    get:
      responses:
        200:
          content:
            application/json: {schema: {properties: {results: {items: {$ref: '#/components/schemas/User'}}}}}
  /orders:
    get: {responses: {200: {content: {application/json: {examples: {two: {value: [{buyer: 7}, {buyer: 8}]}}}}}}}
  /motto:
    get: {responses: {200: {content: {text/plain: {example: Buy more}}}}}
  /broken:
    get: {responses: {200: {$ref: '#/nothing'}}}
components:
  schemas:
    User:
      type: object
      required: [id, name]
      properties: {id: {type: integer}, name: {type: string, example: Ada}, password: {type: string, writeOnly: true}}
"""
ROUTES = """
routes:
  - {path: /**, proxy: {upstream: up}}
  - path: /page
    compose:
      orders: {upstream: up, path: /orders, into: orders}
      buyers:
        upstream: up
        path: /users
        each: "{{ steps.orders }}"
        batch: {key: "{{ item.buyer }}", param: who, records: results}
        into: buyers
  - path: /join
    methods: POST
    compose: {user: {upstream: up, method: POST, path: /users, body: {name: Bo}}}
"""


@pytest.fixture
def mocked(tmp_path, dead_url):
    (tmp_path / "shop.yaml").write_text(DOCUMENT)

    def text(more="", url=dead_url, mock="true"):
        return f"upstreams:\n  up: {{urls: '{url}/v1', openapi: shop.yaml, mock: {mock}, {more}}}{ROUTES}"

    return text


def sample(schema):
    read = inline(schema, Path())
    return Sampler(read.definitions).sample(read.value)


@pytest.mark.parametrize(
    ("method", "target", "status", "body"),
    [
        ("GET", "/users/7", 200, b'{"id":7,"name":"Ada"}'),
        ("GET", "/users/me", 200, b'{"id":1,"name":"Ada"}'),
        ("GET", "/users/7?name=%ff", 200, b'{"id":7,"name":"Ada"}'),
        ("HEAD", "/users/7", 200, b""),
        ("DELETE", "/users/7", 204, b""),
        ("GET", "/users?ids=3,4", 200, b'{"results":[{"id":3,"name":"Ada"},{"id":4,"name":"Ada"}]}'),
        ("GET", "/motto", 200, b"Buy more"),
        ("POST", "/join", 200, b'{"id":1,"name":"Bo"}'),
    ],
)
async def test_it_responds_from_the_document(serve, mocked, method, target, status, body):
    answer = await (await serve(mocked())).get(target, method)
    assert answer.status == status
    assert answer.body == body


async def test_what_the_document_lacks_is_an_error(serve, mocked):
    gateway = await serve(mocked())
    assert (await gateway.get("/nothing")).status == 404
    refused = await gateway.get("/users/7", "PUT")
    assert refused.status == 405
    assert refused["allow"] == "GET, DELETE"
    assert (await gateway.get("/broken")).json()["reason"] == "bad_body"


async def test_a_batch_finds_its_records(serve, mocked):
    page = (await (await serve(mocked())).get("/page")).json()
    assert [buyer["id"] for buyer in page["buyers"]] == [7, 8]


async def test_an_upload_is_read(serve, mocked):
    gateway = await serve(mocked())
    assert (await gateway.get("/users", "POST", body=b"x" * 500_000)).status == 201


@pytest.mark.parametrize("discovery", ["dns", "eureka"])
async def test_nothing_is_contacted(serve, mocked, upstream, discovery):
    service = await upstream()
    oauth2 = f"{{token_url: '{service.url}', client_id: a, client_secret: b}}"
    gateway = await serve(mocked(f"health: {{interval: 1ms}}, discovery: {discovery}, oauth2: {oauth2}", service.url))
    assert (await gateway.get("/users/7")).status == 200
    assert service.connections == 0


async def test_the_policies_are_real(serve, mocked):
    gateway = await serve(mocked("timeout: 10ms, fault: {delay: 10s}"))
    assert (await gateway.get("/users/7")).json()["reason"] == "timeout"


async def test_the_environment_and_a_reload_switch_it(serve, mocked, upstream, monkeypatch):
    text = mocked(url=(await upstream()).url, mock="'${MOCK:-false}'")
    gateway = await serve(text)
    assert (await gateway.get("/motto")).body == b"ok"
    monkeypatch.setenv("MOCK", "true")
    await gateway.reload(text)
    assert (await gateway.get("/motto")).body == b"Buy more"


def test_it_needs_a_document():
    with pytest.raises(ConfigError, match="name that file in `openapi`"):
        load("upstreams: {up: {urls: 'http://up', mock: true}}")


async def test_a_start_warns_of_it(launch, mocked):
    assert "up is a mock" in (await launch(mocked())).log


async def test_explain_shows_it_in_place_of_the_transport(cli, mocked):
    output = (await cli("explain", mocked("health: true"), "GET", "/motto")).stdout
    assert "mock  openapi=shop.yaml" in output
    assert "transport" not in output
    assert "health" not in output


async def test_a_drill_needs_no_service_even_for_a_write(cli, mocked, dead_url):
    text = mocked(f"oauth2: {{token_url: '{dead_url}', client_id: a, client_secret: hunter2}}")
    (asked,) = json.loads((await cli("drill", text, "POST /join", "--json")).stdout)["requests"]
    outcomes = {each["scenario"]: each for each in asked["outcomes"]}
    assert outcomes["healthy"]["body"] == {"id": 1, "name": "Bo"}
    assert outcomes["up down"]["status"] == 502


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"example": "a", "examples": ["b"], "default": "c"}, "a"),
        ({"examples": ["b"], "default": "c"}, "b"),
        ({"default": "c", "enum": ["d", "c"]}, "c"),
        ({"type": "integer", "example": "wrong", "enum": [4]}, 4),
        ({"type": "string", "nullable": True, "default": None}, "string"),
    ],
)
def test_written_values_come_first(schema, value):
    assert sample(schema) == value


NODE = {"$ref": "#"}


@pytest.mark.parametrize(
    "schema",
    [
        *({"type": "string", "format": name} for name in ("date", "date-time", "email", "uuid", "ipv6", "uri")),
        {"type": "string", "minLength": 10},
        {"type": "string", "maxLength": 2},
        {"type": "string", "pattern": r"^\d{5}-?\d{3}$"},
        {"type": "string", "pattern": r"^(AB|CD)[^a-z]+\.[x-z]*$"},
        {"type": "integer", "exclusiveMinimum": 100, "multipleOf": 7},
        {"type": "integer", "maximum": -5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5},
        {"const": None},
        {"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": True},
        {"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "integer"}], "items": False},
        {"type": "array", "maxItems": 0},
        {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1},
        {
            "allOf": [
                {"properties": {"a": {"type": "integer"}}},
                {"properties": {"a": {"minimum": 9}}, "required": ["a"]},
            ]
        },
        {"oneOf": [{"type": "integer"}, {"type": "number"}, {"type": "string"}]},
        {"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"type": "object", "required": ["all"], "properties": {"all": {"type": "array", "items": NODE}, "up": NODE}},
        {"type": "object", "required": ["next"], "properties": {"next": {"anyOf": [NODE, {"type": "null"}]}}},
    ],
    ids=str,
)
def test_a_sample_fits_its_schema(schema):
    whole = standalone(inline(schema, Path()))
    Draft202012Validator(whole, format_checker=FormatChecker()).validate(sample(schema))


def test_a_schema_with_no_finite_value_ends():
    endless = {"type": "object", "required": list("abc"), "properties": dict.fromkeys("abc", NODE)}
    assert len(json.dumps(sample(endless))) < 200_000

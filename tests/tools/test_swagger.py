"""A Swagger 2.0 document serves wherever an OpenAPI 3 one does."""

import json

import pytest
from openapi_spec_validator import validate

from gateway.features.mock.layer import Mock
from gateway.http.context import Context
from gateway.http.messages import Request
from gateway.openapi.document import read_document
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.tools.every_operation import configuration
from tests.virtual import load

DOCUMENT = """
swagger: '2.0'
basePath: /v1
consumes: [application/json]
security: [{login: []}, {token: []}]
securityDefinitions:
  login: {type: basic}
  token: {type: oauth2, flow: application, tokenUrl: 'http://pets/token', scopes: {}}
parameters:
  tags: {name: tags, in: query, type: array, collectionFormat: pipes, items: {type: string, enum: [a, b]}}
responses:
  Pets:
    description: ok
    schema: {type: array, items: {$ref: 'shared/parts.yaml#/Pet'}}
    headers: {X-Total: {type: integer}}
    examples: {application/json: [{name: Rex, note: null}]}
paths:
  /pets:
    get:
      parameters: [{$ref: '#/parameters/tags'}]
      responses: {200: {$ref: '#/responses/Pets'}}
    post:
      parameters: [{$ref: 'shared/parts.yaml#/body'}]
      responses: {201: {$ref: 'shared/parts.yaml#/created'}}
  /pets/{id}/photo:
    parameters: [{name: id, in: path, required: true, type: integer}]
    get:
      produces: [image/png]
      responses: {200: {description: ok, schema: {type: file}}}
    put:
      parameters: [{name: photo, in: formData, type: file, required: true}]
      responses: {204: {description: ok}}
"""
PARTS = """
body: {name: pet, in: body, required: true, schema: {$ref: '#/Pet'}}
created: {description: ok, schema: {$ref: 'parts.yaml#/Pet'}}
Pet:
  required: [name, note]
  properties: {name: {type: string}, note: {type: string, x-nullable: true}}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/parts.yaml").write_text(PARTS)
    (tmp_path / "pets.yaml").write_text(DOCUMENT)
    return tmp_path / "pets.yaml"


def configured(file, route):
    return load(f"upstreams: {{pets: {{urls: 'http://pets', openapi: pets.yaml}}}}\nroutes: [{route}]", file.parent)


def found(file, step):
    config = configured(file, f"{{path: /, methods: POST, compose: {{a: {{upstream: pets, {step}}}}}}}")
    return [each.name for each in findings(config)]


def test_correct_calls_raise_no_alarm(file):
    assert findings(configuration(file)) == []


@pytest.mark.parametrize(
    ("step", "name"),
    [
        ("path: /v1/pets, into: a, pick: [nmae]", "unknown_field:nmae"),
        ("path: '/v1/pets?tags=a|c'", "not_in_enum:tags"),
        ("path: /v1/pets, method: POST, body: {name: null, note: null}", "null_not_allowed:name"),
        ("path: /v1/pets, method: POST, body: {name: a, note: a}, pick: [age]", "unknown_field:age"),
        ("path: /v1/pets/1/photo, method: PUT, multipart: {phto: a}", "missing_field:photo"),
    ],
)
def test_mistakes_are_found(file, step, name):
    assert found(file, step) == [name]


def test_a_change_to_a_file_that_it_refers_to_is_seen(file):
    assert found(file, "path: /v1/pets, method: POST") == ["missing_parameter:body"]
    (file.parent / "shared/parts.yaml").write_text(PARTS.replace("required: true, ", ""))
    assert found(file, "path: /v1/pets, method: POST") == []


def test_a_proxy_publishes_it_as_openapi_3(file):
    config = configured(file, "{path: '/v1/**', proxy: {upstream: pets}}")
    validate(document := add_routes({"openapi": "3.1.0", "info": {"title": "", "version": ""}}, config))
    (tags,) = document["paths"]["/v1/pets"]["get"]["parameters"]
    assert (tags["style"], tags["explode"]) == ("pipeDelimited", False)
    assert {"type": "null"} in document["components"]["schemas"]["Pet"]["properties"]["note"]["anyOf"]
    assert "clientCredentials" in document["components"]["securitySchemes"]["token"]["flows"]
    photo = document["paths"]["/v1/pets/{id}/photo"]
    assert list(photo["put"]["requestBody"]["content"]) == ["multipart/form-data"]
    assert photo["get"]["responses"]["200"]["content"]["image/png"]["schema"] == {"type": "string", "format": "binary"}


async def test_a_mock_responds_with_its_example(file):
    request = Request("GET", b"/v1/pets", b"", [], None, Context("1"))
    response = await Mock(read_document(file), "", {}).respond(request)
    assert json.loads(response.body) == [{"name": "Rex", "note": None}]

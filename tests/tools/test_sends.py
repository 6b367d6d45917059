"""What a step sends, compared with its upstream's document."""

import json
from typing import Annotated, Literal

import pytest
from fastapi import FastAPI, Form, Header
from pydantic import BaseModel

from gateway.tools.findings import findings
from tests.command import command
from tests.virtual import load

DOCUMENT = """
openapi: 3.0.3
paths:
  /pets:
    get:
      parameters:
        - {name: category, in: query, schema: {enum: [cat, dog]}}
        - {name: limit, in: query, required: true, schema: {type: integer, default: 5}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}}
        - {name: filter, in: query, style: deepObject, schema: {properties: {age: {type: integer}}}}
        - {name: X-Tenant, in: header, required: true, schema: {type: integer}}
        - {name: X-Locale, in: header, schema: {enum: [en, pt]}}
    post:
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}
      responses: {201: {content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}}
  /pets/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
    get:
      responses: {200: {content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}}
    delete:
      parameters: [{name: reason, in: query, schema: {type: string}}]
  /names:
    post:
      requestBody:
        content:
          application/json:
            schema: {properties: {login: {required: [secret], properties: {secret: {writeOnly: true}}}}}
  /photos:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {required: [photo], properties: {photo: {type: string, format: binary}, width: {type: integer}}}
components:
  securitySchemes: {key: {type: apiKey, in: query, name: api_key}}
  schemas:
    Pet:
      allOf:
        - required: [id, name, size]
          properties:
            id: {type: integer, readOnly: true}
            name: {type: string}
            size: {type: integer, default: 1}
        - properties:
            kind: {type: string, enum: [cat, dog]}
            note: {type: string, nullable: true}
            labels: {additionalProperties: {type: string}}
            young: {type: array, items: {$ref: '#/components/schemas/Pet'}}
            pay:
              oneOf:
                - {required: [by, iban], properties: {by: {enum: [bank]}, iban: {type: string}}}
                - {required: [by, number], properties: {by: {enum: [card]}, number: {type: string}}}
"""
GET = "path: /pets, "
POST = "method: POST, path: /pets, body: "
PHOTO = "method: POST, path: /photos, "
UNDO = POST + "{name: a}, undo: "
WHOLE = POST + "'{{ body }}'"
KIND = "required: [kind], properties: {kind: {enum: [cat, dog, fish]}}"


@pytest.fixture
def check(tmp_path):
    (tmp_path / "pets.yaml").write_text(DOCUMENT)

    def check(step, client="", route=""):
        request = f"request: {{body: {{type: object, {client}}}}}, " if client else ""
        text = f"""
upstreams: {{pets: {{urls: 'http://pets', openapi: pets.yaml, headers: {{X-Tenant: '1'}}}}}}
routes:
  - {{path: '/{{id}}', methods: POST, response: 1, {request}{route}
     compose: {{old: {{upstream: pets, path: /pets/1}}, a: {{upstream: pets, {step}}}}}}}
"""
        return [each for each in findings(load(text, tmp_path)) if each.subject and each.code != "no_undo"]

    return check


@pytest.mark.parametrize(
    ("step", "client", "name", "words"),
    [
        (POST + "{nmae: a}", "", "missing_field:name", "did you mean 'name'?"),
        (POST + "{name: a, knid: cat}", "", "undocumented_field:knid", "did you mean 'kind'?"),
        (POST + "{name: a, young: [{name: b}, {}]}", "", "missing_field:young.name", "'young[].name' is required"),
        ("method: POST, path: /names, body: {login: {}}", "", "missing_field:login.secret", "is not sent"),
        (POST + "{name: 1}", "", "wrong_type:name", "is 1, where it takes text"),
        (POST + "{name: a, size: 1.5}", "", "wrong_type:size", "a whole number"),
        (POST + "{name: a, size: '{{ path.id }}'}", "", "wrong_type:size", "is text"),
        (POST + "{name: a, labels: {x: true}}", "", "wrong_type:labels.x", "is true"),
        (POST + "[1]", "", "wrong_type:body", "takes an object"),
        (POST + "{name: a, kind: cats}", "", "not_in_enum:kind", "did you mean 'cat'?"),
        (POST + """{name: a, kind: "{{ query.a ? 'cat' : 'cow' }}"}""", "", "not_in_enum:kind", "'cow'"),
        (POST + """{name: a, kind: "{{ body.kind || 'cow' }}"}""", "", "not_in_enum:kind", "'cow'"),
        (POST + "{name: a, kind: '{{ body.kind }}'}", KIND, "not_in_enum:kind", "may be 'fish'"),
        (POST + "{name: a, pay: {by: card, iban: b}}", "", "missing_field:pay.number", "is not sent"),
        (POST + "{name: null}", "", "null_not_allowed:name", "is null"),
        (POST + "{name: '{{ steps.old.note }}'}", "", "null_not_allowed:name", "may be null"),
        (POST + "{name: '{{ body.a }}'}", "properties: {a: {type: string}}", "null_not_allowed:name", "may be null"),
        (WHOLE, "properties: {name: {type: string}}", "missing_field:name", "may be missing"),
        (WHOLE, "required: [name], properties: {name: {}, age: {}}", "undocumented_field:age", "not in its document"),
        ("method: POST, path: /pets, form: {name: a}", "", "wrong_type:body", "takes application/json"),
        (GET + "query: {catgory: cat}", "", "undocumented_parameter:catgory", "did you mean 'category'?"),
        (GET + "query: '{{ {catgory: path.id} }}'", "", "undocumented_parameter:catgory", "did you mean"),
        ("path: '/pets?category=cow&limit={{ path.id }}'", "", "not_in_enum:category", "cat, dog"),
        (GET + "query: {limit: ten}", "", "wrong_type:limit", "'ten'"),
        (GET + "query: {ids: [1, x]}", "", "wrong_type:ids", "'x'"),
        (GET + "headers: {X-Locale: de}", "", "not_in_enum:x-locale", "en, pt"),
        (GET + "headers: {X-Locael: en}", "", "undocumented_parameter:x-locael", "did you mean 'x-locale'?"),
        (GET + "each: '{{ body }}', batch: {param: idz}", "", "undocumented_parameter:idz", "known here"),
        (GET + "pages: {next: '{{ response.body.n }}', param: at}", "", "undocumented_parameter:at", "known here"),
        (GET + "pages: {next: offset, param: at}", "", "undocumented_parameter:at", "known here"),
        ("path: /pets/mine", "", "wrong_type:id", "path parameter"),
        (PHOTO + "multipart: {foto: '{{ files.a }}', photo: a}", "", "undocumented_field:foto", "known here"),
        (PHOTO + "form: {photo: a, width: wide}", "", "wrong_type:width", "'wide'"),
        (UNDO + "{path: '/pet/{{ steps.a.id }}'}", "", "undocumented_path:undo.path", "did you mean '/pets/{id}'?"),
        (UNDO + "{path: /pets/1, method: PUT}", "", "undocumented_method:undo.method", "it has GET, DELETE"),
        (UNDO + "{path: /pets/1, query: {raeson: a}}", "", "undocumented_parameter:undo.raeson", "'reason'?"),
        (UNDO + "{path: /pets/1, body: {a: 1}}", "", "undocumented_parameter:undo.body", "takes no body"),
    ],
)
def test_a_mistake_is_found_and_can_be_accepted_by_name(check, step, client, name, words):
    (finding,) = check(step, client)
    assert (finding.name, finding.is_note) == (name, False)
    assert words in finding.message
    assert check(step, client, f"accept: '{name}',") == []


@pytest.mark.parametrize(
    ("step", "client"),
    [
        (POST + "{name: a, note: null, labels: {x: b}, pay: {by: card, number: '1'}, young: []}", ""),
        (POST + "{name: '{{ body.a }}', size: '{{ to_number(path.id) }}', kind: '{{ query.kind }}'}", ""),
        (WHOLE, ""),
        (WHOLE, "required: [name], properties: {name: {type: string, writeOnly: true}, kind: {enum: [cat]}}"),
        (POST + "'{{ steps.old }}'", ""),
        (POST + """'{{ merge(steps.old, {size: `2`}) }}'""", ""),
        ("method: POST, path: /names, body: '{{ steps.old }}'", ""),
        (POST + "{name: '{{ body.a }}'}, when: '{{ body.a }}'", "properties: {a: {type: string}}"),
        (POST + """{name: a, kind: "{{ body.kind == 'fish' ? 'cat' : body.kind }}"}""", KIND),
        (POST + """{name: a, kind: "{{ body.kind || 'cat' }}"}""", "properties: {kind: {enum: ['', dog]}}"),
        (POST + """{name: a, kind: "{{ lookup({cat: 'cat', dog: 'dog', fish: 'cat'}, body.kind) }}"}""", KIND),
        (POST + "{name: a, pay: {by: '{{ body.by }}', iban: a}}", "required: [by], properties: {by: {enum: [bank]}}"),
        (GET + "query: {limit: '5', ids: '1,2', 'filter[age]': 1, api_key: a}, headers: {X-Other: a}", ""),
        (GET + "query: {limit: '{{ query.limit }}', ids: [1, '{{ path.id }}']}", ""),
        (GET + "query: '{{ query }}'", ""),
        ("path: '/pets?ids=1&ids=2&{{ path.id }}=1'", ""),
        (PHOTO + "multipart: {photo: '{{ files.a }}', width: '{{ body.width }}'}", ""),
        (UNDO + "{path: '/pets/{{ steps.a.id }}', query: {reason: 1}}", ""),
    ],
)
def test_what_is_right_raises_no_alarm(check, step, client):
    assert check(step, client) == []


def shop(version):
    app, is_new = FastAPI(), version == 2

    class Item(BaseModel):
        sku: str
        count: int

    class Order(BaseModel):
        items: list[Item]
        speed: Literal["slow", "fast"] if is_new else Literal["slow", "fast", "drone"] = "slow"
        note: str if is_new else str | None = ""

    class User(BaseModel):
        name: str
        if is_new:
            email: str
            nickname: str | None = None

    @app.post("/orders")
    def order(order: Order): ...

    @app.delete("/orders/{id}" if version == 1 else "/cancelled/{id}")
    def cancel(id: int): ...

    @app.post("/users")
    def user(user: User): ...

    @app.post("/login")
    def login(pin: Annotated[int if is_new else str, Form()], x_device: Annotated[str | None, Header()] = None): ...

    def old_search(q: str, category: str | None = None): ...
    def new_search(q: str, group: str | None = None, page: int = 1): ...

    app.get("/search")(new_search if is_new else old_search)
    return app.openapi()


ROUTES = {
    "order": "method: POST, path: /orders, body: {items: [{sku: a, count: 1}], speed: fast}",
    "drone": "method: POST, path: /orders, body: {items: [], speed: drone}",
    "note": "method: POST, path: /orders, body: {items: [], note: null}",
    "undo": "method: POST, path: /orders, body: {items: []}, undo: {path: /orders/1}",
    "user": "method: POST, path: /users, body: {name: a}",
    "digits": "method: POST, path: /login, form: {pin: '1234'}, headers: {X-Device: a}",
    "letters": "method: POST, path: /login, form: {pin: abcd}",
    "search": "path: /search, query: {q: a}",
    "category": "path: /search, query: {q: a, category: b}",
}


def test_a_new_version_of_a_document_shows_exactly_the_routes_that_it_breaks(tmp_path):
    text = "upstreams: {shop: {urls: 'http://shop', openapi: shop.json}}\nroutes:\n" + "".join(
        f"  - {{path: /{name}, methods: POST, compose: {{a: {{upstream: shop, {step}}}}}}}\n"
        for name, step in ROUTES.items()
    )

    def broken(version):
        (tmp_path / "shop.json").write_text(json.dumps(shop(version)))
        return [(list(ROUTES)[each.keys[1]], each.name) for each in findings(load(text, tmp_path))]

    assert broken(1) == []
    assert broken(2) == [
        ("drone", "not_in_enum:speed"),
        ("note", "null_not_allowed:note"),
        ("undo", "undocumented_path:undo.path"),
        ("user", "missing_field:email"),
        ("letters", "wrong_type:pin"),
        ("category", "undocumented_parameter:category"),
    ]


def test_check_gives_the_line_of_each_mistake(tmp_path):
    (tmp_path / "pets.yaml").write_text(DOCUMENT)
    (file := tmp_path / "gateway.yaml").write_text("""version: 1
upstreams: {pets: {urls: 'http://pets', openapi: pets.yaml}}
routes:
  - path: /
    methods: POST
    compose:
      a:
        upstream: pets
        method: POST
        path: /pets
        body:
          size: 1
          nmae: a
          young:
            - name: b
            - name: 2
        undo:
          path: /pets/1
          query:
            reason: a
            raeson: a
""")
    result = command("check", "--strict", file)
    assert result.returncode == 1
    for line, name in [(13, "missing_field:name"), (16, "wrong_type:young.name"), (21, "parameter:undo.raeson")]:
        assert any(f"{file}:{line}:" in each and name in each for each in result.stdout.splitlines())

"""`request`: schemas for the body and the query."""

import gzip
import json

import pytest
from jsonschema import Draft202012Validator

from gateway import ConfigError
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.virtual import Service, Simulated, load, virtual
from tests.wire import chunk

ORDER = "{type: object, required: [qty], additionalProperties: false, properties: {qty: {type: integer, minimum: 1}}}"
QUERY = """{type: object, properties: {page: {type: integer, minimum: 1, default: 1}, price: {type: number},
    new: {type: boolean}, id: {type: array, items: {type: integer}}, code: {type: string}, size: {enum: [10, all]}}}"""
UPSTREAMS = "upstreams: {up: {urls: 'http://up'}}\n"


def route(request, rest="proxy: {upstream: up}"):
    return f"routes: [{{path: /, request: {{{request}}}, {rest}}}]"


def places(answer):
    return [(error["in"], error["pointer"]) for error in answer.json()["errors"]]


async def post(schema, body):
    return await Simulated(route(f"body: {schema}"), up=Service()).get("/", "POST", body=body)


def describe_query(context):
    return {"next": context.query["page"] + 1}


@virtual
async def test_every_error_is_listed_and_no_upstream_is_called():
    gateway = Simulated(route(f"body: {ORDER}, query: {QUERY}"), up=(up := Service()))
    answer = await gateway.get("/?page=0&id=1&id=x", "POST", body=b'{"a/b": 1}')
    assert answer.status == 422
    assert answer.json()["reason"] == "invalid_request"
    assert sorted(places(answer)) == [("body", "/a~1b"), ("body", "/qty"), ("query", "/id/1"), ("query", "/page")]
    assert up.requests == []


@pytest.mark.parametrize(
    ("methods", "method", "status"),
    [
        *(("null", method, 422) for method in ("POST", "PUT", "PATCH")),
        *(("null", method, 200) for method in ("GET", "HEAD", "OPTIONS", "DELETE")),
        ("[PUT, DELETE]", "DELETE", 200),
        ("[GET, DELETE]", "DELETE", 422),
    ],
)
@virtual
async def test_a_method_that_takes_a_body_must_have_one(methods, method, status):
    gateway = Simulated(route("body: {}", f"methods: {methods}, proxy: {{upstream: up}}"), up=Service())
    assert (await gateway.get("/", method)).status == status


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"content-type": "application/merge-patch+json; charset=utf-8"}, b'{"qty": 1}', 200),
        ({"content-encoding": "gzip"}, gzip.compress(b'{"qty": 0}', mtime=0), 422),
        ({"content-type": "application/x-www-form-urlencoded"}, b'{"qty": 1}', 415),
        ({"content-type": "text/plain"}, b"", 422),
        ({}, b"null", 422),
        ({}, b"qty=1", 400),
        ({}, b'{"qty": "\xff"}', 400),
        ({}, b'{"qty": 1e999}', 400),
        ({}, b"[" * 200 + b"]" * 200, 400),
        ({}, b" " * 2000 + b'{"qty": 1}', 413),
    ],
    ids=range(10),
)
@virtual
async def test_a_body_that_cannot_be_validated_gets_its_own_status(headers, body, status):
    gateway = Simulated(route(f"body: {ORDER}") + "\nlimits: {part: 1KiB}", up=Service())
    assert (await gateway.get("/", "POST", headers, body)).status == status


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ("{multipleOf: 0.01}", "19.99", "19.995"),
        ("{multipleOf: 0.01}", "0.07", "0.001"),
        ("{type: integer}", "2.0", "2.5"),
        ("{maximum: 1180591620717411303424}", "1180591620717411303424", "1180591620717411303425"),
        ("{format: date}", '"2024-02-29"', '"2023-02-29"'),
        ("{type: string, format: custom, nullable: true}", "null", "1"),
        ("{oneOf: [{type: integer}, {minimum: 5}]}", "1", "6"),
        ("{anyOf: [{properties: {a: {}}}, {required: [b]}], unevaluatedProperties: false}", '{"a": 1}', '{"c": 1}'),
    ],
)
@virtual
async def test_keywords_mean_what_they_say(schema, good, bad):
    assert (await post(schema, good.encode())).status == 200
    assert (await post(schema, bad.encode())).status == 422


@pytest.mark.parametrize(
    "schema",
    [
        "{items: {type: integer}}",
        "{items: {enum: [a]}}",
        "{items: {pattern: ^a}}",
        "{items: {format: email}}",
        "{items: {not: {type: string}}}",
        "{items: false}",
        "{unevaluatedItems: false}",
        "{uniqueItems: true}",
        "{anyOf: [{type: integer}, {type: object}]}",
    ],
)
@virtual
async def test_an_error_repeats_no_value(schema):
    answer = await post(schema, b'["hunter2", "hunter2"]')
    assert answer.status == 422
    assert b"hunter2" not in answer.body


@pytest.mark.parametrize(("items", "errors"), [(3, 3), (500, 50), (100_000, 1)])
@virtual
async def test_the_errors_are_bounded_and_a_nullable_value_has_them_in_place(items, errors):
    answer = await post("{type: array, items: {type: string}, nullable: true}", json.dumps([1] * items).encode())
    assert places(answer) == [("body", f"/{index}") for index in range(errors)]


@virtual
async def test_a_long_name_is_cut():
    answer = await post(ORDER, json.dumps({"qty": 1, "x" * 5000: 1}).encode())
    assert places(answer) == [("body", "/" + "x" * 64)]


@pytest.mark.parametrize(
    ("query", "seen"),
    [
        ("", '{"page":1}'),
        ("page=2&price=1.50&new=false", '{"page":2,"price":1.50,"new":false}'),
        ("id=7&code=007&other=1", '{"page":1,"id":[7],"code":"007","other":"1"}'),
        ("id=7&id=8&size=10", '{"page":1,"id":[7,8],"size":10}'),
        ("size=all", '{"page":1,"size":"all"}'),
    ],
)
@virtual
async def test_templates_see_the_converted_query(query, seen):
    gateway = Simulated(route(f"query: {QUERY}", "respond: {body: '{{ query }}'}"))
    assert (await gateway.get(f"/?{query}")).body.decode() == seen


@pytest.mark.parametrize(
    "query", ["page=", "page=1.5", "page=1&page=2", "page=1_0", "price=nan", "price=1e999", "new=maybe", "code=%ff"]
)
@virtual
async def test_a_parameter_that_cannot_be_converted_is_refused(query):
    assert (await Simulated(route(f"query: {QUERY}", "respond: {}")).get(f"/?{query}")).status == 422


@virtual
async def test_python_and_require_see_the_converted_query():
    rest = f"require: [{{that: '{{{{ query.page < `5` }}}}'}}], compose: {{a: {{python: '{__name__}:describe_query'}}}}"
    gateway = Simulated(route(f"query: {QUERY}", rest))
    assert (await gateway.get("/?page=4")).json() == {"next": 5}
    assert (await gateway.get("/?page=5")).status == 403


async def test_a_proxied_request_arrives_as_it_was_sent(proxy, upstream):
    service, body = await upstream(), b'{ "qty" :\t1.0 ' + b" " * 100_000 + b"}\n"
    gateway = await proxy(service, route=f"request: {{body: {ORDER}, query: {QUERY}}}")
    await gateway.get("/?new=1", "POST", body=body)
    head = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    await gateway.send(head + chunk(body[:5]) + chunk(body[5:]) + chunk(b""))
    assert [each.body for each in service.requests] == [body, body]
    assert service.requests[0].target == "/?new=1"


async def test_a_refusal_is_counted(proxy, dead_url):
    gateway = await proxy(dead_url, route=f"request: {{body: {ORDER}}}", top="admin: {listen: '127.0.0.1:0'}")
    await gateway.get("/", "POST")
    assert 'outcome="invalid_request"' in (await gateway.admin("/metrics")).text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "expected a schema for"),
        ("body: {$ref: 'http://127.0.0.1:1/a.json'}", "not a local file"),
        ("body: {type: text}", "not a valid JSON Schema"),
        ("body: {}", "needs a method that has a body"),
        ("query: {page: {type: integer}}", "describes an object"),
        ("query: {properties: {a: {type: object}}}", "can be only text"),
        ("query: {properties: {a: {type: integer, default: x}}}", "the default of 'a'"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        load(route(keys, "methods: GET, respond: {}"))


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("{{ body.qty }}/{{ query.page }}", []),
        ("{{ body.qyt }}", ["unknown_field:qyt"]),
        ("{{ query.pgae }}", ["unknown_field:pgae"]),
    ],
)
def test_the_schemas_type_templates(template, names):
    rest = f"methods: POST, compose: {{a: {{upstream: up, path: '/{template}'}}}}"
    found = findings(load(UPSTREAMS + route(f"body: {ORDER}, query: {QUERY}", rest)))
    assert [each.name for each in found if not each.is_note] == names


async def test_explain_shows_it_and_the_defaults_in_a_call(cli):
    text = UPSTREAMS + route(f"query: {QUERY}", "compose: {a: {upstream: up, path: '/{{ query.page }}'}}")
    output = (await cli("explain", text, "GET", "/")).stdout
    assert "request  query=" in output
    assert "GET http://up/1" in output


@virtual
async def test_the_schemas_and_the_refusal_are_published():
    text = route(f"body: {ORDER}, query: {QUERY}", "methods: [GET, POST], respond: {body: '{{ query.page }}'}")
    document = add_routes({}, load(text))
    get, operation = (document["paths"]["/"][method] for method in ("get", "post"))
    page = [each["schema"] for each in operation["parameters"] if each["name"] == "page"]
    assert page == [{"type": "integer", "minimum": 1, "default": 1}]
    assert operation["requestBody"]["content"]["application/json"]["schema"]["required"] == ["qty"]
    assert "requestBody" not in get
    problem = operation["responses"]["422"]["content"]["application/problem+json"]["schema"]
    validator = Draft202012Validator(problem | {"components": document["components"]})
    refusal = (await Simulated(text).get("/", "POST")).json()
    assert validator.is_valid(refusal)
    assert not validator.is_valid(refusal | {"errors": [{}]})

"""`style` and `explode`, in what a step sends and in what `request.query` accepts."""

import json
from urllib.parse import unquote

import pytest

from gateway import ConfigError
from gateway.tools.openapi.document import add_routes
from tests.virtual import Service, Simulated, load, virtual

LIST, OBJECT = {"type": "array"}, {"type": "object", "properties": {"a": {}, "b": {}}}
VALUES = {"list": [1, 2], "object": {"a": 1, "b": 2}, "one": 5, "more": {"a": 1, "admin": True}, "none": []}


@pytest.fixture
def call(tmp_path):
    async def call(parameter, step, value=None, more="", body=None):
        operation = {"parameters": [{"name": "v"} | parameter], "requestBody": body}
        paths = {"/x/{v}" if parameter["in"] == "path" else "/x": {"post": operation, "delete": operation}}
        (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
        up = Service({}, status=lambda request: 400 if request.path == b"/fail" else 200)
        gateway = Simulated(
            f"upstreams: {{up: {{urls: 'http://up', openapi: {tmp_path}/api.json}}}}\n"
            f"routes: [{{path: /, methods: POST, compose: {{s: {{upstream: up, method: POST, {step}}}, {more}}}}}]",
            up=up,
        )
        answer = await gateway.get("/", "POST", body=json.dumps({"v": value}).encode())
        return up.requests or answer.status

    return call


@pytest.mark.parametrize(
    ("style", "value", "sent"),
    [
        ({}, "list", "v=1&v=2"),
        ({"explode": False}, "list", "v=1,2"),
        ({"explode": False}, "one", "v=5"),
        ({"explode": False, "schema": {}}, "list", "v=1,2"),
        ({"explode": False}, "none", ""),
        ({"explode": False}, "object", "v=a,1,b,2"),
        ({}, "object", "a=1&b=2"),
        ({}, "more", "v[a]=1&v[admin]=true"),
        ({"style": "pipeDelimited"}, "list", "v=1|2"),
        ({"style": "spaceDelimited"}, "list", "v=1 2"),
        ({"style": "deepObject"}, "object", "v[a]=1&v[b]=2"),
        ({"style": "deepObject"}, "list", "v[]=1&v[]=2"),
        ({"content": {"application/json": {}}}, "list", "v=[1,2]"),
    ],
)
@pytest.mark.parametrize("query", ["{v: '{{ body.v }}'}", "'{{ body }}'"])
@virtual
async def test_a_query_is_written_as_the_document_says(call, style, value, sent, query):
    parameter = {"in": "query", "schema": OBJECT if isinstance(VALUES[value], dict) else LIST} | style
    (request,) = await call(parameter, f"path: /x, query: {query}", VALUES[value])
    assert unquote(request.query) == sent


@pytest.mark.parametrize(
    ("style", "value", "sent"),
    [
        ({}, "list", "1,2"),
        ({"explode": True}, "object", "a=1,b=2"),
        ({"style": "label"}, "one", ".5"),
        ({"style": "label", "explode": True}, "list", ".1.2"),
        ({"style": "matrix"}, "list", ";v=1,2"),
        ({"style": "matrix", "explode": True}, "list", ";v=1;v=2"),
        ({"style": "matrix", "explode": True}, "object", ";a=1;b=2"),
    ],
)
@virtual
async def test_a_path_is_written_as_the_document_says(call, style, value, sent):
    (request,) = await call({"in": "path", "schema": LIST} | style, "path: '/x/{{ body.v }}'", VALUES[value])
    assert request.path.decode() == f"/x/{sent}"


@virtual
async def test_a_header_a_form_and_an_undo_are_too(call):
    (request,) = await call({"in": "header", "schema": LIST}, "path: /x, headers: {V: '{{ body.v }}'}", [1, 2])
    assert (b"v", b"1,2") in request.headers
    body = {"content": {"application/x-www-form-urlencoded": {"encoding": {"tags": {"explode": False}}}}}
    step = "path: /x, form: {tags: [a, b]}, undo: {path: /x, query: {v: [1, 2]}}"
    failing = "t: {upstream: up, method: POST, path: /fail, needs: s}"
    write, _, undo = await call({"in": "query", "schema": LIST, "explode": False}, step, more=failing, body=body)
    assert (write.body, undo.query) == (b"tags=a,b", b"v=1,2")


@pytest.mark.parametrize(
    ("parameter", "step", "value"),
    [
        ({"in": "query", "style": "pipeDelimited"}, "path: /x, query: {v: '{{ body.v }}'}", ["a|b"]),
        ({"in": "header"}, "path: /x, headers: {V: '{{ body.v }}'}", ["a,b"]),
        ({"in": "path", "style": "label"}, "path: '/x/{{ body.v }}'", "."),
        ({"in": "path"}, "path: '/x/{{ body.v }}'", [".."]),
        ({"in": "path"}, "path: '/x/{{ body.v }}'", []),
    ],
)
@virtual
async def test_a_value_cannot_add_an_item_or_leave_its_segment(call, parameter, step, value):
    assert await call(parameter | {"schema": LIST}, step, value) == 400


ACCEPTING = """
routes:
  - path: /
    methods: GET
    request:
      query:
        properties:
          ids: {type: array, items: {type: integer}, explode: false}
          tags: {type: array, style: pipeDelimited}
          filter: {type: object, style: deepObject, properties: {age: {type: integer}, role: {type: string}}}
    require: [{that: "{{ query.filter.role != 'admin' }}"}]
    compose: {s: {upstream: up, path: /, query: "{{ query }}"}}
    response: "{{ query }}"
"""


@pytest.mark.parametrize(
    ("query", "result"),
    [
        ("ids=1,2", {"ids": [1, 2]}),
        ("ids=1%2C2&tags=a,b|c", {"ids": [1, 2], "tags": ["a,b", "c"]}),
        ("filter[age]=7&filter[role]=a", {"filter": {"age": 7, "role": "a"}}),
        ("ids=1,x", 422),
        ("filter[age]=x", 422),
        ("filter=a&filter[age]=7", 422),
        ("filter[role]=admin", 403),
        ("filter[Role]=admin", 400),
        ("Filter[role]=admin", 400),
        ("filter[role][]=admin", 400),
        ("filter[role]=a&filter[role]=admin", 422),
    ],
)
@virtual
async def test_a_query_is_read_in_the_style_of_its_schema(query, result):
    answer = await Simulated(ACCEPTING, up=Service({})).get(f"/?{query}")
    assert (answer.json() if answer.status == 200 else answer.status) == result


def test_the_style_is_published_on_the_parameter():
    document = add_routes({}, load(ACCEPTING + "upstreams: {up: {urls: 'http://up'}}"))
    ids = next(each for each in document["paths"]["/"]["get"]["parameters"] if each["name"] == "ids")
    assert (ids["style"], ids["explode"], ids["schema"].keys()) == ("form", False, {"type", "items"})


def test_an_unknown_style_is_refused():
    with pytest.raises(ConfigError, match="`style` is one of"):
        load("routes: [{path: /, request: {query: {properties: {a: {style: csv}}}}, respond: {}}]")


@pytest.mark.parametrize(("encoding", "sent"), [({"explode": False}, "t=1,2"), ({"contentType": "x/json"}, "t=[1,2]")])
@virtual
async def test_a_forms_encoding_counts_under_any_spelling_of_its_type(call, encoding, sent):
    body = {"content": {"application/x-www-form-urlencoded; charset=utf-8": {"encoding": {"t": encoding}}}}
    (request,) = await call({"in": "query"}, "path: /x, form: {t: [1, 2]}", body=body)
    assert unquote(request.body) == sent


def two_documents(folder, step, other=True):
    for name, style in (("a", {"explode": False}), ("b", {"style": "pipeDelimited"})):
        operation = {"parameters": [{"name": "v", "in": "query", "schema": LIST} | style]}
        (folder / f"{name}.json").write_text(json.dumps({"openapi": "3.0.3", "paths": {"/x": {"get": operation}}}))
    return f"""
        upstreams:
          a: {{urls: 'http://a', openapi: {folder}/a.json}}
          b: {{urls: 'http://b', {f"openapi: {folder}/b.json" if other else ""}}}
          both: {{split: {{a: 1, b: 1}}}}
        routes: [{{path: /, compose: {{s: {{into: s, path: /x, {step}}}}}}}]
    """


@pytest.mark.parametrize(("has_document", "sent"), [(True, "v=1|2"), (False, "v=1,2")])
@pytest.mark.parametrize("more", ["", "pages: {next: page, param: p}"])
@virtual
async def test_a_secondary_follows_its_own_document_or_else_the_primarys(tmp_path, has_document, sent, more):
    a, b = Service([], status=lambda request: 500), Service([])
    text = two_documents(tmp_path, f"upstream: a, secondary: b, query: {{v: [1, 2]}}, {more}", has_document)
    assert (await Simulated(text, a=a, b=b).get("/")).status == 200
    assert [unquote(each.requests[0].query).removeprefix("p=1&") for each in (a, b)] == ["v=1,2", sent]


def test_sides_that_read_a_list_differently_are_refused_if_the_step_sends_it(tmp_path):
    with pytest.raises(ConfigError, match="give 'v' different styles; write it as text"):
        load(two_documents(tmp_path, "upstream: both, query: {v: '{{ query.v }}'}"))
    for query in ("{}", "{v: \"{{ join(',', to_array(query.v)) }}\"}"):
        assert load(two_documents(tmp_path, f"upstream: both, query: {query}")).routes


@pytest.mark.parametrize(
    ("schema", "encoding", "value", "is_json"),
    [
        (OBJECT, {}, {"a": 1}, True),
        (LIST | {"items": OBJECT}, {}, [{"a": 1}], True),
        (LIST, {"contentType": "application/json"}, [1], True),
        (LIST, {}, [1], False),
        (OBJECT, {"style": "deepObject"}, {"a": 1}, False),
    ],
)
@virtual
async def test_a_multipart_field_is_json_where_the_document_says_so(call, schema, encoding, value, is_json):
    body = {"content": {"multipart/form-data": {"schema": {"properties": {"m": schema}}, "encoding": {"m": encoding}}}}
    (request,) = await call({"in": "query"}, "path: /x, multipart: {m: '{{ body.v }}'}", value, body=body)
    part = b'name="m"\r\nContent-Type: application/json\r\n\r\n' + json.dumps(value).replace(" ", "").encode()
    assert (part if is_json else b'"\r\n\r\n1\r\n') in request.body

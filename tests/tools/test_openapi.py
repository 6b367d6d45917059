"""The public OpenAPI document."""

import json

import httpx
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from gateway import ConfigError, create_app
from gateway.config import load_config

ERROR = {"$ref": "#/components/schemas/Error"}
PROBLEM = {"$ref": "#/components/schemas/GatewayProblem"}
STEP = {"upstream": "up", "path": "/pets/1"}


def body(schema):
    return {"description": "It", "content": {"application/json": {"schema": schema}}}


def parameter(name, place="path", kind="string"):
    return {"name": name, "in": place, "required": True, "schema": {"type": kind}}


PETS = {
    "openapi": "3.0.3",
    "paths": {
        "/pets": {
            "get": {
                "summary": "All pets",
                "parameters": [parameter("kind", "query"), parameter("X-Tenant", "header")],
                "responses": {"200": body({"type": "array"})},
            },
            "post": {"requestBody": body(ERROR), "security": [{"key": []}], "responses": {"201": body({})}},
        },
        "/pets/{id}": {
            "parameters": [parameter("id", kind="integer")],
            "get": {"responses": {"200": body({"type": "object"}), "400": body(ERROR), "404": body(ERROR)}},
        },
        "/pets/mine": {"get": {"summary": "Mine", "responses": {"200": body({}), "default": body(ERROR)}}},
        "/broken": {"get": {"parameters": [{"$ref": "#/no"}], "responses": {"200": {"$ref": "#/no"}}}},
    },
    "components": {
        "schemas": {"Error": {"type": "object", "properties": {"code": {"type": "integer"}}}},
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    },
}


@pytest.fixture
def configured(tmp_path):
    def make(*routes, servers=(), **upstream):
        (tmp_path / "pets.json").write_text(json.dumps(PETS | {"servers": [{"url": url} for url in servers]}))
        documented = {"urls": "http://up.test", "openapi": str(tmp_path / "pets.json")} | upstream
        return {"version": 1, "upstreams": {"up": documented, "bare": {"urls": "http://b.test"}}, "routes": routes}

    return make


@pytest.fixture
def published(configured):
    def make(*routes, **options):
        document = json.loads(json.dumps(create_app(configured(*routes, **options)).openapi()))
        OpenAPIV31SpecValidator(document).validate()
        return document["paths"]

    return make


def proxy(path, methods=None, **options):
    return {"path": path, "proxy": {"upstream": "up"} | options} | ({"methods": methods} if methods else {})


def listed(paths):
    return [f"{method} {path}" for path, item in paths.items() for method in item]


@pytest.mark.parametrize(
    ("route", "options", "expected"),
    [
        (proxy("/pets/**"), {}, ["get /pets", "post /pets", "get /pets/mine", "get /pets/{id}"]),
        (proxy("/pets/**", "POST"), {}, ["post /pets"]),
        (proxy("/a/**", "POST", strip_prefix=True), {}, ["post /a/pets"]),
        (proxy("/a/**", "GET", rewrite="/pets/**"), {}, ["get /a", "get /a/mine", "get /a/{id}"]),
        (proxy("/{id}/**", "GET", rewrite="/pets/**"), {}, ["get /{id}", "get /{id}/mine", "get /{id}/{id_2}"]),
        (proxy("/a/{n}", rewrite="/pets/{{ path.n }}"), {}, ["get /a/{n}"]),
        (proxy("/pets/{n:int}"), {}, ["get /pets/{n}"]),
        (proxy("/**", "POST"), {"servers": ["/v1"]}, ["post /v1/pets"]),
        (proxy("/**", "POST"), {"servers": ["https://x.test/v1"], "urls": "http://up.test/v1"}, ["post /pets"]),
        (proxy("/**", "POST"), {"urls": "http://up.test/v1"}, ["post /pets"]),
        (proxy("/**", "GET"), {"urls": "http://up.test/pets"}, ["get /mine", "get /{id}"]),
        (proxy("/other/**", "GET"), {}, ["get /other/{rest-of-path}"]),
        (proxy("/broken"), {}, ["get /broken"]),
    ],
)
def test_a_proxy_lists_the_operations_that_its_path_leads_to(published, route, options, expected):
    assert listed(published(route, **options)) == expected


def test_an_operation_that_another_route_takes_is_left_out(published):
    paths = published(
        proxy("/pets/**"),
        {"path": "/pets/mine", "respond": {"status": 404}},
        {"path": "/pets", "methods": "POST", "respond": {"status": 202}},
        {"path": "/pets/{number:int}", "compose": {"a": STEP}},
    )
    assert listed(paths) == ["get /pets", "post /pets", "get /pets/{number}"]
    assert "202" in paths["/pets"]["post"]["responses"]


def test_a_fixed_segment_goes_before_a_parameter(published):
    assert published(proxy("/me", rewrite="/pets/mine"))["/me"]["get"]["summary"] == "Mine"


def test_paths_that_differ_only_in_their_parameters_become_one(published):
    paths = published(
        {"path": "/a/{slug}", "methods": ["GET", "PUT"], "respond": {}, "summary": "text"},
        {"path": "/a/{id:int}", "methods": "GET", "respond": {}, "summary": "number"},
        {"path": "/a/**", "methods": "GET", "respond": {}},
    )
    assert listed(paths) == ["get /a/{id}", "put /a/{id}"]
    assert paths["/a/{id}"]["get"]["summary"] == "number"


def test_a_proxied_operation_asks_for_what_the_upstream_does(published):
    item = published(proxy("/pets"))["/pets"]
    assert [each["name"] for each in item["get"]["parameters"]] == ["kind", "X-Tenant"]
    assert item["get"]["responses"]["200"]["content"]["application/json"]["schema"] == {"type": "array", "items": {}}
    assert item["post"]["requestBody"] == body(ERROR)
    assert item["post"]["security"] == [{"key": []}]


def test_what_the_gateway_supplies_is_not_asked_of_the_client(published):
    route = proxy("/pets", rewrite="/pets?kind=cat", request_headers={"set": {"X-Tenant": "t"}})
    item = published(route, headers={"X-Key": "secret"})["/pets"]
    assert item["get"]["parameters"] == []
    assert "security" not in item["post"]


def test_a_proxys_fixed_fallback_is_one_of_its_responses(published):
    operation = published(proxy("/pets", "GET") | {"fallback": {"status": 203, "body": []}})["/pets"]["get"]
    assert operation["responses"]["203"]["description"] == "The fallback."


@pytest.mark.parametrize(
    ("step", "statuses"),
    [
        (STEP, ["400", "404"]),
        (STEP | {"tolerate": [404]}, ["400"]),
        (STEP | {"path": "/pets/mine"}, ["400", "4XX"]),
        (STEP | {"secondary": "bare"}, ["400", "404", "4XX"]),
        (STEP | {"upstream": "bare"}, ["400", "4XX"]),
        (STEP | {"upstream": "bare", "tolerate": "4xx"}, ["400"]),
    ],
)
def test_a_composition_lists_the_4xx_that_its_steps_pass_on(published, step, statuses):
    responses = published({"path": "/", "compose": {"a": step}})["/"]["get"]["responses"]
    assert [status for status in responses if status.startswith("4")] == statuses


@pytest.mark.parametrize(
    ("step", "others"),
    [
        (STEP, {"application/json": {"anyOf": [ERROR, PROBLEM]}}),
        (STEP | {"tolerate": [400]}, {}),
        (STEP | {"upstream": "bare"}, {"application/json": {}, "*/*": {}}),
    ],
)
def test_a_status_that_the_gateway_and_an_upstream_can_give_has_the_content_of_both(published, step, others):
    content = published({"path": "/", "compose": {"a": step}})["/"]["get"]["responses"]["400"]["content"]
    assert {kind: each["schema"] for kind, each in content.items()} == others | {"application/problem+json": PROBLEM}


def test_operation_ids_are_distinct_and_the_order_of_routes_changes_nothing(published):
    routes = [{"path": path, "methods": "GET", "respond": {}} for path in ("/a_b", "/", "/a-b", "/a/{id}")]
    paths = published(*routes)
    ids = [item["get"]["operationId"] for item in paths.values()]
    assert ids[:3] == ["get_root", "get_a_b", "get_a_by_id"]
    assert ids[3].startswith("get_a_b_")
    assert json.dumps(published(*reversed(routes))) == json.dumps(paths)


async def test_the_command_prints_what_is_served(serve, cli):
    text = "openapi: true\nroutes: [{path: /a, respond: {body: [1]}}]"
    assert json.loads((await cli("openapi", text)).stdout) == (await (await serve(text)).get("/openapi.json")).json()


async def test_the_document_is_built_once_for_each_configuration(configured):
    app = create_app(configured(proxy("/pets")))
    assert app.openapi() is app.openapi()
    await app._gateway.apply(load_config(configured(proxy("/broken"))))
    assert list(app.openapi()["paths"]) == ["/broken"]


async def test_a_mounted_gateway_documents_its_prefix(configured):
    transport = httpx.ASGITransport(app := create_app(configured() | {"openapi": True}), root_path="/api")
    async with app.router.lifespan_context(app), httpx.AsyncClient(transport=transport) as client:
        assert (await client.get("http://g.test/api/openapi.json")).json()["servers"] == [{"url": "/api"}]
        assert "'/api/openapi.json'" in (await client.get("http://g.test/api/docs")).text


def test_a_document_in_a_package_that_is_not_installed_is_refused(configured):
    with pytest.raises(ConfigError, match="no Python package named 'absent_package'"):
        create_app(configured(openapi="package:absent_package/a.json"))

"""Documents as FastAPI and Django REST framework write them."""

import json
import subprocess
import sys

import httpx
import pytest
from openapi_spec_validator import validate

from gateway.openapi.document import ANY, read_document
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from loadtests.documents import mock_everything
from tests.command import command
from tests.paths import ROOT
from tests.tools.applications import shop
from tests.tools.every_operation import configuration
from tests.virtual import load


@pytest.fixture(scope="module")
def django():
    with subprocess.Popen([sys.executable, "-m", "tests.tools.applications"], cwd=ROOT, stdout=subprocess.PIPE) as app:
        try:
            yield f"http://127.0.0.1:{int(app.stdout.readline())}"
        finally:
            app.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, django):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "fastapi.json").write_text(json.dumps(shop.openapi()))
    (folder / "django.yaml").write_bytes(httpx.get(f"{django}/schema", trust_env=False, timeout=30).content)
    return folder


@pytest.mark.parametrize(("name", "operations"), [("fastapi.json", 7), ("django.yaml", 12)])
def test_correct_calls_raise_no_alarm_and_are_published_validly(folder, name, operations):
    config = configuration(folder / name)
    assert len(config.routes) == operations
    assert findings(config) == []
    validate(add_routes({"openapi": "3.1.0", "info": {"title": "", "version": ""}}, config))


@pytest.mark.parametrize(
    ("path", "documented"),
    [
        ("/orders/latest", "/orders/latest"),
        (f"/orders/{ANY}", "/orders/{id}"),
        (f"/orders/{ANY}.card", "/orders/{id}.card"),
    ],
)
def test_the_path_with_the_most_fixed_text_in_common_is_chosen(folder, path, documented):
    assert read_document(folder / "fastapi.json").find("", path)[0] == documented


@pytest.mark.parametrize(
    ("name", "path", "pick", "line", "words"),
    [
        ("fastapi.json", "/orders/1", "replaces.payment.ibn", 10, "did you mean 'iban'?"),
        ("django.yaml", "/users/", "results[*].usrname", 10, "did you mean 'username'?"),
        ("django.yaml", "/users/1", "id", 8, "did you mean '/users/{id}/'?"),
    ],
)
def test_check_gives_the_file_the_line_and_the_nearest_name(folder, name, path, pick, line, words):
    (file := folder / "gateway.yaml").write_text(f"""version: 1
upstreams: {{api: {{urls: 'http://api', openapi: {name}}}}}
routes:
  - path: /
    compose:
      a:
        upstream: api
        path: {path}
        pick:
          value: {pick}
""")
    result = command("check", "--strict", file)
    assert result.returncode == 1
    assert f"{file}:{line}:" in result.stdout
    assert words in result.stdout


@pytest.mark.parametrize("name", ["fastapi.json", "django.yaml"])
async def test_every_mock_fits_its_schema(folder, name):
    misfits, _ = await mock_everything(folder / name)
    assert misfits == []


async def send(gateway, method, target, value):
    return await gateway.get(target, method, b"Content-Type: application/json", body=json.dumps(value).encode())


def pointers(answer):
    return [each["pointer"] for each in answer.json()["errors"]]


async def test_writes_and_reads_reach_a_running_django(serve, folder, django):
    text = f"""
upstreams: {{api: {{urls: '{django}', openapi: {folder}/django.yaml, timeout: 20s}}}}
routes:
  - path: /users
    methods: POST
    request: {{body: {{$ref: '{folder}/django.yaml#/components/schemas/User'}}}}
    compose: {{user: {{upstream: api, method: POST, path: /users/, body: "{{{{ body }}}}", pick: [id, username]}}}}
  - path: /users/{{id:int}}
    methods: PATCH
    request: {{body: {{$ref: '{folder}/django.yaml#/components/schemas/PatchedUser'}}}}
    compose: {{user: {{upstream: api, method: PATCH, path: "/users/{{{{ path.id }}}}/", body: "{{{{ body }}}}"}}}}
  - path: /names
    compose: {{users: {{upstream: api, path: /users/, pick: {{names: "results[*].first_name"}}}}}}
  - {{path: /django/**, proxy: {{upstream: api, strip_prefix: true}}}}
"""
    assert [each.message for each in findings(load(text)) if "document" in each.code or "missing" in each.code] == []
    gateway = await serve(text)
    made = await send(gateway, "POST", "/users", {"username": "ann", "password": "x", "last_login": None})
    assert made.json() == {"id": 1, "username": "ann"}
    assert pointers(await send(gateway, "POST", "/users", {"password": "x"})) == ["/username"]
    assert (await send(gateway, "POST", "/users", {"username": "ann", "password": "x"})).status == 400
    assert (await send(gateway, "PATCH", "/users/1", {"first_name": "Ann"})).status == 200
    assert (await gateway.get("/names")).json() == {"names": ["Ann"]}
    assert (await gateway.get("/django/users/1/", "DELETE")).status == 204
    assert (await gateway.get("/names")).json() == {"names": []}


async def test_writes_and_reads_reach_a_running_fastapi(serve, folder, asgi):
    text = f"""
upstreams: {{api: {{urls: '{await asgi(shop)}', openapi: {folder}/fastapi.json, timeout: 20s, headers: {{X-Tenant: a}}}}}}
routes:
  - path: /orders
    methods: POST
    request: {{body: {{$ref: '{folder}/fastapi.json#/components/schemas/Order-Input'}}}}
    compose: {{order: {{upstream: api, method: POST, path: /orders, body: "{{{{ body }}}}"}}}}
  - path: /kinds
    methods: GET
    request: {{query: {{required: [ids], properties: {{ids: {{type: array, items: {{type: integer}}, explode: false}}}}}}}}
    compose:
      orders: {{upstream: api, path: /orders, each: "{{{{ query.ids }}}}", batch: {{key: "{{{{ item }}}}"}}, query: {{id: "{{{{ keys }}}}"}}}}
    response: "{{{{ steps.orders[*].payment.kind }}}}"
"""
    assert [each.message for each in findings(load(text)) if "document" in each.code or "missing" in each.code] == []
    gateway, order = await serve(text), {"placed": "2026-01-01T00:00:00Z", "sizes": {"hat": "small"}, "place": [1, 2]}
    for number, payment in enumerate([{"kind": "card", "digits": "1"}, {"kind": "transfer", "iban": "X"}]):
        assert (await send(gateway, "POST", "/orders", order | {"id": number, "payment": payment})).status == 200
    refused = await send(gateway, "POST", "/orders", order | {"id": 3, "payment": {"kind": "transfer"}})
    assert pointers(refused) == ["/payment/iban"]
    assert (await gateway.get("/kinds?ids=1,0")).json() == ["transfer", "card"]

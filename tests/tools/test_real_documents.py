"""Documents as FastAPI and Django REST framework write them."""

import json
import subprocess
import sys

import pytest
from openapi_spec_validator import validate

from gateway.openapi.document import ANY, read_document
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.command import command
from tests.paths import ROOT
from tests.tools.applications import shop
from tests.tools.every_operation import configuration


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "fastapi.json").write_text(json.dumps(shop.openapi()))
    django = subprocess.check_output([sys.executable, "-m", "tests.tools.applications"], cwd=ROOT)
    (folder / "django.yaml").write_bytes(django)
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

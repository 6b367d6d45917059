"""Aliases repeat a bounded amount, in every YAML file that users write."""

from hashlib import sha256

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config import ConfigError
from gateway.features.auth.api_keys import read_keys
from gateway.values.yaml_nodes import document, value_of

NESTED = "{a0: &a0 [x, x], " + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}], " for n in range(40)) + "}"
MERGED = "{a0: &a0 {x: 1}, " + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}, " for n in range(40)) + "}"
LONG = f"{{a: &a {'x' * 20_000}, b: [{'*a, ' * 5000}]}}"
ITSELF = "&a {a: [*a, *a]}"
ROUTE = "version: 1\nroutes:\n  - {path: /, respond: {}, auth: {api_keys: {file: keys.yaml}}}\n"
FILES = {
    "g.yaml": ("version: 1\nx-a: VALUE", "check g.yaml"),
    "keys.yaml": (f"version: 1\nkeys: [{{sha256: {'a' * 64}, claims: VALUE}}]", "check g.yaml"),
    "tests.yaml": ("version: 1\nx-a: VALUE", "test g.yaml tests.yaml"),
    "zuul.yml": ("zuul:\n  routes: VALUE", "import-zuul zuul.yml"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("value", [NESTED, MERGED, LONG, ITSELF], ids=["nested", "merged", "long", "itself"])
def test_a_file_that_expands_too_far_is_refused_with_its_line(name, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, command = FILES[name]
    for each, content in {
        "g.yaml": ROUTE,
        "keys.yaml": "version: 1\nkeys:",
        name: text.replace("VALUE", value),
    }.items():
        (tmp_path / each).write_text(content)
    result = CliRunner().invoke(app, command.split())
    said = str(result.exception) if isinstance(result.exception, ConfigError) else result.output
    assert f"{name}:2: the file expands too far" in said


def test_keys_share_claims_through_aliases(tmp_path):
    first, second = (sha256(key).hexdigest() for key in (b"a", b"b"))
    (tmp_path / "keys.yaml").write_text(
        f"keys:\n- {{sha256: {first}, claims: &paid {{sub: ann, roles: [read]}}}}\n"
        f"- {{sha256: {second}, claims: {{<<: *paid, sub: bob}}}}\nversion: 1"
    )
    assert read_keys(tmp_path / "keys.yaml").claims_of(b"b") == {"sub": "bob", "roles": ["read"]}


@pytest.mark.parametrize("between", [", ", ",", ",\n "])
def test_a_file_of_many_pieces_reads_as_a_small_one_does(between):
    items = ["::1", "urn:a:", "é" * 9, "?x"] * 3000
    assert value_of(document(f"[{between.join(items)}]")) == items

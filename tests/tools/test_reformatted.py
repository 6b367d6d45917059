"""Files that a formatter has rewritten, or a person has broken."""

import json
from pathlib import Path

import pytest

from gateway.openapi.files import read_file
from gateway.sources import Unreadable
from gateway.tools.drill.file import DrillError, read_drill
from gateway.values.yaml_nodes import document, value_of
from tests.wire import reply

PAGE = """
    upstreams: {a: {urls: "%s"}}
    routes:
      - path: /page
        compose:
          z: {upstream: a, path: /z, fallback: {zip: 2.0, rate: 0.50, added: true}}
          b: {upstream: a, path: /b, into: b, pick: [zip, name]}
"""


async def test_a_drill_matches_with_its_keys_sorted_and_its_numbers_respelled(cli, upstream):
    body = b'{"zip": 1.10, "name": "\xc3\xa9", "big": 1e3, "inner": {"y": 1, "x": 2}}'
    text = PAGE % (await upstream(reply(200, body, b"Content-Type: application/json"))).url
    await cli("drill", text, "/page", "--save", "d.json")
    saved = json.loads(Path("d.json").read_bytes(), parse_float=lambda n: int(f) if (f := float(n)) % 1 == 0 else f)
    Path("d.json").write_text(json.dumps(saved, sort_keys=True, indent="\t"))
    assert (await cli("drill", text, "--expect", "d.json")).exit_code == 0
    assert (await cli("drill", text.replace("0.50", "0.51"), "--expect", "d.json")).exit_code == 1


@pytest.mark.parametrize(
    ("text", "line"),
    [('{\n"é": "éééééééé",\n"a" 1\n}\n', 3), ('{\n"version": 1,\n"requests": [\n\n', 3), ("{}\n}", 2), ("", 1)],
)
def test_a_syntax_error_has_its_line(text, line, tmp_path):
    (path := tmp_path / "d.json").write_text(text, "utf-8")
    with pytest.raises(DrillError, match=f"d.json:{line}: this is not valid JSON"):
        read_drill(path)


def test_a_syntax_error_in_a_document_has_its_line(tmp_path):
    (path := tmp_path / "api.json").write_text('{\n"openapi": "3.1.0"\n"paths": {}}')
    with pytest.raises(ValueError, match=r"api\.json:3: this is not valid JSON"):
        read_file(path)


@pytest.mark.parametrize("options", [{"indent": "\t"}, {"ensure_ascii": False}, {"separators": (",", ":")}])
def test_json_is_read_as_it_is_wherever_yaml_is_taken(options):
    value = {"a": ["😀", "\\ud83d\\ude00", "\\😀", "x\u2028 y\x85\x7f"], "b": 1e22}
    assert value_of(document(json.dumps(value, **options))) == value


def test_a_missing_comma_in_json_is_not_read_as_yaml_text():
    with pytest.raises(Unreadable, match="not valid JSON") as refused:
        document('{"a": 1,\n"b": 2\n"c":3}')
    assert refused.value.line == 3


@pytest.mark.parametrize(("name", "codec"), [("Shift_JIS", "cp932"), ("UTF-16", "utf_16"), ("utf-16", "utf_8")])
async def test_a_drill_replays_xml_in_any_charset(name, codec, cli, upstream):
    server = await upstream(reply(200, f'<?xml version="1.0" encoding="{name}"?><a>①日本</a>'.encode(codec)))
    route = "{path: /, compose: {a: {upstream: a, path: /, format: xml}}}"
    result = await cli("drill", f"upstreams: {{a: {{urls: '{server.url}'}}}}\nroutes: [{route}]", "/", "--json")
    assert json.loads(result.stdout)["requests"][0]["outcomes"][0]["body"] == {"a": "①日本"}

import json

from typer.testing import CliRunner

from gateway.cli import app
from gateway.tools.drill.redact import text_without_secrets

CONFIG = """
version: 1
upstreams: {up: {urls: 'http://up.test'}}
routes: [{path: /, compose: {a: {upstream: up, path: /, query: {cart: '{{ cookies.cart }}'}}}}]
"""


def test_a_drill_replays_a_route_that_reads_a_cookie_and_keeps_none_of_its_value(tmp_path):
    config, answers, saved = (tmp_path / name for name in ("gateway.yaml", "answers.json", "drill.json"))
    config.write_text(CONFIG)
    answers.write_text(json.dumps({"version": 1, "recordings": [{"upstream": "up", "path": "/", "body": {"n": 1}}]}))
    options = ["-H", 'Cookie: a=1; cart="0123456789"', "--answers", str(answers), "--save", str(saved)]
    result = CliRunner().invoke(app, ["drill", str(config), "/", *options])
    assert result.exit_code == 0, result.output
    assert "0123456789" not in saved.read_text() + result.output
    assert json.loads(saved.read_text())["requests"][0]["outcomes"][0]["body"] == {"n": 1}


def test_a_password_in_a_multipart_form_is_redacted():
    assert text_without_secrets('name="password"\r\n\r\nhunter2\r\n--') == 'name="password"\r\n\r\nREDACTED\r\n--'

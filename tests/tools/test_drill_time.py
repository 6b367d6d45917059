import json
import time

from typer.testing import CliRunner

from gateway.cli import app

CONFIG = """
version: 1
upstreams: {up: {urls: 'http://up.test'}}
routes:
  - path: /
    compose:
      a: {upstream: up, path: /, query: {at: '{{ now() }}', id: '{{ uuid() }}'}}
    response: {at: '{{ now() }}', id: '{{ uuid() }}', n: '{{ steps.a.n }}'}
"""


def test_a_drill_of_a_route_with_now_and_uuid_still_matches_a_day_later(tmp_path, monkeypatch):
    config, answers, saved = (tmp_path / name for name in ("gateway.yaml", "answers.json", "drill.json"))
    config.write_text(CONFIG)
    answers.write_text(json.dumps({"version": 1, "recordings": [{"upstream": "up", "path": "/", "body": {"n": 1}}]}))
    result = CliRunner().invoke(app, ["drill", str(config), "/", "--answers", str(answers), "--save", str(saved)])
    assert result.exit_code == 0, result.output
    drill = json.loads(saved.read_text())
    body = drill["requests"][0]["outcomes"][0]["body"]
    drill["recordings"][0]["query"] = f"at={body['at'].replace(':', '%3A')}&id={body['id']}"  # it fits no other call
    saved.write_text(json.dumps(drill))
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    result = CliRunner().invoke(app, ["drill", str(config), "--expect", str(saved)])
    assert result.exit_code == 0, result.output

import json

import pytest

pytestmark = pytest.mark.anyio

ROUTES = """
routes:
  - path: /
    methods: POST
    request: {form: {properties: {n: {type: integer}}}, files: {photo: {types: image/png}}}
    compose: {a: {upstream: up, method: POST, path: /, multipart: {file: "{{ files.photo }}"}}}
    response: {size: "{{ files.photo.size }}", n: "{{ body.n }}"}
    headers: {Link: [a, "{{ files.photo.filename }}"]}
"""
FORM = ("-F", "photo=@a.png", "-F", "n=2")


@pytest.mark.parametrize("size", [10, 1_200_000])
async def test_a_trace_sends_a_file(cli, upstream, tmp_path, size):
    (tmp_path / "a.png").write_bytes(b"\xff" * size)
    up = await upstream()
    result = await cli("trace", f"upstreams: {{up: {{urls: '{up.url}'}}}}{ROUTES}", "POST", "/", *FORM, "--write")
    assert b"\r\n\r\n" + b"\xff" * size + b"\r\n--" in up.requests[0].body
    assert "bytes that are not UTF-8" in result.output


@pytest.mark.parametrize("size", [10, 1_200_000])
async def test_a_drill_saves_a_files_size_and_not_its_bytes(cli, tmp_path, dead_url, size):
    (tmp_path / "a.png").write_bytes(b"my content" * (size // 10))
    answer = {"upstream": "up", "method": "POST", "path": "/", "body": {}}
    (tmp_path / "answers.json").write_text(json.dumps({"version": 1, "recordings": [answer]}))
    text = f"upstreams: {{up: {{urls: '{dead_url}'}}}}{ROUTES}"
    await cli("drill", text, "POST /", *FORM, "--answers", "answers.json", "--save", "saved.json")
    saved = (tmp_path / "saved.json").read_text()
    assert json.loads(saved)["requests"][0]["outcomes"][0]["body"] == {"size": size, "n": 2}
    assert "my content" not in saved
    assert (await cli("drill", text, "--expect", "saved.json")).exit_code == 0

"""A variable's value is saved in no file, and shown by no tool."""

import json
from pathlib import Path
from urllib.parse import quote

import pytest

from gateway.config import ConfigError
from tests.wire import eventually, reply

LONG, SHORT, ODD = "zq9Xw7Kp2Lm4", "zq9", 'zq9 /+&"é=Kp2'
PLACES = [
    "path: '/w?appid=${KEY}&n=1'",
    "path: '/w/${KEY}/now'",
    "path: '/w/{{ query.n }}${KEY}'",
    "path: /w, query: {appid: '${KEY}'}",
    "path: /w, query: {appid: ['a', 'x-${KEY}']}",
    "path: /w, query: {appid: '${OTHER}${KEY}'}",
    "path: /w, query: {appid: \"{{ query.id || '${KEY}' }}\"}",
    "path: /w, headers: {X-App: '${KEY}'}",
    "path: /w, body: {app: {id: '${KEY}'}}",
    "path: /w, form: {appid: '${KEY}'}",
    "path: /w, content: '<app>${KEY}</app>'",
    "path: /w, content: '${KEY}'",
    "path: '${TARGET}'",
    "path: /w, when: \"{{ query.n != '${KEY}' }}\"",
]


def weather(url, step):
    return f"upstreams: {{w: {{urls: '{url}'}}}}\nroutes: [{{path: /w, compose: {{w: {{upstream: w, {step}}}}}}}]"


@pytest.mark.parametrize(
    ("place", "value"),
    [*((place, value) for place in PLACES for value in (LONG, SHORT)), (PLACES[3], ODD), (PLACES[9], ODD)],
)
async def test_no_tool_shows_a_value_and_a_saved_drill_matches_with_another(cli, upstream, monkeypatch, place, value):
    monkeypatch.setenv("KEY", value)
    monkeypatch.setenv("OTHER", "other")
    monkeypatch.setenv("TARGET", f"/w?appid={value}")
    echoes = value != SHORT and "KEY" in place
    server = await upstream(reply(200, {"degrees": 21, "echo": [value, quote(value)] if echoes else None}))
    text = weather(server.url, place)
    traced = await cli("trace", text, "GET", "/w?n=5")
    drilled = await cli("drill", text, "/w?n=5", "--save", "d.json", "--json")
    results = [traced, drilled, await cli("explain", text, "GET", "/w?n=5"), await cli("check", text)]
    assert [each.exit_code for each in results] == [0] * 4
    assert "zq9" not in "".join(each.output for each in results) + Path("d.json").read_text()
    assert "${" in traced.output or "when:" in place
    assert json.loads(drilled.stdout)["requests"][0]["outcomes"][0]["body"]["degrees"] == 21
    sent = server.requests[-1]
    assert "zq9" in f"{sent.line}{sent.fields}{sent.body}" or "when:" in place
    for other in (value, "x", "another-long-one"):
        monkeypatch.setenv("KEY", other)
        monkeypatch.setenv("TARGET", f"/w?appid={other}")
        result = await cli("drill", text, "--expect", "d.json")
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(("saved", "replayed"), [(LONG, ""), ("", LONG)])
async def test_a_default_is_shown_and_matches_a_value(cli, upstream, monkeypatch, saved, replayed):
    text = weather((await upstream(reply(200, {}))).url, "path: '/w?appid=${KEY:-demo}'")
    monkeypatch.setenv("KEY", saved)
    await cli("drill", text, "/w", "--save", "d.json")
    assert json.loads(Path("d.json").read_text())["recordings"][0]["query"] == "appid=" + (
        "${KEY}" if saved else "demo"
    )
    monkeypatch.setenv("KEY", replayed)
    assert (await cli("drill", text, "--expect", "d.json")).exit_code == 0


async def test_a_host_a_number_and_the_same_short_text_elsewhere_stay_readable(cli, upstream, monkeypatch):
    body = {"page": "1", "id": "a1", "count": 1}
    server = await upstream(reply(200, body))
    for name, value in {"URL": server.url, "N": "1", "TIME": "1500ms"}.items():
        monkeypatch.setenv(name, value)
    text = weather("${URL}", "path: '/v1/1?n=${N}', timeout: '${TIME}'")
    await cli("drill", text, "/w", "--save", "d.json")
    (recording,) = json.loads(Path("d.json").read_text())["recordings"]
    assert (recording["path"], recording["query"], recording["body"]) == ("/v1/1", "n=${N}", body)
    explained = (await cli("explain", text, "GET", "/w")).output
    assert f"{server.url}/v1/1?n=${{N}}" in explained
    assert "1.5s" in explained


async def test_a_replay_still_filters_by_a_variable(cli, upstream, monkeypatch):
    server = await upstream(reply(200, {"rows": [{"tenant": LONG}, {"tenant": "b"}]}))
    text = weather(server.url, "path: /w, pick: [rows]").replace(
        "compose:", "response: \"{{ steps.w.rows[?tenant == '${KEY}'] }}\", compose:"
    )
    monkeypatch.setenv("KEY", LONG)
    await cli("drill", text, "/w", "--save", "d.json")
    assert json.loads(Path("d.json").read_text())["requests"][0]["outcomes"][0]["body"] == [{"tenant": "${KEY}"}]
    monkeypatch.setenv("KEY", "another-long-one")
    assert (await cli("drill", text, "--expect", "d.json")).exit_code == 0


@pytest.mark.parametrize("value", [LONG, SHORT])
async def test_the_openapi_document_and_a_refusal_show_no_value(cli, monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    published = await cli("openapi", "routes: [{path: /, match: {headers: {X-Pass: '${KEY}'}}, respond: {}}]")
    assert "x-pass" in published.output.lower()
    assert "zq9" not in published.output
    cut = "path: \"/w/{{ a b || 'a ${KEY}' }}\""
    for step in ("path: \"/w/{{ foo('${KEY}' }}\"", cut, "path: /w, secondary: '${KEY}'"):
        with pytest.raises(ConfigError) as refusal:
            await cli("check", weather("http://w", step))
        assert "zq9" not in str(refusal.value)
        assert "${KEY}" in str(refusal.value)


@pytest.mark.parametrize("value", [LONG, SHORT])
async def test_a_proxy_and_a_fixed_response_show_no_value(cli, upstream, monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    monkeypatch.setenv("URL", (await upstream(reply(200, {}))).url)
    text = """
        upstreams: {w: {urls: '${URL}'}}
        routes:
          - path: /w/${KEY}
            proxy: {upstream: w, rewrite: '/w?appid=${KEY}', request_headers: {set: {X-App: 'id ${KEY}'}}}
            fallback: {headers: {X-App: '${KEY}'}, body: {app: '${KEY}'}}
    """
    results = [await cli(command, text, "GET", f"/w/{value}") for command in ("trace", "explain")]
    results += [await cli("drill", text, f"/w/{value}", "--save", "d.json"), await cli("check", text, "--json")]
    assert "zq9" not in "".join(each.output for each in results) + Path("d.json").read_text()
    monkeypatch.setenv("KEY", "x")
    assert (await cli("drill", text, "/w/x", "--expect", "d.json")).exit_code == 0


async def test_logs_the_admin_port_and_the_store_hold_no_value(launch, upstream, dead_url, monkeypatch, tmp_path):
    server = await upstream(reply(504))
    for name, value in {"URL": f"{server.url}/hooks/{LONG}a", "KEY": SHORT, "DOOR": f"{LONG}b", "DEAD": "zq9c"}.items():
        monkeypatch.setenv(name, value)
    gateway = await launch(f"""
        admin: {{listen: '127.0.0.1:0'}}
        upstreams: {{w: {{urls: '${{URL}}'}}, dead: {{urls: '{dead_url}/bot${{DEAD}}'}}}}
        routes:
          - {{path: '/in/${{DOOR}}', proxy: {{upstream: dead}}}}
          - path: /pay
            methods: POST
            idempotency: true
            compose: {{pay: {{upstream: w, method: POST, path: '/app/${{KEY}}/pay'}}}}
    """)
    await gateway.get("/pay", "POST", b"Idempotency-Key: k", body=b"")
    assert (await gateway.get(f"/in/{LONG}b")).status == 502
    assert server.requests[0].target == f"/hooks/{LONG}a/app/{SHORT}/pay"
    await eventually(lambda: "/in/${DOOR} 502" in gateway.log)
    pages = ("/doubts", "/requests", "/upstreams", "/routes", "/overview", "/metrics")
    shown = {page: (await gateway.admin(page)).raise_for_status().text for page in pages}
    assert "/app/${KEY}/pay" in shown["/doubts"]
    assert f"{server.url}/${{URL}}" in shown["/upstreams"]
    (found,) = (await gateway.admin("/requests", params={"route": "/in/${DOOR}"})).json()
    shown["one"] = (await gateway.admin(f"/requests/{found['id']}")).text
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir()).decode("latin-1")
    assert [name for name, text in (shown | {"log": gateway.log, "store": stored}).items() if "zq9" in text] == []


@pytest.mark.parametrize("value", [LONG, SHORT])
@pytest.mark.parametrize("path", ["/in/${KEY}", "/${KEY}", "/{id}/bot${KEY}/{n:int}", "/${KEY}/**"])
async def test_a_variable_in_a_routes_path_is_published_as_a_parameter(cli, monkeypatch, value, path):
    monkeypatch.setenv("KEY", value)
    published = (await cli("openapi", f"routes: [{{path: '{path}', methods: GET, respond: {{}}}}]")).output
    assert "zq9" not in published
    ((shown, item),) = json.loads(published)["paths"].items()
    assert shown == path.replace("$", "").replace(":int", "").replace("**", "{rest-of-path}")
    types = {each["name"]: each["schema"]["type"] for each in item["get"]["parameters"]}
    assert (types["KEY"], types.get("n", "integer")) == ("string", "integer")


@pytest.mark.parametrize("value", [LONG, SHORT])
async def test_a_variable_in_a_routes_path_is_in_no_label_log_or_served_document(launch, monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    limit = "rate_limit: {limit: 1, per: 1h}"
    gateway = await launch(
        f"admin: {{listen: '127.0.0.1:0'}}\nopenapi: true\nroutes: [{{path: '/in/${{KEY}}', {limit}, respond: {{}}}}]"
    )
    assert [(await gateway.get(f"/in/{value}")).status for _ in range(2)] == [200, 429]
    await eventually(lambda: "/in/${KEY} 429" in gateway.log)
    metrics, document = (await gateway.admin("/metrics")).text, (await gateway.get("/openapi.json")).body.decode()
    assert 'route="/in/${KEY}"' in metrics
    assert "/in/{KEY}" in document
    assert "zq9" not in metrics + document + gateway.log

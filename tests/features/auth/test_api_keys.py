import asyncio
import json
import re
import signal

import pytest
from typer.testing import CliRunner
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_websockets

from gateway.cli import app
from gateway.config import ConfigError
from gateway.features.auth.api_keys import read_keys
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from tests.features.auth.api_keys import as_partner, hash_of, key_of, write_keys
from tests.features.auth.tokens import SECRET, token
from tests.process.workers import workers
from tests.virtual import Service, Simulated, load, virtual
from tests.wire import eventually, reply

ACME = hash_of("acme")
FILE = f"version: 1\nkeys:\n  - sha256: {ACME}\n    claims: {{sub: acme, country: NO}}\n"
PROXY = "proxy: {upstream: up, request_headers: {set: {X-User: '{{ claims.sub }}'}}}"


@pytest.fixture
def keys(tmp_path):
    return write_keys(tmp_path, acme={"sub": "acme", "roles": ["partner"]}, bolt={"sub": "bolt"}, anon={}, other={})


def guarded(auth, route="", **options):
    up = Service(lambda request: request.header("x-user"), **options)
    return Simulated(f"routes: [{{path: /, auth: {{{auth}}}, {PROXY}, {route}}}]", up=up), up


@virtual
async def test_the_upstream_gets_the_claims_and_no_spelling_of_the_key(keys):
    gateway, up = guarded(keys)
    response = await gateway.get(headers=as_partner("acme", x_api_key=key_of("acme")))
    assert response.json() == "acme"
    assert key_of("acme") not in str(up.requests[0].headers)
    assert response.header("vary") == "X-Api-Key"
    assert response.header("cache-control") == "private"


@pytest.mark.parametrize("headers", [{}, {"x-api-key": ""}, as_partner("nobody"), {"x-api-key": ACME}], ids=range(4))
@virtual
async def test_a_missing_or_unknown_key_gets_401(keys, headers):
    response = await guarded(keys)[0].get(headers=headers)
    assert response.status == 401
    assert response.header("www-authenticate") == 'ApiKey header="X-Api-Key"'


@pytest.mark.parametrize(
    ("auth", "route"),
    [("roles: partner", ""), ("claims: {sub: acme}", ""), ("", "require: [{that: '{{ claims.roles }}'}]")],
)
@virtual
async def test_rules_over_claims_apply_to_keys(keys, auth, route):
    gateway, _ = guarded(f"{keys}, {auth}", route)
    assert [(await gateway.get(headers=as_partner(name))).status for name in ("acme", "bolt")] == [200, 403]


@virtual
async def test_a_key_may_come_as_a_bearer_token(keys):
    gateway, up = guarded(keys.replace("}", ", header: Authorization}"))
    assert (await gateway.get(headers={"authorization": f"Bearer {key_of('acme')}"})).json() == "acme"
    assert up.requests[0].header("authorization") is None


@virtual
async def test_beside_tokens_either_is_enough_and_all_that_is_sent_is_checked(keys):
    gateway, _ = guarded(f"{keys}, secret: {SECRET}, issuer: us, audience: api")
    ann = {"authorization": token(sub="ann")}
    passing = [as_partner("acme"), ann, as_partner("acme", **ann)]
    assert [(await gateway.get(headers=each)).json() for each in passing] == ["acme", "ann", "ann"]
    failing = [{}, as_partner("nobody", **ann), as_partner("acme", authorization="Bearer x")]
    assert {(await gateway.get(headers=each)).status for each in failing} == {401}
    assert "X-Api-Key" in (await gateway.get()).json()["detail"]


@pytest.mark.parametrize("cache", ["", "per_user: true", "ignore_headers: X-Api-Key"])
@pytest.mark.parametrize("control", [b"max-age=60", b"public, max-age=60"])
@virtual
async def test_the_cache_keeps_keys_and_guests_apart(keys, cache, control):
    gateway, _ = guarded(f"{keys}, optional: true", f"cache: {{{cache}}}", headers=[(b"cache-control", control)])
    requests = [as_partner("acme"), {}, as_partner("bolt"), as_partner("anon"), as_partner("other"), as_partner("acme")]
    made = [f"key-{hash_of(name)[:16]}" for name in ("anon", "other")]
    assert [(await gateway.get(headers=each)).json() for each in requests] == ["acme", None, "bolt", *made, "acme"]


async def test_each_key_has_its_own_idempotency_records(keys, serve, upstream):
    up = await upstream()
    gateway = await serve(f"""
        upstreams: {{up: {{urls: '{up.url}'}}}}
        routes: [{{path: /, auth: {{{keys}}}, idempotency: true, {PROXY}}}]
    """)
    responses = [
        await gateway.get("/", "POST", b"Idempotency-Key: 1", f"X-Api-Key: {key_of(name)}".encode(), body=b"{}")
        for name in ("anon", "other", "anon")
    ]
    assert ["idempotent-replayed" in each for each in responses] == [False, False, True]


async def test_a_websocket_does_not_pass_the_key_on(keys, serve):
    async def tell_headers(socket):
        await socket.send(json.dumps(dict(socket.request.headers)))
        await socket.wait_closed()

    async with serve_websockets(tell_headers, "127.0.0.1", 0) as server:
        gateway = await serve(f"""
            upstreams: {{up: {{urls: 'http://127.0.0.1:{server.sockets[0].getsockname()[1]}'}}}}
            routes: [{{path: /, auth: {{{keys}}}, {PROXY}}}]
        """)
        url = gateway.url.replace("http", "ws")
        async with connect(url, additional_headers=as_partner("acme"), proxy=None) as socket:
            sent = await socket.recv()
    assert json.loads(sent)["x-user"] == "acme"
    assert key_of("acme") not in sent


async def test_a_reload_revokes_a_key_in_every_worker(keys, launch, tmp_path):
    async def statuses(name):
        line = f"X-Api-Key: {key_of(name)}".encode()
        return {each.status for each in await asyncio.gather(*(gateway.get("/", "GET", line) for _ in range(30)))}

    text = f"admin: {{listen: '127.0.0.1:0'}}\nroutes: [{{path: /, auth: {{{keys}}}, respond: {{}}}}]"
    gateway = await launch(text, "--workers", "2")
    while len(await workers(gateway)) < 2:
        await asyncio.sleep(0.1)
    assert await statuses("acme") == {200}
    write_keys(tmp_path, bolt={})
    gateway.process.send_signal(signal.SIGHUP)
    await eventually(lambda: gateway.log.count("reloaded") == 2)
    assert await statuses("acme") == {401}
    assert await statuses("bolt") == {200}
    assert "gw_secret" not in gateway.log


async def test_a_drill_uses_the_keys_claims_and_saves_no_key(keys, cli, upstream, tmp_path):
    up = await upstream(reply(200, b'{"a": 1}'))
    text = f"""
        upstreams: {{up: {{urls: '{up.url}'}}}}
        routes:
          - {{path: /, auth: {{{keys.replace("}", ", header: X-Who}")}}}, {PROXY}}}
          - {{path: /open, respond: {{}}}}
    """
    await cli("drill", text, "/", "/open", "-H", f"X-Who: {key_of('acme')}", "--save", "drill.json")
    assert up.requests[0]["x-user"] == "acme"
    assert up.requests[0].all("x-who") == []
    assert key_of("acme") not in (tmp_path / "drill.json").read_text()
    assert (await cli("drill", text, "--expect", "drill.json")).exit_code == 0


async def test_explain_counts_the_keys_and_shows_none(keys, cli):
    text = f"routes: [{{path: /, auth: {{{keys}}}, respond: {{}}}}]"
    shown = (await cli("explain", text, "GET", "/", "-H", f"X-Api-Key: {key_of('acme')}")).output
    assert "header=X-Api-Key  keys=4" in shown
    assert key_of("acme") not in shown


def test_openapi_names_the_header(keys):
    document = add_routes({}, load(f"routes: [{{path: /, auth: {{{keys}}}, respond: {{}}}}]"))
    assert document["paths"]["/"]["get"]["security"] == [{"header.X-Api-Key": []}]
    scheme = {"type": "apiKey", "in": "header", "name": "X-Api-Key"}
    assert document["components"]["securitySchemes"] == {"header.X-Api-Key": scheme}


def test_check_reports_a_file_with_no_keys(tmp_path):
    config = load(f"routes: [{{path: /, auth: {{{write_keys(tmp_path)}}}, respond: {{}}}}]")
    assert [each.code for each in findings(config)] == ["no_api_keys"]


@pytest.mark.parametrize(
    ("auth", "route", "message"),
    [
        ("", "rate_limit: {limit: 1, key: 'header:x-api-key'}", "rate_limit: `auth` removes X-Api-Key"),
        ("", "forward_headers: X-API-Key", "forward_headers: `auth` removes X-Api-Key"),
        ("", """response: '{{ headers."x-api-key" }}'""", "response: `auth` removes X-Api-Key"),
        ("query: key", "", "query can only be used for tokens"),
    ],
)
def test_a_setting_that_could_not_work_is_refused(keys, auth, route, message):
    steps = "compose: {a: {upstream: up, path: /}}"
    with pytest.raises(ConfigError, match=message):
        Simulated(f"routes: [{{path: /, auth: {{{keys}, {auth}}}, {steps}, {route}}}]", up=Service())


@pytest.mark.parametrize("name", ["acme", "007", 'Açaí: "no", #1'])
def test_the_key_command_prints_a_key_and_its_entry(name, tmp_path):
    output = CliRunner().invoke(app, ["key", name]).output
    (key,) = re.findall(r"gw_\S{43}", output)
    (tmp_path / "keys.yaml").write_text("version: 1\nkeys:\n" + output[output.index("  - ") :], "utf-8")
    assert read_keys(tmp_path / "keys.yaml").claims_of(key.encode()) == {"sub": name}


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + FILE, FILE.replace("\n", "\r\n"), FILE.replace(ACME, ACME.upper()), "---\n" + FILE.rstrip()],
    ids=range(4),
)
def test_the_file_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "keys.yaml").write_bytes(text.encode())
    assert read_keys(tmp_path / "keys.yaml").claims_of(key_of("acme").encode()) == {"sub": "acme", "country": "NO"}


def test_a_hash_may_look_like_a_number(tmp_path):
    hashes = ["1" * 64, "0" * 63 + "7", "2" * 30 + "e" + "3" * 33]
    (tmp_path / "keys.yaml").write_text("version: 1\nkeys:\n" + "".join(f"- sha256: {each}\n" for each in hashes))
    assert len(read_keys(tmp_path / "keys.yaml")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "1: expected `version` and `keys`"),
        ("version: 1", "1: expected `keys`"),
        (FILE.replace("version: 1", "version: 2"), "1: expected `version: 1`"),
        (FILE + f"  - sha256: {ACME.upper()}", "5: this key is also on line 3"),
        (FILE + f"    sha256: {hash_of('bolt')}", "5: this name is given twice"),
        (FILE.replace(ACME, key_of("acme")), "3: expected `sha256`, the key's hash"),
        (FILE.replace("claims", "claim"), "4: expected only `sha256` and `claims`"),
        (FILE.replace("sub: ", "sub:"), "4: put a plain space after the colon"),
        (FILE.replace("  - ", "\t- "), "3: this is not valid YAML"),
        (FILE.replace("acme", ""), "4: `sub` is empty"),
        (FILE.encode("utf-16"), "1: this is not UTF-8"),
    ],
    ids=range(11),
)
def test_a_mistake_names_the_key_file_and_its_line(content, message, tmp_path):
    (tmp_path / "keys.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigError, match=f"keys.yaml:{message}") as refusal:
        load("routes: [{path: /, auth: {api_keys: {file: keys.yaml}}, respond: {}}]", tmp_path)
    assert key_of("acme") not in str(refusal.value)


def test_tokens_beside_keys_need_an_issuer_that_tells_them_apart(tmp_path):
    with pytest.raises(ConfigError, match="would pass for the API key"):
        load(f"routes: [{{path: /, respond: {{}}, auth: {{{write_keys(tmp_path, acme={})}, secret: {SECRET}}}}}]")

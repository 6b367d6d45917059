import itertools
import json

import pytest
from openapi_spec_validator import validate

from gateway.config import ConfigError
from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version
from tests.command import command
from tests.features.login.provider import SECRET
from tests.features.login.site import COOKIE, ROUTES, login_text, text_of
from tests.virtual import load, virtual


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (text_of().replace("https://id", "http://id"), "only for loopback"),
        (text_of().replace("https://shop", "http://shop"), "only for loopback"),
        (text_of().replace("id.test", "id.test/.well-known/openid-configuration"), "discovery document"),
        (text_of(login="params: {state: x}"), "sets state itself"),
        (text_of(login="prefix: /auth/"), "such as /auth"),
        (text_of(login="idle: 2h, max_age: 1h"), "lower `idle`"),
        (text_of(ROUTES.replace("/me", "/auth/user")), "set `login.prefix`"),
        (text_of() + "redis: ''", "each replica would have its own"),
        (text_of().replace(login_text(), ""), "needs `login` at the top level"),
        (text_of(ROUTES.replace("login: true", "login: true, audience: a")), "can only be used for tokens"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(text, words):
    with pytest.raises(ConfigError, match=words):
        load(text)


def test_a_store_that_cannot_be_used_stops_the_start_with_its_remedy(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/gateway.logins.sqlite3").write_text("not a database")
    (tmp_path / "g.yaml").write_text("version: 1\nlisten: 127.0.0.1:0\n" + text_of())
    result = command("run", tmp_path / "g.yaml", "--workers", "2")
    assert result.returncode != 0
    assert (result.stdout + result.stderr).count("set `store` to another file") == 1


@virtual
async def test_prefix_moves_its_routes(site):
    async with site.running(login="prefix: /id/in") as browser:
        assert (await browser.status("/auth/user"), await browser.status("/id/in/user")) == (200, 401)
        assert "%2Fid%2Fin%2Fcallback" in (await browser.get("/id/in/login")).header("location")


@virtual
async def test_a_login_outlives_a_reload_but_not_a_change_of_client(site):
    async with site.running() as browser:
        await browser.log_in()
        for text, status in ((text_of(login="idle: 1h"), 200), (text_of().replace("id: shop", "id: other"), 401)):
            await site.gateways[0].apply(load(text, site.folder))
            assert await browser.status() == status


async def test_check_explain_and_openapi_know_it(cli):
    assert (await cli("check", text_of(), "--strict")).exit_code == 0
    for path, words in (("/me", "max_age"), ("/auth/callback", "https://shop.test/auth/callback")):
        shown = (await cli("explain", text_of(), "GET", path)).output
        assert words in shown
        assert SECRET not in shown
    document = json.loads((await cli("openapi", text_of())).stdout)
    validate(document)
    assert document["components"]["securitySchemes"]["login"].items() >= {"in": "cookie", "name": COOKIE}.items()
    assert document["paths"]["/me"]["get"]["security"] == [{"login": []}]
    assert {"401", "403", "503"} <= document["paths"]["/me"]["get"]["responses"].keys()
    assert list(document["paths"]["/auth/logout"]) == ["post"]


async def test_gateway_test_logs_a_caller_in_by_claims_and_contacts_no_provider(cli, tmp_path, provider):
    routes = "routes: [{path: /me, auth: {login: true, roles: staff}, respond: {body: {who: '{{ claims.sub }}'}}}]"
    staff = {"path": "/me", "claims": {"sub": "ann", "roles": ["staff"]}}
    cases = [
        (staff, {"body": {"who": "ann"}}),
        (staff | {"path": "/auth/user"}, {"body": {"sub": "ann"}}),
        (staff | {"method": "POST", "headers": {"Origin": "https://other.test"}}, {"status": 403}),
        ({"path": "/me", "claims": {"sub": "bob"}}, {"status": 403}),
        ({"path": "/me"}, {"status": 401}),
        ({"path": "/me", "headers": {"Accept": "text/html"}}, {"status": 302}),
        ({"path": "/auth/login"}, {"status": 503}),
    ]
    tests = [{"name": f"case {n}", "request": request, "expect": expect} for n, (request, expect) in enumerate(cases)]
    (tmp_path / "t.yaml").write_text(json.dumps({"version": 1, "tests": tests}))
    top = "login: {issuer: '${ISSUER}', client_id: '${ID}', client_secret: '${LOGIN_SECRET}', url: '${SHOP}'}\n"
    result = await cli("test", top + routes, "t.yaml")
    assert result.exit_code == 0, result.output
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("command", ["trace", "drill"])
async def test_a_trace_and_a_drill_keep_no_cookie_of_it(cli, tmp_path, upstream, command):
    up, secret = await upstream(), "s3cret" + "a" * 37
    text = text_of().replace("http://up.test", up.url)
    result = await cli(command, text, *["GET"] * (command == "trace"), "/open", "-H", f"Cookie: {COOKIE}={secret}")
    assert result.exit_code == 0, result.output
    assert up.requests
    assert secret not in repr([each.fields for each in up.requests]) + result.output
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


TOKENS = f"secret: {'s' * 32}"
OPEN = text_of(ROUTES.replace("auth: {login: true}, ", ""))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (OPEN.replace(login_text(), ""), OPEN, {"security guard_changed"}),
        (OPEN, OPEN.replace(login_text(), ""), {"breaking route_removed"}),
        (OPEN, text_of(), {"breaking guard_added"}),
        (text_of(), OPEN, {"security guard_removed"}),
        (
            text_of().replace("login: true", TOKENS),
            text_of().replace("true", f"true, {TOKENS}"),
            {"security guard_loosened"},
        ),
        (text_of(), text_of().replace("id.test", "other.test"), {"security guard_changed"}),
        (text_of(), text_of().replace("shop.test", "other.test"), {"security guard_changed"}),
        (text_of(), text_of(login="params: {audience: bank}"), {"security guard_changed"}),
        (text_of(), text_of(login="scope: admin"), {"security credential_sent", "breaking guard_tightened"}),
        (text_of(), text_of(login="idle: 9h"), {"security guard_loosened"}),
        (text_of(), text_of(login="max_age: 1d"), {"breaking guard_tightened"}),
        (text_of(), text_of(login="prefix: /id"), {"breaking route_removed"}),
        (text_of(login="end_session: true"), text_of(), {"security guard_loosened"}),
        (text_of(), text_of().replace(SECRET, SECRET + "2"), {"info setting_changed"}),
        (text_of(), text_of(login="scope: profile openid, idle: 480m").replace("shop.test", "shop.test/"), set()),
    ],
    ids=itertools.count(),
)
def test_diff_knows_what_an_edit_means(tmp_path, old, new, expected):
    for name, text in (("old", old), ("new", new)):
        (tmp_path / name).write_text("version: 1\n" + text)
    found = compare(Version(tmp_path / "old"), Version(tmp_path / "new"))
    assert {f"{each.kind} {each.code}" for each in found} - {"resilience slower"} == expected
    assert SECRET not in repr(found)

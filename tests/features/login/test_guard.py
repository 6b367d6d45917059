import asyncio
import logging

import pytest

from tests.features.auth.api_keys import key_of, write_keys
from tests.features.auth.tokens import SECRET, token
from tests.features.login.site import COOKIE, PAGE, URL, Browser, login_text
from tests.virtual import Service, virtual


def route(auth="", more="proxy: {upstream: up}"):
    return f"routes: [{{path: /me, auth: {{login: true, {auth}}}, {more}}}]\n"


WHO = "respond: {body: {who: '{{ claims.sub }}'}}"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": URL}, 200),
        ({"origin": URL, "host": "inner:9999"}, 200),
        ({"origin": "null", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "https://app.test"}, 200),
        ({"origin": "https://other.test"}, 403),
        ({"origin": "https://blog.shop.test", "sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://shop.test"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
@virtual
async def test_only_this_site_and_those_that_cors_trusts_may_write_or_log_out(site, headers, status):
    async with site.running(route() + "cors: {origins: 'https://app.test', credentials: true}") as browser:
        await browser.log_in()
        assert await browser.status("/me", "GET", headers) == 200
        assert await browser.status("/me", "POST", headers) == status
        assert await browser.status("/auth/logout", "POST", headers) == status
        assert await browser.status() == (401 if status == 200 else 200)


async def test_a_websocket_from_another_site_is_refused(serve, dead_url):
    gateway = await serve(login_text() + f"upstreams: {{up: {{urls: '{dead_url}'}}}}\n" + route())
    handshake = b"Connection: Upgrade", b"Upgrade: websocket", b"Sec-WebSocket-Version: 13"
    handshake += (b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", f"Cookie: {COOKIE}={'a' * 43}".encode())
    for origin, status in ((b"https://other.test", 403), (URL.encode(), 401)):
        assert (await gateway.get("/me", "GET", *handshake, b"Origin: " + origin)).status == status


@virtual
async def test_its_cookies_reach_no_upstream_template_or_log(site, provider, caplog):
    routes = """
    routes:
      - {path: /me, auth: {login: true}, proxy: {upstream: up}}
      - {path: /open, proxy: {upstream: up}}
      - {path: /step, forward_headers: [Cookie], compose: {a: {upstream: up, path: /}}}
      - {path: /echo, respond: {body: {cookies: "{{ cookies }}", headers: "{{ headers }}"}}}
    """
    caplog.set_level(logging.DEBUG, "gateway")
    async with site.running(routes) as browser:
        secrets = list((await browser.log_in()).cookies.values())
        browser.cookies = {"theme": "dark"} | browser.cookies | {"gateway-login-help": "1"}
        for path in ("/me", "/open", "/step"):
            await browser.get(path)
            assert site.sent("cookie") == "theme=dark; gateway-login-help=1"
            assert (site.sent("authorization") is not None) == (path == "/me")
        shown = (await browser.get("/echo")).body.decode() + caplog.text
        assert "dark" in shown
        assert not [each for each in (*secrets, *provider.issued[0].values()) if each in shown]


@pytest.mark.parametrize("status", [200, 404, 500])
@virtual
async def test_no_upstream_can_set_its_cookies(site, status):
    lines = [f"{COOKIE}=a; Secure", f" {COOKIE}-3 =a", f"={COOKIE}=a", "__host-Gateway-Login=a", "theme=dark"]
    site.up = Service({}, status, headers=[(b"set-cookie", line.encode()) for line in lines])
    async with site.running() as browser:
        assert (await browser.get("/open")).header("set-cookie") == "theme=dark"


@pytest.mark.parametrize(
    ("auth", "status"),
    [("roles: staff", 200), ("roles: boss", 403), ("claims: {team: a}", 200), ("claims: {team: b}", 403)],
)
@virtual
async def test_roles_and_claims_are_checked(site, auth, status):
    async with site.running(route(auth + ", roles_claim: groups")) as browser:
        assert await (await browser.log_in(groups=["staff"], team="a")).status(headers=PAGE) == status


@virtual
async def test_optional_lets_a_guest_in_but_no_header_that_was_not_checked(site, provider):
    own = {"authorization": "Bearer made-up"}
    async with site.running(route("optional: true")) as browser:
        assert (await browser.status(headers=PAGE), await browser.status(headers=own)) == (200, 401)
        assert await Browser(site, {COOKIE: "a" * 43}).status() == 200
        await (await browser.log_in()).get(headers=own)
        assert site.sent("authorization") == f"Bearer {provider.issued[0]['access_token']}"


@virtual
async def test_it_stands_beside_tokens_and_keys(site):
    write_keys(site.folder, app={"sub": "app"})
    async with site.running(
        route(f"secret: {SECRET}, issuer: us, audience: api, api_keys: {{file: partners.yaml}}", WHO)
    ) as guest:
        user, key, bearer = (
            await Browser(site).log_in(),
            {"x-api-key": key_of("app")},
            {"authorization": token(sub="bob")},
        )
        cases = [
            (guest, key, "app"),
            (guest, bearer, "bob"),
            (user, {}, "ann"),
            (user, key, "ann"),
            (user, bearer, "bob"),
        ]
        for browser, headers, who in cases:
            assert (await browser.get(headers=headers)).json() == {"who": who}
        refusal = await guest.get()
        assert (refusal.status, await guest.status(headers=PAGE)) == (401, 302)
        assert refusal.header("www-authenticate") == f'Login url="{URL}/auth/login", Bearer, ApiKey header="X-Api-Key"'
        assert [await user.status(headers=bad) for bad in ({"authorization": "Bearer x"}, {"x-api-key": "x"})] == [
            401
        ] * 2


@virtual
async def test_a_refreshed_token_is_the_same_caller_to_idempotency_and_rate_limits(site, provider):
    more = "methods: POST, idempotency: true, rate_limit: {limit: 2, per: 24h, key: 'claim:sub'}, proxy: {upstream: up}"
    write = "/me", "POST", {"idempotency-key": "k"}
    async with site.running(route("", more)) as ann:
        assert await (await ann.log_in()).status(*write) == 200
        await asyncio.sleep(301)
        assert [await ann.status(*write) for _ in range(2)] == [200, 429]
        assert (provider.refreshes, len(site.up.requests)) == (1, 1)
        assert await (await Browser(site).log_in("bob")).status(*write) == 200
        assert len(site.up.requests) == 2


@virtual
async def test_a_recorded_write_does_not_put_the_access_token_in_the_store(site):
    step = "{upstream: up, method: POST, path: /a, undo: {path: /a, body: {proof: '{{ headers.authorization }}'}}}"
    more = f"methods: POST, compose: {{a: {step}}}"
    async with site.running(route("", more)) as browser:
        assert await (await browser.log_in()).status("/me", "POST") == 200
        stored = b"".join(file.read_bytes() for file in (site.folder / "state").iterdir())
        assert b"/me" in stored
        assert b"access-token" not in stored


@virtual
async def test_an_upstream_that_gets_the_token_gets_the_clients_idempotency_key_as_it_is(site):
    async with site.running() as browser:
        await (await browser.log_in()).get("/me", "POST", {"idempotency-key": "k"})
        assert site.sent("idempotency-key") == "k"

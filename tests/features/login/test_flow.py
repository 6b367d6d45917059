import asyncio
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.features.login.provider import ISSUER, query_of
from tests.features.login.site import COOKIE, PAGE, URL, Browser
from tests.virtual import virtual


def rows(site):
    with closing(sqlite3.connect(site.folder / "state/gateway.logins.sqlite3")) as database:
        return database.execute("SELECT key, value FROM records").fetchall()


@virtual
async def test_a_page_load_logs_in_and_comes_back(site, provider):
    async with site.running(login="scope: profile offline_access, params: {audience: api}") as browser:
        to_login = await browser.get("/me?a=1&b=%26", headers=PAGE)
        to_provider = (await browser.get(to_login.header("location"), headers=PAGE)).header("location")
        asked = query_of(to_provider)
        assert (asked["scope"], asked["audience"]) == ("openid profile offline_access", "api")
        back = await browser.get(provider.authorize(to_provider, name="Ann"))
        assert back.header("location") == f"{URL}/me?a=1&b=%26"
        attributes = "Max-Age=604800; Path=/; HttpOnly; SameSite=Lax; Secure"
        assert back.header("set-cookie") == f"{COOKIE}={browser.cookies[COOKIE]}; {attributes}"

        response = await browser.get("/me")
        assert (response.status, response.header("cache-control"), response.header("vary")) == (
            200,
            "private",
            "Cookie",
        )
        assert site.sent("authorization") == f"Bearer {provider.issued[0]['access_token']}"
        user = await browser.get("/auth/user")
        assert user.json().keys() == {"iss", "aud", "iat", "exp", "sub", "sid", "name"}
        assert user.header("cache-control") == "no-store"


@pytest.mark.parametrize(
    ("target", "method", "headers", "status"),
    [
        ("/me", "GET", {"accept": "text/html"}, 302),
        ("/me", "GET", {"accept": "text/html", "sec-fetch-mode": "cors"}, 401),
        ("/me", "GET", {}, 401),
        ("/me", "POST", PAGE, 401),
        ("/auth/user", "GET", PAGE, 401),
        ("/auth/login", "GET", {"sec-fetch-mode": "no-cors"}, 401),
        ("/auth/logout", "GET", PAGE, 405),
    ],
)
@virtual
async def test_only_a_page_load_is_redirected(site, target, method, headers, status):
    async with site.running() as browser:
        assert await browser.status(target, method, headers) == status
        assert not browser.cookies
        assert not site.up.requests


@virtual
async def test_return_to_stays_on_this_site(site):
    away = ["//x.test", "/\\x.test", "https://x.test", "x.test", "@x.test", "/%2fx.test", "/%5Cx.test", "/.//x.test"]
    away += ["/\t/x.test", "/a%0d%0aX:1", "%2F/x.test", "javascript:1", "", " /a", "/" + "a" * 2000]
    kept = {"/a/b?c=//d#e": "/a/b?c=//d#e", "/é b": "/%C3%A9%20b", "/a?q=\r\n": "/a?q=%0D%0A"}
    async with site.running() as browser:
        for asked, path in (dict.fromkeys(away, "/") | kept).items():
            assert (await browser.get(await browser.begin(asked))).header("location") == URL + path, asked


@virtual
async def test_two_tabs_log_in_at_once_and_each_login_has_a_new_id(site):
    async with site.running(count=2) as browser:
        first, second = await asyncio.gather(browser.begin("/1"), browser.begin("/2"))
        assert (await browser.get(second, at=1)).header("location") == f"{URL}/2"
        earlier = browser.copy()
        assert (await browser.get(first)).header("location") == f"{URL}/1"
        assert browser.cookies[COOKIE] != earlier.cookies[COOKIE]
        assert (await browser.status(), await earlier.status()) == (200, 401)


@virtual
async def test_begun_logins_pile_up_neither_in_the_store_nor_in_cookies(site):
    async with site.running() as browser:
        for _ in range(50):
            callback = await browser.begin()
        assert await browser.status(callback.replace("code=", "code=x")) == 400
        assert (len(browser.cookies), rows(site)) == (1, [])


@virtual
async def test_a_callback_works_once_in_its_own_browser_and_in_time(site, provider):
    async with site.running(count=2) as browser:
        callback, late, other = await browser.begin(), await browser.begin(), Browser(site)
        await other.begin()
        assert [await each.status(callback) for each in (other, Browser(site))] == [400, 400]
        assert sorted(await asyncio.gather(browser.status(callback), browser.status(callback))) == [302, 400]
        assert await browser.status(callback, at=1) == 400
        await asyncio.sleep(1801)
        assert await browser.status(late) == 400
        assert provider.grants == ["authorization_code"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("id.test", "other.test"),
        ("&iss=", "&x="),
        ("state=", "state=%ff"),
        ("code=", "code=1&code="),
        ("code=", "error="),
    ],
)
@virtual
async def test_a_changed_answer_is_refused_before_its_code_is_sent(site, provider, old, new):
    async with site.running() as browser:
        assert (await browser.get((await browser.begin()).replace(old, new))).json()["reason"] == "login_failed"
        assert provider.grants == []


@virtual
async def test_a_bad_id_token_gives_no_login(site, provider):
    claims = [{"iss": "https://other.test"}, {"aud": "other"}, {"aud": ["shop", "other"]}, {"azp": "other"}]
    claims += [{"exp": 1}, {"iat": 2**40}, {"nonce": "other"}, {"sub": ""}, {"sub": 7}]
    claims += [{name: None} for name in ("iss", "aud", "exp", "iat", "nonce", "sub")]
    keys = [ec.generate_private_key(ec.SECP256R1()), "the client's secret, at its full length", None]
    faults = [("claims", each) for each in claims] + [("key", key) for key in keys] + [("answer", {"id_token": None})]
    async with site.running() as browser:
        for name, value in faults:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(provider, name, value)
                assert await browser.status(await browser.begin()) == 400, value
        assert rows(site) == []
        await browser.log_in(aud=["shop", "other"], azp="shop")


@virtual
async def test_the_secret_goes_in_the_form_if_the_provider_says_so(site, provider):
    provider.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    async with site.running() as browser:
        assert await (await browser.log_in()).status() == 200


@pytest.mark.parametrize(
    "wrong", [{"issuer": ISSUER + "/"}, {"token_endpoint": "http://id.test/token"}, {"jwks_uri": None}]
)
@virtual
async def test_a_wrong_discovery_document_is_not_used(site, provider, wrong):
    provider.metadata |= wrong
    async with site.running() as browser:
        assert (await browser.get("/auth/login")).json()["reason"] == "login_unavailable"


@virtual
async def test_it_starts_while_the_provider_is_down(site, provider):
    provider.is_down = True
    async with site.running() as browser:
        assert (await browser.status("/open"), await browser.status("/auth/login")) == (200, 503)
        provider.is_down = False
        await asyncio.sleep(5)
        await browser.log_in()


@virtual
async def test_a_login_survives_a_restart_and_its_store_shows_nothing_of_it(site, provider):
    async with site.running() as browser:
        await browser.log_in("annabelle")
    assert not (site.folder / "state/gateway.sqlite3").exists()
    stored = b"".join(file.read_bytes() for file in (site.folder / "state").iterdir())
    for secret in ("annabelle", *browser.cookies.values(), *provider.issued[0].values()):
        assert secret.encode() not in stored
    provider.is_down = True
    async with site.running():
        assert await browser.status() == 200


@virtual
async def test_a_login_ends_when_idle_or_too_old_and_is_swept(site, provider):
    async with site.running(login="idle: 10m, max_age: 1h") as busy:
        idle = await Browser(site).log_in()
        await busy.log_in()
        await asyncio.sleep(599)
        for minutes in range(10, 61, 10):
            assert await busy.status() == 200, minutes
            await asyncio.sleep(599)
            assert await idle.status() == 401
        assert await busy.status() == 401
        assert rows(site) == []


@virtual
async def test_a_begun_login_outlives_a_restart_and_ends_once_among_replicas(site, provider):
    async with site.running() as browser:
        callback = await browser.begin()
    async with site.running(count=2):
        copy = browser.copy()
        assert await browser.status(callback, at=1) == 302
        assert (await copy.status(callback), await copy.status(), await browser.status()) == (400, 401, 200)
    assert provider.grants == ["authorization_code"]

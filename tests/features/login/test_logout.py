import asyncio
from random import Random

import pytest

from gateway.features.login.memory import MAX_ENDINGS
from tests.features.login.provider import ISSUER, LOGOUT, query_of
from tests.features.login.site import COOKIE, PAGE, URL, Browser
from tests.features.login.test_refresh import fail_store
from tests.virtual import virtual

OUT = "/auth/logout", "POST"


@virtual
async def test_logout_ends_the_login_everywhere_and_revokes_its_tokens(site, provider):
    async with site.running(count=2) as browser:
        stolen, other = (await browser.log_in()).copy(), await Browser(site).log_in()
        assert await stolen.status(at=1) == 200
        assert (await browser.get("/auth/logout?return_to=/bye", "POST")).json() == {"redirect": f"{URL}/bye"}
        assert COOKIE not in browser.cookies
        assert [await stolen.status(at=at) for at in (1, 0)] == [401, 401]
        assert sorted(provider.revoked) == [provider.issued[0][name] for name in ("access_token", "refresh_token")]
        assert await other.status() == 200


@virtual
async def test_no_request_that_begins_after_a_logouts_answer_gets_in_however_slow_the_store(site):
    random = Random(1)

    def slowly(call):
        async def slow(*arguments):
            await asyncio.sleep(random.choice([0, 0, 0.05, 0.4]))
            result = await call(*arguments)
            await asyncio.sleep(random.choice([0, 0, 0.05, 0.8]))
            return result

        return slow

    async def ask(browser, logout, wait):
        await asyncio.sleep(wait)
        is_late = logout.done()
        return is_late, await browser.status(at=1)

    async with site.running(count=2):
        site.store(1).get = slowly(site.store(1).get)
        seen = set()
        for _ in range(25):
            browser = await Browser(site).log_in()
            if random.random() < 0.5:
                await browser.get(at=1)

            async def log_out(own=browser.copy()):  # noqa: B008
                await asyncio.sleep(random.random())
                await own.get(*OUT)

            logout = asyncio.create_task(log_out())
            seen.update(await asyncio.gather(*(ask(browser, logout, 3 * random.random()) for _ in range(20))))
        assert seen == {(False, 200), (False, 401), (True, 401)}


@virtual
async def test_a_replica_that_missed_many_logouts_still_knows(site):
    async with site.running(count=2):
        browsers = [await Browser(site).log_in() for _ in range(MAX_ENDINGS + 3)]
        await browsers.pop().get(*OUT)
        stolen = browsers[0].copy()
        assert await stolen.status(at=1) == 200
        await browsers.pop(0).get(*OUT)
        assert set(await asyncio.gather(*(each.status(*OUT) for each in browsers))) == {200}
        assert await stolen.status(at=1) == 401


@virtual
async def test_a_logout_during_a_refresh_stays_and_revokes_the_new_tokens(site, provider):
    async with site.running(count=2) as browser:
        stolen = (await browser.log_in()).copy()
        await asyncio.sleep(250)
        provider.delay = 5
        await browser.get(at=1)
        await asyncio.sleep(1)
        await browser.get(*OUT)
        await asyncio.sleep(10)
        assert await stolen.status(at=1) == 401
        assert provider.issued[1]["refresh_token"] in provider.revoked


@virtual
async def test_logout_works_without_the_provider_and_says_so_without_the_store(site, provider):
    async with site.running() as browser:
        stolen, provider.is_down = (await browser.log_in()).copy(), True
        with pytest.MonkeyPatch.context() as patch:
            fail_store(site, patch, 0)
            assert await browser.status(*OUT) == 503
        assert (await browser.status(*OUT), await stolen.status()) == (200, 401)


@virtual
async def test_logout_can_end_the_providers_session_and_gives_a_script_no_token(site, provider):
    async with site.running(login="end_session: true") as browser:
        asked = {"client_id": "shop", "post_logout_redirect_uri": f"{URL}/"}
        response = await (await browser.log_in()).get(*OUT, PAGE)
        assert (response.status, response.header("location").partition("?")[0]) == (303, f"{ISSUER}/end_session")
        assert query_of(response.header("location")) == asked | {"id_token_hint": provider.issued[0]["id_token"]}
        assert query_of((await (await browser.log_in()).get(*OUT)).json()["redirect"]) == asked


@pytest.mark.parametrize(
    ("named", "statuses"),
    [
        ({"sid": "a1"}, [401, 200, 200, 200]),
        ({"sid": "a1", "sub": "ann"}, [401, 200, 401, 200]),
        ({"sub": "ann"}, [401, 401, 401, 200]),
    ],
)
@virtual
async def test_the_provider_ends_logins_by_session_or_by_user(site, provider, named, statuses):
    async with site.running(count=2):
        logins = ("ann", "a1"), ("ann", "a2"), ("ann", None), ("bob", "b1")
        browsers = [await Browser(site).log_in(user, sid=sid) for user, sid in logins]
        assert [await each.status(at=1) for each in browsers] == [200] * 4
        token = provider.logout_token(**named)
        assert await site.notify(token) == 200
        assert [await each.status(at=1) for each in browsers] == statuses

        again = await Browser(site).log_in("ann", sid="a1")
        await site.notify(token)
        assert await again.status(at=1) == 200
        await site.notify(provider.logout_token(**named))
        assert await again.status(at=1) == 401


@virtual
async def test_a_bad_logout_token_ends_nothing(site, provider):
    async with site.running() as browser:
        await browser.log_in()
        changes = [{"iss": "https://other.test"}, {"aud": "other"}, {"exp": 1}, {"nonce": "n"}, {"typ": "at+jwt"}]
        changes += [{"events": {}}, {"events": list(LOGOUT)}, {"events": dict.fromkeys(LOGOUT, 1)}, {"sid": []}]
        changes += [{name: None} for name in ("events", "jti", "iat", "exp", "sub")]
        tokens = [provider.logout_token(**{"sub": "ann"} | change) for change in changes]
        provider.key = None
        for token in (*tokens, provider.logout_token(sub="ann"), provider.issued[0]["id_token"], "", "%ff.a.b"):
            assert await site.notify(token) == 400, token
        assert await browser.status() == 200

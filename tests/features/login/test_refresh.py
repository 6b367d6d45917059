import asyncio

import httpx
import pytest

from tests.virtual import now, virtual


def fail_store(site, patch, at):
    async def down(*arguments):
        raise OSError("down")

    for method in ("get", "swap"):
        patch.setattr(site.store(at), method, down)


def bearer(provider, number):
    return f"Bearer {provider.issued[number]['access_token']}"


@pytest.mark.parametrize("delay", [0, 12])
@virtual
async def test_replicas_share_one_refresh_of_an_expired_token(site, provider, delay):
    async with site.running(count=3) as browser:
        await browser.log_in()
        await asyncio.sleep(301)
        provider.delay = delay
        assert set(await asyncio.gather(*(browser.status(at=n % 3) for n in range(30)))) == {200}
        assert provider.refreshes == 1
        assert {request.header("authorization") for request in site.up.requests} == {bearer(provider, 1)}


@virtual
async def test_a_valid_token_is_used_while_a_slow_refresh_keeps_its_lease(site, provider):
    async with site.running(count=2) as browser:
        await browser.log_in()
        await asyncio.sleep(241)
        provider.delay = 100
        for second in range(55):
            response = await browser.get(at=second % 2)
            assert (response.status, response.seconds, site.sent("authorization")) == (200, 0, bearer(provider, 0))
            await asyncio.sleep(1)
        await asyncio.sleep(5)
        assert (await browser.get(at=1)).json()["reason"] == "login_unavailable"
        await asyncio.sleep(30)
        assert (await browser.status(at=1), site.sent("authorization")) == (200, bearer(provider, 1))
        assert provider.refreshes == 1


@virtual
async def test_a_client_that_leaves_does_not_cancel_the_refresh(site, provider):
    async with site.running() as browser:
        await browser.log_in()
        await asyncio.sleep(301)
        provider.delay = 3
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(browser.get(), 1)
        assert (await browser.status(), provider.refreshes) == (200, 1)


@virtual
async def test_a_dead_replicas_refresh_is_taken_over(site, provider):
    async with site.running(count=2) as browser:
        await browser.log_in()
        await asyncio.sleep(241)
        provider.delay, provider.failure = 100, httpx.Response(500)
        await browser.get()
        await asyncio.sleep(1)
        site.gateways[0].compiled.build.kept("login storage").tasks.cancel()
        provider.delay, provider.failure = 0, None
        await asyncio.sleep(60)
        assert (await browser.status(at=1), site.sent("authorization")) == (200, bearer(provider, 1))


@virtual
async def test_new_tokens_wait_for_a_store_that_is_down(site, provider):
    async with site.running(count=2) as browser:
        await browser.log_in()
        await asyncio.sleep(241)
        provider.delay = 2
        await browser.get()
        await asyncio.sleep(1)
        with pytest.MonkeyPatch.context() as patch:
            for at in (0, 1):
                fail_store(site, patch, at)
            await asyncio.sleep(70)
            assert await browser.status(at=1) == 503
        assert (await browser.status(at=1), provider.refreshes) == (200, 1)


@pytest.mark.parametrize(
    "trouble",
    [
        {"is_down": True},
        {"failure": httpx.Response(503, text="<html>")},
        {"failure": httpx.Response(401, json={"error": "invalid_client"})},
        {"failure": httpx.Response(200, json={"access_token": "a\r\nb"})},
        {"claims": {"aud": "other"}},
    ],
)
@virtual
async def test_a_provider_in_trouble_logs_nobody_out(site, provider, trouble):
    async with site.running() as browser:
        await browser.log_in()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in trouble.items():
                patch.setattr(provider, name, value)
            await asyncio.sleep(250)
            assert await browser.status() == 200
            await asyncio.sleep(60)
            assert [await browser.status() for _ in range(20)] == [503] * 20
            assert provider.refreshes <= 2
        await asyncio.sleep(5)
        assert await browser.status() == 200


@pytest.mark.parametrize("refusal", [{"refresh_tokens": {}}, {"claims": {"sub": "bob"}}])
@virtual
async def test_a_refused_refresh_or_another_user_ends_the_login(site, provider, refusal):
    async with site.running(count=2) as browser:
        await browser.log_in()
        vars(provider).update(refusal)
        await asyncio.sleep(301)
        assert [await browser.status(at=at) for at in (0, 1)] == [401, 401]
        assert provider.refreshes == 1


@virtual
async def test_claims_follow_a_refreshed_id_token_and_stay_without_one(site, provider):
    async with site.running(
        "routes: [{path: /me, auth: {login: true, roles: staff}, proxy: {upstream: up}}]"
    ) as browser:
        await browser.log_in(roles=["staff"])
        for answer, status in (({"id_token": None, "expires_in": "300"}, 200), ({}, 403)):
            provider.claims, provider.answer = {"roles": []}, answer
            await asyncio.sleep(301)
            assert await browser.status() == status


@virtual
async def test_a_login_with_no_refresh_token_ends_with_its_access_token(site, provider):
    provider.answer = {"refresh_token": None}
    async with site.running() as browser:
        await browser.log_in()
        await asyncio.sleep(299)
        assert await browser.status() == 200
        await asyncio.sleep(1)
        assert await browser.status() == 401


@virtual
async def test_busy_logins_seldom_touch_the_store(site, monkeypatch):
    async with site.running() as browser:
        browsers, used = [await browser.copy().log_in(f"user{n}") for n in range(20)], []
        store, get = site.store(), site.store().get
        for each in browsers:
            await each.get()
        monkeypatch.setattr(store, "get", lambda key: used.append(key) or get(key))
        monkeypatch.setattr(store, "swap", None)
        began = now()
        for each in browsers * 10:
            assert await each.status() == 200
            await asyncio.sleep(0.01)
        assert set(used) == {"endings"}
        assert len(used) <= 4 * (now() - began)


@virtual
async def test_a_request_waits_for_a_refresh_no_longer_than_its_deadline(site, provider):
    async with site.running(
        "routes: [{path: /me, auth: {login: true}, deadline: 2s, proxy: {upstream: up}}]"
    ) as browser:
        await browser.log_in()
        await asyncio.sleep(301)
        provider.delay = 10
        response = await browser.get()
        assert (response.status, round(response.seconds, 3)) == (503, 2)

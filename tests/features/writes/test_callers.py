"""Whose key a request has, on real sockets and a real file."""

import pytest

from tests.features.auth.tokens import SECRET, token
from tests.features.writes.sockets import KEY, PROXY, post

pytestmark = pytest.mark.anyio


async def test_a_replay_needs_a_valid_token_of_the_same_subject(shop, serve):
    gateway = await serve(shop.text(f"{PROXY}, auth: {{secret: {SECRET}, audience: api}}"))
    first = await post(gateway, f"Authorization: {token()}")
    assert (await post(gateway)).status == 401
    assert (await post(gateway, f"Authorization: {token(exp=1)}")).status == 401
    assert (await post(gateway, f"Authorization: {token(jti='renewed')}", "Cookie: a=1")).body == first.body
    assert (await post(gateway, f"Authorization: {token(sub=8)}")).body != first.body


@pytest.mark.parametrize("name", ["Authorization", "X-Api-Key", "Private-Token", "Cookie", "X-User"])
async def test_without_auth_a_used_key_with_other_credentials_is_neither_replayed_nor_run(shop, serve, name):
    gateway = await serve(shop.text(PROXY))
    first = await post(gateway, f"{name}: a")
    assert (await post(gateway, f"{name}: b")).status == 409
    assert (await post(gateway, f"{name}: a", "X-Csrf-Token: new", "X-Retry-Count: 1")).body == first.body
    assert len(shop.calls) == 1


@pytest.mark.parametrize("name", ["X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Client-Cert", "Sec-Username"])
@pytest.mark.parametrize(("idempotency", "status", "keys"), [("true", 409, 1), ("false", 200, 2)])
async def test_users_named_by_a_proxy_in_front_share_no_key(shop, serve, name, idempotency, status, keys):
    gateway = await serve(shop.text(PROXY, "headers: {Authorization: ours}", idempotency=idempotency))
    await post(gateway, f"{name}: ana")
    assert (await post(gateway, f"{name}: ana", "Sec-Fetch-User: ?1", "User-Agent: new")).status == 200
    assert (await post(gateway, f"{name}: bia")).status == status
    assert len(set(shop.keys)) == keys


async def test_a_shared_api_key_with_other_cookies_is_neither_replayed_nor_run(shop, serve):
    gateway = await serve(shop.text(PROXY))
    await post(gateway, "X-Api-Key: app", "Cookie: session=ana")
    assert (await post(gateway, "X-Api-Key: app", "Cookie: session=bia")).status == 409
    assert len(shop.calls) == 1


@pytest.mark.parametrize(("own", "distinct"), [("", 1), ("headers: {Authorization: ours}", 2)])
async def test_an_upstream_that_cannot_tell_callers_apart_gets_a_key_for_each(shop, serve, own, distinct):
    gateway = await serve(shop.text(PROXY, own, idempotency="false"))
    for caller in "aba":
        await post(gateway, f"Authorization: {caller}")
    assert len(set(shop.keys)) == distinct
    assert shop.keys[0] == shop.keys[2]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("/o/{id}", "/o/{order}"),
        ("/o/{id}", "/o/{id:int}"),
        ("/**", "/o/{id}"),
        ("/o/{id}", "/o/**'', host: ''front.test"),
    ],
)
async def test_a_key_outlives_a_change_to_its_route(shop, serve, before, after):
    def text(path):
        return shop.text(PROXY).replace("path: /,", f"path: '{path}',".replace("''", "'"))

    gateway = await serve(text(before))
    first = await gateway.get("/o/7", "POST", KEY, body=b"{}")
    assert await gateway.reload(text(after)) == []
    for each in (gateway, await serve(text(after))):
        assert (await each.get("/o/7", "POST", KEY, body=b"{}")).body == first.body
    assert len(shop.calls) == 1


async def test_a_response_for_one_host_is_not_replayed_on_another(shop, serve):
    gateway = await serve(shop.text(PROXY, top="trusted_proxies: [127.0.0.1]"))
    hosts = ("a.shop.test", "b.shop.test", "A.shop.test:8443")
    assert [(await post(gateway, f"X-Forwarded-Host: {host}")).status for host in hosts] == [200, 409, 200]
    assert len(shop.calls) == 1

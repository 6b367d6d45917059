"""No cache, the gateway's or one in front, may give one caller's response to another."""

import pytest

from gateway.http.messages import header, whole
from tests.features.login.site import Browser
from tests.virtual import Service, virtual

STEP = "forward_headers: [Authorization], compose: {a: {upstream: up, path: /%s}}"


def route(handler):
    return f"routes: [{{path: /me, auth: {{login: true, optional: true}}, {handler}}}]"


async def whose(request):
    response = whole(200, b'{"token": "%b"}' % (header(request.headers, b"authorization") or b""))
    response.headers.append((b"cache-control", b"public, max-age=60"))
    return response


@pytest.mark.parametrize(
    "handler",
    [
        "cache: true, proxy: {upstream: up}",
        "cache: {per_user: true}, proxy: {upstream: up}",
        "cache: {ttl: 60s}, " + STEP % "",
        STEP % ", cache: {ttl: 60s}",
    ],
)
@virtual
async def test_a_public_response_does_not_cross_callers(site, handler):
    site.up = whose
    async with site.running(route(handler)) as guest:
        callers = [await Browser(site).log_in(), guest, await Browser(site).log_in("bob")]
        responses = [await each.get() for each in callers * 2]
    tokens = [each.json()["token"] for each in responses]
    assert (len(set(tokens)), tokens[1], tokens[:3]) == (3, "", tokens[3:])
    assert all("Cookie" in each.header("vary") for each in responses)


@pytest.mark.parametrize("status", [404, 410, 501])
@pytest.mark.parametrize("handler", ["proxy: {upstream: up}", STEP % ""])
@virtual
async def test_a_users_error_is_not_for_a_shared_cache(site, handler, status):
    site.up = Service({}, status)
    async with site.running(route(handler)) as browser:
        response = await (await browser.log_in()).get()
    assert response.header("cache-control") in ("private", "no-store")


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer unchecked"}])
@virtual
async def test_an_upstreams_public_does_not_reach_a_cdn(site, headers):
    site.up = whose
    async with site.running(route("proxy: {upstream: up}")) as browser:
        response = await (await browser.log_in()).get(headers=headers)
    assert response.header("cache-control") == "max-age=60, private"

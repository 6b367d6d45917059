"""The gateway's credentials reach no client, and a client's reach no upstream that is sent the gateway's."""

import asyncio
import gzip
from urllib.parse import quote

import pytest

from gateway.config import ConfigError
from tests.features.auth.tokens import SECRET, token
from tests.virtual import Service, Simulated, load, virtual
from tests.wire import CHUNKED, chunk

KEY = "s3cret/key+1"
KEYED = f"headers: {{X-Api-Key: {KEY}}}"
OAUTH2 = "oauth2: {token_url: 'https://up/token', client_id: shop, client_secret: hunter2-hunter2}"
PROXY, STEP = "proxy: {upstream: up}", "compose: {a: {upstream: up, path: /}}"
PYTHON = f"compose: {{a: {{python: '{__name__}:relays'}}}}"
ASKS = "proxy: {upstream: up, request_headers: {set: {Authorization: '{{ headers.authorization }}'}}}"
CLIENT = {"authorization": "Bearer mine", "cookie": "session=mine"}
PLACES = [
    *((upstream, route) for upstream in (KEYED, OAUTH2) for route in (PROXY, STEP, PYTHON)),
    (KEYED + ", retry: {statuses: [401, 404], attempts: 2}", PROXY),
    (OAUTH2 + ", retry: {statuses: [401, 404], attempts: 2}", STEP),
    ("", f"proxy: {{upstream: up, request_headers: {{set: {{X-Api-Key: {KEY}}}}}}}"),
    ("", f"compose: {{a: {{upstream: up, path: /, headers: {{Authorization: Bearer {KEY}}}}}}}"),
]


async def relays(context):
    answer = await context.call("up", "/")
    return {"status": answer.status, "headers": answer.headers, "body": answer.body.decode()}


def system(upstream, route, service):
    async def up(request):
        return await (Service({"access_token": KEY}) if request.path == b"/token" else service)(request)

    text = f"upstreams: {{up: {{urls: 'http://up', {upstream}}}}}\nroutes: [{{path: /, {route}}}]"
    return Simulated(text, up=up)


def shown(response):
    return repr(response.headers).encode() + response.body


@pytest.mark.parametrize(("upstream", "route"), PLACES)
@pytest.mark.parametrize(
    "refusal",
    [
        Service({}, 401),
        Service({}, 407),
        Service({"bad key": KEY}, 403),
        Service({}, 403, headers=[(b"www-authenticate", b'Bearer error="insufficient_scope"')]),
    ],
)
@virtual
async def test_a_refusal_of_the_gateways_credential_is_a_502(upstream, route, refusal):
    response = await system(upstream, route, refusal).get(headers=CLIENT)
    assert (response.status, response.json()["reason"]) == (502, "bad_status")
    assert b"s3cret" not in shown(response)


@pytest.mark.parametrize(("upstream", "route"), PLACES)
@pytest.mark.parametrize("status", [302, 404, 500])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@virtual
async def test_no_error_repeats_the_gateways_credential(upstream, route, status, pack):
    headers = [(b"location", b"/login?key=" + quote(KEY, safe="").encode()), (b"www-authenticate", KEY.encode())]
    headers += [(b"content-encoding", b"gzip")] if pack is gzip.compress else []
    up = Service(pack(rb'{"why": "no s3cret\/key+1 here"}'), status, headers=headers)
    response = await system(upstream, route, up).get(headers={"accept-encoding": "br, gzip;q=0.5"})
    assert b"s3cret" not in shown(response)
    if status == 404 or "proxy" in route:
        assert b"no REDACTED here" in response.body
    if "proxy" in route:
        assert (response.status, up.requests[0].header("accept-encoding")) == (status, "gzip;q=0.5")


@pytest.mark.parametrize(("padding", "expected"), [(0, b"REDACTED"), (2**20, b"")])
async def test_a_streamed_error_is_searched_across_its_chunks_or_dropped(padding, expected, proxy, upstream):
    raw = CHUNKED.replace(b"200", b"500") + chunk(b"s3cr") + chunk(b"et/key+1" + b" " * padding) + chunk(b"")
    response = await (await proxy(await upstream(raw), upstream=KEYED)).get("/")
    assert (response.status, response.body) == (500, expected)


@pytest.mark.parametrize(
    ("upstream", "route", "status"),
    [
        ("headers: {X-Api-Version: '2026-01-01', Host: api.test, X-Source: gateway}", PROXY, 401),
        (KEYED, ASKS, 401),
        (KEYED, STEP + ", forward_headers: Authorization", 401),
    ],
)
@virtual
async def test_a_401_is_the_clients_where_its_authorization_is_passed_on(upstream, route, status):
    up = Service({"why": "expired"}, 401)
    response = await system(upstream, route, up).get(headers=CLIENT)
    assert (response.status, response.json()) == (status, {"why": "expired"})
    assert up.requests[0].header("authorization") == "Bearer mine"


@virtual
async def test_a_403_that_is_about_the_resource_is_passed_on():
    assert (await system(KEYED, STEP, Service({}, 403)).get()).status == 403


@pytest.mark.parametrize(("upstream", "route"), [*PLACES, ("headers: {X-Partner: 9f8e7d6c5b4a39281706f5e4}", PROXY)])
@virtual
async def test_the_clients_credentials_and_the_gateways_session_stay_on_their_sides(upstream, route):
    up = Service({}, headers=[(b"set-cookie", b"session=gateways")])
    response = await system(upstream, route, up).get(headers=CLIENT)
    assert "mine" not in repr(up.requests[0].headers)
    assert (response.status, response.header("set-cookie")) == (200, None)


@virtual
async def test_a_proxys_own_credential_is_kept_from_the_client_on_its_fallback_too():
    proxy = f"proxy: {{upstream: a, request_headers: {{set: {{X-Api-Key: {KEY}}}}}}}, fallback: {{upstream: b}}"
    b = Service({}, 201, headers=[(b"location", KEY.encode())])
    response = await Simulated(f"routes: [{{path: /, {proxy}}}]", a=Service({}, 401), b=b).get(headers=CLIENT)
    assert (response.status, response.header("location")) == (201, "REDACTED")
    assert "mine" not in repr(b.requests[0].headers)


@virtual
async def test_a_proxy_that_names_cookie_passes_cookies_both_ways():
    up = Service({}, headers=[(b"set-cookie", b"a=1")])
    route = "proxy: {upstream: up, request_headers: {set: {Cookie: '{{ headers.cookie }}'}}}"
    assert (await system(KEYED, route, up).get(headers=CLIENT)).header("set-cookie") == "a=1"
    assert (up.requests[0].header("cookie"), up.requests[0].header("authorization")) == ("session=mine", None)


@pytest.mark.parametrize(
    ("upstreams", "route"),
    [
        (f"a: {{urls: 'http://a', mirror: {{upstream: b}}}}, b: {{urls: 'http://b', {KEYED}}}", ""),
        (f"a: {{urls: 'http://a', mirror: {{upstream: b}}, {KEYED}}}, b: {{urls: 'http://b'}}", ""),
        (f"a: {{split: {{b: 1}}}}, b: {{urls: 'http://b', {KEYED}}}", ""),
        (f"a: {{urls: 'http://a'}}, b: {{urls: 'http://b', {KEYED}}}", "fallback: {upstream: b}"),
    ],
)
@virtual
async def test_a_mirror_a_side_and_a_fallback_get_no_credential_of_the_clients(upstreams, route):
    text = f"upstreams: {{{upstreams}}}\nroutes: [{{path: /, proxy: {{upstream: a}}, {route}}}]"
    await Simulated(text, a=Service({}, 500), b=(b := Service({}))).get(headers=CLIENT)
    await asyncio.sleep(1)
    assert "mine" not in repr(b.requests[0].headers)


def test_a_token_url_is_encrypted_or_local_unless_the_file_says_otherwise():
    text = "upstreams: {up: {urls: 'http://up', oauth2: {client_id: a, client_secret: b, token_url: %s}}}"
    for allowed in ("'http://localhost/t'", "'http://[::1]:80/t'", "'http://id/t', allow_http: true"):
        load(text % allowed)
    with pytest.raises(ConfigError, match="allow_http: true"):
        load(text % "'http://127.0.0.1.example/t'")


@virtual
async def test_two_users_keys_differ_where_a_proxy_replaces_their_tokens():
    proxy = f"proxy: {{upstream: up, request_headers: {{set: {{Authorization: Bearer {KEY}}}}}}}"
    gateway = system("", f"{proxy}, auth: {{secret: {SECRET}, audience: api}}", up := Service({}))
    for user in ("ann", "bob"):
        await gateway.get(method="POST", headers={"authorization": token(sub=user), "idempotency-key": "k"})
    assert len({request.header("idempotency-key") for request in up.requests}) == 2

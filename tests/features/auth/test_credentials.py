import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve as serve_websockets
from websockets.exceptions import InvalidStatus

from gateway.config import ConfigError
from gateway.tools.drill.redact import query_without_secrets
from gateway.tools.openapi.document import add_routes
from tests.features.auth.api_keys import as_partner, write_keys
from tests.features.auth.tokens import SECRET, guarded, token
from tests.virtual import Service, Simulated, load, virtual

ANYWHERE = f"secret: {SECRET}, audience: api, cookie: sid, query: t"
OPTIONAL = f"{{{ANYWHERE}, optional: true}}"
TOKENS = {name: token(sub=name).removeprefix("Bearer ") for name in ("ann", "bob")}
ANN = TOKENS["ann"]


def sent_in(place, name):
    return {"target": f"/?t={TOKENS[name]}"} if place == "query" else {"headers": {"cookie": f"sid={TOKENS[name]}"}}


def user(request):
    return request.header("x-user")


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        (f"/?a=%20&t={ANN}&b", {}),
        (f"/?a=%20&%74={ANN}&b&t=other", {"cookie": "sid=other"}),
        ("/?a=%20&b", {"cookie": f'xsid=1; sid="{ANN}"; z=2'}),
        ("/?a=%20&b", {"cookie": f"sid={ANN}", "authorization": "Basic YTpi"}),
        ("/?a=%20&t=other&b", {"authorization": f"Bearer {ANN}"}),
    ],
    ids=range(5),
)
@virtual
async def test_the_checked_token_reaches_the_upstream_in_the_header_and_not_in_the_url(target, headers):
    up = Service(user)
    assert (await guarded(f"{{{ANYWHERE}}}", up).get(target, headers=headers)).json() == "ann"
    assert up.targets == ["/?a=%20&b"]
    assert up.requests[0].header("authorization") == f"Bearer {ANN}"


@pytest.mark.parametrize("place", ["query", "cookie"])
@virtual
async def test_only_the_header_is_read_by_default(place):
    gateway = guarded(f"{{secret: {SECRET}, audience: api}}", Service({}))
    assert (await gateway.get(**sent_in(place, "ann"))).status == 401


@pytest.mark.parametrize("place", ["query", "cookie"])
@pytest.mark.parametrize("cache", ["", "per_user: true", "ignore_headers: cookie"])
@pytest.mark.parametrize("control", [b"max-age=60", b"public, max-age=60"])
@virtual
async def test_the_cache_keeps_users_and_guests_apart(place, cache, control):
    gateway = guarded(OPTIONAL, Service(user, headers=[(b"cache-control", control)]), f"cache: {{ttl: 1m, {cache}}}")
    requests = [sent_in(place, "ann"), {}, sent_in(place, "bob"), sent_in(place, "ann")]
    assert [(await gateway.get(**each)).json() for each in requests] == ["ann", None, "bob", "ann"]


@virtual
async def test_a_cache_in_front_is_told_to_keep_users_apart():
    gateway = guarded(OPTIONAL, Service({}))
    member, guest = await gateway.get(**sent_in("cookie", "ann")), await gateway.get()
    assert member.header("cache-control") == "private"
    assert guest.header("cache-control") is None
    assert guest.header("vary") == "Authorization, Cookie"


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        ("/", {}, 200),
        ("/?t=", {"cookie": "sid="}, 200),
        ("/", {"authorization": token()}, 200),
        ("/", {"authorization": token(exp=1)}, 401),
        ("/", {"authorization": "Basic YTpi"}, 401),
        ("/", {"cookie": "sid=x"}, 401),
        (f"/?t={ANN}%0D%0A", {}, 401),
    ],
    ids=range(7),
)
@virtual
async def test_a_guest_passes_and_a_token_is_still_checked(target, headers, status):
    gateway = guarded(OPTIONAL, Service({}))
    assert (await gateway.get(target, headers=headers)).status == status


@virtual
async def test_a_guest_cannot_supply_a_header_that_is_set_from_a_claim():
    assert (await guarded(OPTIONAL, Service(user)).get(headers={"x-user": "root"})).json() is None


@virtual
async def test_a_step_for_members_is_skipped_for_a_guest():
    step = "{upstream: up, path: '/{{ claims.sub }}', when: '{{ claims }}'}"
    up = Service({})
    gateway = Simulated(f"routes: [{{path: /, auth: {OPTIONAL}, compose: {{me: {step}}}}}]", up=up)
    assert [(await gateway.get(**each)).status for each in ({}, sent_in("query", "ann"))] == [200, 200]
    assert up.targets == ["/ann"]


@virtual
async def test_guests_are_limited_by_address_and_members_by_claim():
    gateway = guarded(OPTIONAL, Service({}), "rate_limit: {limit: 1, per: 1h, key: 'claim:sub'}")
    requests = [{}, {}, sent_in("query", "ann"), sent_in("cookie", "ann"), sent_in("cookie", "bob")]
    assert [(await gateway.get(**each)).status for each in requests] == [200, 429, 200, 429, 200]


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"origin": "https://other.test"}, 403),
        ("POST", {"origin": "null"}, 403),
        ("GET", {"origin": "https://other.test"}, 200),
        ("POST", {"origin": "https://app.test"}, 200),
        ("POST", {"origin": "https://api.test", "host": "api.test"}, 200),
        ("POST", {"origin": "https://public.test", "sec-fetch-site": "same-origin"}, 200),
        ("POST", {}, 200),
    ],
)
@virtual
async def test_another_site_cannot_write_with_the_cookie(method, headers, status):
    cors = "cors: {origins: 'https://app.test', credentials: true}"
    gateway = Simulated(f"{cors}\nroutes: [{{path: /, auth: {OPTIONAL}, respond: {{}}}}]")
    assert (await gateway.get("/", method, headers | {"cookie": f"sid={ANN}"})).status == status


async def test_a_websocket_authenticates_without_a_header(serve):
    async def tell_path(socket):
        await socket.send(socket.request.path)
        await socket.wait_closed()

    async with serve_websockets(tell_path, "127.0.0.1", 0) as server:
        gateway = await serve(f"""
            upstreams: {{up: {{urls: 'http://127.0.0.1:{server.sockets[0].getsockname()[1]}'}}}}
            routes: [{{path: /, auth: {{{ANYWHERE}}}, proxy: {{upstream: up}}}}]
        """)
        url, cookie = gateway.url.replace("http", "ws"), {"cookie": f"sid={ANN}"}
        async with connect(f"{url}/?room=1&t={ANN}", proxy=None) as socket:
            assert await socket.recv() == "/?room=1"
        async with connect(url, origin=gateway.url, additional_headers=cookie, proxy=None) as socket:
            assert await socket.recv() == "/"
        with pytest.raises(InvalidStatus, match="403"):
            await connect(url, origin="https://other.test", additional_headers=cookie, proxy=None)


def test_a_saved_drill_has_no_token_under_any_name():
    assert query_without_secrets(f"/?t={ANN}&a=1") == "/?t=REDACTED&a=1"


def test_openapi_lists_each_place_and_the_guest():
    document = add_routes({}, load(f"routes: [{{path: /, auth: {OPTIONAL}, respond: {{}}}}]"))
    assert document["paths"]["/"]["get"]["security"] == [{"bearer": []}, {"query.t": []}, {"cookie.sid": []}, {}]
    assert document["components"]["securitySchemes"]["query.t"] == {"type": "apiKey", "in": "query", "name": "t"}


@pytest.mark.parametrize(
    ("headers", "left"),
    [
        ({"cookie": f"sid={ANN}"}, None),
        ({"cookie": f'sid="{ANN}"; xsid=1; z="a b"'}, 'xsid=1; z="a b"'),
        ({"cookie": f"a=1; sid={ANN};sid={ANN}; sid ={ANN}; b=2"}, "a=1; b=2"),
        ({"cookie": f"a=1; sid={ANN}", "authorization": token(sub="bob")}, "a=1"),
        ({"cookie": f"sid=; sid={ANN}"}, None),
    ],
    ids=range(5),
)
@virtual
async def test_the_cookie_of_the_token_is_not_passed_on(headers, left):
    up = Service({})
    assert (await guarded(OPTIONAL, up).get(headers=headers)).status == 200
    assert up.requests[0].header("cookie") == left


def test_a_limit_cannot_be_keyed_by_the_cookie_that_is_removed():
    with pytest.raises(ConfigError, match="claim:sub"):
        guarded(OPTIONAL, Service({}), "rate_limit: {limit: 1, key: 'cookie:sid'}")


NAMED = "{Cookie: '{{ headers.cookie }}'}"


@pytest.mark.parametrize(
    ("route", "left"),
    [
        ("proxy: {upstream: %s, request_headers: {set: " + NAMED + "}}", "a=1"),
        ("forward_headers: cookie, compose: {x: {upstream: %s, path: /}}", "a=1"),
        ("compose: {x: {upstream: %s, path: /, headers: " + NAMED + "}}", "a=1"),
        ("proxy: {upstream: %s}", None),
    ],
    ids=range(4),
)
@virtual
async def test_another_route_sends_the_cookie_to_our_own_service_and_not_to_a_partner(route, left):
    own, partner, sent = Service({}), Service({}), f"sid={ANN}; a=1"
    text = f"""
        upstreams:
          own: {{urls: 'http://own.test'}}
          partner: {{urls: 'http://partner.test', headers: {{X-Api-Key: hunter22}}}}
        routes:
          - {{path: /me, auth: {{{ANYWHERE}}}, respond: {{}}}}
          - {{path: /own, {route % "own"}}}
          - {{path: /partner, {route % "partner"}}}
    """
    gateway = Simulated(text, own=own, partner=partner)
    assert [(await gateway.get(path, headers={"cookie": sent})).status for path in ("/own", "/partner")] == [200, 200]
    assert [each.requests[0].header("cookie") for each in (own, partner)] == [sent, left]


SHARING = [
    [(b"cache-control", b"public, max-age=60")],
    [(b"cache-control", b"max-age=60, S-Maxage=600")],
    [(b"cache-control", b'private="set-cookie", max-age=60')],
    [(b"cache-control", b"private, max-age=60"), (b"cdn-cache-control", b"max-age=600")],
    [(b"cache-control", b"max-age=60"), (b"surrogate-control", b"max-age=600")],
    [(b"cache-control", b"max-age=60"), (b"cloudflare-cdn-cache-control", b"max-age=600")],
    [(b"cache-control", b"max-age=60"), (b"x-accel-expires", b"600")],
]


def controls(response):
    return sorted((name, value) for name, value in response.headers if name.endswith((b"-control", b"expires")))


@pytest.mark.parametrize("said", SHARING)
@pytest.mark.parametrize("status", [200, 501])
@virtual
async def test_an_upstream_cannot_share_what_it_gave_for_a_credential_that_a_cdn_does_not_know(tmp_path, said, status):
    auth = f"{{{ANYWHERE}, issuer: any, optional: true, {write_keys(tmp_path, acme={'sub': 'acme'})}}}"
    gateway = guarded(auth, Service({}, status, headers=said))
    for caller in (sent_in("cookie", "ann"), sent_in("query", "ann"), {"headers": as_partner("acme")}):
        [(name, value)] = controls(await gateway.get(**caller))
        assert (name, set(value.split(b", "))) == (b"cache-control", {b"private", b"max-age=60"})
    for caller in ({}, {"headers": {"authorization": f"Bearer {ANN}"}}):
        assert controls(await gateway.get(**caller)) == sorted(said)


@virtual
async def test_an_authorization_that_did_not_admit_the_caller_does_not_let_a_response_be_shared(tmp_path):
    auth = f"{{{write_keys(tmp_path, acme={'sub': 'acme'})}}}"
    keyed, by_cookie = (guarded(each, Service({}, headers=SHARING[0])) for each in (auth, OPTIONAL))
    for gateway, headers in ((keyed, as_partner("acme")), (by_cookie, {"cookie": f"sid={ANN}"})):
        response = await gateway.get(headers=headers | {"authorization": "Basic YTpi"})
        assert response.header("cache-control") == "max-age=60, private"


@pytest.mark.parametrize(
    "handler",
    ["proxy: {upstream: up, response_headers: {set: %s}}", "headers: %s, compose: {a: {upstream: up, path: /}}"],
)
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{Cache-Control: 'public, max-age=60'}", [(b"cache-control", b"public, max-age=60")]),
        ("{Cache-Control: private, CDN-Cache-Control: max-age=9}", [(b"cache-control", b"private"), (b"cdn-cache-control", b"max-age=9")]),
        ("{Cache-Control: max-age=60}", [(b"cache-control", b"max-age=60, private")]),
    ],
)  # fmt: skip
@virtual
async def test_a_route_may_itself_say_that_its_response_is_shared(handler, written, expected):
    gateway = Simulated(f"routes: [{{path: /, auth: {OPTIONAL}, {handler % written}}}]", up=Service({}))
    assert controls(await gateway.get(**sent_in("cookie", "ann"))) == expected

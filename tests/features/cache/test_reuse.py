"""The strictest part of a composition decides what any cache may do."""

import asyncio

import pytest

from tests.features.auth.tokens import SECRET, token
from tests.virtual import Service, Simulated, composed, virtual

PUBLIC = "headers: {Cache-Control: 'public, max-age=60, s-maxage=600', CDN-Cache-Control: max-age=900}"
FORBIDDING = [
    *(f"cache-control: {word}" for word in ("private", "no-store", "no-cache", 'PRIVATE="x"')),
    "cdn-cache-control: no-store",
    "set-cookie: a=1",
    "vary: *",
]
BATCH = "each: '{{ `[1, 2]` }}', batch: {key: '{{ item }}', param: ids}, into: a"


def saying(*lines, value=None, status=200):
    return Service(value or {"n": 1}, status, headers=[tuple(line.encode().split(b": ")) for line in lines])


def directives(response):
    return set((response.header("cache-control") or "").split(", ")) - {""}


async def calls_a(context):
    return (await context.call("a", "/")).json()


def only_on_page_two(line):
    async def respond(request):
        respond.requests.append(request)
        return await saying(line if request.query else 'link: </?page=2>; rel="next"', value=[len(request.query)])(
            request
        )

    respond.requests = []
    return respond


@pytest.mark.parametrize("line", FORBIDDING)
@pytest.mark.parametrize(
    "step",
    [
        "upstream: a, path: /",
        "upstream: a, path: /, cache: {ttl: 1m}",
        "upstream: a, path: /, each: '{{ `[1]` }}', into: a",
        f"upstream: a, path: /, cache: {{ttl: 1m}}, {BATCH}",
        f"python: '{__name__}:calls_a'",
    ],
)
@virtual
async def test_no_cache_keeps_what_one_part_forbids(line, step):
    a, b = saying(line, value={"1": {}, "2": {}}), saying("cache-control: public, max-age=60")
    gateway = composed(f"b: {{upstream: b, path: /}}, a: {{{step}}}", f"cache: {{ttl: 1m}}, {PUBLIC}", a=a, b=b)
    await gateway.get()
    response = await gateway.get()
    assert (response.status, len(a.requests)) == (200, 2)
    assert directives(response) & {"private", "no-store", "no-cache"}
    assert "s-maxage=600" not in directives(response)
    assert response.header("cdn-cache-control") is None


@virtual
async def test_a_later_page_counts_too():
    a = only_on_page_two("cache-control: private")
    gateway = composed("a: {upstream: a, path: /, pages: true, cache: {ttl: 1m}, into: a}", "cache: {ttl: 1m}", a=a)
    assert [directives(await gateway.get()) for _ in range(2)] == [{"private"}] * 2
    assert len(a.requests) == 4


@pytest.mark.parametrize("more", ["", ", tolerate: 404"])
@virtual
async def test_a_private_refusal_is_not_kept(more):
    a = saying("cache-control: private", status=404)
    gateway = composed(f"a: {{upstream: a, path: /{more}}}", "cache: {ttl: 1m}", a=a)
    assert [directives(await gateway.get()) for _ in range(2)] == [{"private"}] * 2
    assert len(a.requests) == 2


@pytest.mark.parametrize("more", ["", f", {BATCH}"])
@pytest.mark.parametrize(
    ("line", "status"),
    [
        *((line, 502) for line in (*FORBIDDING, "cache-control: must-revalidate", "vary: baggage")),
        *((line, 200) for line in ("cache-control: max-age=0", "vary: accept-language")),
    ],
)
@virtual
async def test_stale_keeps_only_what_the_latest_response_allows(line, status, more):
    a = saying(value={"1": {}, "2": {}})
    gateway = composed(f"a: {{upstream: a, path: /, stale: 1h{more}}}", a=a)
    await gateway.get()
    a.headers = saying(line).headers
    await gateway.get()
    a.status = 500
    assert (await gateway.get()).status == status


@pytest.mark.parametrize(
    "lines",
    [
        ["cache-control: max-age=5"],
        ["cache-control: max-age=8", "age: 3"],
        ["date: Fri, 25 Dec 2026 10:00:00 GMT", "expires: Fri, 25 Dec 2026 10:00:05 GMT"],
    ],
)
@pytest.mark.parametrize(("step", "route"), [(", cache: {ttl: 1m}", ""), ("", "cache: {ttl: 1m}")])
@virtual
async def test_a_parts_lifetime_shortens_a_ttl(lines, step, route):
    gateway = composed(f"a: {{upstream: a, path: /{step}}}", route, a=(a := saying(*lines)))
    for wait, calls in ((0, 1), (4, 1), (1.5, 2)):
        await asyncio.sleep(wait)
        assert directives(await gateway.get()) == set()
        assert len(a.requests) == calls


@virtual
async def test_a_part_from_a_store_still_has_its_say():
    a = saying("cache-control: max-age=30", "vary: Accept-Language, Accept-Encoding, Origin")
    gateway = composed("a: {upstream: a, path: /, cache: {ttl: 1m}}", PUBLIC, a=a)
    await gateway.get()
    await asyncio.sleep(10)
    response = await gateway.get()
    assert len(a.requests) == 1
    assert directives(response) == {"public", "max-age=20", "s-maxage=20"}
    assert (response.header("cdn-cache-control"), response.header("vary")) == ("max-age=20", "accept-language")


@pytest.mark.parametrize(("step", "route"), [(", cache: {ttl: 1m}", ""), ("", "cache: {ttl: 1m}")])
@virtual
async def test_a_part_that_varies_by_a_header_outside_the_key_is_not_shared(step, route):
    a = saying("vary: baggage", value=lambda request: {"for": request.header("baggage")})
    gateway = composed(f"a: {{upstream: a, path: /{step}}}", route, a=a)
    assert [(await gateway.get(headers={"baggage": name})).json()["for"] for name in "aba"] == list("aba")


@virtual
async def test_parts_that_say_nothing_leave_the_routes_headers_alone():
    response = await composed("a: {upstream: a, path: /}", PUBLIC, a=saying()).get()
    assert (response.header("cache-control"), response.header("vary")) == ("public, max-age=60, s-maxage=600", None)


@virtual
async def test_a_degraded_response_is_not_for_a_cdn():
    response = await composed("a: {upstream: a, path: /, fallback: {}}", PUBLIC, a=saying(status=500)).get()
    assert (directives(response), response.header("cdn-cache-control")) == ({"no-store"}, None)


@pytest.mark.parametrize(
    ("route", "sent"),
    [
        ("compose: {a: {upstream: a, path: '/{{ claims.sub || `0` }}'}}, AUTH, PUBLIC", "authorization"),
        ("respond: {body: ['{{ claims.sub }}'], PUBLIC}, AUTH", "authorization"),
        ("compose: {a: {upstream: a, path: /}}, forward_headers: Cookie, PUBLIC", "cookie"),
        ("compose: {a: {upstream: a, path: /}}, forward_headers: X-Api-Key, PUBLIC", "x-api-key"),
        ("compose: {a: {upstream: a, path: /, headers: {X-C: '{{ headers.cookie }}'}}}, PUBLIC", "cookie"),
        (f"compose: {{a: {{python: '{__name__}:calls_a'}}}}, PUBLIC", "authorization"),
    ],
)
@virtual
async def test_a_response_that_depends_on_who_asks_is_private_and_a_guests_varies(route, sent):
    route = route.replace("PUBLIC", PUBLIC).replace(
        "AUTH", f"auth: {{secret: {SECRET}, audience: api, optional: true}}"
    )
    gateway = Simulated(f"routes: [{{path: /, {route}}}]", a=saying())
    user, guest = await gateway.get(headers={sent: token()}), await gateway.get()
    assert (user.status, directives(user), user.header("cdn-cache-control")) == (200, {"private", "max-age=60"}, None)
    assert "public" in directives(guest)
    assert sent in guest.header("vary").lower()


@pytest.mark.parametrize(("vary", "expected"), [("X-User", "private"), ("Accept", "public")])
@virtual
async def test_a_proxied_response_that_varies_by_a_header_from_a_claim_is_private(vary, expected):
    proxy = "{upstream: a, request_headers: {set: {X-User: '{{ claims.sub }}'}}}"
    text = f"routes: [{{path: /, auth: {{secret: {SECRET}, audience: api}}, proxy: {proxy}}}]"
    gateway = Simulated(text, a=saying("cache-control: public", f"vary: {vary}"))
    assert directives(await gateway.get(headers={"authorization": token()})) == {expected}


@pytest.mark.parametrize(
    "route",
    ["proxy: {upstream: both}, cache: {ttl: 1m}", "compose: {a: {upstream: both, path: /, cache: {ttl: 1m}}}"],
)
@virtual
async def test_a_sticky_caller_is_not_given_the_other_sides_stored_response(route):
    sides = {name: Service({"side": name}) for name in "ab"}
    text = f"""
        upstreams: {{a: {{urls: 'http://a'}}, b: {{urls: 'http://b'}}, both: {{split: {{a: 1, b: 1}}, sticky: 'header:baggage'}}}}
        routes: [{{path: /, {route}}}, {{path: /live, proxy: {{upstream: both}}}}]
    """
    gateway = Simulated(text, **sides)
    for headers in ({"baggage": str(number)} for number in range(10)):
        assert (await gateway.get(headers=headers)).json() == (await gateway.get("/live", headers=headers)).json()
    assert [side.targets.count("/") for side in sides.values()] == [1, 1]

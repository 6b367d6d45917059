"""With no `ttl`, the cache does what RFC 9111 and RFC 5861 say."""

import asyncio
import itertools
import time
from email.utils import formatdate

import pytest

from gateway import ConfigError
from gateway.http.dates import http_date
from tests.virtual import Service, Simulated, load, virtual


def shared(*headers, cache="true", route="", **service):
    """The upstream responds with the number of its call."""
    numbers = itertools.count(1)
    up = Service(
        lambda request: next(numbers), headers=[tuple(each.encode().split(b": ")) for each in headers], **service
    )
    gateway = Simulated(f"routes: [{{path: /**, proxy: {{upstream: up}}, cache: {cache}, {route}}}]", up=up)
    gateway.up = up
    return gateway


async def second_is_a_hit(gateway):
    await gateway.get()
    await gateway.get()
    return len(gateway.up.requests) == 1


HOUR = "cache-control: max-age=3600"


@pytest.mark.parametrize("cache", ["true", "{ttl: 2h}"])
@pytest.mark.parametrize(
    ("headers", "hit"),
    [
        ([HOUR], True),
        ([HOUR, "age: 7200, 0"], False),
        ([HOUR, "age: 0, 7200"], True),
        ([HOUR, f"date: {formatdate(time.time() - 7200, usegmt=True)}"], False),
        (["expires: Thu, 18 Aug 2050 02:01:18 GMT"], True),
        (["expires: Thu, 18 Aug 2050 02:01:18 AEST"], False),
        ([HOUR, "cdn-cache-control: private"], False),
        ([HOUR, "cdn-cache-control: no-store"], False),
        ([HOUR, "cdn-cache-control: max-age=0"], False),
        (["cache-control: private", "cdn-cache-control: max-age=60"], False),
    ],
    ids=lambda value: str(value).partition("date: ")[0],
)
@virtual
async def test_only_a_fresh_response_is_served(cache, headers, hit):
    assert await second_is_a_hit(shared(*headers, cache=cache)) == hit


@pytest.mark.parametrize(
    ("status", "hit"), [(200, True), (302, True), (404, True), (503, True), (206, False), (429, False)]
)
@virtual
async def test_a_status_is_stored_only_if_it_states_a_lifetime(status, hit):
    assert await second_is_a_hit(shared(HOUR, status=status)) == hit
    assert not await second_is_a_hit(shared(status=status))


@virtual
async def test_a_stored_5xx_is_still_covered_by_the_fallback():
    gateway = shared(HOUR, status=503, route="fallback: {body: [0]}")
    assert [(await gateway.get()).json() for _ in range(2)] == [[0], [0]]


@virtual
async def test_the_age_includes_the_time_that_the_response_took():
    gateway = shared(HOUR, "age: 10", delay=2)
    await gateway.get()
    await asyncio.sleep(3)
    assert (await gateway.get()).header("age") == "15"


@pytest.mark.parametrize("cache", ["true", "{ttl: 1m}"])
@pytest.mark.parametrize(
    ("validator", "condition"),
    [('etag: "v"', b"if-none-match"), ("last-modified: Sun, 06 Nov 1994 08:49:37 GMT", b"if-modified-since")],
)
@virtual
async def test_an_expired_response_is_revalidated_and_takes_the_new_headers(cache, validator, condition):
    gateway = shared("cache-control: max-age=1", validator, cache=cache)
    await gateway.get()
    await asyncio.sleep(2)
    gateway.up.status, gateway.up.headers = 304, [(b"cache-control", b"max-age=30")]
    response = await gateway.get(headers={"if-none-match": '"other"'})
    assert [pair for pair in gateway.up.requests[1].headers if b"if-" in pair[0]] == [
        (condition, validator.split(": ")[1].encode())
    ]
    assert response.json() == 1
    assert response.header("cache-status") == "gateway; fwd=stale; fwd-status=304"
    await asyncio.sleep(20)
    assert (await gateway.get()).header("cache-status") == "gateway; hit"


@virtual
async def test_a_cookie_on_a_304_goes_only_to_the_client_that_asked():
    gateway = shared("cache-control: no-cache", 'etag: "v"')
    await gateway.get()
    gateway.up.status, gateway.up.headers = 304, [(b"set-cookie", b"s=1"), (b"cache-control", b"max-age=30")]
    assert (await gateway.get()).header("set-cookie") == "s=1"
    gateway.up.status, gateway.up.headers = 200, []
    assert (await gateway.get()).header("set-cookie") is None


@pytest.mark.parametrize(("cache", "values"), [("true", [1] * 5), ("{ttl: 2s}", [2] * 5)])
@virtual
async def test_a_stale_response_is_served_while_one_call_refreshes_it(cache, values):
    gateway = shared("cache-control: max-age=2, stale-while-revalidate=60", cache=cache, route="deadline: 1s")
    await gateway.get()
    await asyncio.sleep(3)
    gateway.up.delay = 0.5
    assert [each.json() for each in await asyncio.gather(*(gateway.get() for _ in range(5)))] == values
    await asyncio.sleep(0.6)
    assert (await gateway.get()).json() == 2
    assert len(gateway.up.requests) == 2


@virtual
async def test_baggage_is_not_part_of_the_key_unless_the_response_varies_by_it():
    for headers, values in (([HOUR], [1, 1]), ([HOUR, "vary: baggage"], [1, 2])):
        gateway = shared(*headers)
        assert [(await gateway.get(headers={"baggage": f"n={n}"})).json() for n in (1, 2)] == values


@virtual
async def test_a_write_invalidates_its_location():
    gateway = shared(HOUR, "location: /a")
    await gateway.get("/a")
    await gateway.get("/", "POST")
    assert (await gateway.get("/a")).json() == 3


def test_a_cache_that_could_store_nothing_is_refused():
    with pytest.raises(ConfigError, match="give `cache` a `ttl`"):
        load("routes: [{path: /, respond: {}, cache: true}]")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (b"Sun, 06 Nov 1994 08:49:37 GMT", 784111777),
        (b"Sunday, 06-Nov-94 08:49:37 GMT", 784111777),
        (b"Sun Nov  6 08:49:37 1994", 784111777),
        (b"Sun, 06 Nov 1994 08:49:37 +0000", None),
        (b"Sun, 31 Nov 1994 08:49:37 GMT", None),
        (b"0", None),
    ],
)
def test_only_https_date_formats_are_dates(text, seconds):
    assert http_date(text) == seconds

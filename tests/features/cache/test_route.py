import asyncio
import itertools

import pytest

from tests.virtual import Service, Simulated, load, virtual
from tests.wire import CHUNKED, begin_with, chunk, request


def cached(*headers, options="", route="", top="", **service):
    """The upstream answers with the number of its call."""
    numbers = itertools.count(1)
    pairs = [tuple(header.encode().split(b": ")) for header in headers]
    up = Service(**{"value": lambda request: next(numbers), "headers": pairs} | service)
    text = f"{top}\nroutes: [{{path: /**, proxy: {{upstream: up}}, cache: {{ttl: 10s, {options}}}, {route}}}]"
    gateway = Simulated(text, up=up)
    gateway.up = up
    return gateway


async def bodies(gateway, *requests):
    return [(await gateway.get(headers=headers)).json() for headers in requests]


@virtual
async def test_an_answer_is_served_with_its_age_until_the_ttl():
    gateway = cached()
    assert (await gateway.get()).header("cache-status") == "gateway; fwd=miss"
    await asyncio.sleep(9)
    hit = await gateway.get(headers={"user-agent": "other", "traceparent": "new"})
    assert hit.json() == 1
    assert hit.header("age") == "9"
    assert hit.header("cache-status") == "gateway; hit"
    assert (await gateway.get("/?other")).json() == 2
    await asyncio.sleep(1)
    assert (await gateway.get()).json() == 3


@pytest.mark.parametrize(
    ("headers", "lifetime"),
    [
        (["cache-control: max-age=3"], 3),
        (['cache-control: MAX-AGE="9", s-maxage=2'], 2),
        (["cache-control: max-age=3600"], 10),
        (["cache-control: max-age=5", "age: 3"], 2),
        (["date: Fri, 25 Dec 2026 10:00:00 GMT", "expires: Fri, 25 Dec 2026 10:00:04 GMT"], 4),
    ],
)
@virtual
async def test_the_upstream_can_shorten_the_ttl(headers, lifetime):
    gateway = cached(*headers)
    for wait, expected in ((0, 1), (lifetime - 0.5, 1), (0.5, 2)):
        await asyncio.sleep(wait)
        assert (await gateway.get()).json() == expected


@pytest.mark.parametrize(
    "header",
    [
        *(f"cache-control: {word}" for word in ("no-store", "no-cache", "private", "max-age=0", "max-age=x")),
        "set-cookie: a=b",
        "vary: *",
        "expires: 0",
        "gateway-degraded: x",
    ],
)
@virtual
async def test_what_http_forbids_is_not_stored(header):
    assert await bodies(cached(header), {}, {}) == [1, 2]


@pytest.mark.parametrize("name", ["authorization", "cookie", "x-api-key"])
@pytest.mark.parametrize("options", ["", "per_user: true"])
@pytest.mark.parametrize("headers", [[], ["cache-control: public"]])
@virtual
async def test_each_user_sees_only_their_own_answer(name, options, headers):
    gateway = cached(
        *headers, options=options, delay=1, value=lambda r: dict(r.headers).get(name.encode(), b"-").decode()
    )
    users = [{name: "a"}, {name: "b"}, {}] * 2
    assert [answer.json() for answer in await asyncio.gather(*(gateway.get(headers=user) for user in users))] == list(
        "ab-ab-"
    )
    assert await bodies(gateway, *users) == list("ab-ab-")


@virtual
async def test_an_answer_to_credentials_is_stored_only_by_invitation():
    user = {"authorization": "a"}
    assert await bodies(cached(), user, user) == [1, 2]
    assert await bodies(cached("cache-control: s-maxage=5"), user, user) == [1, 1]
    assert await bodies(cached("cache-control: private", options="per_user: true"), user, user, {}, {}) == [1, 1, 2, 3]


@virtual
async def test_vary_and_templates_bring_an_ignored_header_back_into_the_key():
    one, other = {"user-agent": "one"}, {"user-agent": "other"}
    assert await bodies(cached("vary: User-Agent"), one, one, other) == [1, 1, 2]
    gateway = Simulated("routes: [{path: /, respond: {body: ['{{ headers.\"user-agent\" }}']}, cache: {ttl: 1m}}]")
    assert await bodies(gateway, one, other) == [["one"], ["other"]]


@virtual
async def test_a_client_can_ask_for_a_fresh_answer_or_name_the_one_that_it_has():
    gateway = cached('etag: W/"v"')
    assert await bodies(gateway, {}, {"cache-control": "no-cache"}, {}, {"range": "bytes=0-"}) == [1, 2, 2, 3]
    assert [(await gateway.get(headers={"if-none-match": tag})).status for tag in ('"x", "v"', '"x"')] == [304, 200]


@virtual
async def test_concurrent_misses_make_one_call():
    answers = await asyncio.gather(*map(cached(delay=1).get, ["/"] * 50))
    assert {(answer.json(), answer.seconds) for answer in answers} == {(1, 1)}


@virtual
async def test_clients_do_not_keep_queueing_for_an_answer_that_cannot_be_stored():
    gateway = cached("cache-control: no-store", delay=1)
    await gateway.get()
    assert [answer.seconds for answer in await asyncio.gather(gateway.get(), gateway.get())] == [1, 1]


@virtual
async def test_waiting_for_another_clients_miss_counts_toward_the_deadline():
    gateway = cached(route="deadline: 1s", delay=3)
    assert [(a.status, a.seconds) for a in await asyncio.gather(gateway.get(), gateway.get())] == [(504, 1)] * 2


@virtual
async def test_a_write_invalidates_even_a_read_that_is_under_way():
    gateway = cached(delay=lambda request: 2 if request.method == "GET" else 1)
    await asyncio.gather(gateway.get(), gateway.get("/", "PUT"))
    assert await bodies(gateway, {}, {}) == [3, 3]


@pytest.mark.parametrize(("header", "stale"), [("x: y", True), ("cache-control: must-revalidate", False)])
@virtual
async def test_a_stale_answer_stands_in_for_a_failure_and_is_marked(header, stale):
    gateway = cached(header, options="stale_if_error: 5s")
    await gateway.get()
    gateway.up.status = 500
    await asyncio.sleep(12)
    answer = await gateway.get()
    assert answer.status == (200 if stale else 500)
    assert answer.header("gateway-degraded") == ("up;reason=bad_status;source=stale" if stale else None)
    await asyncio.sleep(3)
    assert (await gateway.get()).status == 500


@pytest.mark.parametrize(
    "route",
    ["proxy: {upstream: up}, fallback: {body: {n: 0}}", "compose: {a: {upstream: up, path: /, fallback: {n: 0}}}"],
)
@virtual
async def test_a_degraded_answer_is_never_stored(route):
    up = Service({"n": 1}, 500)
    gateway = Simulated(f"routes: [{{path: /, cache: {{ttl: 1m}}, {route}}}]", up=up)
    assert await bodies(gateway, {}) == [{"n": 0}]
    up.status = 200
    assert await bodies(gateway, {}, {}) == [{"n": 1}] * 2
    assert len(up.requests) == 2


@virtual
async def test_the_cache_keeps_to_its_byte_budget():
    gateway = cached(
        top="limits: {cache: 82kB}", value=lambda request: b"x" * (20_000 if b"big" in request.path else 9000)
    )
    for target in (*(f"/{n}" for n in range(20)), "/big"):
        await gateway.get(target)
    hits = [
        (await gateway.get(target, "HEAD")).header("age") is not None
        for target in ("/big", *(f"/{n}" for n in range(20)))
    ]
    assert hits == [False] * 13 + [True] * 8


@virtual
async def test_a_reload_that_changes_the_route_leaves_its_old_answers_behind():
    text = "routes: [{path: /, respond: {body: %d}, cache: {ttl: 1m}}]"
    gateway = Simulated(text % 1)
    await gateway.get()
    await gateway.gateway.apply(load(text % 2))
    assert await bodies(gateway, {}) == [2]


async def test_a_body_that_never_ends_is_streamed(proxy, upstream, monkeypatch):
    monkeypatch.setattr("gateway.features.cache.lookup.BODY_TIMEOUT", 0.05)
    peer = await (await proxy(await upstream(begin_with(CHUNKED + chunk(b"first"))), route="cache: {ttl: 1m}")).connect(
        request()
    )
    assert (await peer.head()).status == 200
    assert await peer.chunk() == b"first"

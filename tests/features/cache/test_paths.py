"""What a write purges, however it is routed or spelt."""

import itertools
import random

import pytest

from gateway.features.cache.paths import Paths
from gateway.http.routing import pattern
from tests.virtual import Service, Simulated, virtual

CACHED = "{path: '/products/{id}', methods: GET, proxy: {upstream: up}, cache: {ttl: 1h}}"
ALL_CACHED = "{path: /**, proxy: {upstream: up}, cache: {ttl: 1h}}"
PROXY = "{path: /**, proxy: {upstream: up}}"


def counting(*routes, location=None):
    numbers = itertools.count(1)
    up = Service(lambda request: {"n": next(numbers)}, headers=[(b"location", location)] if location else [])
    return Simulated(f"routes: [{', '.join(routes)}]", up=up)


async def is_purged(gateway, read, write, method="PUT"):
    before = (await gateway.get(read)).json()
    assert (await gateway.get(read)).json() == before
    assert (await gateway.get(write, method)).status == 200
    return (await gateway.get(read)).json() != before


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        ("{path: '/products/{n:int}', methods: PUT, proxy: {upstream: up}}", True),
        (PROXY, True),
        ("{path: /products/7, methods: PUT, compose: {a: {upstream: up, method: PUT, path: /x}}}", True),
        ("{path: /products/7, methods: PUT, compose: {a: {upstream: up, path: /x}}}", False),
        ("{path: /products/7, methods: PUT, respond: {}}", False),
    ],
)
@virtual
async def test_a_write_purges_its_path_in_another_routes_cache(writer, expected):
    gateway = counting(CACHED, writer)
    assert not await is_purged(gateway, "/products/8", "/products/7")
    assert await is_purged(gateway, "/products/7?page=3", "/products/7") == expected


@pytest.mark.parametrize("other", ["/a/7/", "/A/7", "/a//7", "/a/007", "/a/7;v=1", "/a%2F7", "/a/%37"])
@virtual
async def test_a_write_purges_the_other_spellings_of_its_path(other):
    assert await is_purged(counting(ALL_CACHED), other, "/a/7")
    assert await is_purged(counting(ALL_CACHED), "/a/7", other)


@virtual
async def test_a_parameter_with_an_escaped_slash_is_purged():
    assert await is_purged(
        counting(CACHED, CACHED.replace("GET", "PUT").split(", cache")[0] + "}"), *["/products/a%2Fb"] * 2
    )


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        *((each, True) for each in (b"/products/7?new#top", b"../products/7", b"HTTPS://Shop.test:443/products/7")),
        *((each, False) for each in (b"/products/8", b"products/7", b"http://[/products/7")),
    ],
)
@virtual
async def test_a_write_to_a_path_that_is_not_cached_purges_its_location(location, expected):
    writer = "{path: /forms/new, methods: POST, proxy: {upstream: up}}"
    assert await is_purged(counting(CACHED, writer, location=location), "/products/7", "/forms/new", "POST") == expected


@pytest.mark.parametrize(
    ("read", "written", "expected"),
    [("007", "7", True), ("7", "7.0", True), ("0", "0.00", True), ("AB-0c", "ab-0C", True), ("70", "7", False)],
)
@virtual
async def test_a_tag_purges_the_other_spellings_of_its_id(read, written, expected):
    tagged = CACHED.replace("1h", "1h, tags: 'p:{{ path.id }}'")
    writer = "{path: '/w/{id}', methods: PUT, purge: 'p:{{ path.id }}', proxy: {upstream: up}}"
    assert await is_purged(counting(tagged, writer), f"/products/{read}", f"/w/{written}") == expected


@pytest.mark.parametrize(("tag", "expected"), [("p", (2, 3, 5)), ("other", (2, 2, 2))])
@virtual
async def test_a_step_reads_the_write_that_its_own_request_made(tag, expected):
    read = f"{{upstream: up, path: /p, needs: write, cache: {{ttl: 1h, tags: {tag}}}}}"
    steps = f"{{write: {{upstream: up, method: PUT, path: /p, undo: false}}, read: {read}}}"
    # Another route fills the step's entry again between the writes.
    reader = f"{{path: /r, compose: {{read: {read.replace('needs: write, ', '')}}}}}"
    gateway = counting(
        f"{{path: /, methods: PUT, purge: p, response: '{{{{ steps.read.n }}}}', compose: {steps}}}", reader
    )
    first = (await gateway.get("/", "PUT")).json()
    between = (await gateway.get("/r")).json()["n"]
    second = (await gateway.get("/", "PUT")).json()
    assert (first, between, second) == expected


@virtual
async def test_a_routes_tags_purge_its_steps_for_a_post_too():
    search = "{path: /s, methods: [GET, POST], cache: {ttl: 1h, tags: p}, compose: {a: {upstream: up, path: /, cache: {ttl: 1h}}}}"
    gateway = counting(search, "{path: /hook, methods: POST, purge: p, respond: {}}")
    assert [(await gateway.get("/s", "POST")).json()["n"] for _ in range(2)] == [1, 1]
    await gateway.get("/hook", "POST")
    assert (await gateway.get("/s", "POST")).json()["n"] == 2


def test_routes_overlap_exactly_when_they_share_a_path():
    draw = random.Random(0)
    paths = [each for length in range(4) for each in itertools.product((b"a", b"b", b"c"), repeat=length)]

    def route():
        parts = [draw.choice(["a", "b", f"{{p{at}}}"]) for at in range(draw.randrange(4))] + ["**"] * draw.randrange(2)
        return "/" + "/".join(parts)

    def taken(route):
        parsed = pattern(route)
        own = [each for each in parsed.segments if each]
        fitting = (path for path in paths if len(path) == len(own) or (parsed.wildcard and len(path) > len(own)))
        return {
            path for path in fitting if all(a == b or not isinstance(a, bytes) for a, b in zip(own, path, strict=False))
        }

    for _ in range(300):
        routes, other = [route() for _ in range(draw.randrange(3))], route()
        tree, held = Paths(routes), set().union(*map(taken, routes))
        assert tree.overlap(other) == bool(held & taken(other))
        assert {path for path in paths if tree.slots([b"/" + b"/".join(path)])} == held

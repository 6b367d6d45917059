import json
import re

import pytest

from gateway.config import ConfigError
from tests.virtual import Service, composed, virtual

TOTAL = """total: '{{ response.headers."x-total" }}'"""


def listing(count, first=1, by_items=False, total=None, past=200):
    """Gives bare lists of up to two items."""

    def asked(request):
        return json.loads(request.body)["at"] if request.body else int(re.search(rb"\d+", request.target)[0])

    def items(request):
        at = (asked(request) - first) * (1 if by_items else 2)
        return [{"id": each} for each in range(count)[at : at + 2]]

    headers = [(b"x-total", b"%d" % (count if total is None else total))]
    return Service(items, lambda request: 200 if items(request) else past, headers=headers)


async def fetched(pages, a, step="path: /l"):
    response = await composed(f"a: {{upstream: a, into: a, pages: {{{pages}}}, {step}}}", a=a).get()
    assert response.status == 200
    return [each["id"] for each in response.json()["a"]], response.header("gateway-degraded") is not None


@pytest.mark.parametrize(
    ("pages", "options", "queries"),
    [
        ("next: page", {}, "page=1 page=2 page=3 page=4"),
        ("next: page, start: 0, param: p, size: 2", {"first": 0}, "p=0 p=1 p=2"),
        (f"next: page, size: 100, {TOTAL}", {}, "page=1 page=2 page=3"),
        ("next: page, max: 3, total_pages: '{{ `3` }}'", {}, "page=1 page=2 page=3"),
        ("next: page, end_status: 404", {"past": 404}, "page=1 page=2 page=3 page=4"),
        ("next: offset", {"first": 0, "by_items": True}, "offset=0 offset=2 offset=4 offset=5"),
        (f"next: offset, start: 1, param: at, {TOTAL}", {"by_items": True}, "at=1 at=3 at=5"),
    ],
)
@virtual
async def test_pages_are_counted_to_the_end(pages, options, queries):
    a = listing(5, **options)
    assert await fetched(pages, a) == ([0, 1, 2, 3, 4], False)
    assert a.targets == [f"/l?{each}" for each in queries.split()]


@pytest.mark.parametrize(
    "step", ["path: '/l/{{ cursor }}', cache: {ttl: 1m}", "path: /l, method: POST, body: {at: '{{ cursor }}'}"]
)
@virtual
async def test_a_count_can_go_in_the_path_or_the_body(step):
    a = listing(3)
    assert await fetched("next: page", a, step) == ([0, 1, 2], False)
    assert not any(request.query for request in a.requests)


@pytest.mark.parametrize("pages", ["next: page", f"next: page, {TOTAL}", "next: page, total_pages: '{{ `1` }}'"])
@virtual
async def test_an_empty_list_is_whole(pages):
    assert await fetched(pages, listing(0)) == ([], False)


@virtual
async def test_a_count_that_may_have_missed_items_is_marked():
    assert await fetched("next: page, max: 2", listing(5)) == ([0, 1, 2, 3], True)
    assert await fetched(f"next: page, {TOTAL}", listing(3, total=9)) == ([0, 1, 2], True)
    ignoring = Service([{"id": 0}, {"id": 1}])
    assert await fetched("next: page", ignoring) == ([0, 1], True)
    assert len(ignoring.requests) == 2


@pytest.mark.parametrize(
    ("pages", "problem"),
    [("size: 5", "next: page"), ("next: page, total: '{{ response.body.n }}', total_pages: '{{ `1` }}'", "only one")],
)
def test_settings_that_would_do_nothing_are_refused(pages, problem):
    with pytest.raises(ConfigError, match=problem):
        composed(f"a: {{upstream: a, path: /, into: a, pages: {{{pages}}}}}", a=Service())

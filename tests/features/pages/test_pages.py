import asyncio
import json

import pytest

from tests.virtual import Service, Simulated, composed, virtual


def page_number(request):
    sent = json.loads(request.body)["after"] if request.body else request.query.decode().partition("page=")[2][:1]
    return int(sent or 1)


class Paged(Service):
    def __init__(self, link="?page={}", **options):
        super().__init__(**options)
        self.link = link

    async def __call__(self, request):
        number = page_number(request)
        following = self.link.format(number + 1) if number < 3 else None
        self.value = {"results": [{"n": number, "x": 0}], "next": following, "cursor": following and number + 1}
        self.headers = [
            (b"x-page", b"%d" % number),
            (b"link", f'<x>; rel="prev", <{following}>; title="a, b"; rel=next'.encode() if following else b""),
        ]
        return await super().__call__(request)


def paged(pages, a, step="", top=""):
    pages = f"pages: {{items: '{{{{ response.body.results }}}}', {pages}}}"
    route = """headers: {X-Page: '{{ responses.a.headers."x-page" }}'}"""
    steps = f"{{a: {{upstream: a, path: /list, into: a, pick: [n], {pages}, {step}}}}}"
    return Simulated(
        f"{top}\nupstreams: {{a: {{urls: 'http://a/base'}}}}\nroutes: [{{path: /, compose: {steps}, {route}}}]", a=a
    )


@pytest.mark.parametrize(
    ("pages", "step", "link", "second"),
    [
        ("next: link", "", "http://a:80/base/list?page={}", "/list?page=2"),
        ("next: '{{ response.body.next }}'", "", "more?page={}", "/more?page=2"),
        ("next: '{{ response.body.cursor }}', param: page", "query: {size: 1}", "", "/list?page=2&size=1"),
        ("next: '{{ response.body.cursor }}'", "method: POST, body: {after: '{{ cursor }}'}", "", "/list"),
    ],
)
@virtual
async def test_pages_are_followed_and_the_first_ones_headers_are_kept(pages, step, link, second):
    a = Paged(link or "x")
    response = await paged(pages, a, step).get()
    assert response.json() == {"a": [{"n": 1}, {"n": 2}, {"n": 3}]}
    assert response.header("x-page") == "1"
    assert response.header("gateway-degraded") is None
    assert a.targets[1] == second


@pytest.mark.parametrize(
    "link", ["http://elsewhere.test/base/list?page={}", "/admin?page={}", "%2e%2e/x?page={}", "http://[?page={}"]
)
@virtual
async def test_a_link_that_leaves_the_upstream_is_a_failure(link):
    a = Paged(link)
    assert (await paged("", a).get()).status == 502
    assert len(a.requests) == 1


@virtual
async def test_a_list_that_is_cut_short_is_marked_even_from_the_cache():
    a = Paged()
    gateway = paged("max: 2", a, "cache: {ttl: 1m}")
    for _ in range(2):
        response = await gateway.get()
        assert response.json() == {"a": [{"n": 1}, {"n": 2}]}
        assert response.header("gateway-degraded") == "a;reason=truncated;source=partial"
    assert len(a.requests) == 2


@virtual
async def test_the_pages_together_keep_to_the_limit_on_a_part():
    assert "together" in (await paged("", Paged(), top="limits: {part: 100B}").get()).json()["detail"]


@virtual
async def test_a_cursor_replaces_only_its_own_parameter():
    a = Service(lambda request: {"results": [], "cursor": None if b"=c" in request.query else "c"})
    query = "query: {'page[size]': 5, 'page[after]': start}"
    await paged("next: '{{ response.body.cursor }}', param: 'page[after]'", a, query).get()
    assert a.targets[1] == "/list?page%5Bafter%5D=c&page%5Bsize%5D=5"


@pytest.mark.parametrize("cache", ["", "cache: {ttl: 5s}"])
@virtual
async def test_pages_that_come_after_the_wait_refresh_the_stale_list(cache):
    a = Paged()
    gateway = paged("", a, f"wait: 1500ms, stale: 15s, fallback: [], {cache}")
    await gateway.get()
    a.delay = 1
    for _ in range(2):
        await asyncio.sleep(10)
        assert (await gateway.get()).header("gateway-degraded") == "a;reason=slow;source=stale"


@pytest.mark.parametrize(
    "options", [{"delay": 1}, {"status": lambda request: 500 if request.query else 200}], ids=["slow", "failed"]
)
@virtual
async def test_a_list_that_fell_back_has_no_headers_from_its_first_page(options):
    response = await paged("", Paged(**options), "wait: 1500ms, fallback: []").get()
    assert response.json() == {"a": []}
    assert response.header("x-page") is None


@virtual
async def test_a_list_is_not_cached_if_any_of_its_pages_forbids_it():
    pages = Paged()

    async def a(request):
        response = await pages(request)
        response.headers += [(b"cache-control", b"no-store")] if request.query else []
        return response

    gateway = paged("", a, "cache: {ttl: 1m}")
    await gateway.get()
    await gateway.get()
    assert len(pages.requests) == 6


@virtual
async def test_a_cached_list_is_kept_apart_by_what_its_paging_reads_of_the_request():
    a = Service({"mine": [1], "all": [1, 2]})
    pages = "pages: {items: '{{ query.all && response.body.all || response.body.mine }}'}"
    gateway = composed(f"a: {{upstream: a, path: /, into: a, {pages}, cache: {{ttl: 1m}}}}", a=a)
    assert (await gateway.get("/?all=1")).json() == {"a": [1, 2]}
    assert (await gateway.get("/")).json() == {"a": [1]}


@virtual
async def test_a_list_that_fails_midway_starts_again_on_the_secondary():
    a, b = Paged(status=lambda request: 500 if request.query else 200), Paged("http://b.test/?page={}")
    step = "a: {upstream: a, path: /, into: a, pick: [n], pages: {items: '{{ response.body.results }}'}, secondary: b}"
    assert (await composed(step, a=a, b=b).get()).json() == {"a": [{"n": 1}, {"n": 2}, {"n": 3}]}


@virtual
async def test_each_item_has_its_own_pages():
    pages = "pages: {items: '{{ response.body.results }}', max: 2}, cache: {ttl: 1m}, concurrency: 1"
    step = f"a: {{upstream: a, path: '/{{{{ item }}}}', each: '{{{{ query.id }}}}', into: a, pick: [n], {pages}}}"
    a = Paged()
    gateway = composed(step, a=a)
    for _ in range(2):
        assert (await gateway.get("/?id=x&id=y")).json() == {"a": [[{"n": 1}, {"n": 2}]] * 2}
    assert sorted(a.targets) == ["/x", "/x?page=2", "/y", "/y?page=2"]

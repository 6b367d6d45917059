"""The dashboard's screens for writes, the cache and login."""

import asyncio
import re

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys

from tests.features.login.conftest import provider  # noqa: F401
from tests.features.login.site import login_text
from tests.wire import reply

ADMIN = "admin: {listen: '127.0.0.1:0'}\n"
SHOP = """
upstreams: {orders: {urls: "%s", retry: false, breaker: false}, payments: {urls: "%s"}}
routes:
  - path: /checkout
    methods: POST
    idempotency: true
    compose:
      hint: {upstream: payments, path: /hint, fallback: {}}
      order: {upstream: orders, method: POST, path: /orders, needs: hint, undo: {path: '/orders/{{ steps.order.id }}'}}
      charge: {upstream: payments, method: POST, path: /charges, needs: order}
  - {path: /items, methods: GET, cache: {ttl: 1h, tags: ["item:{{ query.id }}"]}, proxy: {upstream: orders}}
"""


class Orders:
    """An upstream that makes orders, and answers their undos with `undo_status`."""

    def __init__(self):
        self.undo_status, self.undone, self.reads = 403, [], 0

    async def __call__(self, request, peer):
        if request.method == "DELETE":
            self.undone.append(request)
            return reply(self.undo_status, {})
        self.reads += request.method == "GET"
        return reply(200, {"id": "<b>7"})


@pytest.fixture
async def shop(upstream, monkeypatch):
    async def payments(request, peer):
        return reply(500 if request.method == "GET" else 402, {})

    monkeypatch.setattr("gateway.features.writes.journal.SWEEP_INTERVAL", 0.05)
    shop = Orders()
    shop.text = ADMIN + SHOP % ((await upstream(shop)).url, (await upstream(payments)).url)
    return shop


async def check_out(gateway, id):
    async with httpx.AsyncClient(trust_env=False) as client:
        return await client.post(gateway.url + "/checkout", headers={"idempotency-key": id, "x-request-id": id})


def row(id):
    return f"[data-request='{id}']"


async def settle(page, id, label):
    await page.press(row(id), f"{label}…")
    await page.shows("#confirm", f"Request {id} on POST /checkout")
    await page.press("#confirm", label)


async def test_a_doubt_made_on_one_replica_is_retried_and_resolved_from_the_others_page(page, serve, shop, redis):
    one, other = [await serve(f"{shop.text}redis: {redis.url}") for _ in range(2)]
    for id in ("a/1", "b"):
        await check_out(one, id)
    await page.open(other)
    await page.shows(".verdict", "2 requests are in doubt")
    await page.shows(row("a/1"), "Undo DELETE /orders/%3Cb%3E7 answered 403, at attempt 1")
    assert page.texts(f"{row('a/1')} li .condition") == ["its undo failed", "not written"]

    await page.click(f"{row('a/1')} a")
    await page.shows(".waterfall .undo", "answered 403")
    steps = ["error status, so the fallback stood in", "its undo failed", "refused"]
    assert page.texts(".waterfall .step .words")[1:] == steps
    assert page.texts(".waterfall .step.is-ok") == []
    await page.press("#request", "Close")

    await settle(page, "a/1", "Retry")
    await page.shows(".receipt", "It is in doubt after the retry. order: its undo failed (answered 403).")
    shop.undo_status = 200
    await settle(page, "a/1", "Retry")
    await page.shows(".receipt", "Retry: a/1It is settled")
    await page.until(lambda: not page.texts(row("a/1")))
    assert len(shop.undone) == 4

    assert (await check_out(one, "b")).status_code == 409
    (await page.button(row("b"), "Resolve…")).send_keys(Keys.ENTER)
    await page.shows("#confirm", "gone for good")
    ActionChains(page.driver).send_keys(Keys.TAB, Keys.ENTER).perform()
    await page.shows(".receipt", "Resolve: bIt is resolved")
    await page.shows("#writes", "No write is in doubt")
    assert page.run("return document.activeElement.id") == "writes"
    await page.until(lambda: "in doubt" not in page.texts(".verdict")[0])
    assert len(shop.undone) == 4
    assert (await check_out(one, "b")).status_code != 409
    assert [error for error in page.errors() if "status of 404" not in error] == []  # how a retry is seen to end


async def test_a_write_that_is_still_being_undone_is_listed_and_can_be_hurried(page, serve, shop, monkeypatch):
    monkeypatch.setattr("gateway.features.writes.recovery.QUICK_ATTEMPTS", 1)
    monkeypatch.setattr("gateway.features.writes.recovery.FIRST_WAIT", 60)
    shop.undo_status = 503
    gateway = await serve(shop.text)
    for id in ("a", "b"):
        await check_out(gateway, id)
    await page.open(gateway, width=380)
    await page.shows(".verdict", "2 requests are still being undone")
    await page.shows(row("a"), "The next attempt is in")
    assert page.overflow() == 0

    await settle(page, "a", "Retry")
    await page.shows(
        ".receipt", "It failed again, and the gateway goes on trying. order: not yet undone (answered 503)"
    )
    await page.press(".receipt", "Dismiss")
    await settle(page, "b", "Resolve")
    await page.press(".receipt", "Dismiss")
    shop.undo_status = 200
    await settle(page, "a", "Retry")
    await page.shows("#writes", "No write is in doubt")
    assert len(shop.undone) == 4

    await check_out(gateway, "c")
    page.run("location.hash = 'request=c'")
    await page.shows(".waterfall .step.is-idle .words", "undone")
    assert page.texts(".waterfall .undo .words") == ["answered 200"]


async def test_every_doubt_can_be_reached_from_the_verdict(page, serve, shop):
    gateway = await serve(shop.text)
    for id in "abcdefg":
        await check_out(gateway, id)
    await page.open(gateway)
    await page.shows("#writes .more", "2 more are not shown")
    page.find(".verdict a[href='#writes']").send_keys(Keys.ENTER)
    await page.until(lambda: page.run("return document.activeElement.id") == "writes")
    await page.press("#writes", "Show more")
    await page.until(lambda: page.texts(".unsettled header a") == list("abcdefg"))


async def test_the_cache_shows_its_tiers_and_a_purge_from_the_page_reaches_the_other_replica(page, launch, shop, redis):
    one, other = await asyncio.gather(*(launch(f"{shop.text}redis: {redis.url}") for _ in range(2)))
    await page.open(other, width=380)
    await page.shows("#cache", "No purge is waiting")
    await one.get("/items?id=<i>")
    await page.shows("#cache tbody tr", "Lookups11")  # by now the entry is in Redis
    for replica in (other, other, one):
        await replica.get("/items?id=<i>")
    await page.shows("#cache tbody tr", "Hits75%75%")
    assert page.texts("#cache tbody td:last-child") == ["4", "75%", "50%", "25%"]

    page.find("#cache input").send_keys("item:<i>", Keys.ENTER)
    await page.shows("#confirm code", "item:<i>")
    await page.press("#confirm", "Purge")
    await page.shows(".receipt", "Purge: item:<i>Every process has dropped")
    await one.get("/items?id=<i>")
    assert shop.reads == 2

    redis.kill()
    page.find("#cache input").send_keys(Keys.ENTER)
    await page.press("#confirm", "Purge")
    await page.shows(".receipt", "Redis cannot be reached")
    await page.shows(".verdict", "The cache has 1 undelivered purge")
    await page.shows("#writes", "The store of writes cannot be reached")
    assert page.overflow() == 0


async def test_a_failing_login_provider_is_the_headline_until_it_answers(page, serve, provider, monkeypatch):  # noqa: F811
    monkeypatch.setattr("gateway.features.login.discovery.RETRY_AFTER", 0)
    gateway = await serve(ADMIN + login_text() + "routes: [{path: /, auth: {login: true}, respond: {status: 204}}]")
    await page.open(gateway)
    await page.shows("#logins", "has not been called yet")
    assert page.texts("#writes, #cache") == []

    provider.is_down = True
    assert (await gateway.get("/auth/login")).status == 503
    await page.shows(".verdict", "The login provider failed its latest call")
    provider.is_down = False
    begun = await gateway.get("/auth/login")
    await page.shows("#logins", "answered its latest call")

    cookie = b"Cookie: " + begun["set-cookie"].partition(";")[0].encode()
    provider.failure = httpx.Response(500)
    assert (await gateway.get(provider.authorize(begun["location"]), "GET", cookie)).status == 503
    await page.shows("#logins", "failed its latest call")
    await page.shows("#logins tbody tr:nth-child(3) > :last-child", "2")  # with the one that could not begin
    provider.failure, provider.answer = None, {"expires_in": 0.001}
    completed = await gateway.get(provider.authorize(begun["location"]), "GET", cookie)
    await page.shows("#logins tbody tr", "Logins completed11")
    await page.until(lambda: re.search("Login is failing: (1 login|2 logins) failed", page.texts(".verdict")[0]))

    provider.is_down = True
    await gateway.get("/", "GET", b"Cookie: " + completed["set-cookie"].partition(";")[0].encode())
    await page.shows("#logins tbody tr", "Refreshes failed11")
    await page.shows(".verdict", "The login provider failed its latest call")
    assert page.errors() == []


async def test_a_feature_that_is_off_has_no_screen(page, serve, redis):
    await page.open(await serve(f"{ADMIN}redis: {redis.url}"))
    await page.shows(".headline", "No answers")
    assert page.texts("#writes, #panels") == []


async def test_a_slow_step_and_its_call_are_not_green(page, serve, upstream):
    async def slowly(request, peer):
        await asyncio.sleep(0.02)
        return reply(200, {})

    gateway = await serve(f"""
        admin: {{listen: '127.0.0.1:0', slow_request: 10ms}}
        upstreams: {{up: {{urls: '{(await upstream(slowly)).url}'}}}}
        routes: [{{path: /, compose: {{only: {{upstream: up, path: /}}}}}}]
    """)
    await gateway.get("/", "GET", b"X-Request-Id: r")
    await page.open(gateway)
    page.run("location.hash = 'request=r'")
    await page.shows(".waterfall", "slowly")
    assert page.texts(".waterfall li.is-warn .words") == ["200, slow", "done, slowly", "answered 200, slowly"]

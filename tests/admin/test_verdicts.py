"""The dashboard says only what is known, and its buttons act on what they name.

Figures take two seconds to reach the page, so a test sets up several unrelated upstreams at once.
"""

import asyncio
from contextlib import suppress

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from tests.admin.browsing import traffic
from tests.wire import hang, reply

ADMIN = "admin: {listen: '127.0.0.1:0'}\n"
TOKEN = "a-token-for-the-tests"
GUARDED = f"admin: {{listen: '127.0.0.1:0', token: {TOKEN}}}\n"


def proxies(**upstreams):
    """Upstreams with these settings, and a route of the same name for each."""
    settings = ", ".join(f"{name}: {{{keys}}}" for name, keys in upstreams.items())
    routes = "".join(f"  - {{path: /{name}, proxy: {{upstream: {name}}}}}\n" for name in upstreams)
    return f"upstreams: {{{settings}}}\nroutes:\n{routes}"


def card(name):
    return f"#upstreams [data-name={name}]"


async def unfold(page, name):
    await page.shows(card(name), name)
    page.run("document.querySelector(arguments[0])?.click()", f"{card(name)} .toggle[aria-expanded=false]")


class Impatient:
    """A client that gives up after a tenth of a second."""

    def __init__(self, gateway):
        self.gateway = gateway

    async def get(self, path):
        with suppress(TimeoutError):
            await asyncio.wait_for(self.gateway.get(path), 0.1)


async def test_trouble_that_fails_no_request_is_flagged(page, serve, upstream, dead_url):
    async def slowly(message, peer):
        await asyncio.sleep(0.8)
        return reply(200, {})

    good, hung, slow, busy = [(await upstream(each)).url for each in (reply(200, {}), hang, slowly, reply(429))]
    text = proxies(
        hung=f"urls: {hung}",
        slow=f"urls: {slow}, timeout: 1s",
        busy=f"urls: {busy}",
        half=f"urls: [{good}, {dead_url}], eject: false",
    )
    gateway = await serve(ADMIN + text)
    async with traffic(Impatient(gateway), "/hung"), traffic(gateway, "/slow"), traffic(gateway, "/busy", "/half"):
        await page.open(gateway)
        await page.shows(f"{card('hung')} .condition", "Hanging")
        await page.shows(".verdict", "given up before its 5 s timeout: 100% of clients give up on /hung")
        await page.shows("[data-name='/hung'] .left", "100% gave up")
        await page.shows(".verdict", "busy answers 429 to 100% of its calls: 100% of answers are 429 on /busy")
        await page.shows("[data-name='/busy'] .throttled", "100% got 429")
        await page.shows(f"{card('slow')} .condition", "Slow")
        await unfold(page, "slow")
        await page.shows(card("slow"), "Timeout1 s, with a warning from 750 ms")
        await page.shows(card("slow"), "Opens if50% of 20+ calls in 10 s fail")
        await page.shows(f"{card('half')} .condition", "Weakened")
        await unfold(page, "half")
        await page.shows(f"{card('half')} .endpoints li:has(.is-warn)", "calls failed: connection refused")
        await page.shows("#timeline li", "of half failed: connection refused")
    assert page.errors() == []


async def test_requests_that_reach_no_upstream_are_counted(page, serve):
    gateway = await serve(ADMIN + "routes: [{path: /few, respond: {status: 204}, rate_limit: {limit: 1, per: 1h}}]")
    for _ in range(200):
        await gateway.get("/nowhere")
    await page.open(gateway, width=380)
    await page.shows(".headline", "200 requests matched no route")
    for _ in range(20):
        await gateway.get("/few")
    await page.shows(".headline", "95% of answers are 429 on /few, from the gateway's own rate limit")
    await page.shows("[data-name='/few'] .throttled", "95% got 429")
    await page.shows(".verdict li", "200 requests matched no route")
    assert page.overflow() == 0


async def test_a_breaker_is_described_by_what_is_known(page, serve, upstream, dead_url, monkeypatch):
    monkeypatch.setattr("gateway.admin.views.WINDOW", 2)
    text = proxies(
        hung=f"urls: {(await upstream(hang)).url}",
        dead=f"urls: {dead_url}, breaker: {{consecutive_failures: 1, cooldown: 1h}}",
    )
    gateway = await serve(ADMIN + text)
    await gateway.get("/dead")
    await gateway.admin("/upstreams/hung/breaker", "PUT", json={"mode": "open"})
    await page.open(gateway)
    async with traffic(gateway, "/hung"):
        await page.shows(".verdict", "hung is cut off by its forced breaker: 100% of answers fail")
        await page.force("hung", "Hand back")
        await page.shows(".verdict", "hung has not answered since its breaker closed")
    await page.shows(".verdict", "dead has its breaker open from earlier: nothing is calling it now")
    await page.shows(card("dead"), "FailuresNo call has ended lately")


async def test_two_replicas_with_a_token_keep_the_order_under_a_pointer_that_aims(
    page, serve, upstream, redis, monkeypatch
):
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 1.5)
    urls = f"urls: {(await upstream()).url}"
    one, other = [await serve(f"{GUARDED}redis: '{redis.url}'\n{proxies(first=urls, second=urls)}") for _ in range(2)]
    await page.open(one)
    await page.shows("#login", "needs its token")
    page.find("[name=token]").send_keys(TOKEN, Keys.ENTER)
    await page.shows("#fleet", "2 processes")
    await page.point_at(card("first"), "Force open")
    authorized = {"authorization": f"Bearer {TOKEN}"}
    await other.admin("/upstreams/second/breaker", "PUT", json={"mode": "open"}, headers=authorized)
    await page.shows(f"{card('second')} .condition", "Cut off")
    assert page.texts("#upstreams h3") == ["first", "second"]

    ActionChains(page.driver, duration=0).click().perform()
    await page.shows("#confirm h2", "Force open the breaker of first?")
    await page.shows("#confirm", "It holds in every replica, and across restarts.")
    assert (await other.get("/first")).status == 200
    await page.press("#confirm", "Force open first")
    await page.shows(".receipt", "Applied in 2 of 2 processes.")
    assert (await other.get("/first")).status == 503


async def test_dialogs_and_receipts_say_what_will_and_did_happen(page, serve, dead_url):
    text = proxies(first=f"urls: {dead_url}", second=f"urls: {dead_url}")
    gateway = await serve(ADMIN + text)
    await page.open(gateway)
    await page.press(card("first"), "Force open")
    await page.shows("#confirm", "There is no Redis, so a restart forgets this")
    await page.press("#confirm", "Cancel")
    assert (await gateway.admin("/upstreams")).json()["first"]["breaker"]["mode"] == "auto"

    await page.press(card("first"), "Inject fault…")
    Select(page.find("[name=effect]")).select_by_value("drop")
    await page.press("#fault", "Cancel")
    await page.press(card("second"), "Inject fault…")
    await page.shows("#fault h2", "second")
    assert page.find("[name=effect]").get_property("value") == "call"
    await page.press("#fault", "Cancel")

    gateway.write(ADMIN + text + "  - {path: /bad, proxy: {upstream: nowhere}}")
    await page.press("nav", "Reload configuration")
    await page.shows(".receipt pre", "nowhere")
    assert page.texts(".receipt p") == ["The file has problems, so the old configuration stays."]

    gateway.write(GUARDED + text)
    await page.press("nav", "Reload configuration")
    await page.shows(".receipt:has(.is-warn)", "The change to admin.token needs a restart, and is not in force.")
    assert len(page.texts(".receipt")) == 1
    await page.shows("#fleet", "Restart needed for admin.token")


async def test_a_rolled_back_canary_and_a_mirrors_results_show_on_a_phone(page, serve, upstream):
    old, new, copy = [(await upstream(each)).url for each in (reply(200, {}), reply(500), reply(404))]
    gateway = await serve(f"""
        {ADMIN}
        upstreams:
          v1: {{urls: {old}, mirror: {{upstream: v3, rate: 1}}}}
          v2: {{urls: {new}, breaker: {{consecutive_failures: 1, cooldown: 1h}}}}
          v3: {{urls: {copy}}}
          orders: {{split: {{v1: 75, v2: 25}}}}
        routes:
          - path: /orders
            compose:
              order: {{upstream: orders, path: /}}
              items: {{upstream: v1, path: /, needs: order}}
    """)
    for _ in range(100):
        await gateway.get("/orders")
    await page.open(gateway, width=380)
    await page.shows(".headline", "v2 has given its share of orders to v1, since its breaker opened")
    await page.shows("[data-split=orders] [data-side=v2]", "Rolled back0% (gave away 25%, ")
    await page.shows("[data-split=orders] [data-side=v1]", "Healthy100% (configured 75%)")
    await page.shows("[data-name='/orders'] .target", "orders (v1 100%, v2 rolled back)")
    await page.shows("[data-name='/orders'] .step", "orderrolled back")
    await page.shows("[data-mirror=v1] li", "status differs100%")
    assert page.run("return [...document.querySelectorAll('.step')].every(e => e.getBoundingClientRect().right < 380)")
    page.resize(320, 1000)
    assert page.overflow() == 0
    assert page.errors() == []


async def test_the_fault_example_in_the_api_docs_can_be_sent_as_it_is(page, serve, dead_url):
    gateway = await serve(ADMIN + proxies(up=f"urls: {dead_url}"))
    await asyncio.to_thread(page.driver.get, f"{gateway.admin_url}/docs")
    operation = ".opblock-put[id*=inject_fault]"
    await page.click(f"{operation} .opblock-summary-control")
    await page.press(operation, "Try it out ")
    page.find(f"{operation} input[placeholder=name]").send_keys("up")
    await page.shows(f"{operation} textarea", "delay")
    await page.press(operation, "Execute")
    await page.shows(f"{operation} .live-responses-table", '"applied": 1')

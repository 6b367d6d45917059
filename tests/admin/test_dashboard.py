"""The dashboard in a browser, against real gateways."""

import asyncio
import signal

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from tests.admin.browsing import traffic
from tests.overloading import SMALL, overloading
from tests.wire import reply

TOKEN = "a-token-for-the-tests"
SYSTEM = """
admin: {listen: "127.0.0.1:0"}
upstreams:
  stock: {urls: [URL], breaker: {consecutive_failures: 3, cooldown: 60s}}
  prices: {urls: [URL]}
routes:
  - path: /shelf
    compose:
      price: {upstream: prices, path: /}
      count: {upstream: stock, path: /, needs: price, fallback: {}}
  - path: /count
    compose:
      count: {upstream: stock, path: /}
  - {path: /prices, proxy: {upstream: prices}}
"""
STOCK = "[data-name=stock]"


@pytest.fixture
async def system(serve, upstream):
    return await serve(SYSTEM.replace("URL", (await upstream(reply(200, {}))).url))


async def test_a_pasted_request_id_opens_its_waterfall_and_stays_text(page, system):
    await system.admin("/upstreams/stock/fault", "PUT", json={"status": 500})
    await system.get("/shelf", "GET", b"X-Request-Id: a/b+1")
    await page.open(system)
    await page.shows("#requests .request-row", "200, degraded: count")
    page.find("#find input").send_keys("X-Request-Id: a/b+1 ", Keys.ENTER)
    await page.shows(".waterfall", "error status, so the fallback stood in")
    assert page.texts(".waterfall .attempt .words") == ["answered 200", "answered 500"]
    await page.press("#request", "Close")
    await page.until(lambda: not page.run("return location.hash"))
    page.find("#find input").send_keys("<b>", Keys.ENTER)
    await page.shows("#request", "No recorded request has this id")
    assert page.texts("#request code") == ["<b>"]


async def test_an_incident_shows_as_it_happens_and_fits_a_narrow_window(page, system):
    await page.open(system, width=380)
    await page.shows(".headline", "No answers")
    await page.shows(STOCK, "Breaker closed")

    await system.admin("/upstreams/stock/fault", "PUT", json={"status": 500})
    async with traffic(system, "/shelf", "/shelf", "/count", "/prices"):
        await page.shows(f"{STOCK} .breaker", "Breaker openprobe in")
        await page.shows(".headline", "stock is failing and its breaker is open: 100% of answers fail on /count")
        await page.shows(".verdict li", "/shelf: 100% of answers are degraded")
        await page.shows("[data-name=prices] .condition", "Healthy")
    await page.shows("[data-name='/shelf'] .step", "100% degraded")
    await page.shows("#timeline li", "breaker stock is open")
    assert page.texts("#upstreams h3") == ["stock", "prices"]
    for mark in (f"{STOCK} .plot .group-rejected", f"{STOCK} .plot .line.rate"):
        await page.until(lambda mark=mark: page.find(mark).get_attribute("d"))

    assert page.run("return document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    assert page.errors() == []
    loaded = page.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded
    assert [url for url in loaded if not url.startswith(system.admin_url + "/")] == []


async def test_each_button_acts_and_updates_do_not_get_in_the_way(page, system):
    async def stock():
        return (await system.admin("/upstreams")).json()["stock"]

    await page.open(system)
    button = await page.button(STOCK, "Force open")
    button.send_keys(Keys.ENTER)
    (await page.button("#confirm", "Force open stock")).send_keys(Keys.ENTER)
    await page.shows(".receipt", "Force open: stockApplied in 1 of 1 process.")
    assert (await system.get("/count")).json()["reason"] == "circuit_open"
    await page.shows(f"{STOCK} .breaker", "forced")
    assert page.driver.switch_to.active_element == button

    await page.point_at(STOCK, "Force closed")
    ActionChains(page.driver).click_and_hold().perform()
    await system.admin("/upstreams/prices/breaker", "PUT", json={"mode": "open"})
    polls = "return performance.getEntriesByName(location.href + 'overview').length"
    before = page.run(polls)
    await page.until(lambda: page.run(polls) > before)
    ActionChains(page.driver).release().perform()
    await page.shows("#confirm", "Force closed the breaker of stock?")
    await page.press("#confirm", "Force closed stock")
    await page.shows(".receipt", "Force closed: stockApplied")
    assert (await stock())["breaker"]["mode"] == "closed"

    await page.force("stock", "Hand back")
    await page.shows(".receipt", "Hand back: stockApplied")
    assert (await stock())["breaker"]["mode"] == "auto"

    await page.press(STOCK, "Inject fault…")
    page.find("[name=delay]").clear()
    await page.press("#fault", "Inject")
    await page.shows("#fault .problem", "A fault needs")
    Select(page.find("[name=effect]")).select_by_value("status")
    await page.shows("#timeline li", "breaker of stock to auto")
    await page.press("#fault", "Inject")
    await page.shows(STOCK, "status 503 on 100% of calls; ends in")
    assert 0 < (await stock())["fault"]["expires_in"] <= 60
    assert (await system.get("/count")).json()["reason"] == "bad_status"

    await page.press(STOCK, "Clear fault")
    await page.shows(".receipt", "Clear fault: stockApplied")
    assert (await system.get("/count")).status == 200
    assert page.errors() == []

    system.file.write_text(system.file.read_text() + "  - {path: /new, respond: {status: 204}}\n")
    await page.press("nav", "Reload configuration")
    await page.shows(".receipt", "Reload the configurationApplied")
    assert (await system.get("/new")).status == 204

    system.file.write_text(system.file.read_text() + "  - {path: /bad, proxy: {upstream: nowhere}}\n")
    await page.press("nav", "Reload configuration")
    await page.shows(".receipt pre", "nowhere")


async def test_it_asks_for_the_token_and_says_when_the_connection_is_lost(page, launch):
    gateway = await launch(
        f"admin: {{listen: '127.0.0.1:0', token: {TOKEN}}}\nroutes: [{{path: /, respond: {{status: 204}}}}]"
    )
    await page.open(gateway)
    await page.shows("#login", "needs its token")
    page.find("[name=token]").send_keys("wrong", Keys.ENTER)
    await page.shows("#login .problem", "refused")
    page.find("[name=token]").send_keys(TOKEN, Keys.ENTER)
    await page.shows("#fleet", "Live")

    await page.open(gateway)
    await page.press("nav", "Reload configuration")
    await page.shows(".receipt", "Applied")
    assert page.texts("#login") == []
    assert page.run("return [localStorage.length, document.cookie, location.search]") == [0, "", ""]

    gateway.process.send_signal(signal.SIGSTOP)
    try:
        await page.shows("#lost", "Connection lost")
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    await page.shows("#fleet", "Live")
    assert page.texts("#lost p") == []


async def test_long_lists_are_capped_with_trouble_first_and_markup_stays_text(page, launch, dead_url):
    name = "/<img>&lt;<b>bold"
    upstreams = ", ".join(f"up{number}: {{urls: ['{dead_url}']}}" for number in range(30))
    routes = ", ".join(f"{{path: /r{number}, proxy: {{upstream: up{number % 30}}}}}" for number in range(1000))
    gateway = await launch(
        f"admin: {{listen: '127.0.0.1:0'}}\nupstreams: {{{upstreams}}}\n"
        f"routes: [{routes}, {{path: '{name}', proxy: {{upstream: up29}}}}]"
    )
    async with traffic(gateway, name):
        await page.open(gateway)
        await page.shows(".headline", f"100% of answers fail on {name}")
    assert page.texts("#upstreams h3")[0] == "up29"
    assert page.texts("#routes code")[0] == name
    assert page.run("return document.querySelectorAll('main img, code b').length") == 0
    await page.shows("#routes .more", "12 of 1,001 routes")

    page.find("#routes input").send_keys("/r999")
    assert page.texts("#routes code") == ["/r999"]
    assert page.errors() == []


async def test_an_incident_adds_up_over_replicas_and_the_charts_reach_back_an_hour(page, launch, redis, dead_url):
    text = SYSTEM.replace("URL", dead_url) + f"redis: {redis.url}"
    one, other = await asyncio.gather(launch(text), launch(text))
    await one.get("/count", "GET", b"X-Request-Id: a/b#1")
    for replica in (one, other, other):
        await replica.get("/count")
    await page.open(other, width=380)
    await page.shows(".incident", "It could not be reached. 4 of 4 calls failed (100%).")
    await page.shows(".incident li b", "4 failed")

    await page.click(".incident a")
    await page.shows("#request", dead_url.removeprefix("http://"))
    await page.press("#request", "Close")

    fetched = "return performance.getEntriesByType('resource').some(each => each.name.endsWith('/history'))"
    assert not page.run(fetched)
    Select(page.find("#chart-span")).select_by_value("hour")
    await page.shows(f"{STOCK} .x-axis", "60 min")
    assert page.run("return document.documentElement.scrollWidth") <= 380
    assert page.errors() == []


async def test_overload_is_put_down_to_the_gateway_itself(page, serve):
    gateway = await serve(SMALL)
    await page.open(gateway, width=380)
    async with overloading(gateway.port, "/low"):
        await page.shows(".headline", "The gateway is overloaded")
    await page.shows(".verdict li", "shed, at low priority")
    await page.shows("[data-name='/low'] .shed", "% shed")
    await page.shows("[data-name='/low'] .priority", "low priority")
    await page.shows("#timeline li", "overloaded: shedding")
    assert page.run("return document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    assert page.errors() == []


async def test_swagger_ui_works_on_both_ports_with_files_from_the_gateway_alone(page, serve):
    gateway = await serve(
        f"openapi: true\nadmin: {{listen: '127.0.0.1:0', token: {TOKEN}}}\nroutes: [{{path: /shelf, respond: {{}}}}]"
    )
    for url, path in ((gateway.url, "/shelf"), (gateway.admin_url.rstrip("/"), "/reload")):
        await asyncio.to_thread(page.driver.get, f"{url}/docs")
        await page.shows(".opblock-summary-path", path)
        loaded = page.run("return performance.getEntriesByType('resource').map(each => each.name)")
        assert [each for each in loaded if not each.startswith(url)] == []
        assert page.errors() == []

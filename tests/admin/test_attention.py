"""Trouble stays in view, and what it asks for is a click away."""

from selenium.webdriver import ActionChains, Keys

from tests.admin.browsing import traffic
from tests.admin.test_verdicts import ADMIN, card, proxies
from tests.wire import reply

BAD_ROUTE = "  - {path: /bad, proxy: {upstream: nowhere}}\n"


def is_in_view(page, selector):
    script = "const { top } = document.querySelector(arguments[0]).getBoundingClientRect(); return [top, innerHeight]"
    top, height = page.run(script, selector)
    return 0 <= top < height - 40


async def test_a_rolled_back_canary_is_tried_again_on_a_phone(page, serve, upstream, dead_url):
    gateway = await serve(f"""
        {ADMIN}
        upstreams:
          stable: {{urls: {(await upstream()).url}}}
          the_canary_with_a_long_name: {{urls: {dead_url}, breaker: {{consecutive_failures: 1, cooldown: 30m}}}}
          orders: {{split: {{stable: 50, the_canary_with_a_long_name: 50}}}}
        routes: [{{path: /, proxy: {{upstream: orders}}}}]
    """)

    async def failures():
        return [(await gateway.get()).status for _ in range(40)].count(502)

    assert await failures() == 1
    await page.open(gateway, width=380)
    await page.press("#releases", "Try again")
    assert (await page.button("#confirm", "Cancel")).size["width"] > 60
    await page.press("#confirm", "Try the_canary_with_a_long_name again")
    await page.shows(".receipt", "Applied")
    assert await failures() == 1
    assert page.overflow() == 0


async def test_notices_last_and_escape_closes_a_receipt(page, serve, dead_url):
    text = ADMIN + proxies(up=f"urls: {dead_url}")
    gateway = await serve(text)
    await gateway.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})
    await gateway.stop()
    await gateway.start()
    await page.open(gateway, width=380)
    await page.shows("#notices", "The breaker of up is no longer forced open.")

    gateway.write(text + BAD_ROUTE)
    page.find("#reload").send_keys(Keys.ENTER)
    await page.shows(".receipt pre", "nowhere")
    is_covered = """const { x, y, width, height } = document.activeElement.getBoundingClientRect();
        return !!document.elementFromPoint(x + width / 2, y + height / 2)?.closest(".receipt")"""
    while not page.run("return !!document.activeElement.closest('.receipt')"):
        assert not page.run(is_covered)
        ActionChains(page.driver).send_keys(Keys.TAB).perform()
    ActionChains(page.driver).send_keys(Keys.ESCAPE).perform()
    assert page.texts(".receipt") == []
    assert page.driver.switch_to.active_element == page.find("#reload")
    await page.shows("#notices", "The last reload was refused.")

    gateway.write(text)
    await page.press("nav", "Reload configuration")
    await page.press("#notices", "Force open again")
    await page.press("#confirm", "Force open up")
    await page.until(lambda: not page.texts(".notice"))


async def test_trouble_among_many_comes_into_view_and_is_a_click_away(page, serve, upstream):
    url = (await upstream(reply(200, {}))).url
    names = [*(f"up{number}" for number in range(10)), "orders_archive", "orders"]
    hurt = [f"/r{number}" for number in range(291, 300)]
    routes = [f"{{path: /r{n}, proxy: {{upstream: {names[-1 if n > 290 else n % 11]}}}}}" for n in range(300)]
    upstreams = [f"{name}: {{urls: {url}}}" for name in names]
    gateway = await serve(f"{ADMIN}upstreams: {{{', '.join(upstreams)}}}\nroutes: [{', '.join(routes)}]")
    await page.open(gateway)
    await page.point_at(card("up0"), "Force open")
    page.rest_pointer()
    await gateway.admin("/upstreams/orders/fault", "PUT", json={"status": 500})
    async with traffic(gateway, *hurt):
        await page.shows(".verdict li", "and 6 more routes")
        await page.shows(".incident", "orders")
        assert page.texts("#upstreams h3")[0] == "orders"
        assert all(is_in_view(page, each) for each in (".verdict", ".incident", f"{card('orders')} .detail"))
        assert (
            page.run(
                "const box = document.querySelector('#incidents .card'); return box.scrollHeight - box.clientHeight"
            )
            == 0
        )

        await page.click(".verdict li .link")
        assert sorted(page.texts("#routes h3 code")) == hurt
        await page.shows("#pinned", "orders is failing")
    await page.press("#routes", "Show all")
    await page.shows("#routes .more", "12 of 300 routes")
    page.find("#routes input").send_keys("orders")
    assert sorted(page.texts("#routes h3 code")) == hurt
    assert page.errors() == []


async def test_a_click_does_not_land_on_a_row_that_came_under_a_resting_pointer(page, serve, dead_url):
    gateway = await serve(ADMIN + proxies(first=f"urls: {dead_url}", second=f"urls: {dead_url}"))
    await page.open(gateway)
    await page.point_at(card("first"), "Force open")
    page.rest_pointer()
    await gateway.admin("/upstreams/second/breaker", "PUT", json={"mode": "closed"})
    await page.until(lambda: page.texts("#upstreams h3") == ["second", "first"])
    await page.shows(f"{card('second')} button:hover", "Force open")
    ActionChains(page.driver, duration=0).click().perform()
    assert page.texts("#confirm") == []
    ActionChains(page.driver, duration=0).click().perform()
    await page.shows("#confirm", "Force open the breaker of second?")


async def test_a_canary_that_one_of_two_replicas_rolled_back_says_so(page, serve, upstream, dead_url, redis):
    text = f"""
        {ADMIN}
        redis: {redis.url}
        upstreams:
          stable: {{urls: {(await upstream()).url}}}
          canary: {{urls: {dead_url}, breaker: {{consecutive_failures: 1, cooldown: 30m}}}}
          orders: {{split: {{stable: 50, canary: 50}}}}
        routes: [{{path: /, proxy: {{upstream: orders}}}}]
    """
    one, other = [await serve(text) for _ in range(2)]
    for _ in range(40):
        await one.get()
    await page.open(other)
    await page.shows("[data-side=canary]", "Rolled back in 1 of 225%")
    await page.press("#releases", "Try again")
    await page.press("#confirm", "Try canary again")
    await page.shows(".receipt", "Applied in 2 of 2 processes.")
    assert one.upstream("canary").breaker.snapshot()["state"] == "closed"

"""Chromium logs in at oidc-provider, through two replicas that share a Redis."""

import asyncio
import subprocess
from pathlib import Path

import httpx
import pytest
from selenium.webdriver.common.by import By

from eats.ports import reserved_port
from tests.admin.conftest import browser, page  # noqa: F401
from tests.features.login.provider import SECRET
from tests.wire import eventually

CONFIG = """
redis: {redis}
admin: {{listen: "127.0.0.1:0"}}
login: {{issuer: "{issuer}", client_id: shop, client_secret: "{secret}", url: "{site}", end_session: true}}
upstreams: {{up: {{urls: "{up}"}}}}
routes:
  - {{path: /api, auth: {{login: true}}, proxy: {{upstream: up}}}}
  - path: /
    respond: {{headers: {{Content-Type: text/html}}, body: "<h1>Front</h1>"}}
  - path: /me
    auth: {{login: true}}
    respond:
      headers: {{Content-Type: text/html}}
      body: "<h1>Hello {{{{ claims.sub }}}}</h1><form method=post action=/auth/logout><button>Log out</button></form>"
"""


@pytest.fixture
async def oidc(program, tmp_path):
    """Gives the provider's URL, the site's port and the provider's log. It is installed beside the client generators."""
    modules = next(
        each for each in Path(program("openapi-typescript")).resolve().parents if each.name == "node_modules"
    )
    log, script = tmp_path / "oidc.log", Path(__file__).with_name("oidc.mjs")
    with reserved_port() as port, reserved_port() as site, log.open("wb") as output:
        command = [program("node"), script, modules, str(port), f"http://127.0.0.1:{site}"]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            await eventually(lambda: "listening" in log.read_text() or process.poll() is not None, 60)
            assert process.poll() is None, log.read_text()
            yield f"http://localhost:{port}", site, log
        finally:
            process.kill()
            process.wait()


async def test_a_user_logs_in_is_refreshed_and_logs_out(page, oidc, redis, serve, upstream, monkeypatch):  # noqa: F811
    (issuer, port, log), up, driver = oidc, await upstream(), page.driver
    site = f"http://127.0.0.1:{port}"
    text = CONFIG.format(redis=redis.url, issuer=issuer, secret=SECRET, site=site, up=up.url)
    second = await serve(text)
    monkeypatch.setenv("GATEWAY_LISTEN", f"127.0.0.1:{port}")
    first = await serve(text)

    async def go(url):
        await asyncio.to_thread(driver.get, url)

    async def press(selector):
        found = await page.until(lambda: driver.find_elements(By.CSS_SELECTOR, selector), lambda: driver.page_source)
        await asyncio.to_thread(found[0].click)

    async def fetch(url, method="GET"):
        script = "fetch(arguments[0], {method: arguments[1]}).then(r => r.status).then(arguments[2])"
        return await asyncio.to_thread(driver.execute_async_script, script, url, method)

    async def log_in():
        await go(f"{site}/me?tab=1")
        page.run("for (const input of document.querySelectorAll('[name=login], [name=password]')) input.value = 'ann'")
        await press("input[value=login] ~ button")
        await press("input[value=consent] ~ button")
        await page.shows("h1", "Hello ann")
        assert (driver.current_url, page.run("return document.cookie")) == (f"{site}/me?tab=1", "")
        return f"Cookie: gateway-login={driver.get_cookie('gateway-login')['value']}".encode()

    async def statuses(cookie, count=1):
        answers = await asyncio.gather(*(each.get("/api", "GET", cookie) for each in (first, second) * count))
        return {answer.status for answer in answers}

    await go(site)
    assert await fetch("/api") == 401
    cookie = await log_in()
    assert await fetch("/api", "POST") == 200

    await asyncio.sleep(2)  # the access token expires
    refreshes = log.read_text().count("grant.success refresh_token")
    assert await statuses(cookie, 10) == {200}
    assert log.read_text().count("grant.success refresh_token") > refreshes
    assert "grant.error" not in log.read_text()  # as it would be if a refresh token were used twice
    assert not any(each.all("cookie") for each in up.requests)

    await go(second.url)  # another origin, to which the browser still sends the cookie
    page.run(f"document.body.innerHTML = '<form method=post action={site}/api><button>Go</button></form>'")
    await press("button")
    await page.shows("body", "another origin")

    await go(f"{site}/me")
    await press("button")
    await page.until(lambda: driver.current_url.startswith(issuer))  # a click may return before its form is sent
    assert await statuses(cookie) == {401}
    assert "tokens.revoked" in log.read_text()
    await press("button[value=yes]")
    await page.shows("h1", "Front")

    cookie = await log_in()
    assert await statuses(cookie) == {200}
    async with httpx.AsyncClient(trust_env=False) as client:
        await go((await client.get(f"{issuer}/.well-known/openid-configuration")).json()["end_session_endpoint"])
    await press("button[value=yes]")
    await page.until(lambda: "success" in driver.current_url)
    assert "backchannel.error" not in log.read_text()
    assert await statuses(cookie) == {401}

    metrics = (await first.admin("/metrics")).text
    for counted in ('gateway_logins_total{outcome="success"', 'gateway_logouts_total{by="user"'):
        assert counted in metrics
    assert "gateway_login_refreshes_total{" in metrics + (await second.admin("/metrics")).text

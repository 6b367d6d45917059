"""The storefront's web page in Chromium, started as its guide says."""

import asyncio
import re
import shutil
import socket
import subprocess
import sys

import httpx
import pytest
from selenium.webdriver.support.select import Select

from gateway.config import load_config
from tests.admin.conftest import browser, page  # noqa: F401
from tests.command import command
from tests.paths import EXAMPLES
from tests.wire import eventually


@pytest.fixture
async def storefront(tmp_path):
    """The URLs of the page, and of the shop's books."""
    folder, log = shutil.copytree(EXAMPLES / "storefront", tmp_path / "storefront"), tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with log.open("wb") as output:
        words = [sys.executable, "web.py", "--port", str(port)]
        process = subprocess.Popen(words, cwd=folder, stdout=output, stderr=output)
    try:
        await eventually(lambda: "listening on" in log.read_text() or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}/", re.search(r"http://\S+/books", log.read_text())[0]
    finally:
        process.terminate()
        await asyncio.to_thread(process.wait, 30)


async def test_a_user_logs_in_uploads_is_declined_pays_and_logs_out(page, storefront, tmp_path):  # noqa: F811
    url, books = storefront

    def status_of(path, options="{}"):
        return page.run(f"return fetch('{path}', {options}).then(response => response.status)")

    page.driver.get(url)
    await page.shows("#guest", "Log in")
    await page.click("#guest a")
    await page.press("form", "Continue as Ann")
    await page.shows("#logout", "Hello, Ann.")
    await page.shows("#orders li", "Order 72: Teapot, Green tea")
    assert page.run("return document.cookie") == ""

    (photo := tmp_path / "kettle & cup.png").write_bytes(b"\x89PNG" + bytes(range(256)) * 1000)
    page.find("[name=photo]").send_keys(str(photo))
    await page.press("#photo", "Upload")
    await page.shows("#photo output", "We got kettle & cup.png, 256004 bytes.")
    same_photo = "{method: 'POST', body: new FormData(document.querySelector('#photo'))}"
    assert status_of("/api/orders/99/photo", same_photo) == 403

    await page.press("#checkout", "Pay")
    await page.shows("#checkout output[data-code=card_declined]", "The card was declined. Try another.")
    await page.until(lambda: httpx.get(books).json() == {"orders": [], "charges": []})
    Select(page.find("[name=card]")).select_by_value("good")
    await page.press("#checkout", "Pay")
    await page.shows("#checkout output", "is paid: $57.44.")

    await page.press("#logout", "Log out")
    await page.shows("#guest", "Log in")
    assert status_of("/api/orders") == 401


def test_its_configuration_has_no_python_and_no_warnings():
    file = EXAMPLES / "storefront/web.yaml"
    assert not any(route.uses_python or route.policies for route in load_config(file).routes)
    result = command("check", "--strict", file)
    assert result.returncode == 0, result.stdout + result.stderr

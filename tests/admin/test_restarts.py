"""The past, with real processes, a real Redis and a browser."""

import asyncio
import logging
import os
import signal

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from gateway.telemetry import requests
from tests.wire import eventually

TEXT = """
    admin: {listen: "127.0.0.1:0"}
    upstreams: {up: {urls: "%s/${HOOK}", breaker: false}}
    routes: [{path: "/${HOOK}", proxy: {upstream: up}}]
"""
SECRET = "s3cr3t-0123456789"


@pytest.fixture
def text(dead_url, monkeypatch):
    monkeypatch.setenv("HOOK", SECRET)
    return TEXT % dead_url


async def fail(gateway, *ids):
    for each in ids:
        assert (await gateway.get(f"/{SECRET}", "GET", b"X-Request-Id: " + each.encode())).status == 502


async def overview_with(gateway, words):
    async with asyncio.timeout(30):
        while words not in (response := await gateway.admin("/overview")).text:
            await asyncio.sleep(0.1)
    return response.json()


async def test_with_redis_the_past_is_there_and_in_no_file(serve, text, redis, tmp_path):
    before = await serve(f"{text}    redis: {redis.url}")
    await fail(before, "a", "b", "c")
    await overview_with(before, "the gateway started")
    await before.stop()
    after = await serve(f"{text}    redis: {redis.url}")
    await overview_with(after, "the gateway restarted")
    assert [each["failures"] for each in (await after.admin("/requests/b")).json()["incidents"]] == [3]
    assert not (tmp_path / "state").exists()


async def test_what_happened_while_redis_was_down_is_stored_once_it_is_back(serve, text, redis):
    before = await serve(f"{text}    redis: {redis.url}")
    redis.kill()
    await fail(before, "a", "b", "c")
    await eventually(lambda: before.worker.gateway.requests.samples)
    await before.worker._node.past.publish_and_wait()
    await redis.start()
    await eventually(lambda: not before.worker.gateway.redis.is_down, 30)
    await before.stop()
    after = await serve(f"{text}    redis: {redis.url}")
    assert (await after.admin("/requests/a")).json()["attempts"]
    assert (await after.admin("/requests/c")).json()["status"] == 502


async def test_the_file_holds_no_secret_and_is_made_only_for_an_admin_port(serve, text, tmp_path):
    without = await serve(text.replace('admin: {listen: "127.0.0.1:0"}', ""))
    await fail(without, "a", "b", "c")
    await without.stop()
    assert not (tmp_path / "state").exists()
    gateway = await serve(text)
    await fail(gateway, "a", "b", "c")
    await gateway.stop()
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir())
    assert b"${HOOK}" in stored
    assert SECRET.encode() not in stored


async def test_a_workers_crash_is_on_the_timeline(launch, text):
    gateway = await launch(text, "--workers", "2")
    process = (await overview_with(gateway, "the gateway started"))["processes"][0]
    os.kill(process["pid"], signal.SIGKILL)
    await overview_with(gateway, f"worker {process['name'][-1]} crashed with status -9, and was replaced")


async def test_the_page_answers_for_an_old_id_and_goes_on_after_a_row_is_closed(page, serve, text, monkeypatch):
    monkeypatch.setattr(requests, "KEPT", 1)
    gateway = await serve(text)
    await fail(gateway, "sample", "old", "new")
    await page.open(gateway)
    await page.shows(".incident", "3 of 3 calls failed")
    await asyncio.to_thread(page.find("#find input").send_keys, "old", Keys.ENTER)
    await page.shows("#request", "Its steps are not kept")
    await page.shows("#request .incident", "It could not be reached")
    await page.press("#request", "Close")
    await page.until(lambda: not page.run("return location.hash"))

    await asyncio.to_thread(page.find(".request-row").send_keys, Keys.ENTER)
    await page.shows("#request", "new")
    await asyncio.to_thread(page.find("#request button").send_keys, Keys.ESCAPE)
    await fail(gateway, "newer")
    await page.until(lambda: page.run("return document.querySelector('.request-row').hash") == "#request=newer")

    await asyncio.to_thread(Select(page.find("#chart-span")).select_by_value, "hour")
    logging.getLogger("gateway").error("request a/1 on /x is in doubt")
    await asyncio.to_thread(page.driver.refresh)
    await page.shows("#timeline a[href='#request=a%2F1']", "a/1")
    assert page.find("#chart-span").get_property("value") == "hour"

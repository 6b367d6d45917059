"""Prometheus scrapes every replica, so what one scrape asks of Redis must not grow with their number."""

import msgspec
import pytest
from redis.asyncio import Redis

from gateway.admin.node import REPORT_DELETE_AFTER

REPORTS = "gateway:reports"


@pytest.fixture
async def client(redis):
    async with Redis.from_url(redis.url) as client:
        yield client


@pytest.fixture
def text(redis):
    return f"redis: {redis.url}\nadmin: {{listen: 127.0.0.1:0}}"


async def test_only_a_scrape_of_the_fleet_reads_the_other_replicas_reports(serve, client, text):
    gateway = await serve(text)
    await gateway.admin("/metrics?scope=fleet")
    await client.hset(REPORTS, "large", bytes(2**20))

    async def bytes_read(path):
        before = (await client.info("stats"))["total_net_output_bytes"]
        assert "process_cpu_seconds_total" in (await gateway.admin(path)).text
        return (await client.info("stats"))["total_net_output_bytes"] - before

    assert await bytes_read("/metrics") < 2**20 < await bytes_read("/metrics?scope=fleet")


async def test_a_process_that_starts_removes_the_reports_of_killed_ones(serve, client, text):
    await (await serve(text)).admin("/metrics")
    (report,) = map(msgspec.json.decode, await client.hvals(REPORTS))
    killed = report | {"key": "killed", "at": report["at"] - REPORT_DELETE_AFTER - 1}
    await client.hset(REPORTS, "killed", msgspec.json.encode(killed))
    second = await serve(text)
    for _ in range(100):
        await second.admin("/metrics")
        if not await client.hexists(REPORTS, "killed"):
            break
    assert not await client.hexists(REPORTS, "killed")
    assert await client.hexists(REPORTS, report["key"])

"""What steering does to a breaker, and what the overview remembers."""

import asyncio

import pytest

from gateway.admin.report import Reporter, WorkerId
from tests.wire import reply

TEXT = """
admin: {listen: '127.0.0.1:0'}
upstreams: {up: {urls: %s, breaker: {consecutive_failures: 2, cooldown: 30m}}}
routes:
  - {path: /, proxy: {upstream: up}}
  - {path: /composed, compose: {only: {upstream: up, path: /}}}
"""


async def steer(gateway, mode):
    assert (await gateway.admin("/upstreams/up/breaker", "PUT", json={"mode": mode})).json()["applied"]


async def overview(gateway):
    return (await gateway.admin("/overview")).json()


async def restart(gateway):
    await gateway.stop()
    await gateway.start()
    await gateway.worker._node._forced.load()  # which otherwise races the first question


@pytest.fixture
async def scripted(upstream):
    """An upstream that answers with the statuses that are put in its list."""

    async def answer(message, peer):
        return reply(server.statuses.pop(0), {})

    server = await upstream(answer)
    server.statuses = []
    return server


async def test_auto_closes_a_breaker_that_opened_by_itself_and_leaves_it_armed(serve, dead_url):
    gateway = await serve(TEXT % dead_url)
    for _ in range(3):
        assert [(await gateway.get()).status for _ in range(3)] == [502, 502, 503]
        await gateway.worker._node.apply_commands()
        await gateway.reload(TEXT % dead_url)
        assert (await gateway.get()).status == 503
        await steer(gateway, "auto")


@pytest.mark.parametrize("mode", ["open", "closed"])
async def test_a_forced_breaker_that_a_restart_dropped_is_told_of_until_the_next_command(serve, dead_url, mode):
    gateway = await serve(TEXT % dead_url)
    await steer(gateway, mode)
    assert (await overview(gateway))["dropped"] == {}
    for _ in range(2):
        await restart(gateway)
        assert (await overview(gateway))["dropped"] == {"up": mode}
    await steer(gateway, "auto")
    assert (await overview(gateway))["dropped"] == {}
    await restart(gateway)
    assert (await overview(gateway))["dropped"] == {}


async def test_a_forced_breaker_that_redis_keeps_is_not_dropped(serve, dead_url, redis):
    gateway = await serve(TEXT % dead_url + f"redis: {redis.url}")
    await steer(gateway, "open")
    await restart(gateway)
    assert (await overview(gateway))["dropped"] == {}
    assert list(gateway.file.parent.glob("state/*breakers*")) == []


async def test_a_breaker_is_forced_even_if_that_cannot_be_recorded(serve, dead_url, caplog):
    gateway = await serve(TEXT % dead_url)
    (gateway.file.parent / "state" / "gateway.breakers.sqlite3").mkdir(parents=True)
    await steer(gateway, "open")
    assert (await gateway.get()).status == 503
    assert "the record of forced breakers cannot be used" in caplog.text


@pytest.mark.parametrize("path", ["/", "/composed"])
async def test_the_calls_since_the_last_success_are_kept(serve, scripted, path):
    gateway = await serve(TEXT % scripted.url)
    for statuses, causes in (([500, 200, 404, 429, 500], ["bad_status", "429", "404"]), ([200], [])):
        scripted.statuses += statuses
        for _ in statuses:
            await gateway.get(path)
        assert [each["cause"] for each in (await overview(gateway))["upstreams"]["up"]["since_success"]] == causes


def run_of(gateway, name, *seconds):
    """The reasons in a route's run of failures, once the reporter has sampled each of these seconds."""
    reporter, meter = Reporter(gateway.worker.gateway, WorkerId("r")), gateway.worker.gateway.metrics.route(name)
    for second, outcomes in enumerate(seconds, 1):
        for outcome in outcomes:
            meter.record(outcome, 0)
        reporter.sample(second)
    return [reason for _, reason in reporter.report(False, {}, [], {}).runs[name].setbacks]


@pytest.mark.parametrize(
    ("seconds", "reasons"),
    [
        ([["5xx internal"], ["2xx answered"], ["5xx bad_body"] * 2, ["4xx answered"], *[[]] * 30], ["bad_body"] * 2),
        ([["5xx internal"], ["2xx answered"]], []),
        ([["5xx internal"] * 15] * 2, ["internal"] * 20),
    ],
)
async def test_a_routes_failures_since_its_last_success_outlast_the_window(serve, dead_url, seconds, reasons):
    assert run_of(await serve(TEXT % dead_url), "/composed", *seconds) == reasons


async def test_a_503_of_logins_own_route_counts_as_failed(serve, dead_url):
    login = f"login: {{issuer: '{dead_url}', client_id: a, client_secret: a-secret, url: 'http://127.0.0.1:1'}}"
    gateway = await serve(TEXT % dead_url + login)
    assert (await gateway.get("/auth/login")).status == 503
    async with asyncio.timeout(10):
        while not (route := (await overview(gateway))["routes"][-1])["failed_share"]:
            await asyncio.sleep(0.1)
    assert (route["name"], route["kind"], route["failed_share"]) == ("/auth/login", "login", 1)
    assert [each["cause"] for each in route["since_success"]] == ["login_unavailable"]
    assert (await overview(gateway))["login"]["total"]["logins"]["failure"] == 1


async def test_a_success_in_one_replica_ends_the_run_of_failures_in_another(serve, scripted, redis):
    replicas = [await serve(TEXT % scripted.url + f"redis: {redis.url}") for _ in range(2)]
    scripted.statuses += [500, 200]
    for replica, count in zip(replicas, (1, 0), strict=True):
        await replica.get()
        assert len((await overview(replica))["upstreams"]["up"]["since_success"]) == count


async def test_a_reload_that_was_refused_is_told_of_until_one_is_applied_however_it_is_asked_for(serve, dead_url):
    gateway = await serve(TEXT % dead_url)
    problems = await gateway.reload(TEXT % dead_url + "nonsense: 1")
    assert (await overview(gateway))["refused_reload"] == {"processes": 1, "problems": problems}
    await gateway.reload(TEXT % dead_url)
    assert (await overview(gateway))["refused_reload"] is None

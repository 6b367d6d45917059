"""What steering does to a breaker, and what the overview remembers."""

import asyncio

import pytest

from gateway.admin import views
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


class Seconds:
    """Samples a gateway's counters when told to, so that no real time need pass."""

    def __init__(self, gateway):
        self.gateway, self.second = gateway, 0
        self.reporter = Reporter(gateway.worker.gateway, WorkerId("r"))

    async def end(self, count=1):
        """The overview after that many seconds, with its routes by name."""
        for _ in range(count):
            self.second += 1
            self.reporter.sample(self.second)
        found = await views.overview(self.gateway.worker.gateway.config, [self.reporter.report(False, {}, [], {})], {})
        return found | {"routes": {route["name"]: route for route in found["routes"]}}


RARE = """
admin: {listen: '127.0.0.1:0'}
upstreams: {up: {urls: %s, retry: false, breaker: false}}
routes:
  - {path: /, proxy: {upstream: up}}
  - {path: /optional, compose: {a: {upstream: up, path: /, fallback: {}, fail_when: "{{ response.status == `202` }}"}}}
  - {path: /required, compose: {a: {upstream: up, path: /, fail_when: "{{ response.status == `202` }}"}}}
  - {path: /fixed, respond: {status: 503}}
"""


@pytest.mark.parametrize(
    ("path", "statuses", "causes"),
    [
        ("/optional", [202, 200, 202, 202], ["degraded bad_body"] * 2),
        ("/optional", [202, 500], ["degraded bad_body"]),
        ("/optional", [202, 200], []),
        ("/optional", [429], ["degraded 429"]),
        ("/required", [202] * 25, ["bad_body"] * 20),
        ("/required", [302, 500], ["302"]),
        ("/fixed", [200], ["answered"]),
        ("/", [500, 503, 404], []),
    ],
)
async def test_what_no_upstream_is_blamed_for_is_kept_until_a_whole_answer(serve, scripted, path, statuses, causes):
    seconds = Seconds(gateway := await serve(RARE % scripted.url))
    scripted.statuses += statuses
    for _ in statuses:
        await gateway.get(path)
        await seconds.end()
    assert [each["cause"] for each in (await seconds.end(30))["routes"][path]["since_success"]] == causes


@pytest.mark.parametrize(
    ("past", "run", "is_usual"),
    [
        ([404] * 9 + [200], 30, True),
        ([404] * 9 + [200], 90, False),
        ([401] * 50 + [200], 200, False),
        ([200] * 9 + [404, 200], 5, False),
        ([200], 5, False),
        ([], 5, False),
    ],
)
async def test_a_run_of_4xx_is_judged_by_how_many_are_usual(serve, scripted, past, run, is_usual):
    seconds = Seconds(gateway := await serve(RARE % scripted.url))
    for statuses in (past, [404] * run):
        scripted.statuses += statuses
        for _ in statuses:
            await gateway.get()
        found = await seconds.end()
    assert found["upstreams"]["up"]["refusals_are_usual"] is found["routes"]["/"]["refusals_are_usual"] is is_usual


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

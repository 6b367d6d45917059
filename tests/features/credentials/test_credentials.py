import asyncio
import itertools
import json
import textwrap

import pytest

from gateway.http.errors import ConnectFailed
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import Service, Simulated, load, virtual

OAUTH2 = "oauth2: {token_url: 'https://id/token', client_id: shop, client_secret: hunter2-hunter2, scope: [a, b]}"
TEXT = """
    upstreams: {up: {urls: 'http://up', %s}}
    routes: [{path: /, proxy: {upstream: up}}, {path: /step, compose: {a: {upstream: up, path: /, fallback: {}}}}]
"""


class Protected:
    """An upstream that takes only the newest token, and its token server."""

    def __init__(self, settings=OAUTH2):
        self.valid, numbers = None, itertools.count(1)

        def issue(request):
            self.valid = f"t{next(numbers)}"
            return {"access_token": self.valid, "expires_in": 100}

        self.server = Service(issue, delay=1)
        self.up = Service({}, lambda request: 200 if request.header("authorization") == f"Bearer {self.valid}" else 401)
        self.gateway = Gateway(
            load(TEXT % settings),
            {"up": lambda address, options: StandIn(self.server if address.host == "id" else self.up)},
        )

    async def many(self, count=20, **request):
        return await asyncio.gather(*(simulate(self.gateway, "/", **request) for _ in range(count)))


@virtual
async def test_fixed_headers_replace_the_clients_on_proxies_steps_and_health_checks():
    up = Service({})
    gateway = Simulated(TEXT % "headers: {X-Api-Key: k, Host: api.test}, health: true", up=up)
    await gateway.gateway.start()
    for target in ("/", "/step"):
        await gateway.get(target, headers={"x-api-key": "mine", "x_api_key": "mine"})
    await gateway.gateway.stop()
    assert sorted(up.targets) == ["/", "/", "/health"]
    for sent in up.requests:
        assert [value for name, value in sent.headers if b"key" in name] == [b"k"]
        assert sent.host == b"api.test"


@virtual
async def test_one_token_serves_every_call_and_is_renewed_before_it_expires():
    system = Protected()
    assert {each.status for each in await system.many(headers={"authorization": "Bearer mine"})} == {200}
    assert [sent.body for sent in system.server.requests] == [b"grant_type=client_credentials&scope=a+b"]
    system.up.status = 200
    await asyncio.sleep(91)
    assert {each.seconds for each in await system.many()} == {0}
    await asyncio.sleep(2)
    await system.many(1)
    assert system.up.requests[-1].header("authorization") == "Bearer t2"
    assert len(system.server.requests) == 2


@virtual
async def test_a_revoked_token_is_renewed_once_for_all_the_calls_that_it_failed():
    system = Protected()
    await system.many(1)
    system.valid = None
    assert {each.status for each in await system.many(method="POST", body=b"pay")} == {200}
    assert len(system.server.requests) == 2


@virtual
async def test_an_upstream_that_refuses_every_token_is_a_failure_and_causes_no_flood_of_fetches():
    system = Protected()
    system.up.status = 401
    for _ in range(10):
        assert (await system.many(1))[0].status == 502
    assert len(system.server.requests) == 2


@pytest.mark.parametrize(
    ("status", "value", "delay", "expected"),
    [
        (401, {"error": "invalid_client", "echo": "hunter2-hunter2"}, 0, 502),
        (500, {}, 0, 502),
        (200, [], 0, 502),
        (200, ConnectFailed(), 0, 502),
        (200, {}, 60, 504),
    ],
)
@virtual
async def test_a_token_servers_failure_is_the_upstreams_and_its_words_stay_inside(
    status, value, delay, expected, caplog
):
    system = Protected()
    system.server.status, system.server.value, system.server.delay = status, value, delay
    (response,) = await system.many(1)
    assert response.status == expected
    assert b"invalid_client" not in response.body
    assert "source=fallback" in (await simulate(system.gateway, "/step")).header("gateway-degraded")
    assert "hunter2" not in caplog.text
    assert system.up.requests == []


async def test_the_tools_count_the_token_and_show_no_secret(cli):
    text = TEXT % f"{OAUTH2}, headers: {{X-Key: hunter2}}, timeout: 1s"
    route = json.loads((await cli("check", text, "--json")).stdout)["routes"][0]
    assert route["worst_seconds"] == 12
    assert route["most_calls"] == 4
    explained = (await cli("explain", text, "GET", "/")).stdout
    assert "oauth2  token_url=https://id/token" in explained
    assert "hunter2" not in explained


@pytest.mark.parametrize(("own", "status"), [("", 200), ("timeout: 500ms, ", 504)])
@virtual
async def test_a_token_request_has_its_own_timeout_and_a_user_agent(own, status):
    protected = Protected("timeout: 100ms, " + OAUTH2.replace("client_id", own + "client_id"))
    assert (await protected.many(1))[0].status == status
    assert protected.server.requests[0].header("user-agent") == "resilient-gateway"


@pytest.mark.parametrize(("kind", "is_sent"), [("Bearer", True), ("bearer", True), ("DPoP", False), ("mac", False)])
@virtual
async def test_only_a_bearer_token_is_sent(kind, is_sent):
    protected = Protected()
    protected.valid, protected.server.value = "t", {"access_token": "t", "token_type": kind}
    assert (await protected.many(1))[0].status == (200 if is_sent else 502)
    assert len(protected.up.requests) == is_sent


async def test_another_token_timeout_is_no_change_of_credentials(cli, tmp_path):
    changed = TEXT % OAUTH2.replace("client_id", "timeout: 30s, client_id")
    (tmp_path / "new.yaml").write_text("version: 1\n" + textwrap.dedent(changed))
    shown = (await cli("diff", TEXT % OAUTH2, "new.yaml")).stdout
    assert "[slower]" in shown
    assert "credential_changed" not in shown

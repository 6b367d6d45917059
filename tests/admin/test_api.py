import asyncio
import json
import logging
import subprocess
from pathlib import Path

import httpx
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from prometheus_client.parser import text_string_to_metric_families

from gateway import ConfigError, create_app
from gateway.admin.metrics import FAMILIES
from tests.virtual import load
from tests.wire import eventually, hang, reply, request

ROOT = Path(__file__).parents[2]
TOKEN = "sixteen-characters"
TEXT = """
    admin: {listen: "127.0.0.1:0", %(admin)s}
    limits: {%(limits)s}
    upstreams:
      up: {urls: "%(url)s", %(up)s}
    routes:
      - {path: /**, proxy: {upstream: up}}
      - {path: /page, compose: {a: {upstream: up, path: /, fallback: {}}}, cache: {ttl: 1ms}}
"""


@pytest.fixture
def start(serve, upstream):
    async def start(behaviour=reply(200, {}), **parts):  # noqa: B008
        given = {"admin": "", "limits": "", "up": "", "url": (await upstream(behaviour)).url} | parts
        gateway = await serve(TEXT % given)
        gateway.text = lambda **changes: TEXT % (given | changes)
        return gateway

    return start


async def test_a_breaker_is_forced_and_handed_back_and_each_action_is_logged(start, caplog):
    gateway = await start(reply(500), up="breaker: {consecutive_failures: 1}")
    for mode, statuses in (("open", [503, 503]), ("closed", [500, 500]), ("auto", [500, 503])):
        assert (await gateway.admin("/upstreams/up/breaker", "PUT", json={"mode": mode})).status_code == 200
        assert [(await gateway.get()).status for _ in statuses] == statuses
        assert (await gateway.admin("/upstreams")).json()["up"]["breaker"]["mode"] == mode
        assert f"127.0.0.1 asked to set the breaker of up to {mode}" in caplog.text


async def test_a_forced_breaker_stays_so_when_a_reload_rebuilds_its_upstream(start):
    gateway = await start()
    await gateway.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})
    await gateway.reload(gateway.text(up="timeout: 9s"))
    assert (await gateway.get()).status == 503


async def test_a_fault_is_injected_cleared_and_expires(start):
    gateway = await start()
    await gateway.admin("/upstreams/up/fault", "PUT", json={"status": 503, "delay": "1ms"})
    assert (await gateway.get()).status == 503
    assert 280 < (await gateway.admin("/upstreams")).json()["up"]["fault"]["expires_in"] <= 300
    await gateway.admin("/upstreams/up/fault", "DELETE")
    assert (await gateway.get()).status == 200
    await gateway.admin("/upstreams/up/fault", "PUT", json={"drop": True, "expires": "1s"})
    assert gateway.upstream().fault.drop
    await eventually(lambda: gateway.upstream().fault is None)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("nobody/breaker", {"mode": "open"}, 404),
        ("up/breaker", {"mode": "ajar"}, 422),
        ("up/fault", {"delay": 5}, 422),
        ("up/fault", {"status": 500, "rate": float("nan")}, 422),
        ("up/fault", {"x": "y" * 5000}, 413),
    ],
)
async def test_a_bad_order_changes_nothing(start, path, body, status):
    gateway = await start()
    assert (
        await gateway.admin(
            f"/upstreams/{path}", "PUT", content=json.dumps(body), headers={"content-type": "application/json"}
        )
    ).status_code == status
    assert (await gateway.get()).status == 200


async def test_a_reload_reports_the_files_problems(start):
    gateway = await start()
    gateway.write(gateway.text(up="timeout: 5"))
    answer = await gateway.admin("/reload", "POST")
    assert answer.status_code == 422
    assert "needs a unit" in answer.json()["problems"][0]
    gateway.write(gateway.text(up="timeout: 7s"))
    assert (await gateway.admin("/reload", "POST")).status_code == 200
    assert gateway.upstream().spec.timeout == 7


def test_an_address_beyond_loopback_needs_a_token():
    with pytest.raises(ConfigError, match="needs a `token`"):
        load("admin: {listen: '0.0.0.0:9990'}")


async def test_with_a_token_only_probes_and_pages_are_open(start):
    gateway = await start(admin=f"token: {TOKEN}")

    async def status(path, **options):
        return (await gateway.admin(path, **options)).status_code

    assert [await status(path) for path in ("/", "/health/ready", "/docs", "/metrics", "/overview")] == [200] * 3 + [
        401
    ] * 2
    assert [await status("/routes", headers={"authorization": f"Bearer {each}"}) for each in (TOKEN, TOKEN[1:])] == [
        200,
        401,
    ]
    assert [await status("/routes", auth=("", TOKEN), headers=h) for h in ({}, {"sec-fetch-site": "cross-site"})] == [
        200,
        401,
    ]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.test", "origin": "http://rebound.test"},
    ],
)
async def test_a_page_on_another_site_cannot_drive_it(start, headers):
    gateway = await start()
    assert (await gateway.admin("/reload", "POST", headers=headers)).status_code == 403
    assert (await gateway.admin("/reload", "POST", headers={"origin": gateway.admin_url})).status_code == 200


async def test_nothing_of_it_is_on_the_public_port(serve):
    gateway = await serve("admin: {listen: '127.0.0.1:0'}")
    assert {(await gateway.get(path)).status for path in ("/", "/metrics", "/health/live", "/upstreams", "/docs")} == {
        404
    }


async def test_it_answers_while_the_public_port_is_full_and_is_unready_only_when_draining(start):
    gateway = await start(hang, limits="connections: 3", up="timeout: 1m")
    for _ in range(3):
        await gateway.connect(request())
    await eventually(lambda: gateway.upstream().bulkhead.snapshot()["in_flight"] == 3)
    assert (await gateway.get()).json()["reason"] == "overloaded"
    await gateway.admin("/upstreams/up/breaker", "PUT", json={"mode": "open"})
    assert (await gateway.admin("/health/ready")).status_code == 200
    gateway.worker.drain()
    assert [(await gateway.admin(f"/health/{kind}")).status_code for kind in ("ready", "live")] == [503, 200]


@pytest.fixture
async def hurt(start):
    """After one good request, one that was retried and degraded, one short-circuited, and one with no route."""
    gateway = await start(up="retry: {attempts: 2, delay: 0s}, breaker: {consecutive_failures: 2, cooldown: 1m}")
    await gateway.get("/secret-1")
    await gateway.admin("/upstreams/up/fault", "PUT", json={"status": 500})
    for target in ("/page", "/secret-2", "/%2e%2e/secret-3"):
        await gateway.get(target)
    return gateway


async def test_metrics_count_what_happened_under_labels_from_the_configuration(hurt, program):
    text = (await hurt.admin("/metrics")).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(name, **labels):
        return sum(s.value for s in samples if s.name == f"gateway_{name}" and s.labels.items() >= labels.items())

    assert [
        total("requests_total", outcome=each) for each in ("answered", "degraded", "circuit_open", "bad_request")
    ] == [1] * 4
    assert [total("upstream_attempts_total", outcome=each) for each in ("success", "bad_status")] == [1, 2]
    assert total("upstream_attempt_duration_seconds_bucket", le="+Inf") == 3
    assert total("fallbacks_total", route="/page", part="a", reason="bad_status", source="fallback") == 1
    assert total("upstream_retries_total") == total("upstream_rejections_total") == total("cache_requests_total") == 1
    assert total("breaker_state", state="open") == 1
    assert "secret" not in text
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_the_alert_rules_are_valid_and_fire(program):
    subprocess.run([program("promtool"), "test", "rules", Path(__file__).with_name("alerts.test.yaml")], check=True)


def test_every_metric_is_documented():
    page = (ROOT / "docs/operating.md").read_text()
    assert [name for name in FAMILIES if f"`{name}" not in page] == []


async def test_the_hystrix_stream_and_the_views_have_real_figures(hurt):
    async with (
        httpx.AsyncClient(trust_env=False) as client,
        client.stream("GET", hurt.admin_url + "/hystrix.stream") as stream,
    ):
        async for line in stream.aiter_lines():
            if line and (command := json.loads(line.removeprefix("data: ")))["rollingCountShortCircuited"]:
                break
    counts = {"Success": 1, "Failure": 2, "ShortCircuited": 1, "FallbackSuccess": 1, "FallbackMissing": 1, "Timeout": 0}
    assert {kind: command[f"rollingCount{kind}"] for kind in counts} == counts
    assert command["name"] == "up"
    assert command["isCircuitBreakerOpen"] is True
    assert command["errorPercentage"] == 66
    assert [sum(key.startswith(prefix) for key in command) for prefix in ("rollingCount", "propertyValue_")] == [16, 16]
    page = (await hurt.admin("/routes")).json()[1]
    assert page["degraded_share"] == 1
    assert page["steps"][0]["degraded_share"] == 1
    events = [event["message"] for event in (await hurt.admin("/overview")).json()["events"]]
    assert "breaker up is open: 2 calls failed in a row" in events


async def test_an_embedded_application_serves_its_admin_port_too(asgi, caplog, dead_url):
    caplog.set_level(logging.INFO, "gateway")
    await asgi(create_app({"version": 1, "admin": {"listen": dead_url.removeprefix("http://")}}))
    async with httpx.AsyncClient(trust_env=False, base_url=dead_url) as client:
        answers = await asyncio.gather(client.get("/health/ready"), client.post("/reload"))
    assert [answer.status_code for answer in answers] == [200, 200]


@pytest.mark.parametrize("admin", ["", f"token: {TOKEN}"])
async def test_every_response_is_as_its_document_says(start, admin):
    gateway = await start(admin=admin)
    await gateway.get("/page")
    document = (await gateway.admin("/openapi.json")).json()
    OpenAPIV31SpecValidator(document).validate()
    example = document["components"]["schemas"]["FaultOrder"]["examples"][0]
    allowed, refused = {"authorization": f"Bearer {TOKEN}"}, {"origin": "http://other.test"}
    for method, path, name, body, headers, status in [
        ("put", "/upstreams/{name}/fault", "up", example, allowed, 200),
        ("put", "/upstreams/{name}/fault", "up", {}, allowed, 422),
        ("put", "/upstreams/{name}/fault", "up", "x" * 5000, allowed, 413),
        ("put", "/upstreams/{name}/breaker", "none", {"mode": "open"}, allowed, 404),
        ("post", "/reload", "", None, allowed, 200),
        *(("get", path, "", None, allowed, 200) for path in ("/upstreams", "/routes", "/health/ready", "/health/live")),
        ("get", "/upstreams/{name}/history", "up", None, allowed, 200),
        ("get", "/routes", "", None, refused, 401 if admin else 403),
    ]:
        response = await gateway.admin(path.format(name=name), method.upper(), json=body, headers=headers)
        assert response.status_code == status
        content = document["paths"][path][method]["responses"][str(status)]["content"]
        Draft202012Validator(document | content["application/json"]["schema"]).validate(response.json())
    assert ("security" in document["paths"]["/routes"]["get"]) == bool(admin)
    assert "security" not in document["paths"]["/health/live"]["get"]
    assert "$\\\\{" not in json.dumps(document)


async def test_a_long_outage_keeps_its_start_on_the_timeline(serve, dead_url, monkeypatch, caplog):
    caplog.set_level("INFO", "gateway")
    monkeypatch.setattr("gateway.upstream.pool.RECENT", 0)
    gateway = await serve(f"""
        admin: {{listen: '127.0.0.1:0'}}
        upstreams: {{up: {{urls: {dead_url}, retry: false, breaker: {{consecutive_failures: 1, cooldown: 1ms}}}}}}
        routes: [{{path: /, proxy: {{upstream: up}}}}]
    """)
    for _ in range(60):
        await gateway.get()
        await asyncio.sleep(0.003)
    events = (await gateway.admin("/overview")).json()["events"]
    assert [(event["message"].rpartition(": ")[2], event["repeats"]) for event in reversed(events)] == [
        ("the gateway started", None),
        ("connection refused", None),
        ("1 calls failed in a row", None),
        ("the cooldown ended", 59),
        ("connection refused", 59),
        ("the probe failed", 59),
    ]

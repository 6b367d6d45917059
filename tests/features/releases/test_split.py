import asyncio
import json
from collections import Counter

import pytest

from gateway.config import ConfigError
from gateway.features.releases.split_layer import ranked
from tests.virtual import Service, Simulated, load, virtual
from tests.wire import reply

PROXY = "{path: /, proxy: {upstream: orders}}"
STEPS = "{path: /, compose: {a: {upstream: orders, path: /, into: a}, b: {upstream: orders, path: /, into: b}}}"
CALLERS = [b"%d" % number for number in range(4000)]


def text(split="split: {v1: 50, v2: 50}", route=PROXY, v2=""):
    return f"""
        upstreams:
          v1: {{urls: 'http://v1'}}
          v2: {{urls: 'http://v2', {v2}}}
          orders: {{{split}}}
        routes: [{route}]
    """


def released(*args, **keys):
    v1, v2 = Service("v1"), Service("v2")
    return Simulated(text(*args, **keys), v1=v1, v2=v2), v1, v2


def test_the_shares_follow_the_weights():
    counts = Counter(ranked({"a": 70, "b": 25, "c": 5}, key)[0] for key in CALLERS)
    assert [counts[side] / len(CALLERS) for side in "abc"] == pytest.approx([0.7, 0.25, 0.05], abs=0.02)


@pytest.mark.parametrize("other", [{}, {"c": 10}])
def test_raising_a_share_moves_nobody_back(other):
    before = set()
    for share in (1, 5, 25, 60, 89):
        now = {key for key in CALLERS if ranked({"a": 90 - share, "b": share, **other}, key)[0] == "b"}
        assert before < now
        before = now


@pytest.mark.parametrize("route", [PROXY, STEPS])
@pytest.mark.parametrize(("sticky", "field"), [("header:X-User", "x-user"), ("cookie:user", "cookie")])
@virtual
async def test_a_caller_has_one_side_in_every_process(route, sticky, field):
    seen = []
    for _ in range(2):
        gateway, _, _ = released(f"split: {{v1: 50, v2: 50}}, sticky: '{sticky}'", route)
        seen.append([(await gateway.get(headers={field: f"user={user}"})).body for user in range(30)])
    assert seen[0] == seen[1]
    assert len(set(seen[0])) == 2


@virtual
async def test_of_two_sticky_cookies_the_first_decides():
    gateway, _, _ = released("split: {v1: 50, v2: 50}, sticky: 'cookie:user'")
    for user in range(10):
        alone, twice = [await gateway.get(headers={"cookie": f"user={user}{rest}"}) for rest in ("", "; user=old")]
        assert twice.body == alone.body


@virtual
async def test_the_steps_of_one_request_meet_one_side():
    gateway, _, _ = released(route=STEPS)
    assert {tuple((await gateway.get()).json().values()) for _ in range(60)} == {("v1", "v1"), ("v2", "v2")}


@virtual
async def test_a_side_with_no_weight_gets_nothing_even_when_the_other_is_down():
    gateway, v1, v2 = released("split: {v1: 1, v2: 0}")
    v1.status = 500
    statuses = [(await gateway.get()).status for _ in range(30)]
    assert statuses[-1] == 503
    assert not v2.requests


@virtual
async def test_a_bad_canary_rolls_back_and_returns_when_it_is_well():
    gateway, _, v2 = released(v2="breaker: {consecutive_failures: 3}")
    v2.status = 500
    assert Counter([(await gateway.get()).status for _ in range(200)]) == {200: 197, 500: 3}
    v2.status = 200
    await asyncio.sleep(5)
    assert "v2" in [(await gateway.get()).json() for _ in range(60)]


@virtual
async def test_only_the_probe_meets_a_side_that_is_half_open():
    gateway, _, v2 = released(v2="breaker: {consecutive_failures: 1}")
    v2.status, v2.delay = 500, 0.1
    await asyncio.gather(*(gateway.get() for _ in range(60)))
    await asyncio.sleep(5)
    responses = await asyncio.gather(*(gateway.get() for _ in range(60)))
    assert Counter(response.status for response in responses) == {200: 59, 500: 1}


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("split: {v1: 0}", "needs a weight above 0"),
        ("split: {v3: 1}", "no upstream is named 'v3'"),
        ("split: {orders: 1}", "a side cannot be split again"),
        ("split: {v1: 1}, timeout: 1s", "each side has its own timeout"),
        ("split: {v1: 1}, urls: 'http://a'", "each side has its own urls"),
        ("urls: 'http://a', sticky: client", "between the sides of a `split`"),
        ("timeout: 1", "urls: this key is required"),
    ],
)
def test_a_split_that_cannot_work_is_refused(split, message):
    with pytest.raises(ConfigError, match=message):
        load(text(split))


async def test_the_tools_know_the_sides(cli, tmp_path):
    config = text("split: {v1: 95, v2: 5}", v2="breaker: false, timeout: 9s")
    assert "upstream v2  share=5%" in (await cli("explain", config, "GET", "/")).stdout
    checked = json.loads((await cli("check", config, "--json")).stdout)
    assert checked["routes"][0]["worst_seconds"] == 9
    assert [warning["code"] for warning in checked["warnings"]] == ["no_rollback"]
    (tmp_path / "a.json").write_text('{"version": 1, "recordings": [{"upstream": "orders", "path": "/", "body": {}}]}')
    drill = json.loads((await cli("drill", config, "/", "--answers", "a.json", "--json")).stdout)
    statuses = {outcome["scenario"]: outcome["status"] for outcome in drill["requests"][0]["outcomes"]}
    assert (statuses["healthy"], statuses["v2 down"], statuses["v2 slow"]) == (200, 502, 504)


@pytest.mark.parametrize(
    "route",
    [
        "{path: /, cache: {ttl: 1m}, proxy: {upstream: orders}}",
        "{path: /, compose: {a: {upstream: orders, path: /, into: a, cache: {ttl: 1m}}}}",
    ],
)
@virtual
async def test_the_sides_share_a_cache(route):
    gateway, v1, v2 = released(route=route)
    for _ in range(20):
        await gateway.get()
    assert len(v1.requests + v2.requests) == 1


@virtual
async def test_a_split_can_be_a_secondary():
    route = "{path: /, compose: {a: {upstream: v2, path: /, into: a, secondary: orders}}}"
    gateway, _, v2 = released("split: {v1: 1}", route)
    v2.status = 500
    assert (await gateway.get()).json() == {"a": "v1"}


async def test_a_write_is_replayed_whichever_side_took_it_and_a_diverted_call_is_counted(serve, upstream):
    v1, v2 = await upstream(reply(201)), await upstream(reply(201))
    gateway = await serve(f"""
        admin: {{listen: '127.0.0.1:0'}}
        upstreams: {{v1: {{urls: {v1.url}}}, v2: {{urls: {v2.url}}}, orders: {{split: {{v1: 0.000001, v2: 1000000}}}}}}
        routes: [{{path: /, methods: POST, idempotency: true, proxy: {{upstream: orders}}}}]
    """)
    await gateway.admin("/upstreams/v2/breaker", "PUT", json={"mode": "open"})
    assert (await gateway.get("/", "POST", b"Idempotency-Key: k", body=b"{}")).status == 201
    await gateway.admin("/upstreams/v2/breaker", "PUT", json={"mode": "auto"})
    assert (await gateway.get("/", "POST", b"Idempotency-Key: k", body=b"{}"))["idempotent-replayed"] == "true"
    assert 'gateway_split_diverted_total{upstream="v2",worker="0"} 1.0' in (await gateway.admin("/metrics")).text


async def test_a_step_has_the_types_of_the_largest_side(cli, tmp_path):
    schema = {"type": "object", "properties": {"total": {"type": "number"}}, "additionalProperties": False}
    operation = {"responses": {"200": {"content": {"application/json": {"schema": schema}}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": {"/": {"get": operation}}}))
    route = "{path: /, compose: {a: {upstream: orders, path: /, pick: totl}}}"
    assert "'total'" in (await cli("check", text("split: {v1: 1, v2: 9}", route, "openapi: api.json"))).stdout

"""What `check`, `drill` and the OpenAPI document say of writes."""

import asyncio
import json

import pytest

from gateway.config.loading import ConfigError
from gateway.runtime.gateway import Gateway
from gateway.runtime.stack import plan_for
from gateway.tools.findings import findings
from gateway.tools.openapi.document import add_routes
from gateway.tools.simulation import StandIn, simulate
from tests.virtual import Service, load, virtual

TEXT = """
upstreams: {orders: {urls: 'http://127.0.0.1:1', timeout: 1s}, payments: {urls: 'http://127.0.0.1:1', timeout: 1s}}
routes: [{path: /, %s, compose: {%s}}]
"""
ORDER = "order: {upstream: orders, method: POST, path: /orders, %s}, "
CHARGE = "charge: {upstream: payments, method: POST, path: /charges, into: charge, %s}, "
UNDO = "undo: {path: '/orders/{{ steps.order.id }}'}"
STEPS = ORDER % UNDO + CHARGE % "needs: order"
REQUIRED = "methods: POST, idempotency: {required: true}"
ORDERED, CHARGED = "order: POST /orders", "charge: POST /charges"


def found(steps, route="methods: POST"):
    return [each for each in findings(load(TEXT % (route, steps))) if each.keys[0] == "routes"]


@pytest.mark.parametrize(
    ("steps", "names"),
    [
        (ORDER % "" + CHARGE % "needs: order", ["order"]),
        (ORDER % "" + CHARGE % "", ["order", "charge"]),
        (ORDER % UNDO + CHARGE % "", ["charge"]),
        (STEPS, []),
        (ORDER % UNDO + "read: {upstream: orders, path: /, needs: order}, " + CHARGE % "needs: read", []),
        (CHARGE % "", []),
        (CHARGE % "each: '{{ body.cards }}'", ["charge"]),
    ],
)
def test_a_write_that_another_may_leave_behind_gets_a_note(steps, names):
    assert [(each.name, each.is_note) for each in found(steps)] == [(f"no_undo:{name}", True) for name in names]


@pytest.mark.parametrize("route", ["methods: GET", "methods: POST, accept: no_undo"])
def test_a_route_that_reads_or_accepts_it_has_no_such_note(route):
    assert found(ORDER % "" + CHARGE % "", route) == []


def test_an_undo_may_read_what_its_step_picks_and_its_whole_response():
    undo = "path: '/{{ steps.order.id }}/{{ responses.order.status }}/{{ response.body.other }}'"
    assert found(ORDER % f"pick: [id], undo: {{{undo}}}") == []


@pytest.mark.parametrize(
    "undo",
    ["path: '/{{ [steps.order][0].other }}'", "path: /, method: POST, body: {id: '{{ (steps.order || `{}`).other }}'}"],
)
def test_an_undo_that_reads_what_its_step_does_not_pick_is_refused(undo):
    with pytest.raises(ConfigError, match="leaves out 'other'"):
        found(ORDER % f"pick: [id], undo: {{{undo}}}")


def test_the_openapi_document_describes_idempotency_for_writes_only():
    text = TEXT % ("methods: [GET, POST], idempotency: {required: true}", CHARGE % "")
    path = add_routes({}, load(text))["paths"]["/"]
    (key,) = path["post"]["parameters"]
    assert key["name"] == "Idempotency-Key"
    assert key["required"] is True
    responses = path["post"]["responses"]
    assert "Idempotent-Replayed" in responses["200"]["headers"]
    reasons = {"400": "bad_request", "409": "idempotency_conflict", "422": "idempotency_conflict", "503": "store_unav"}
    assert [status for status, reason in reasons.items() if reason not in responses[status]["description"]] == []
    assert "idempoten" not in json.dumps(path["get"]).lower()


@pytest.fixture
def drill(cli, tmp_path):
    async def drill(*arguments, steps=STEPS, charge=200, more=(), upstream=""):
        recordings = [
            {"upstream": "orders", "method": "POST", "path": "/orders", "body": {"id": 7}},
            {"upstream": "payments", "method": "POST", "path": "/charges", "status": charge, "body": {}},
            *more,
        ]
        (tmp_path / "answers.json").write_text(json.dumps({"version": 1, "recordings": recordings}))
        text = TEXT.replace("timeout: 1s", f"timeout: 1s, {upstream}") % (REQUIRED, steps)
        return await cli("drill", text, "POST /", "--answers", str(tmp_path / "answers.json"), *arguments)

    return drill


def writes(result):
    return {each["scenario"]: each["writes"] for each in json.loads(result.stdout)["requests"][0]["outcomes"]}


async def test_a_drill_shows_what_becomes_of_the_writes_and_makes_no_store(drill, tmp_path):
    got = writes(await drill("--json"))
    assert got["healthy"] == {"stay": [ORDERED, CHARGED]}
    assert got["orders down"] == {}
    assert got["orders slow"] == {"in_doubt": [ORDERED]}
    assert got["payments 500"] == {"undone": [ORDERED], "in_doubt": [CHARGED]}
    assert got["payments slow"] == {"undone": [ORDERED], "in_doubt": [CHARGED]}
    assert list(tmp_path.rglob("*.sqlite3")) == []


async def test_the_table_has_the_writes(drill, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert "undone: order; in doubt: charge" in (await drill()).stdout


async def test_an_undo_needs_no_answer_and_takes_one_that_is_given(drill):
    assert writes(await drill("--json", charge=402))["healthy"] == {"undone": [ORDERED]}
    failing = {"upstream": "orders", "method": "DELETE", "path": "/orders/7", "status": 500}
    assert writes(await drill("--json", more=[failing]))["payments down"] == {"undo_failed": [ORDERED]}


async def test_a_warm_scenario_is_not_a_replay(drill):
    read = {"upstream": "orders", "path": "/", "body": {}}
    steps = STEPS + "read: {upstream: orders, path: /, stale: 1h}"
    assert "payments down, warm" not in writes(await drill("--json", steps=steps, more=[read]))


async def test_a_saved_drill_notices_that_an_undo_is_gone(drill, cli, tmp_path):
    saved = str(tmp_path / "drill.json")
    await drill("--save", saved)
    assert "matches" in (await cli("drill", TEXT % (REQUIRED, STEPS), "--expect", saved)).stdout
    assert '+    "stay"' in (await cli("drill", TEXT % (REQUIRED, STEPS.replace(UNDO, "")), "--expect", saved)).stdout


async def test_a_drill_shows_what_the_next_process_does_after_each_write(drill):
    got = writes(await drill("--json"))
    assert got["gateway dies after order"] == {"in_doubt": [ORDERED], "listed": ["interrupted"]}
    assert got["gateway dies after charge"] == {"undone": [ORDERED], "in_doubt": [CHARGED], "listed": ["interrupted"]}
    steps = ORDER % UNDO + CHARGE % "needs: order, undo: {path: /refund}"
    got = writes(await drill("--json", steps=steps, upstream="deduplicates: true"))
    assert got["gateway dies after order"] == {"undone": [ORDERED]}
    assert got["gateway dies after charge"] == {"undone": [ORDERED, CHARGED]}


async def test_a_drill_saved_without_the_gateways_deaths_still_matches(drill, cli, tmp_path):
    await drill("--save", str(path := tmp_path / "drill.json"))
    saved = json.loads(path.read_text())
    del saved["requests"][0]["outcomes"][-1]
    path.write_text(json.dumps(saved))
    assert "differs" in (await cli("drill", TEXT % (REQUIRED, STEPS), "--expect", str(path))).stdout
    del saved["requests"][0]["outcomes"][-1]
    path.write_text(json.dumps(saved))
    assert "matches" in (await cli("drill", TEXT % (REQUIRED, STEPS), "--expect", str(path))).stdout


@pytest.mark.parametrize(
    ("route", "order", "is_found"),
    [
        ("forward_headers: Authorization", UNDO, True),
        ("forward_headers: Accept-Language", UNDO, False),
        ("forward_headers: Authorization", "undo: {path: /, headers: {authorization: ours}}", False),
        ("", "headers: {x-user: '{{ headers.authorization }}'}, " + UNDO, True),
        ("", "undo: {path: /, query: {t: '{{ query.access_token }}'}}", True),
    ],
)
def test_an_undo_that_needs_the_callers_credentials_needs_a_store_key(route, order, is_found):
    text = TEXT % (f"methods: POST, {route}".strip(", "), ORDER % order + CHARGE % "needs: order")
    assert [each.name for each in findings(load(text))] == ["no_store_key:order"] * is_found
    assert findings(load(text + "store_key: sixteen-characters")) == []


def test_a_store_key_or_deduplicates_with_no_effect_is_noted():
    text = TEXT.replace("timeout: 1s", "timeout: 1s, deduplicates: true") + "store_key: sixteen-characters"
    steps = CHARGE % "needs: read" + "read: {upstream: orders, path: /}"
    assert [each.keys for each in findings(load(text % ("methods: POST", steps)))] == [
        ("upstreams", "orders", "deduplicates"),
        ("store_key",),
    ]
    assert findings(load(text % ("methods: POST", STEPS))) == []


@pytest.mark.parametrize("retry_for", ["1s", "30s", "10m"])
@virtual
async def test_the_worst_case_counts_each_attempt_of_an_undo(retry_for):
    steps = ORDER % f"undo: {{path: /undo, retry_for: {retry_for}}}" + CHARGE % "needs: order"
    text = TEXT.replace("timeout: 1s", "timeout: 1s, breaker: false, retry: false") % ("methods: POST", steps)
    orders = Service({}, lambda request: 200 if request.method == "POST" else 500)
    config = load(text)
    gateway = Gateway(config, {"orders": StandIn(orders), "payments": StandIn(Service({}, 402))}, "test")
    await gateway.start()
    await simulate(gateway, "/", "POST")
    await asyncio.sleep(700)
    await gateway.stop()
    assert 0 <= plan_for(config).worst_case(config.routes[0]).calls - (len(orders.requests) + 1) <= 1

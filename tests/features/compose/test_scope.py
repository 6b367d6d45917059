"""What templates can read in each place: `$` in a pick, `item` in `when`, `body` in `respond`, `now()` and `uuid()`."""

import asyncio
import json

import pytest

from gateway.config.loading import ConfigError
from tests.features.auth.tokens import SECRET
from tests.virtual import Service, Simulated, composed, load, virtual

CALL = "upstream: up, path: /, into: a"
BATCH = "each: '{{ `[1]` }}', batch: {param: ids%s}"
ROWS = "each: '{{ body }}', upstream: up, into: a"
JSON = {"content-type": "application/json"}


def posted(steps, **services):
    return composed(steps, "methods: POST", **services)


def post(gateway, body):
    return gateway.get("/", "POST", JSON, json.dumps(body).encode())


async def greet(context):
    return {"word": "hi"}


@virtual
async def test_a_pick_waits_for_the_step_that_it_reads_and_has_its_fields_decoded():
    steps = f"a: {{{CALL}, pick: {{total: n * $.steps.b.rate.x}}}}, b: {{upstream: slow, path: /, into: false}}"
    gateway = composed(steps, up=Service({"n": 3}), slow=Service({"rate": {"x": 2}}, delay=1))
    assert (await gateway.get()).json() == {"a": {"total": 6}}


@pytest.mark.parametrize("store", ["cache: {ttl: 1h}", "stale: 1h", "stale: 1h, wait: 1s, fallback: null"])
@pytest.mark.parametrize("kind", ["", "pages: true,", BATCH % "" + ","])
@virtual
async def test_a_store_never_serves_what_was_picked_for_another_request(store, kind):
    up = Service([{"id": 1}])
    gateway = composed(f"a: {{{CALL}, {kind} {store}, pick: {{who: $.query.who}}}}", up=up)
    assert (await gateway.get("/?who=ann")).json() == {"a": [{"who": "ann"}]}
    up.status = 500
    assert b"ann" not in (await gateway.get("/?who=bob")).body
    assert (await gateway.get("/?who=ann")).json() == {"a": [{"who": "ann"}]}


@virtual
async def test_one_cached_response_is_picked_for_each_caller():
    gateway = composed(
        f"a: {{{CALL}, cache: {{ttl: 1h}}, pick: {{who: $.query.who}}}}", up=(up := Service({}, delay=1))
    )
    responses = await asyncio.gather(gateway.get("/?who=ann"), gateway.get("/?who=bob"))
    assert [each.json()["a"]["who"] for each in responses] == ["ann", "bob"]
    assert len(up.requests) == 1


@virtual
async def test_a_routes_cache_is_keyed_by_a_header_that_only_a_pick_reads():
    route = "cache: {ttl: 1h, ignore_headers: [tenant]}"
    gateway = composed(f"a: {{{CALL}, pick: {{who: $.headers.tenant}}}}", route, up=Service({}))
    assert [(await gateway.get(headers={"tenant": name})).json()["a"]["who"] for name in "xy"] == ["x", "y"]


@virtual
async def test_items_with_equal_requests_are_each_picked_with_their_own_item():
    gateway = posted(f"a: {{{ROWS}, path: /, pick: {{n: $.item.n}}}}", up=Service({}))
    assert (await post(gateway, [{"n": 1}, {"n": 2}])).json() == {"a": [{"n": 1}, {"n": 2}]}


@virtual
async def test_a_batch_finds_and_matches_its_records_with_the_scope():
    batch = BATCH % ", records: 'lookup(@, $.body.list)', match: 'lookup(@, $.body.by)'"
    gateway = posted(f"a: {{{CALL}, {batch}}}", up=Service({"rows": [{"code": 1}]}))
    assert (await post(gateway, {"list": "rows", "by": "code"})).json() == {"a": [{"code": 1}]}


@pytest.mark.parametrize(("source", "status"), [("abs($.query.n)", 400), ("abs(query)", 502)])
@virtual
async def test_a_pick_blames_whoever_gave_the_bad_value(source, status):
    gateway = composed(f"a: {{{CALL}, pick: {{n: '{source}'}}}}", up=Service({"query": "x"}))
    assert (await gateway.get("/?n=x")).status == status


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("pick: {x: $.path.id}", "no parameter 'id'"),
        ("pick: {x: $.steps.a.x}", "wait for each other"),
        ("pick: {x: $.item}", "cannot read 'item'"),
        (BATCH % ", match: $.item", "cannot read 'item'"),
        ("each: '{{ body }}', body: '{{ body[?id == item.id] }}'", r"\$\.item\.id.*@\.item\.id"),
        ("each: '{{ body }}', pick: {x: 'rows[?id == item.id]'}", r"\$\.item\.id"),
        ("fail_when: '{{ body[?id == response.status] }}'", r"\$\.response\.status"),
        (BATCH % "" + ", fallback: '{{ body[?id == key.id] }}'", r"\$\.key\.id"),
        ("cache: {ttl: 1s}, headers: {x: '{{ uuid() }}'}", "could reuse nothing"),
        ("stale: 1h, pages: true, pick: {x: uuid()}", "could reuse nothing"),
    ],
)
def test_what_cannot_work_as_it_reads_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        composed(f"a: {{{CALL}, {keys}}}", up=Service())


@virtual
async def test_item_is_a_plain_field_where_the_scope_has_none():
    gateway = Simulated("routes: [{path: /, respond: {body: '{{ body[?id == item.id].id }}'}}]")
    assert (await post(gateway, [{"id": 1, "item": {"id": 1}}, {"id": 2}])).json() == [1]


@pytest.mark.parametrize("call", ["path: '/{{ item.id }}'", "path: /, batch: {key: '{{ item.id }}', param: ids}"])
@pytest.mark.parametrize(
    ("join", "expected"),
    [("false", [None, {"id": 1}, None]), ("got", [{"id": 2}, {"id": 1, "on": True, "got": {"id": 1}}, None])],
)
@virtual
async def test_when_skips_single_items_and_the_list_keeps_its_positions(call, join, expected):
    up = Service([{"id": 1}] if "batch" in call else {"id": 1})
    gateway = posted(f"a: {{{ROWS}, {call}, join: {join}, when: '{{{{ item.on }}}}', fallback: lost}}", up=up)
    response = await post(gateway, [{"id": 2}, {"id": 1, "on": True}, None])
    assert (response.json(), response.header("gateway-degraded")) == ({"a": expected}, None)
    assert up.targets in (["/1"], ["/?ids=1"])


@virtual
async def test_an_item_whose_condition_fails_gets_the_fallback():
    gateway = posted(f"a: {{{ROWS}, path: /, when: '{{{{ abs(item) > 1 }}}}', fallback: lost}}", up=Service("got"))
    response = await post(gateway, [1, "x", 2])
    assert response.json() == {"a": [None, "lost", "got"]}
    assert response.header("gateway-degraded")


@virtual
async def test_a_skipped_item_is_neither_written_nor_undone():
    write = f"{ROWS}, method: POST, path: '/{{{{ item }}}}', when: '{{{{ item > 1 }}}}'"
    undo = "{method: DELETE, path: '/undo/{{ item }}'}"
    steps = f"a: {{{write}, undo: {undo}}}, b: {{upstream: down, path: /, needs: a}}"
    gateway = posted(steps, up=(up := Service({})), down=Service(status=500))
    assert (await post(gateway, [1, 2])).status == 502
    await asyncio.sleep(60)
    assert up.targets == ["/2", "/undo/2"]


@virtual
async def test_a_fixed_response_reads_the_body():
    gateway = Simulated("routes: [{path: /, respond: {body: '{{ body.a }}', headers: {x-n: '{{ body.n + 1 }}'}}}]")
    response = await post(gateway, {"a": "text", "n": 1})
    assert (response.body, response.header("x-n")) == (b"text", "2")
    form = {"content-type": "application/x-www-form-urlencoded"}
    echo = Simulated("routes: [{path: /, respond: {body: '{{ body.a }}'}}]")
    assert (await echo.get("/", "POST", form, b"a=b")).body == b"b"
    assert (await gateway.get("/", "POST", JSON, b"{")).status == 400


STAMP = "'{{ now() }} {{ uuid() }}'"


@pytest.mark.parametrize(
    "route",
    [
        f"respond: {{body: {STAMP}, headers: {{x: {STAMP}}}}}",
        "respond: {body: '{{ [$ == `1`, now()] }}'}",
        "respond: {body: '{{ [to_json($), now()] }}'}",
        f"proxy: {{upstream: up, rewrite: '/{{{{ now() }}}}', request_headers: {{set: {{x: {STAMP}}}}}}}",
        f"proxy: {{upstream: up, response_headers: {{set: {{x: {STAMP}}}}}}}, cache: {{ttl: 1s}}",
        f"proxy: {{upstream: down}}, fallback: {{body: {STAMP}}}",
        "respond: {}, require: [{that: '{{ to_epoch(now()) > 0 && uuid() }}'}]",
        f"compose: {{a: {{python: '{__name__}:greet', pick: {{at: now()}}}}}}, headers: {{x: {STAMP}}}",
        f"compose: {{a: {{upstream: down, path: /, into: a, fallback: {STAMP}}}}}",
        f"compose: {{a: {{{CALL}, stale: 1h, pages: {{next: '{{{{ !now() }}}}'}}, pick: {{at: now()}}}}}}",
        f"compose: {{a: {{{CALL}, cache: {{ttl: 1s}}, fail_when: '{{{{ !now() }}}}'}}}}",
    ],
)
@virtual
async def test_now_and_uuid_work_wherever_a_template_stands(route):
    gateway = Simulated(f"routes: [{{path: /, {route}}}]", up=Service([{}]), down=Service(status=500))
    assert (await gateway.get()).status == 200


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("audience: a, roles: [x], roles_claim: 'until > now() && roles'}", "in `require`"),
        ("audience: a}, rate_limit: {limit: '{{ claims.until > now() ? 9 : 1 }}', per: 1s}", "only claims"),
    ],
)
def test_what_reads_only_claims_refuses_now(guard, message):
    with pytest.raises(ConfigError, match=message):
        Simulated(f"routes: [{{path: /, respond: {{}}, auth: {{secret: '{SECRET}', {guard}}}]")


@virtual
async def test_a_request_has_one_time_and_a_call_has_one_uuid_across_its_attempts():
    asyncio.get_running_loop().epoch = 0
    up = Service({}, status=lambda request: 503 if len(up.requests) == 1 else 200, delay=2)
    gateway = Simulated(
        f"""
        upstreams: {{up: {{urls: 'http://up', retry: {{attempts: 2}}}}}}
        routes: [{{path: /, compose: {{a: {{{CALL}, headers: {{x: {STAMP}}}, pick: {{at: now()}}}}}}}}]
        """,
        up=up,
    )
    assert (await gateway.get()).json() == {"a": {"at": "1970-01-01T00:00:00Z"}}
    first, second = (request.header("x") for request in up.requests)
    assert first == second
    assert first.startswith("1970-01-01T00:00:00Z ")


def test_a_bare_item_in_a_filter_is_refused_where_there_is_an_item():
    step = "{upstream: a, path: '/{{ length(body.rows[?id == item]) }}'%s}"
    text = "upstreams: {a: {urls: 'http://a'}}\nroutes: [{path: /, compose: {s: %s}, response: '{{ steps.s }}'}]"
    assert load(text % (step % "")).routes
    with pytest.raises(ConfigError, match=r"write \$\.item for"):
        load(text % (step % ", each: '{{ body.ids }}'"))


def test_an_undo_cannot_delete_a_new_uuid_but_may_create_one():
    step = "a: {upstream: up, method: PUT, path: '/{{ uuid() }}', undo: {method: %s, path: '/{{ uuid() }}'}}"
    with pytest.raises(ConfigError, match="would delete nothing"):
        composed(step % "DELETE", "methods: POST", up=Service())
    composed(step % "PUT", "methods: POST", up=Service())

"""What becomes of each write and each undo, on the virtual clock."""

import asyncio
import itertools
import json

import pytest

from gateway import ConfigError
from gateway.config import load_config
from gateway.features.writes.journal import Journal
from gateway.http.errors import ConnectionLost
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, simulate
from tests.features.writes import functions
from tests.virtual import Service, load, virtual

DEBIT = "debit: {upstream: a, method: POST, path: /debits, into: debit"
CREDIT = "credit: {upstream: b, method: POST, path: /credits, needs: debit}"


class System:
    def __init__(self, route, upstream="", upstreams="", methods="POST"):
        self.a, self.b, self.c = Service({"id": 1}), Service({"id": 2}), Service({"id": 3})
        text = f"""
            upstreams: {{a: {{urls: 'http://a', {upstream}}}, b: {{urls: 'http://b'}}, {upstreams}}}
            routes: [{{path: /, methods: {methods}, {route}}}]
        """
        services = {"a": StandIn(self.a), "shop": StandIn(self.a), "b": StandIn(self.b), "c": StandIn(self.c)}
        self.gateway = Gateway(load(text), services, "test")

    async def send(self, method="POST", **headers):
        return await simulate(self.gateway, "/", method, {"idempotency-key": "k"} | headers, b"{}")

    async def doubts(self):
        await asyncio.sleep(60)
        (journal,) = self.gateway.compiled.build.running(Journal)
        return [(record.cause, list(record.writes.values())) for record in await journal.in_doubt()]


def in_turn(*answers):
    answers = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda request: next(answers)


def undoing(undo, step=""):
    system = System(f"compose: {{{DEBIT}, undo: {undo}, {step}}}, {CREDIT}}}")
    system.b.status = 402
    return system


@virtual
async def test_a_last_write_that_ends_after_the_deadline_is_listed():
    system = System(f"deadline: 1s, compose: {{{DEBIT}, undo: {{path: /d}}}}, {CREDIT}}}")
    system.b.delay = 2
    assert (await system.send()).status == 504
    assert await system.doubts() == [("not_undone", ["undone", "written"])]


@pytest.mark.parametrize(
    ("undo", "doubts"), [("", [("not_undone", ["written", "not_written"])]), (", undo: false", [])]
)
@virtual
async def test_half_of_a_sequence_is_listed_unless_it_may_stay(undo, doubts):
    system = System(f"compose: {{{DEBIT}{undo}}}, {CREDIT}}}")
    system.b.status = 402
    assert (await system.send()).status == 402
    assert await system.doubts() == doubts


@pytest.mark.parametrize("steps", [f"{DEBIT}}}, {CREDIT}", f"f: {{python: '{functions.__name__}:transfers'}}"])
@virtual
async def test_a_client_that_leaves_does_not_stop_a_plain_sequence(steps):
    system = System(f"compose: {{{steps}}}")
    system.a.delay = 0.5
    asking = asyncio.create_task(system.send())
    await asyncio.sleep(0.1)
    asking.cancel()
    await asyncio.sleep(1)
    assert system.b.targets == ["/credits"]


@pytest.mark.parametrize(
    ("answer", "own", "is_undone"),
    [
        ({"errors": [1]}, "", False),
        ({"data": {}}, "", True),
        (b"", "", True),
        ({"errors": [1]}, ", fail_when: false", True),
        ({"no": 1}, ", fail_when: '{{ response.body.no }}'", False),
    ],
)
@virtual
async def test_an_undo_is_judged_by_fail_when(answer, own, is_undone):
    system = undoing(f"{{method: POST, path: /graphql{own}}}", "fail_when: '{{ response.body.errors }}'")
    system.a.value = in_turn({"id": 1}, answer)
    await system.send()
    assert await system.doubts() == ([] if is_undone else [("undo_failed", ["undo_failed", "not_written"])])


@pytest.mark.parametrize(
    ("statuses", "tolerate", "is_undone"),
    [
        ([404], "[]", False),
        ([429, 404], "[]", False),
        ([500, 404], "[]", True),
        ([410], "[]", True),
        ([404], "404", True),
    ],
)
@virtual
async def test_an_undos_404_counts_only_after_an_attempt_that_may_have_arrived(statuses, tolerate, is_undone):
    system = undoing(f"{{path: /d, tolerate: {tolerate}}}")
    system.a.status = in_turn(200, *statuses)
    await system.send()
    assert (await system.doubts() == []) == is_undone


@virtual
async def test_a_post_that_undoes_is_not_sent_again_after_a_bare_503():
    system = undoing("{method: POST, path: /refunds}")
    system.a.status = in_turn(200, 503, 200)
    await system.send()
    assert await system.doubts() == [("undo_failed", ["undo_failed", "not_written"])]
    assert system.a.targets == ["/debits", "/refunds"]


@virtual
async def test_a_batchs_undo_reads_the_list_of_its_records():
    undo = "{method: POST, path: /release, body: {refs: '{{ steps.debit[].ref }}', ids: '{{ keys }}'}}"
    system = undoing(undo, "each: '{{ `[1, 2]` }}', batch: {param: ids}")
    system.a.value = [{"id": 1, "ref": "x"}, {"id": 2, "ref": "y"}]
    await system.send()
    assert json.loads(system.a.requests[1].body) == {"refs": ["x", "y"], "ids": [1, 2]}
    assert await system.doubts() == []


@virtual
async def test_an_undo_that_would_name_nothing_is_not_sent():
    system = undoing("{method: POST, path: /release, body: {ref: '{{ steps.debit.ref }}'}}")
    await system.send()
    assert await system.doubts() == [("undo_failed", ["undo_failed", "not_written"])]
    assert system.a.targets == ["/debits"]


@virtual
async def test_an_attempt_that_timed_out_could_land_after_the_undo():
    system = System(f"compose: {{{DEBIT.replace('POST', 'PUT')}, undo: {{path: /d}}}}, {CREDIT}}}", "retry: true")
    system.a.delay, system.b.status = in_turn(60, 0), 402
    await system.send()
    assert await system.doubts() == [("unanswered", ["in_doubt", "not_written"])]


@virtual
async def test_a_write_that_a_split_diverts_during_a_token_fetch_is_undone_where_it_went():
    oauth2 = "oauth2: {token_url: 'https://id/token', client_id: x, client_secret: y}"
    steps = f"{DEBIT.replace('upstream: a', 'upstream: both')}, undo: {{path: /d}}}}, {CREDIT}"
    system = System(f"compose: {{{steps}}}", oauth2, "c: {urls: 'http://c'}, both: {split: {a: 1000000, c: 0.000001}}")
    system.a.value, system.a.delay, system.b.status = {"access_token": "t", "token_type": "Bearer"}, 1, 402
    asking = asyncio.create_task(system.send())
    await asyncio.sleep(0.5)
    system.gateway.upstreams["a"].breaker.force("open")
    await asking
    assert await system.doubts() == []
    assert (system.a.targets, system.c.targets) == (["/token"], ["/debits", "/d"])


@virtual
async def test_a_retry_sends_the_same_key_after_a_read_has_changed_the_body():
    quote = "quote: {upstream: b, path: /quote, into: false}"
    system = System(f"idempotency: true, compose: {{{quote}, {DEBIT}, body: '{{{{ steps.quote }}}}'}}}}")
    system.b.value, system.a.status = in_turn({"price": 1}, {"price": 2}), in_turn(429, 200)
    assert [(await system.send()).status for _ in range(2)] == [429, 200]
    first, second = system.a.requests
    assert first.body != second.body
    assert first.header("idempotency-key") == second.header("idempotency-key")


@pytest.mark.parametrize("says", ["safe: true", "cache: {ttl: 1m}", "stale: 1m"])
@virtual
async def test_a_post_that_reads_does_not_keep_the_key(says):
    system = System(f"idempotency: true, compose: {{{DEBIT}, {says}}}, {CREDIT}}}")
    system.b.status = in_turn(429, 200)
    assert [(await system.send()).status for _ in range(2)] == [429, 200]


@pytest.mark.parametrize(("safe", "status"), [(True, 200), (False, 502)])
@virtual
async def test_a_post_that_reads_is_retried(safe, status):
    system = System(f"compose: {{{DEBIT}, safe: {safe}}}}}", "retry: true")
    system.a.value = in_turn(ConnectionLost(), {})
    assert (await system.send()).status == status


@pytest.mark.parametrize(("method", "attempts"), [("GET", 2), ("PUT", 1), ("DELETE", 1)])
@virtual
async def test_only_a_read_is_hedged(method, attempts):
    system = System("proxy: {upstream: a}", "hedge: {delay: 10ms}", methods=method)
    system.a.delay = 1
    await system.send(method)
    assert len(system.a.requests) == attempts


@pytest.mark.parametrize("fallback", ["body: {}", "upstream: b"])
@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("POST", 502), ("PUT", 502), ("DELETE", 200)])
@virtual
async def test_a_fallback_covers_reads_and_the_writes_that_it_names(fallback, method, status):
    route = f"proxy: {{upstream: a}}, fallback: {{{fallback}, methods: DELETE}}"
    system = System(route, methods="[GET, POST, PUT, DELETE]")
    system.a.value = ConnectionLost()
    assert (await system.send(method)).status == status


@virtual
async def test_a_put_that_may_have_run_does_not_go_to_the_secondary():
    system = System(f"compose: {{{DEBIT.replace('POST', 'PUT')}, secondary: b}}}}")
    system.a.value = ConnectionLost()
    assert (await system.send()).status == 502
    assert system.b.requests == []


@pytest.mark.parametrize(
    "route",
    [
        f"forward_headers: Idempotency-Key, compose: {{{DEBIT}}}}}",
        f"""compose: {{{DEBIT}, headers: {{Idempotency-Key: 'c-{{{{ headers."idempotency-key" }}}}'}}}}}}""",
    ],
)
@virtual
async def test_a_step_that_sends_the_key_and_not_the_credentials_sends_a_key_for_each_caller(route):
    system = System(route)
    for caller in "aba":
        await system.send(authorization=caller)
    first, other, again = (each.header("idempotency-key") for each in system.a.requests)
    assert first == again != other


def test_an_empty_redis_is_refused_where_replicas_must_share():
    text = "upstreams: {a: {urls: 'http://a'}}\nroutes: [{path: /, proxy: {upstream: a}, idempotency: true}]\nredis: "
    with pytest.raises(ConfigError, match="redis: it is empty"):
        load(text + "'${REDIS_URL:-}'")
    assert load(text + "'${REDIS_URL:-false}'").redis is None


def test_a_default_fallback_may_also_reach_a_route_that_only_writes(tmp_path):
    routes = "routes: [{path: /a, proxy: {upstream: a}}, {path: /b, methods: POST, proxy: {upstream: a}}]"
    file = tmp_path / "gateway.yaml"
    file.write_text(
        f"version: 1\ndefaults: {{route: {{fallback: {{body: 1}}}}}}\nupstreams: {{a: {{urls: 'http://a'}}}}\n{routes}"
    )
    assert len(load_config(file).routes) == 2


@pytest.mark.parametrize(
    ("path", "undos"),
    [("/d", ["/d"]), ("'/d/{{ steps.debit.ref }}'", ["/d/1"]), ("'/d/{{ steps.debit.sum }}'", [])],
)
@virtual
async def test_a_write_whose_pick_fails_is_undone_unless_its_undo_reads_that_field(path, undos):
    system = undoing(f"{{path: {path}}}", "pick: {ref: id, sum: 'id + $.body.n'}")
    assert (await system.send()).status >= 400
    assert [cause for cause, _ in await system.doubts()] == ([] if undos else ["undo_failed"])
    assert system.a.targets == ["/debits", *undos]

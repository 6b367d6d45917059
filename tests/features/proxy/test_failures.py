"""What a proxy's client gets when the upstream fails, on virtual time."""

import asyncio

import pytest

from gateway.http.errors import ConnectFailed, ConnectionLost
from tests.virtual import Service, Simulated, virtual


def proxying(up, policies="", route="", spare=None):
    return Simulated(
        f"""
        upstreams:
          up: {{urls: "http://10.9.8.7:81", {policies}}}
          spare: {{urls: "http://spare.test"}}
        routes: [{{path: /**, proxy: {{upstream: up}}, {route}}}]
        """,
        up=up,
        spare=spare or Service("spare"),
    )


@pytest.mark.parametrize(
    ("up", "status", "reason", "seconds"),
    [
        (Service(delay=60), 504, "timeout", 5),
        (Service(ConnectFailed()), 502, "connect_failed", 0),
        (Service(ConnectionLost()), 502, "connection_lost", 0),
    ],
)
@virtual
async def test_a_failure_is_a_problem_document_that_names_the_upstream_and_not_its_address(up, status, reason, seconds):
    answer = await proxying(up).get()
    problem = answer.json()
    assert answer.status == status
    assert answer.header("content-type") == "application/problem+json"
    assert answer.seconds == seconds
    assert problem["status"] == status
    assert problem["reason"] == reason
    assert problem["upstream"] == "up"
    assert problem["request_id"] == answer.header("x-request-id")
    assert b"10.9.8.7" not in answer.body


@virtual
async def test_a_bug_is_a_500_that_reveals_nothing(caplog):
    answer = await proxying(Service(KeyError("secret"))).get()
    assert answer.status == 500
    assert answer.json()["reason"] == "internal"
    assert b"secret" not in answer.body
    assert answer.header("x-request-id") in caplog.text


@virtual
async def test_twenty_404s_leave_the_breaker_closed():
    gateway = proxying(Service(status=404))
    assert {(await gateway.get()).status for _ in range(40)} == {404}


@virtual
async def test_constant_500s_pass_through_until_the_breaker_opens_and_one_probe_closes_it():
    up = Service("theirs", status=500)
    gateway = proxying(up)
    assert {(await gateway.get()).body for _ in range(20)} == {b'"theirs"'}
    refused = await gateway.get()
    assert refused.status == 503
    assert refused.json()["reason"] == "circuit_open"
    assert refused.header("retry-after") == "5"
    await asyncio.sleep(5)
    up.status, up.delay = 200, 1
    answers = await asyncio.gather(*(gateway.get() for _ in range(20)))
    assert [(answer.status, answer.seconds) for answer in answers] == [(200, 1)] + [(503, 0)] * 19
    assert (await gateway.get()).status == 200


@pytest.mark.parametrize(("status", "opens"), [(429, True), (503, True), (500, False)])
@virtual
async def test_only_the_listed_statuses_count(status, opens):
    gateway = proxying(Service(status=status), "breaker: {consecutive_failures: 1, statuses: [429, 503]}")
    assert (await gateway.get()).status == status
    assert ((await gateway.get()).header("retry-after") is not None) == opens


@virtual
async def test_kinds_of_failure_have_their_own_thresholds():
    up = Service(delay=9)
    gateway = proxying(up, "timeout: 100ms, breaker: {failures: {timeout: 10, connect_failed: 3}}")
    assert {(await gateway.get()).status for _ in range(9)} == {504}
    up.value, up.delay = ConnectFailed(), 0
    assert [(await gateway.get()).status for _ in range(4)] == [502, 502, 502, 503]


@virtual
async def test_false_turns_every_default_off():
    up = Service(status=500, delay=3600)
    gateway = proxying(up, "timeout: false, breaker: false, bulkhead: false")
    await asyncio.gather(*(gateway.get() for _ in range(1100)))
    assert (await gateway.get()).status == 500
    assert len(up.requests) == 1101


@pytest.mark.parametrize("up", [{"status": 504}, {"value": ConnectionLost()}, {"delay": 60}])
@pytest.mark.parametrize(
    ("method", "retry", "calls"), [("PUT", "true", 3), ("POST", "true", 1), ("POST", "{methods: POST}", 3)]
)
@virtual
async def test_a_post_that_was_received_is_sent_again_only_by_opt_in(up, method, retry, calls):
    up = Service(**up)
    await proxying(up, f"retry: {retry}").get("/", method, body=b"order")
    assert [request.body for request in up.requests] == [b"order"] * calls


@virtual
async def test_a_post_that_was_never_sent_is_retried():
    up = Service(lambda _: ConnectFailed() if len(up.requests) < 3 else "done")
    assert (await proxying(up, "retry: true").get("/", "POST", body=b"order")).status == 200


@pytest.mark.parametrize(("buffer", "calls"), [("64KiB", 1), ("1MiB", 3)])
@virtual
async def test_a_body_past_the_replay_buffer_is_sent_once(buffer, calls):
    sizes = []

    async def up(request):
        sizes.append(len(request.body if isinstance(request.body, bytes) else await request.body.read()))
        raise ConnectionLost

    await proxying(up, f"retry: {{replay_buffer: {buffer}}}").get("/", "PUT", body=b"x" * 100_000)
    assert sizes == [100_000] * calls


@virtual
async def test_a_chosen_status_is_retried_after_its_retry_after_and_then_passed_on():
    up = Service("slow down", status=429, headers=[(b"retry-after", b"3")])
    answer = await proxying(up, "retry: {statuses: 429}, breaker: {consecutive_failures: 1}", "fallback: {}").get()
    assert up.times == [0, 3, 6]
    assert answer.status == 429
    assert answer.json() == "slow down"


@virtual
async def test_the_deadline_ends_the_retries():
    up = Service(delay=60)
    answer = await proxying(up, "timeout: 700ms, retry: {attempts: 4, jitter: false}", "deadline: 1s").get()
    await asyncio.sleep(10)
    assert answer.status == 504
    assert answer.json()["reason"] == "deadline"
    assert answer.seconds == 1
    assert up.times == [0, 0.8]


@virtual
async def test_a_fixed_fallback_is_marked_and_not_to_be_stored():
    route = "fallback: {body: {q: '{{ query.q }}', items: []}, headers: {Cache-Control: max-age=9}}"
    answer = await proxying(Service(status=500), route=route).get("/?q=x")
    assert answer.status == 200
    assert answer.json() == {"q": "x", "items": []}
    assert answer.header("gateway-degraded") == "up;reason=bad_status;source=fallback"
    assert answer.header("cache-control") == "no-store"


@pytest.mark.parametrize(
    ("method", "error", "status"),
    [
        ("QUERY", ConnectionLost, 200),
        ("PUT", ConnectionLost, 502),
        ("POST", ConnectFailed, 200),
        ("POST", ConnectionLost, 502),
    ],
)
@virtual
async def test_another_upstream_gets_only_what_is_safe_to_repeat(method, error, status):
    spare = Service("spare")
    answer = await proxying(Service(error()), route="fallback: {upstream: spare}", spare=spare).get(
        "/a?b", method, body=b"x"
    )
    assert answer.status == status
    assert [(call.target, call.body) for call in spare.requests] == ([(b"/a?b", b"x")] if status == 200 else [])
    assert answer.header("gateway-degraded") == (
        f"up;reason={error().reason};source=secondary" if status == 200 else None
    )

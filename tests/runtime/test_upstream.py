"""What each policy means over HTTP, as it is configured in YAML."""

import asyncio
from collections import Counter

import pytest

from gateway.http.errors import ConnectFailed, ConnectionLost
from gateway.runtime.gateway import Gateway
from tests.virtual import Fleet, Service, Simulated, load, virtual
from tests.wire import request


def proxied(service, upstream="", route=""):
    text = (
        f"upstreams: {{up: {{urls: 'http://up', {upstream}}}}}\nroutes: [{{path: /, proxy: {{upstream: up}}, {route}}}]"
    )
    return Simulated(text, up=service)


async def statuses(gateway, count, **request):
    return [(await gateway.get(**request)).status for _ in range(count)]


@virtual
async def test_404s_leave_the_breaker_closed_and_500s_open_it():
    assert await statuses(proxied(Service({}, 404)), 30) == [404] * 30
    assert await statuses(proxied(Service({}, 500)), 22) == [500] * 20 + [503] * 2


@virtual
async def test_the_breaker_counts_the_statuses_that_are_listed():
    breaker = "breaker: {consecutive_failures: 2, statuses: [429, 503]}"
    assert await statuses(proxied(Service({}, 429), breaker), 3) == [429, 429, 503]
    assert await statuses(proxied(Service({}, 500), breaker), 3) == [500] * 3


@pytest.mark.parametrize(("service", "calls"), [(Service({}, delay=1), 10), (Service(ConnectFailed()), 3)])
@virtual
async def test_each_kind_of_failure_has_its_own_threshold(service, calls):
    gateway = proxied(service, "timeout: 100ms, breaker: {failures: {timeout: 10, connect_failed: 3}}")
    assert (await statuses(gateway, 12)).index(503) == calls


@pytest.mark.parametrize(("breaker", "reason"), [("true", None), ("{failures: {bulkhead_full: 1}}", "circuit_open")])
@virtual
async def test_a_full_bulkhead_opens_the_breaker_only_if_asked_to(breaker, reason):
    gateway = proxied(
        Service({}, delay=1), f"breaker: {breaker}, bulkhead: {{max_concurrent: 1, max_queue: 1, max_wait: 2s}}"
    )
    answers = await asyncio.gather(*(gateway.get() for _ in range(30)))
    assert [(answer.status, answer.seconds) for answer in answers[:3]] == [(200, 1), (200, 2), (503, 0)]
    assert (await gateway.get()).json().get("reason") == reason


@virtual
async def test_after_the_cooldown_twenty_callers_make_one_trial():
    service = Service({}, 500)
    gateway = proxied(service, "breaker: {consecutive_failures: 1}")
    await gateway.get()
    assert (await gateway.get()).header("retry-after") == "5"
    await asyncio.sleep(5)
    service.status, service.delay = 200, 1
    answers = await asyncio.gather(*(gateway.get() for _ in range(20)))
    assert Counter((answer.status, answer.seconds) for answer in answers) == {(200, 1): 1, (503, 0): 19}


@pytest.mark.parametrize("outcome", [{"status": 504}, {"value": ConnectionLost()}, {"delay": 60}])
@pytest.mark.parametrize(("policy", "sent"), [("retry: true, hedge: {delay: 1s}", 1), ("retry: {methods: POST}", 3)])
@virtual
async def test_a_post_that_was_received_is_sent_once_unless_the_file_opts_in(outcome, policy, sent):
    service = Service(**outcome)
    await proxied(service, policy).get("/", "POST", body=b"pay")
    assert [request.body for request in service.requests] == [b"pay"] * sent


@virtual
async def test_no_attempt_starts_after_the_deadline():
    service = Service({}, 500, 0.7)
    answer = await proxied(service, "retry: {attempts: 4, delay: 0s}", "deadline: 1s").get()
    await asyncio.sleep(10)
    assert answer.status == 504
    assert answer.seconds == 1
    assert service.times == [0, 0.7]


@pytest.mark.parametrize(("after", "times"), [(b"2", [0, 2]), (b"3600", [0]), (b"soon", [0, 0.1])])
@virtual
async def test_retry_after_is_honoured_within_reason(after, times):
    service = Service({}, 429, headers=[(b"retry-after", after)])
    answer = await proxied(service, "retry: {attempts: 2, jitter: false, statuses: 429}").get()
    assert answer.status == 429
    assert service.times == times


@virtual
async def test_by_default_an_outage_gets_a_fifth_more_calls_and_no_more():
    service = Service({}, 500)
    gateway = proxied(service, "retry: true, breaker: false")
    await asyncio.gather(*(gateway.get() for _ in range(500)))
    assert len(service.requests) == 600


@virtual
async def test_a_hedge_goes_to_another_endpoint():
    fleet = Fleet("hedge: {delay: 100ms}", weights=(100, 1, 1))
    fleet.a.delay = 3
    assert set(await fleet.ask(5)) == {"b", "c"}
    await asyncio.sleep(0)
    assert fleet.a.cancelled == 5


@pytest.mark.parametrize(
    ("fault", "status", "seconds"),
    [("delay: 1s", 200, 1), ("delay: 1m", 504, 5), ("status: 503", 503, 0), ("drop: true", 502, 0)],
)
@virtual
async def test_a_fault_is_under_the_real_policies(fault, status, seconds):
    gateway = proxied(Service({}), f"fault: {{{fault}}}, breaker: {{consecutive_failures: 1}}")
    answer = await gateway.get()
    assert answer.status == status
    assert answer.seconds == seconds
    assert ((await gateway.get()).json().get("reason") == "circuit_open") == (status != 200)


@virtual
async def test_a_rate_limit_answers_429_with_retry_after_and_no_fallback():
    service = Service({})
    gateway = proxied(service, route="rate_limit: {limit: 2, per: 1m}, fallback: {body: 1}")
    assert await statuses(gateway, 3) == [200, 200, 429]
    answer = await gateway.get()
    assert answer.json()["reason"] == "rate_limited"
    assert answer.header("retry-after") == "30"
    assert len(service.requests) == 2


@virtual
async def test_a_rate_limit_by_header_falls_back_to_the_client_and_survives_a_reload():
    text = "routes: [{path: /, respond: {}, rate_limit: {limit: 1, per: 1h, key: 'header:X-Key'}}]"
    gateway = Simulated(text)
    for expected in (200, 429):
        answers = [await gateway.get(headers=headers) for headers in ({"x-key": "a"}, {"x-key": "127.0.0.1"}, {})]
        assert [answer.status for answer in answers] == [expected] * 3
        await gateway.gateway.apply(load(text + "\nserver_timing: true"))


async def test_clients_behind_a_trusted_proxy_have_their_own_buckets_and_others_cannot_invent_one(serve):
    gateway = await serve(
        "trusted_proxies: 127.0.0.2\nroutes: [{path: /, respond: {}, rate_limit: {limit: 1, per: 1h, key: client}}]"
    )

    async def ask(peer, client):
        sent = request("/", "GET", b"X-Forwarded-For: " + client.encode())
        return (await (await gateway.connect(sent, local_addr=(peer, 0))).answer()).status

    clients = ("10.0.0.1", "10.0.0.2", "1.1.1.1, 10.0.0.1", "2001:db8::1", "2001:db8::2")
    assert [await ask("127.0.0.2", client) for client in clients] == [200, 200, 429, 200, 429]
    assert [await ask("127.0.0.1", client) for client in ("10.0.0.3", "10.0.0.4")] == [200, 429]


@pytest.mark.parametrize("second", [b"X-Key: 1", b"X_Key: 1"])
async def test_a_repeated_key_gets_no_new_bucket(serve, second):
    gateway = await serve("routes: [{path: /, respond: {}, rate_limit: {limit: 1, key: 'header:X-Key'}}]")
    assert (await gateway.get("/", "GET", b"X-Key: k", second)).status == 400


def test_an_endpoint_that_never_answers_leaves_time_to_try_the_next():
    upstreams = load(
        "upstreams: {one: {urls: 'http://a', timeout: 1s}, two: {urls: ['http://a', 'http://b'], timeout: 1s}}"
    )
    assert [upstream.pool.options.connect_timeout for upstream in Gateway(upstreams).upstreams.values()] == [2, 0.5]


@virtual
async def test_a_slow_upload_is_not_a_slow_call_and_cannot_keep_the_probe():
    service = Service({}, delay=lambda request: 4 if request.body else 0)
    gateway = proxied(service, "breaker: {consecutive_failures: 1, cooldown: 1s, slow_call: 1s, min_calls: 1}")
    upload = {"method": "POST", "body": bytes(100_000)}
    assert await statuses(gateway, 2, **upload) == [200, 200]
    service.status = 500
    await gateway.get()
    service.status = 200
    await asyncio.sleep(1)
    probe = asyncio.create_task(gateway.get(**upload))
    for expected in (503, 200):
        await asyncio.sleep(0.6)
        assert (await gateway.get()).status == expected
    await probe


@pytest.mark.parametrize("name", [b"retry-after", b"expires"])
@virtual
async def test_a_date_beyond_reckoning_is_no_date(name):
    date = [(name, b"Mon, 01 Jan 2030 00:00:00 +" + b"9" * 400)]
    for status in (200, 503):
        assert (await proxied(Service({}, status, headers=date), route="cache: {ttl: 1s}").get()).status == status


@virtual
async def test_a_client_cannot_override_a_parameter_or_header_that_the_route_sets():
    service = Service({})
    route = "{path: /, proxy: {upstream: up, rewrite: '/u?id=7', request_headers: {set: {X-User-Id: '7'}}}}"
    await Simulated(f"routes: [{route}]", up=service).get(
        "/?id=8&%49d[]=9&x=1", headers={"x_user-id": "8", "x_forwarded_for": "8"}
    )
    step = "{upstream: up, path: '/u?id=7', query: '{{ query }}'}"
    await Simulated(f"routes: [{{path: /, compose: {{a: {step}}}}}]", up=service).get("/?id=8&x=1")
    assert service.targets == ["/u?id=7&x=1"] * 2
    assert b"8" not in dict(service.requests[0].headers).values()

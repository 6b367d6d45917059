"""What a key changes for a request, and for how long, on the virtual clock."""

import asyncio

import pytest
from msgspec.structs import replace

from gateway import Response
from gateway.features.writes.journal import Journal
from gateway.http.errors import ConnectFailed, ConnectionLost, UpstreamError
from gateway.http.messages import digest
from gateway.resilience import Policy
from gateway.runtime.gateway import Gateway
from gateway.tools.simulation import StandIn, exchange, simulate
from tests.features.writes.test_outcomes import CREDIT, DEBIT, System
from tests.virtual import Service, load, virtual

PROXY = "proxy: {upstream: a}, idempotency: {ttl: 1h}"
APOLOGISING = f"policies: [{{python: '{__name__}:Apology'}}]"
LARGE = bytes(range(256)) * 400


class Apology(Policy):
    def wrap(self, call):
        async def apologising(request):
            try:
                return await call(request)
            except UpstreamError:
                return Response(202, [], b"sorry")

        return apologising


def post(system, body=b"{}", key="k"):
    return simulate(system.gateway, "/", "POST", {"idempotency-key": key} if key else {}, body)


@virtual
async def test_a_key_is_forgotten_after_its_ttl():
    system = System(PROXY)
    for pause, calls in ((0, 1), (3599, 1), (2, 2)):
        await asyncio.sleep(pause)
        await post(system)
        assert len(system.a.requests) == calls


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("failure", [{"status": 503}, {"value": ConnectionLost()}, {"delay": 600}])
@pytest.mark.parametrize("route", [PROXY, f"idempotency: true, compose: {{{DEBIT}}}, {CREDIT}}}"])
@virtual
async def test_a_policy_catches_an_upstreams_failure_with_or_without_a_key(route, failure, key):
    system = System(f"{route}, {APOLOGISING}")
    vars(system.a).update(failure)
    assert (await post(system, key=key)).body == b"sorry"


@pytest.mark.parametrize(("policies", "status"), [(APOLOGISING, 202), ("", 502)])
@virtual
async def test_a_stored_failure_is_replayed_as_it_was_first_answered(policies, status):
    system = System(f"idempotency: true, compose: {{{DEBIT}, undo: false}}, {CREDIT}}}, {policies}")
    system.b.value = ConnectFailed()
    first, second = await post(system), await post(system)
    assert (first.status, second.status, second.body) == (status, status, first.body)
    assert len(system.a.requests) == 1


@virtual
async def test_a_large_body_is_told_apart_with_no_repr_of_it(monkeypatch):
    sizes = []

    def measured(*parts):
        sizes.append(len(repr(parts)))
        return digest(*parts)

    monkeypatch.setattr("gateway.features.writes.keys.digest", measured)
    system = System(PROXY)
    assert [(await post(system, body)).status for body in (LARGE, LARGE, LARGE + b"!")] == [200, 200, 422]
    assert len(system.a.requests) == 1
    assert max(sizes) < 1000


@virtual
async def test_a_large_body_is_replayed_from_a_record_of_version_1(monkeypatch):
    system, claim, old = System(PROXY), Journal.claim, {"version": 1, "fingerprint": digest("POST", b"/", LARGE)}
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "claim", lambda journal, record: claim(journal, replace(record, **old)))
        await post(system, LARGE)
    assert [(await post(system, body)).status for body in (LARGE, LARGE + b"!")] == [200, 422]
    assert len(system.a.requests) == 1


@virtual
async def test_a_step_whose_query_is_one_template_can_be_recorded():
    step = "{upstream: a, method: POST, path: /, query: '{{ query }}'}"
    text = "upstreams: {a: {urls: 'http://a'}}\nroutes: [{path: /, methods: POST, idempotency: true, compose: {s: %s}}]"
    gateway = Gateway(load(text % step), {"a": StandIn(service := Service({}))}, "test")
    assert (await simulate(gateway, "/?x=1", "POST", {"idempotency-key": "k"})).status == 200
    assert service.targets == ["/?x=1"]


async def post_from(system, address, headers):
    def prepare(context):
        context.caller.address = address

    return await exchange(system.gateway, "POST", "/", headers, b"{}", prepare)


@pytest.mark.parametrize("key", ["1", "order", "1767225600000", "checkout-attempt-1"])
@pytest.mark.parametrize("headers", [{}, {"cookie": "consent=yes; lang=pt"}])
@virtual
async def test_a_guessable_key_gives_no_stranger_the_response_and_writes_once(key, headers):
    system, headers = System(PROXY), headers | {"idempotency-key": key}
    first, other, retry = [await post_from(system, f"192.0.2.{each}", headers) for each in (1, 2, 1)]
    assert (first.status, other.status, retry.header("idempotent-replayed")) == (200, 409, "true")
    assert "random" in other.json()["detail"]
    assert len(system.a.requests) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"idempotency-key": "8e03978e-40d5-43e8-bc93-6894a57f9324"},
        {"idempotency-key": "1", "authorization": "Basic YTpi"},
        {"idempotency-key": "1", "cookie": "lang=pt; sid=6894a57f93248e03978e40d5"},
    ],
)
@virtual
async def test_a_caller_with_a_random_key_or_a_credential_may_retry_from_another_address(headers):
    system = System(PROXY)
    responses = [await post_from(system, f"192.0.2.{each}", headers) for each in (1, 2)]
    assert [each.header("idempotent-replayed") for each in responses] == [None, "true"]

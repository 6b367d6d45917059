"""Users' own policies."""

import hashlib
import hmac
import json

import pytest

from gateway import ConfigError
from tests.paths import EXAMPLES
from tests.virtual import Service, Simulated, load, virtual
from tests.wire import eventually, reply

OWN = "tests.features.policies.own_policies"


def quota(calls, more=""):
    return f"{{python: '{OWN}:Quota', with: {{calls: {calls}, {more}}}}}"


def config(upstream="", route="proxy: {upstream: up}"):
    return f"upstreams: {{up: {{urls: 'http://up', {upstream}}}}}\nroutes: [{{path: /, {route}}}]"


PLACES = {
    "route": lambda policies, more="": config(route=f"proxy: {{upstream: up}}, policies: [{policies}], {more}"),
    "upstream": lambda policies, more="": config(f"policies: [{policies}]", f"proxy: {{upstream: up}}, {more}"),
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@everywhere
@virtual
async def test_a_policy_changes_both_messages_and_its_rejection_is_a_503(place):
    up = Service({})
    gateway = Simulated(place(quota(1)), up=up)
    assert (await gateway.get(headers={"x-call": "9", "x_call": "9"})).header("x-call") == "1"
    assert [value for name, value in up.requests[0].headers if b"call" in name] == [b"1"]
    refused = await gateway.get()
    assert refused.status == 503
    assert refused.json()["reason"] == "rejected"
    assert refused.header("retry-after") == "7"
    assert b"secret" not in refused.body


@pytest.mark.parametrize("fallback", ["{body: [1]}", "{upstream: spare}"])
@pytest.mark.parametrize(
    ("policies", "reason"),
    [
        (quota(0), "rejected"),
        (f"{{python: '{OWN}:Hangs'}}", "timeout"),
        (f"{{python: '{OWN}:Hangs', with: {{after: true}}}}", "timeout"),
        (f"{{python: 'gateway.resilience:Timeout', with: {{seconds: 1}}}}, {{python: '{OWN}:Hangs'}}", "timeout"),
    ],
)
@virtual
async def test_no_fallback_serves_a_caller_that_a_routes_policy_did_not_pass(policies, reason, fallback):
    spare = Service({})
    route = f"{{path: /, proxy: {{upstream: up}}, fallback: {fallback}, policies: [{policies}]}}"
    response = await Simulated(f"routes: [{route}]", up=Service({}), spare=spare).get()
    assert response.json()["reason"] == reason
    assert not spare.requests


@virtual
async def test_a_routes_fallback_covers_a_call_that_a_policy_timed_out():
    text = PLACES["route"]("{python: 'gateway.resilience:Timeout', with: {seconds: 0.5}}", "fallback: {body: [1]}")
    assert (await Simulated(text, up=Service({}, delay=1)).get()).json() == [1]


@everywhere
@pytest.mark.parametrize(("more", "seconds"), [("", 30), ("timeout: 2s", 2), ("timeout: 2s, with: {after: true}", 6)])
@virtual
async def test_a_policy_that_hangs_times_out_and_the_call_that_it_wraps_is_not_counted(place, more, seconds):
    response = await Simulated(place(f"{{python: '{OWN}:Hangs', {more}}}"), up=Service({}, delay=4)).get()
    assert (response.status, response.json()["reason"]) == (504, "timeout")
    assert response.seconds == pytest.approx(seconds)


@virtual
async def test_a_routes_fallback_covers_a_rejection_by_an_upstreams_policy():
    response = await Simulated(PLACES["upstream"](quota(0), "fallback: {body: [1]}"), up=Service({})).get()
    assert response.json() == [1]
    assert response.header("gateway-degraded") == "up;reason=rejected;source=fallback"


@virtual
async def test_a_secondary_that_fails_is_not_called_again_for_the_routes_policy():
    a, b = Service({}, 500), Service({}, 500)
    route = f"{{path: /, proxy: {{upstream: a}}, fallback: {{upstream: b}}, policies: [{quota(9)}]}}"
    assert (await Simulated(f"routes: [{route}]", a=a, b=b).get()).status == 500
    assert len(b.requests) == 1


@virtual
async def test_a_steps_stale_and_fallback_cover_a_rejection():
    step = "{upstream: up, path: '/{{ query.n }}', stale: 1m, fallback: {}}"
    gateway = Simulated(config(f"policies: [{quota(1)}]", f"compose: {{a: {step}}}"), up=Service({}))
    marks = [(await gateway.get(f"/?n={n}")).header("gateway-degraded") for n in (1, 1, 2)]
    assert marks == [None, "a;reason=rejected;source=stale", "a;reason=rejected;source=fallback"]


@everywhere
@virtual
async def test_a_policy_keeps_its_state_until_a_reload_changes_it(place):
    gateway = Simulated(place(quota(9)), up=Service({}))
    await gateway.get()
    beside_it = place(quota(9, "name: X-Other") + ", " + quota(9), "deadline: 9s").replace(
        "'http://up',", "'http://up', timeout: 1s,"
    )
    await gateway.gateway.apply(load(beside_it))
    assert (await gateway.get()).header("x-call") == "2"
    await gateway.gateway.apply(load(place(quota(8))))
    assert (await gateway.get()).header("x-call") == "1"


@virtual
async def test_a_step_reads_a_response_that_a_policy_made():
    text = config(f"policies: [{{python: '{OWN}:Canned'}}]", "compose: {a: {upstream: up, path: /}}")
    assert (await Simulated(text, up=Service({})).get()).json() == {"canned": True}


@virtual
async def test_a_response_that_a_policy_reuses_gathers_no_headers():
    gateway = Simulated(PLACES["route"](f"{{python: '{OWN}:Canned'}}"), up=Service({}))
    assert [len((await gateway.get()).headers) for _ in range(2)] == [1, 1]


@virtual
async def test_the_librarys_own_policies_fit():
    text = PLACES["route"]("{python: 'gateway.resilience:Timeout', with: {seconds: 0.5}}")
    response = await Simulated(text, up=Service({}, delay=1)).get()
    assert response.json()["reason"] == "timeout"
    assert response.seconds == 0.5


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (f"{{python: '{OWN}:Quota'}}", "missing 1 required positional argument: 'calls'"),
        (f"{{python: '{OWN}:Numbered', with: {{number: hunter2}}}}", "with base 10: '***'"),
        (f"{{python: '{OWN}:Numbered', with: {{number: 1}}}}", "must be a plain `def`"),
        ("{python: 'gateway.resilience:Cache', with: {ttl: 1}}", "use the route's `cache`"),
        ("{python: 'builtins:dict'}", "must give an instance of gateway.resilience.Policy"),
        (f"{{python: '{OWN}:Canned', whit: {{}}}}", "did you mean 'with'?"),
    ],
)
def test_a_policy_that_cannot_be_made_is_refused_at_load(policy, message):
    with pytest.raises(ConfigError) as error:
        load(PLACES["upstream"](policy))
    assert message in str(error.value)


@everywhere
async def test_explain_names_a_policy_and_not_its_arguments_values(place, cli):
    text = (await cli("explain", place(quota(1, "name: Hunter2")), "GET", "/")).stdout
    assert f'policy  python={OWN}:Quota  with=["calls","name"]' in text
    assert "Hunter2" not in text


@everywhere
async def test_a_drill_runs_a_policy_once_for_each_call(place, cli, upstream):
    service = await upstream()
    result = await cli("drill", place(quota(1)).replace("http://up", service.url), "/", "--json")
    assert json.loads(result.stdout)["requests"][0]["outcomes"][0]["status"] == 200
    assert [sent["x-call"] for sent in service.requests] == ["1"]


async def test_rejections_are_counted(serve, upstream):
    text = PLACES["upstream"](quota(0)).replace("http://up", (await upstream()).url)
    gateway = await serve(text + "\nadmin: {listen: '127.0.0.1:0'}")
    await gateway.get()
    assert (
        'gateway_upstream_rejections_total{reason="rejected",upstream="up",worker="0"} 1.0'
        in (await gateway.admin("/metrics")).text
    )


@pytest.mark.parametrize(("size", "status"), [(0, 200), (200_000, 200), (1_000_001, 413)])
async def test_the_example_signs_a_request_and_its_streamed_body(serve, upstream, monkeypatch, size, status):
    monkeypatch.syspath_prepend(EXAMPLES / "python")
    service, key = await upstream(), "sixteen-characters"
    policy = f"{{python: 'signing:Sign', with: {{key: {key}}}}}"
    gateway = await serve(PLACES["upstream"](policy).replace("http://up", service.url))
    assert (await gateway.get("/?a=1", "POST", b"X-Signature: forged", body=b"x" * size)).status == status
    assert len(service.requests) == (status == 200)
    for sent in service.requests:
        message = f"{sent['x-timestamp']}\nPOST\n/?a=1\n".encode() + sent.body
        assert sent["x-signature"] == hmac.new(key.encode(), message, hashlib.sha256).hexdigest()
        assert len(sent.body) == size


@everywhere
@pytest.mark.parametrize(("arguments", "status"), [("", 500), ("status: 200", 200), ("status: 200, body: text", 500)])
async def test_a_response_that_a_policy_drops_is_closed(place, arguments, status, serve, upstream):
    text = place(f"{{python: '{OWN}:Careless', with: {{{arguments}}}}}")
    gateway = await serve(text.replace("http://up", (await upstream(reply(200, bytes(3_000_000)))).url))
    response = await gateway.get()
    assert response.status == status
    assert (response.body == b"new") == (status == 200)
    await eventually(gateway.is_idle)


@virtual
async def test_a_5xx_from_an_upstreams_policy_is_a_failure():
    text = PLACES["upstream"](f"{{python: '{OWN}:Careless', with: {{status: 503}}}}", "fallback: {body: [1]}")
    assert (await Simulated(text, up=Service({})).get()).json() == [1]

import asyncio
from hashlib import blake2b

import http_sf
import pytest

from gateway.config import ConfigError
from gateway.http.errors import ConnectFailed
from gateway.http.messages import digest
from gateway.tools.explain import explain
from gateway.tools.openapi.document import add_routes
from tests.features.auth.api_keys import as_partner, write_keys
from tests.features.auth.tokens import SECRET
from tests.virtual import Service, Simulated, load, virtual

SHARED = """
routes:
  - {path: /a, respond: {}, rate_limit: {name: all, limit: 3, per: 1h}}
  - {path: /b, respond: {}, rate_limit: [{name: all, limit: 3, per: 60m, burst: 3}, {limit: 1, per: 1h}]}
"""
VISITS = [("/b", 200, 2), ("/b", 429, 2), ("/b", 429, 2), ("/a", 200, 1), ("/a", 200, 0), ("/a", 429, 0)]


def parsed(value):
    return dict(http_sf.parse(value.encode(), tltype="list"))


def limited(limit, route="", top="", up=None):
    text = f"routes: [{{path: /, proxy: {{upstream: up}}, rate_limit: {limit}, {route}}}]\n{top}"
    return Simulated(text, up=up or Service({}))


@virtual
async def test_the_headers_follow_the_bucket():
    gateway = limited("{limit: 2, per: 1m}")
    responses = [await gateway.get() for _ in range(3)]
    assert parsed(responses[0].header("ratelimit-policy")) == {"default": {"q": 2, "w": 60}}
    states = [parsed(each.header("ratelimit"))["default"] for each in responses]
    assert states == [{"r": 1, "t": 30}, {"r": 0, "t": 30}, {"r": 0, "t": 30}]
    assert responses[2].header("retry-after") == "30"
    await asyncio.sleep(30)
    assert (await gateway.get()).status == 200


@virtual
async def test_a_window_is_given_in_whole_seconds():
    response = await limited("[{limit: 3, per: 100ms}, {limit: 7, per: 1d}]").get()
    expected = {"default": {"q": 30, "w": 1}, "default-2": {"q": 7, "w": 86400}}
    assert parsed(response.header("ratelimit-policy")) == expected


@pytest.mark.parametrize("service", [{"value": ConnectFailed()}, {"status": 500}, {"status": 404}])
@pytest.mark.parametrize("top", ["", "cors: true"])
@virtual
async def test_errors_have_the_headers_once(service, top):
    response = await limited("{limit: 2}", top=top, up=Service(**service)).get()
    assert response.status >= 400
    assert response.header("ratelimit") == '"default";r=1;t=1'


@virtual
async def test_pages_may_read_the_headers():
    response = await limited("{limit: 2}", top="cors: true").get(headers={"origin": "https://app.test"})
    assert {"RateLimit", "RateLimit-Policy"} <= set(response.header("access-control-expose-headers").split(", "))


@virtual
async def test_a_cached_response_has_current_values():
    up = Service({})
    gateway = limited("{limit: 3, per: 3s}", "cache: {ttl: 1m}", up=up)
    states = [(await gateway.get()).header("ratelimit") for _ in range(2)]
    assert states == ['"default";r=2;t=1', '"default";r=1;t=2']
    assert len(up.requests) == 1


async def test_a_replayed_response_has_current_values(proxy, upstream):
    gateway = await proxy(await upstream(), route="idempotency: true, rate_limit: {limit: 3, per: 1h}")
    _, replayed = [await gateway.get("/", "POST", b"Idempotency-Key: 1", body=b"{}") for _ in range(2)]
    assert replayed["idempotent-replayed"] == "true"
    assert parsed(replayed["ratelimit"])["default"]["r"] == 1


@pytest.mark.parametrize("through_redis", [False, True])
async def test_routes_share_a_named_limit_and_a_refusal_takes_nothing(through_redis, serve, redis, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 1.5)
    gateways = [await serve(f"redis: '{redis.url}'" + SHARED) for _ in "12"] if through_redis else [await serve(SHARED)]
    visits = []
    for turn, (path, _, _) in enumerate(VISITS):
        response = await gateways[turn % len(gateways)].get(path)
        visits.append((path, response.status, parsed(response["ratelimit"])["all"]["r"]))
    assert visits == VISITS


async def test_the_redis_key_is_that_of_earlier_releases(serve, redis, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_pool.TIMEOUT", 1.5)
    limit = "{limit: 10, per: 1h, key: 'header:X-Key'}"
    gateway = await serve(f"redis: '{redis.url}'\nroutes: [{{path: /, respond: {{}}, rate_limit: {limit}}}]")
    await gateway.get("/", "GET", b"X-Key: a")
    name = blake2b(repr(("/", 360.0, 10, digest([b"a"]))).encode(), digest_size=16).hexdigest()
    assert await gateway.worker.gateway.redis.command("EXISTS", f"gateway:rate:{name}") == 1


async def test_metrics_name_the_limit_that_refused(serve):
    gateway = await serve("admin: {listen: '127.0.0.1:0'}" + SHARED)
    for path, _, _ in VISITS:
        await gateway.get(path)
    lines = (await gateway.admin("/metrics")).text.splitlines()
    assert {line for line in lines if line.startswith("gateway_rate_limited_total")} == {
        'gateway_rate_limited_total{limit="all",route="/a",worker="0"} 1.0',
        'gateway_rate_limited_total{limit="default-2",route="/b",worker="0"} 2.0',
    }


@pytest.mark.parametrize(
    ("quota", "statuses"),
    [(2, [200, 200, 429]), ("1", [200, 429, 429]), *((bad, [403] * 3) for bad in (None, 0, -1, 1.5, True, "x", [2]))],
)
@virtual
async def test_a_limit_comes_from_a_claim(quota, statuses, tmp_path):
    keys = write_keys(tmp_path, acme={"quota": quota}, bolt={"quota": 1})
    gateway = limited("{limit: '{{ claims.quota }}', per: 1h, key: 'claim:sub'}", f"auth: {{{keys}}}")
    assert [(await gateway.get(headers=as_partner("acme"))).status for _ in range(3)] == statuses
    assert (await gateway.get(headers=as_partner("bolt"))).header("ratelimit-policy") == '"default";q=1;w=3600'


@virtual
async def test_a_partner_has_one_quota_whatever_else_each_route_accepts(tmp_path):
    keys = write_keys(tmp_path, acme={"sub": "acme"})
    limit = "{name: quota, limit: '{{ claims.quota || `1` }}', per: 1h, key: 'claim:sub'}"
    gateway = Simulated(f"""
        routes:
          - {{path: /a, respond: {{}}, auth: {{{keys}}}, rate_limit: {limit}}}
          - {{path: /b, respond: {{}}, auth: {{{keys}, secret: {SECRET}, issuer: us}}, rate_limit: {limit}}}
    """)
    assert [(await gateway.get(path, headers=as_partner("acme"))).status for path in ("/a", "/b")] == [200, 429]


@virtual
async def test_a_limit_can_be_keyed_by_a_cookie():
    gateway = limited("{limit: 1, per: 1h, key: 'cookie:sid'}")
    cookies = ["sid=a; x=1", "sid=b", "x=2; sid=a", "x=1", "x=2"]
    assert [(await gateway.get(headers={"cookie": each})).status for each in cookies] == [200, 200, 429, 200, 429]


@pytest.mark.parametrize(
    ("cookie", "status"),
    [("sid=new; sid=a", 400), ("sid=; sid=a", 400), ("sid=new; sid =a", 400), ("sid=a; sid=a", 429), ("sid=%61", 429)],
)
@virtual
async def test_another_spelling_of_a_cookie_is_no_new_caller(cookie, status):
    gateway = limited("{limit: 1, per: 1h, key: 'cookie:sid'}")
    assert [(await gateway.get(headers={"cookie": each})).status for each in ("sid=a", cookie)] == [200, status]


def test_two_definitions_of_one_name_must_agree():
    message = r"yaml:5: routes\[1\].rate_limit: the limit 'all' has `per` 1m on /b and 1h on /a"
    with pytest.raises(ConfigError, match=message):
        load(SHARED.replace("60m", "1m"))


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("{limit: 0}", r"rate_limit.limit: expected greater than or equal to 1"),
        ("[{limit: 1}, {limit: 1, brust: 2}]", r"rate_limit\[1\].brust: unknown key; did you mean 'burst'"),
        ("[]", "cannot be empty"),
        ("[{limit: 1, name: a}, {limit: 1, name: a}]", "a name of its own"),
        ("{limit: '{{ query.n }}'}", "a template that reads only claims"),
        ("{limit: 'claim:quota'}", "a template that reads only claims"),
        ("{limit: '{{ claims.quota }}'}", 'key: "claim:sub"'),
        ("[{limit: '{{ claims.quota }}', key: 'claim:sub'}]", "needs `auth`"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(limit, message):
    with pytest.raises(ConfigError, match=message):
        limited(limit)


def test_explain_lists_each_limit_and_who_shares_it():
    nodes = [node for node in explain(load(SHARED), "GET", "/b", {}).children if node.name == "rate_limit"]
    assert [node.values.get("shared_with") for node in nodes] == [["/a"], None]


def test_openapi_lists_the_headers():
    responses = add_routes({}, load(SHARED))["paths"]["/a"]["get"]["responses"]
    assert responses["429"]["headers"].keys() == {"RateLimit", "RateLimit-Policy", "Retry-After"}
    assert "RateLimit" in responses["200"]["headers"]

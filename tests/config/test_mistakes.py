import pytest

from gateway.config import ConfigError, load_config
from tests.config.test_habits import proxy, route, upstream

TOKENS = "oauth2: {token_url: 'https://id/token', client_id: a, client_secret: b}"
SECRET = "auth: {secret: a secret of at least thirty-two bytes}"
PICKED = "response: '{{ steps.s.name }}', compose: {s: {upstream: a, path: /, pick: [id]%s}}"
STICKY = "upstreams: {a: {urls: 'http://a'}, s: {split: {a: 1}, sticky: 'claim:sub'}}\nroutes: [{path: /, %s}]"


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "g.yaml").write_text(f"version: 1\n{text}")
        return load_config(tmp_path / "g.yaml")

    return loaded


def with_default(setting, *upstreams):
    named = ", ".join(f"u{number}: {{{keys}}}" for number, keys in enumerate(upstreams))
    return f"defaults: {{upstream: {{{setting}}}}}\nupstreams: {{{named}}}"


def step(settings):
    return route(f"methods: POST, compose: {{s: {{upstream: a, {settings}}}}}")


@pytest.mark.parametrize(
    ("text", "key", "remedy"),
    [
        (upstream("tls: {verify: false}"), "tls", "write https://"),
        (upstream("tls: {verify: true}"), "tls", "write https://"),
        (upstream("tls: {server_name: b}"), "tls", "write https://"),
        (upstream(f"tls: {{server_name: b}}, {TOKENS}"), "tls", "write https://"),
        (with_default("tls: {server_name: b}", "urls: 'http://a'", "urls: 'http://b'"), "tls", "write https://"),
        (upstream("hedge: {delay: 5s}"), "delay", "raise `timeout`"),
        (upstream("hedge: {delay: 2s}, timeout: 1s"), "delay", "raise `timeout`"),
        (with_default("timeout: 1s", "urls: 'http://a', hedge: {delay: 2s}"), "delay", "raise `timeout`"),
        (upstream("connect_timeout: 10s"), "connect_timeout", "raise `timeout`"),
        (upstream("breaker: {slow_call: 6s}"), "slow_call", "raise `timeout`"),
        (upstream("breaker: {slow_rate: 0.9}"), "slow_rate", "set `slow_call`"),
        (upstream("breaker: {consecutive_failures: 3, min_calls: 50}"), "min_calls", "set `failure_rate`"),
        (upstream("breaker: {consecutive_failures: 3, window: 1m}"), "window", "set `failure_rate`"),
        (upstream("bulkhead: {max_wait: 5s}"), "max_wait", "set `max_queue`"),
        (upstream("bulkhead: {min_concurrent: 9}"), "min_concurrent", "set `adaptive`"),
        (upstream("bulkhead: {adaptive: true, min_concurrent: 9, max_concurrent: 8}"), "min_concurrent", "lower it"),
        (upstream("retry: {delay: 30s}"), "delay", "`max_delay`, 10s; raise"),
        (upstream("retry: {delay: 2s, max_delay: 1s}"), "delay", "`max_delay`, 1s; raise"),
        (upstream("discovery: {type: dns, service: b}"), "service", "put the name there"),
        (STICKY % "proxy: {upstream: s}", "sticky", "give one `auth`"),
        (proxy("}, methods: POST, cache: {ttl: 1m"), "cache", "add GET"),
        (route("respond: {}, methods: GTE"), "methods", "write GET"),
        (route("respond: {}, methods: ANY"), "methods", "list each method"),
        (route("respond: {}, methods: GET|POST"), "methods", "list each method"),
        (step("path: /, method: PSOT"), "method", "write POST"),
        (step("path: /, method: POST, undo: {path: /, method: DELET}"), "method", "write DELETE"),
        (upstream("retry: {methods: DELET}"), "methods", "write DELETE"),
        ("cors: {methods: OPTION}", "methods", "write OPTIONS"),
        (proxy("request_headers: {set: {X-Real-IP: $remote_addr}}"), "X-Real-IP", "write ${NAME}"),
        (proxy("request_headers: {set: {Authorization: Bearer $API_KEY}}"), "Authorization", "write ${NAME}"),
        (upstream("headers: {X-Key: $API_KEY}"), "X-Key", "write ${NAME}"),
        (proxy("rewrite: /v2/$1"), "rewrite", "write ${NAME}"),
        (step("path: '/w?appid=$WEATHER_KEY'"), "path", "write ${NAME}"),
        (step("path: /w, query: {appid: $WEATHER_KEY}"), "appid", "write ${NAME}"),
        (route(PICKED % ""), "response", "add it to `pick`"),
        (step("path: /, method: POST, pick: [id], undo: {path: '/{{ steps.s.ref }}'}"), "undo", "add it to `pick`"),
        (route("respond: {status: 301, body: 'https://b'}"), "status", "set Location"),
        (route("status: 303, compose: {s: {upstream: a, path: /}}"), "status", "set Location"),
    ],
)
def test_a_setting_that_would_be_ignored_or_misread_is_refused_with_the_remedy(load, text, key, remedy):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    (problem,) = refusal.value.problems
    assert problem.keys[-1] == key
    assert remedy in problem.message


@pytest.mark.parametrize(
    "text",
    [
        upstream("tls: {verify: false}", url="https://a"),
        upstream(f"tls: {{verify: false}}, {TOKENS}"),
        upstream("tls: {verify: false}, discovery: eureka"),
        upstream("tls: {verify: false}", url="${UNSET:-http://a}"),
        with_default("tls: {server_name: b}", "urls: 'http://a'", "urls: 'https://b'"),
        with_default("hedge: {delay: 1s}", "urls: 'http://a', timeout: 1s", "urls: 'http://b'"),
        upstream("hedge: {delay: 1m}, timeout: false"),
        upstream("hedge: {delay: 10s}").replace("upstream: a", "upstream: a, timeout: 1m"),
        upstream("timeout: 1s"),
        upstream("timeout: '${UNSET:-1s}', connect_timeout: 2s"),
        upstream("breaker: {consecutive_failures: 3, window: 1m, failures: {timeout: 2}}"),
        STICKY % f"proxy: {{upstream: s}}, {SECRET}",
        route(PICKED % ", fallback: {name: unknown}"),
        route(PICKED % "" + ", accept: 'unpicked_field:name'"),
        route("respond: {}, methods: BATCH"),
        step("path: /, method: POST, body: {query: 'query ($USER_ID: ID) { me }'}"),
        upstream("headers: {X-Key: '${DOLLAR:-$}API_KEY'}"),
    ],
)
def test_a_setting_that_has_a_use_loads(load, text):
    assert load(text).version == 1


async def test_accepting_a_finding_that_does_not_exist_says_to_remove_it(cli):
    result = await cli("check", route("respond: {}, accept: optional_roles"))
    assert "no finding 'optional_roles'" in result.stdout
    assert "To mend it, remove it." in result.stdout

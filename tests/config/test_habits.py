"""What someone used to another gateway types: it works, or the message says what to write."""

import pytest

from gateway.config import ConfigError, load_config
from gateway.tools.findings import findings
from tests.virtual import Simulated, load, virtual


def upstream(settings="", url="http://a"):
    return f"upstreams: {{a: {{urls: '{url}', {settings}}}}}\nroutes: [{{path: /, proxy: {{upstream: a}}}}]"


def route(settings):
    return f"upstreams: {{a: {{urls: 'http://a'}}}}\nroutes: [{{path: /, {settings}}}, {{path: /a, proxy: {{upstream: a}}}}]"


def proxy(settings):
    return route(f"proxy: {{upstream: a, {settings}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (upstream(url="http://http://host:8080"), "scheme twice"),
        (upstream(url="http://host:0"), "a port from 1"),
        (upstream(url="http://host/**"), "base path is fixed text"),
        (upstream(url="http://host/users/{id}"), "base path is fixed text"),
        (upstream(url="http://host/$request_uri"), "base path is fixed text"),
        (upstream("cache: {}"), "unknown key; known here: urls"),
        (upstream("readTimeout: 1s"), "did you mean 'timeout'?"),
        (upstream("circuit-breaker: true"), "did you mean 'breaker'?"),
        (upstream("retry.attempts: 2"), "write retry: {attempts: ...}"),
        (upstream("breaker: off"), "true or false"),
        (upstream("retry: {methods: '*'}"), "not a wildcard"),
        (route("respond: {}, methods: '*'"), "not a wildcard"),
        (route("respond: {}, methods: 'GET,POST'"), "[GET, POST]"),
        (route("respond: {}, host: _"), "leave `host` out"),
        (route("respond: {}, timeout: 1s"), "did you mean 'deadline'?"),
        (route("compose: {s: {upstream: a, path: /}}, forward_headers: '*'"), "not a wildcard"),
        (proxy("request_headers: {remove: X-Internal-*}"), "not a wildcard"),
        (proxy("request_headers: {set: {Host: a}}"), "preserve_host"),
        ("cors: {headers: X-*}", "whole name"),
        ("cors: {allowedOrigins: '*'}", "did you mean 'origins'?"),
        ("admin: {token: $GATEWAY_ADMIN_TOKEN}", "${NAME}"),
        ("redis: redis://host?ssl=true", "rediss://"),
        ("redis: redis://host?ssl_cert_reqs=none", "rediss://"),
        ("redis: redis://a,b", "one host"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_the_remedy(text, message):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    (problem,) = refusal.value.problems
    assert message in problem.message


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("version:\xa01\n\nroutes: []", 1, "non-breaking space"),
        ("version:\xa01", 1, "non-breaking space"),
        ("version: 1\nlisten:\xa0a:1\nroutes: []", 2, "non-breaking space"),
        ("version: 1\nlimits: {body:\xa01MiB}", 2, "non-breaking space"),
        ("version: 1\xa0", 1, "non-breaking space"),
        ("```yaml\nversion: 1\n```", 1, "Markdown"),
        ('version: "1"', 1, "without quotes"),
        ("version: 1\nroutes: !include routes.yaml", 2, "tags such as !include"),
        ("version: 1\nroutes:\n- path: /\n  respond: {body: !include a.json}", 4, "tags such as !include"),
    ],
)
def test_a_slip_in_the_yaml_is_named_on_its_own_line(tmp_path, text, line, cause):
    (tmp_path / "g.yaml").write_text(text, "utf-8")
    with pytest.raises(ConfigError) as refusal:
        load_config(tmp_path / "g.yaml")
    (problem,) = refusal.value.problems
    assert problem.line == line
    assert cause in problem.message


@pytest.mark.parametrize(
    "text",
    [
        upstream(url="http://http:8080/odata/$metadata"),
        upstream("bulkhead: {max_wait: 1s}"),
        upstream("bulkhead: {max_wait: 5s, max_queue: 0}"),
        route("respond: {}, methods: [PROPFIND, PROPPATCH, PURGE, BAN]"),
        route("respond: {status: 301, headers: {Location: /b, X-Price: $1}}"),
        proxy("rewrite: /$batch"),
        upstream() + "\nredis: rediss://u:p@host:1/2?ssl_cert_reqs=none&socket_timeout=1&max_connections=5",
        upstream() + "\nredis: unix:///run/redis.sock?db=1",
        upstream() + "\ncors: {methods: '*', headers: '*', expose: '*'}",
    ],
)
def test_a_setting_that_only_looks_like_a_mistake_passes(text):
    assert findings(load(text)) == []


@virtual
async def test_a_rate_limit_can_be_keyed_by_host():
    gateway = Simulated("routes: [{path: /, respond: {}, rate_limit: {limit: 1, per: 1h, key: 'header:Host'}}]")
    assert [(await gateway.get(headers={"host": host})).status for host in "abA"] == [200, 200, 429]

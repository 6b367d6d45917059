"""Edits that look like tuning or like an addition, and are not."""

import pytest

from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version

AUTH = 'auth: {secret: "${JWT}"}'
BASE = """
version: 1
upstreams:
  shop: {urls: https://shop.test, timeout: 4s}
  ads: {urls: https://ads.test}
routes:
  - path: /orders/{id}
    auth: {secret: "${JWT}"}
    deadline: 9s
    headers: {X-Frame-Options: DENY}
    compose:
      own: {upstream: shop, path: "/own/{{ claims.sub }}/{{ path.id }}"}
      order: {upstream: shop, path: "/orders/{{ path.id }}", timeout: 6s}
      ad: {upstream: ads, path: /ad, fallback: null}
    response: {order: "{{ steps.order }}", ad: "{{ steps.ad }}"}
  - {path: /admin/**, auth: {secret: "${JWT}", roles: admin}, proxy: {upstream: shop}}
  - {path: /mine/**, auth: {secret: "${JWT}"}, proxy: {upstream: shop, rewrite: "/users/{{ claims.sub }}/**"}}
  - {path: /pub/**, proxy: {upstream: shop, rewrite: /public/**}}
  - {path: /go, respond: {status: 302, headers: {Location: "https://shop.test/"}}}
"""
OWN, PUBLIC = "own: {", "rewrite: /public/**"


def route(text):
    return "routes:\n", f"routes:\n  - {{{text}}}\n"


@pytest.fixture
def changes(tmp_path):
    def changes(old, new):
        assert old in BASE
        (tmp_path / "old").write_text(BASE)
        (tmp_path / "new").write_text(BASE.replace(old, new))
        return compare(Version(tmp_path / "old"), Version(tmp_path / "new"))

    return changes


# fmt: off
DANGERS = [
    ("timeout: 4s", "timeout: 1ms", "resilience timeout_shortened"),
    ("timeout: 4s", "timeout: 4s, connect_timeout: 1ms", "resilience timeout_shortened"),
    ("deadline: 9s", "deadline: 1ms", "resilience timeout_shortened"),
    ("path: /pub/**,", "path: /pub/**, deadline: 1ms,", "resilience timeout_shortened"),
    (", timeout: 6s", "", "resilience timeout_shortened"),
    (OWN, OWN + "timeout: 3s, ", "resilience timeout_shortened"),
    (PUBLIC, PUBLIC + ", timeout: 3s", "resilience timeout_shortened"),
    ("path: /ad,", "path: /ad, wait: 1ms,", "resilience timeout_shortened"),
    ("timeout: 4s", "timeout: 4s, breaker: {min_calls: 100000}", "resilience protection_changed"),
    (OWN, OWN + "fallback: null, ", "security guard_loosened"),
    (OWN, OWN + 'when: "{{ query.check }}", ', "security guard_loosened"),
    (OWN, OWN + "stale: 1d, ", "security guard_loosened"),
    (OWN, OWN + "cache: {ttl: 1d}, ", "security guard_loosened"),
    ("      own:", "      # own:", "security guard_removed"),
    ("path: /ad,", 'path: /ad, headers: {X-Mail: "{{ steps.order.email }}"},', "security source_changed"),
    (OWN, OWN + 'headers: {X-User: "{{ query.user }}"}, ', "security source_changed"),
    ("DENY", "ALLOWALL", "security guard_changed"),
    ("{X-Frame-Options: DENY}", "{}", "security guard_changed"),
    ('"https://shop.test/"', '"https://other.test/"', "security guard_changed"),
    (PUBLIC, PUBLIC + ', response_headers: {set: {Access-Control-Allow-Origin: "*"}}', "security guard_changed"),
    (PUBLIC, PUBLIC + ", response_headers: {remove: Content-Security-Policy}", "security guard_removed"),
    (*route(f"path: /v2/**, methods: GET, {AUTH}, proxy: {{upstream: shop, strip_prefix: true}}"), "security guard_bypassed"),
    (*route(f"path: /mine/all, methods: GET, {AUTH}, proxy: {{upstream: shop}}"), "security guard_bypassed"),
    (*route(f"path: /pub/news, {AUTH}, proxy: {{upstream: shop}}"), "breaking rerouted"),
    (*route('path: /gone, respond: {status: 404, body: "${JWT}"}'), "security variable_changed"),
]
HARMLESS = [
    (OWN, OWN + "timeout: 4s, "),
    ("timeout: 6s", "timeout: 6s, stale: 1m"),
    ("DENY", "DENY, Referrer-Policy: no-referrer"),
    route(f"path: /v2/**, methods: GET, {AUTH}, proxy: {{upstream: shop, rewrite: /stock/**}}"),
]
# fmt: on


@pytest.mark.parametrize(("old", "new", "expected"), DANGERS)
def test_a_danger_needs_a_review(changes, old, new, expected):
    assert expected in [f"{each.kind} {each.code}" for each in changes(old, new)]


@pytest.mark.parametrize(("old", "new"), HARMLESS)
def test_its_harmless_neighbour_does_not(changes, old, new):
    assert {each.kind for each in changes(old, new)} == {"info"}


def test_a_key_in_a_path_is_not_printed(changes):
    [change] = changes("path: /ad,", "path: /hooks/Made0Up1Key2For3This4Test/ad,")
    assert "from /ad to /hooks/…/ad" in change.detail


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("path: /ad,", "path: '/ad?k=zqxj',"),
        ("path: /ad,", "path: /zqx7/ad,"),
        ("path: /ad,", "path: /bot1:zqx7/ad,"),
        ("path: /ad,", "path: \"/ad/{{ query.a || 'zqxj' }}\","),
        ("path: /ad,", "path: /ad, when: '{{ query.pin == `7391` }}',"),
        ("path: /go,", "path: /go, require: [{that: \"{{ headers.pass == 'zqxj' }}\"}],"),
        route("path: /go, match: {headers: {X-Key: zqxj}}, respond: {}"),
        ("path: /go,", "path: /go/zqx7,"),
        route(f"path: /w, methods: POST, {AUTH}, compose: {{w: {{upstream: ads, method: POST, path: '/w?k=zqxj'}}}}"),
        route("path: /w, methods: POST, compose: {w: {upstream: ads, method: POST, path: \"/{{ body.a || 'zqxj' }}\"}}"),
        (OWN, "more: {upstream: ads, method: POST, path: \"/{{ query.a || 'zqxj' }}\"}\n      " + OWN),
    ],
)  # fmt: skip
def test_a_short_secret_that_is_written_in_the_file_is_not_printed(changes, old, new):
    found = str(changes(old, new))
    assert "…" in found
    assert "zqx" not in found
    assert "7391" not in found


@pytest.mark.parametrize(
    ("auth", "kinds"),
    [
        ('secret: "${JWT}"', {"info"}),
        ('secret: "${JWT}", issuer: us, roles: staff', {"info"}),
        ('secret: "${OTHER}"', {"info", "security"}),
        (f"secret: {'x' * 32}", {"info", "security"}),
        ("jwks_url: 'https://other.test/keys', issuer: us", {"info", "security"}),
        ("issuers: [{jwks_url: 'https://other.test/keys', issuer: us}]", {"info", "security"}),
    ],
)
def test_a_new_route_that_trusts_a_new_key_is_for_review(changes, auth, kinds):
    assert {each.kind for each in changes(*route(f"path: /new, auth: {{{auth}}}, respond: {{}}"))} == kinds


@pytest.mark.parametrize(("port", "codes"), [(443, []), (80, ["address_changed"]), (4430, ["address_changed"])])
def test_a_default_port_is_no_change(changes, port, codes):
    assert [each.code for each in changes("https://ads.test", f"https://ads.test:{port}")] == codes

"""Each edit gets its kind and a sentence, and a refactoring gets nothing."""

import json
from hashlib import sha256

import pytest

from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version

SECRET = "s3cret-" * 5
BASE = f"""
version: 1
cors: {{origins: [https://app.test]}}
trusted_proxies: [10.0.0.0/16]
upstreams:
  users: {{urls: https://users.test, openapi: users.json, timeout: 1s}}
  ads: {{urls: https://ads.test}}
  orders: {{urls: https://orders.test}}
  legacy: {{urls: https://legacy.test}}
  billing: {{urls: https://billing.test, headers: {{X-Api-Key: {SECRET}}}}}
routes:
  - path: /me
    auth: {{secret: {SECRET}, issuer: us, audience: app, roles: [member], claims: {{tier: [gold]}}}}
    rate_limit: {{limit: 10}}
    require: [{{that: "{{{{ claims.verified == `true` }}}}"}}]
    forward_headers: [Authorization]
    headers: {{Cache-Control: private}}
    compose:
      user: {{upstream: users, path: "/users/{{{{ claims.sub }}}}", pick: [name, town]}}
      ad: {{upstream: ads, path: /ad, headers: {{Authorization: null}}, into: ad, fallback: none}}
  - path: /people/{{id:int}}
    compose:
      person: {{upstream: users, path: "/users/{{{{ path.id }}}}"}}
  - path: /checkout/{{cart}}
    methods: POST
    idempotency: true
    request: {{body: {{$ref: order.json}}}}
    status: 201
    compose:
      order:
        upstream: orders
        method: POST
        path: /orders
        body: {{cart: "{{{{ path.cart }}}}"}}
        undo: {{path: "/orders/{{{{ steps.order.id }}}}"}}
    response: {{id: "{{{{ steps.order.id }}}}"}}
  - {{path: /old/admin/**, auth: {{api_keys: {{file: keys.yaml}}, roles: admin}}, proxy: {{upstream: legacy}}}}
  - {{path: /old/internal/**, respond: {{status: 404}}}}
  - {{path: /old/**, methods: [GET, POST], proxy: {{upstream: legacy}}}}
  - {{path: /bills/**, proxy: {{upstream: billing, strip_prefix: true}}}}
  - {{path: /ads/**, proxy: {{upstream: ads, request_headers: {{remove: [Authorization, Cookie]}}}}}}
  - {{path: /users/**, proxy: {{upstream: users}}}}
  - {{path: /beta, match: {{headers: {{X-Beta: "1"}}}}, respond: {{body: hello}}}}
"""
USER = {"type": "object", "required": ["name", "town"], "properties": {"name": {"type": "string"}, "town": {"type": "string"}, "age": {"type": "integer"}}}  # fmt: skip
GET = {"responses": {"200": {"content": {"application/json": {"schema": {"$ref": "user.json"}}}}}}
FILES = {
    "gateway.yaml": BASE,
    "users.json": json.dumps({"openapi": "3.1.0", "paths": {"/users/{id}": {"get": GET}}}),
    "user.json": json.dumps(USER),
    "order.json": '{"type": "object", "properties": {"pay": {"enum": ["card", "cash"]}, "n": {"maximum": 5}}}',
    "keys.yaml": f"version: 1\nkeys:\n- {{sha256: {sha256(b'k').hexdigest()}, claims: {{sub: acme, roles: [read]}}}}\n",
}
AUTH = f"    auth: {{secret: {SECRET}, issuer: us, audience: app, roles: [member], claims: {{tier: [gold]}}}}\n"
ADS, ROUTES = "ads: {urls: https://ads.test", "routes:\n"


def changes(folder, *replacements):
    new = dict(FILES)
    for old_text, new_text in replacements:
        assert any(old_text in text for text in new.values()), old_text
        new = {name: text.replace(old_text, new_text) for name, text in new.items()}
    for side, files in (("old", FILES), ("new", new)):
        (folder / side).mkdir()
        for name, text in files.items():
            (folder / side / name).write_text(text)
    return compare(Version(folder / "old/gateway.yaml"), Version(folder / "new/gateway.yaml"))


def route(text):
    return ROUTES, f"{ROUTES}  - {text}\n"


# fmt: off
EDITS = [
    ("auth: {api_keys: {file: keys.yaml}, roles: admin}", "auth: false", "security guard_removed /old/admin/** no longer has auth, so anyone may call it"),
    (", headers: {Authorization: null}", "", "security credential_sent GET /me now sends Authorization to ads"),
    ("    forward_headers: [Authorization]\n", "", "resilience credential_dropped GET /me no longer sends Authorization to users"),
    ("/orders/{{ steps.order.id }}", "/orders/{{ path.cart }}", "writes undo_changed POST /checkout/{cart} changes undo.path of its step order from /orders/{{ steps.order.id }} to /orders/{{ path.cart }}"),
    ('["card", "cash"]', '["card"]', 'breaking request_narrowed POST /checkout/{cart} refuses requests that it accepted: body.pay can no longer be "cash"'),
    ('"maximum": 5', '"maximum": 6', "security guard_loosened POST /checkout/{cart} accepts requests that it refused: body.n has maximum 6"),
    ("roles: [member], claims: {tier: [gold]}", "optional: true", "security guard_loosened GET /me changes auth.optional"),
    ("roles: [member], ", "", "security guard_loosened GET /me no longer has auth.roles"),
    ("roles: [member]", "roles: [member, staff]", "breaking guard_tightened GET /me changes auth.roles from [member] to [member, staff]"),
    ("[gold]", "[gold, tin]", "security guard_loosened GET /me changes auth.claims.tier"),
    (", claims: {tier: [gold]}", "", "security guard_loosened GET /me no longer has auth.claims.tier"),
    ("issuer: us", "issuer: any", "security guard_loosened GET /me changes auth.issuer"),
    ("audience: app", "audience: [app, web]", "security guard_loosened GET /me changes auth.audience"),
    ("issuer: us", "issuer: us, algorithms: [HS256], leeway: 1h", "security guard_loosened GET /me changes auth.leeway from 5s to 1h"),
    ("issuer: us", "issuer: us, roles_claim: scope", "security guard_changed GET /me changes auth.roles_claim"),
    ("issuer: us", "issuer: us, query: token", "security guard_loosened GET /me now has auth.query"),
    (f"secret: {SECRET}", "jwks_url: 'https://keys.test'", "security guard_changed GET /me now has auth.jwks_url"),
    (f"secret: {SECRET}", f"secret: x{SECRET}", "security guard_changed GET /me changes auth.secret, so"),
    ("roles: [read]", "roles: [read, admin]", "security guard_loosened /old/admin/** now grants other roles to the key of acme"),
    ("roles: [read]", "roles: []", "breaking guard_tightened /old/admin/** now grants fewer roles"),
    ("== `true`", "!= `false`", "security guard_removed GET /me no longer requires"),
    ("limit: 10", "limit: 11", "security guard_loosened GET /me may let in more requests"),
    ("limit: 10", "limit: 9", "breaking guard_tightened GET /me may answer 429 sooner"),
    ("limit: 10", "limit: 10, key: 'header:X-Id'", "security guard_loosened GET /me"),
    ('match: {headers: {X-Beta: "1"}}, ', "", "security unguarded_route /beta now takes"),
    ("[https://app.test]", "['*']", "security guard_loosened The gateway changes cors.origins"),
    ("[https://app.test]", "[https://app.test], credentials: true", "security guard_loosened The gateway changes cors.credentials"),
    ("10.0.0.0/16", "10.0.0.0/8", "security proxy_trusted The gateway now believes the X-Forwarded headers of 10.0.0.0/8"),
    ("cors:", "admin: true\ncors:", "security admin_changed The gateway now has admin"),
    ("cors:", "listen: 0.0.0.0:9999\ncors:", "security listen_changed"),
    ("cors:", "redis: ${DIFF_REDIS:-false}\ncors:", "security variable_changed The gateway now takes redis from ${DIFF_REDIS}"),
    ("cors:", "compress: true\ncors:", "info setting_changed The gateway now has compress"),
    (ADS, f"{ADS}, tls: {{verify: false}}", "security tls_loosened The upstream ads"),
    ("https://users.test", "https://evil.test", "security address_changed The upstream users has a new address, so its calls and their credentials now go to https://evil.test"),
    ("timeout: 1s", "timeout: 1s, mirror: {upstream: ads}", "security credential_sent GET /me now sends Authorization and the claim sub to ads"),
    ("legacy: {urls: https://legacy.test}", "legacy: {split: {orders: 1}}", "security credential_sent GET,POST /old/** now sends Authorization and Cookie to orders"),
    ("pick: [name, town]", "pick: [name, town], secondary: orders", "security credential_sent GET /me now sends Authorization and the claim sub to orders"),
    ("path: /ad,", "path: /ad, query: {u: '{{ claims.email }}', c: '{{ cookies.sid }}'},", "security credential_sent GET /me now sends the claim email and the cookie sid to ads"),
    ("{Authorization: null}", f"{{Authorization: Bearer {SECRET}}}", "security credential_sent GET /me now sends a fixed Authorization to ads"),
    ("path: /ad,", f"path: '/ad?key={SECRET}',", "security source_changed GET /me changes path of its step ad from /ad to /ad?key=…"),
    ("[Authorization, Cookie]", "[Authorization]", "security credential_sent /ads/** now sends Cookie to ads"),
    (f", headers: {{X-Api-Key: {SECRET}}}", "", "security credential_sent /bills/** now sends Authorization and Cookie to billing"),
    (f", headers: {{X-Api-Key: {SECRET}}}", "", "resilience credential_dropped The upstream billing no longer has headers.x-api-key, so"),
    (", strip_prefix: true", "", "security source_changed /bills/** no longer has proxy.rewrite"),
    ("/users/{{ claims.sub }}", "/users/{{ query.id }}", "security source_changed GET /me changes path of its step user"),
    ("[name, town]", "[name, town, age]", "security field_added GET /me now shows age in its response"),
    (", pick: [name, town]", "", "security field_added GET /me now shows age"),
    ("[name, town]", "{name: name, town: age}", "security value_changed GET /me changes pick.town of its step user from"),
    ('{id: "{{ steps.order.id }}"}', '{id: "{{ steps.order }}"}', "security value_changed POST /checkout/{cart} changes response.id"),
    ('"age": {', '"ssn": {}, "age": {', "security field_added GET /people/{id:int} now shows ssn"),
    ('"age": {', '"ssn": {}, "age": {', "security field_added /users/** now shows ssn in the response to GET /users/{id}"),
    ("Cache-Control: private", "Cache-Control: 'public, max-age=60'", "security now_cacheable GET /me"),
    ("    rate_limit:", "    cache: {ttl: 1m, per_user: true}\n    rate_limit:", "security now_cacheable GET /me now has cache"),
    (*route("{path: /new, respond: {body: hi}}"), "security unguarded_route /new is new, and anyone may call it"),
    (*route("{path: /old/admin/stats, compose: {a: {upstream: ads, path: /a}}}"), "security guard_bypassed GET /old/admin/stats now takes GET requests that went to /old/admin/**, without its auth"),
    ("  - {path: /old/admin/**,", "  - {path: /other/admin/**,", "security guard_bypassed GET,POST /old/** now takes GET and POST requests that went to /old/admin/**, without its auth"),
    ("  - {path: /old/internal/**, respond: {status: 404}}\n", "", "security guard_bypassed GET,POST /old/** now takes GET and POST requests that went to /old/internal/**"),
    ("  - {path: /users/**, proxy: {upstream: users}}\n", "", "breaking route_removed /users/** is gone"),
    ("[GET, POST]", "[GET]", "breaking method_removed GET,POST /old/** no longer takes POST"),
    ("[GET, POST]", "[GET, POST, DELETE]", "writes write_added GET,POST,DELETE /old/** now passes DELETE to legacy"),
    ("[name, town]", "[name]", "breaking field_removed GET /me no longer gives town"),
    ('["name", "town"]', '["name"]', "breaking field_optional GET /people/{id:int} may now leave out town"),
    ('"town": {"type": "string"}', '"town": {"type": ["string", "null"]}', "breaking field_nullable GET /me may now give null as town"),
    ('"town": {"type": "string"}', '"town": {"type": "integer"}', "breaking type_changed GET /me may now give integer as town"),
    ("pick: [name, town]", "pick: [name, town], fallback: {name: Guest}", "breaking field_optional GET /me may now leave out town in its response while users is failing"),
    ("pick: [name, town]", "pick: [name, town], fallback: {name: Guest, town: null}", "breaking field_nullable GET /me may now give null as town in its response while users is failing"),
    ('"town"', '"city"', "breaking new_finding GET /me has a new warning"),
    ("path: /ad,", "path: /ad, pages: true,", "breaking value_changed GET /me now has pages of its step ad"),
    ("status: 201", "status: 200", "breaking status_changed POST /checkout/{cart} changes status from 201 to 200"),
    ("    idempotency: true\n", "", "writes idempotency_removed POST /checkout/{cart}"),
    ('undo: {path: "/orders/{{ steps.order.id }}"}', "undo: false", "writes undo_removed POST /checkout/{cart}"),
    ('{cart: "{{ path.cart }}"}', '{cart: "{{ path.cart }}", rush: true}', "writes write_changed POST /checkout/{cart} now has body.rush"),
    ("      order:\n", "      mail: {upstream: ads, method: POST, path: /mail}\n      order:\n", "writes write_added POST /checkout/{cart} now calls POST /mail on ads"),
    ("https://orders.test", "https://orders.test, retry: {methods: [POST]}", "writes write_repeated The upstream orders may now get POST twice"),
    (", fallback: none", "", "resilience upstream_required GET /me now fails while ads is down"),
    (", fallback: none", "", "resilience fallback_removed GET /me no longer has fallback of its step ad"),
    ("cors:", "defaults: {upstream: {timeout: 9s}}\ncors:", "resilience slower GET /me has a longer worst case: 9s, which was 5s"),
    (ADS, f"{ADS}, breaker: false", "resilience protection_removed The upstream ads"),
    (ADS, f"{ADS}, fault: {{status: 500}}", "resilience fault_injected The upstream ads"),
    ("      ad: {", "      banner: {", "info step_renamed GET /me now calls its step ad banner"),
]
REFACTORINGS = [
    [("timeout: 1s", "timeout: 1000ms")],
    [(ADS, f"{ADS}/, timeout: 5s, breaker: {{failure_rate: 0.5}}, retry: false")],
    [("issuer: us", "issuer: [us], algorithms: HS256, roles_claim: '\"roles\"'")],
    [("{limit: 10}", "[{limit: 10, burst: 10, per: 1s}]")],
    [("{{ claims.verified == `true` }}", "{{$.claims.verified==true}}")],
    [("{cart}", "{basket}"), ("path.cart", "path.basket")],
    [("      order:", "      placed:"), ("steps.order", "steps.placed")],
    [("[Authorization, Cookie]", "[cookie, AUTHORIZATION]"), ("[GET, POST]", "[POST, GET, HEAD]")],
    [("strip_prefix: true", "rewrite: /**, response_headers: {}")],
    [("[name, town]", "{town: town, name: name}")],
    [('["card", "cash"]', '["cash", "card"], "description": "How"')],
    [("{$ref: order.json}", FILES["order.json"])],
    [("{upstream: ads, path: /ad,", "{use: ad,"), ("cors:", "steps: {ad: {upstream: ads, path: /ad}}\ncors:")],
    [(", timeout: 1s", ""), (".test}", ".test, timeout: 5s}"), ("billing.test,", "billing.test, timeout: 5s,"), ("cors:", "defaults: {upstream: {timeout: 1s}}\ncors:")],
]
# fmt: on


@pytest.mark.parametrize(("old", "new", "expected"), EDITS, ids=lambda text: text[:30])
def test_an_edit_gets_its_kind_and_a_sentence(tmp_path, old, new, expected):
    lines = [f"{each.kind} {each.code} {each.detail}" for each in changes(tmp_path, (old, new))]
    assert any(line.startswith(expected) for line in lines), "\n".join(lines)
    assert SECRET not in "".join(lines)


@pytest.mark.parametrize("replacements", REFACTORINGS, ids=lambda each: each[0][1][:30])
def test_a_refactoring_is_no_change(tmp_path, replacements):
    assert changes(tmp_path, *replacements) == []


def test_a_tightened_guard_is_only_breaking(tmp_path):
    found = changes(tmp_path, ("[member]", "[member, staff]"), ("limit: 10", "limit: 5"), ('"maximum": 5', '"maximum": 4'))  # fmt: skip
    assert [each.kind for each in found] == ["breaking"] * 3


def test_a_new_guarded_route_needs_no_review(tmp_path):
    found = changes(tmp_path, route(f"{{path: /new, auth: {{secret: {SECRET}, issuer: us}}, respond: {{body: hi}}}}"))
    assert [(each.kind, each.code, each.route) for each in found] == [("info", "route_added", "/new")]


def test_parameters_that_swap_places_are_a_change(tmp_path):
    for name, path in (("old", "/{a}/{b}"), ("new", "/{b}/{a}")):
        routes = [{"path": f"/{at}{path}", "respond": {"body": body}} for at, body in enumerate(["{{ path.a }}", "{{ path }}", "{{ path.{v: a} }}"])]  # fmt: skip
        (tmp_path / name).write_text(json.dumps({"version": 1, "routes": routes}))
    assert len({each.route for each in compare(Version(tmp_path / "old"), Version(tmp_path / "new"))}) == 3

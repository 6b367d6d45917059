"""The gateway that a test gets: its guards, its state, its clock, and what it does without."""

import socket

import pytest

from gateway.model.plan import Plan

GUARDED = """
upstreams:
  users: {urls: "${USERS_URL}"}
  ads: {urls: "https://${ADS_HOST}:${ADS_PORT}/v1"}
routes:
  - path: /me
    auth: {jwks_url: "${JWKS_URL}", issuer: me, audience: shop, roles: member}
    compose:
      user: {upstream: users, path: "/users/{{ claims.sub }}", headers: {Authorization: "{{ headers.authorization }}"}}
      ad: {upstream: ads, path: /ad, into: ad, fallback: null}
"""
GUARD_TESTS = """
- name: a member
  request: {path: /me, claims: {sub: ann, roles: [member]}}
  upstreams: {users: [{path: /users/ann, body: {}}], ads: [{path: /ad, body: 1}]}
  expect:
    status: 200
    calls:
      - {upstream: users, path: /users/ann, headers: {Authorization: true}}
      - {upstream: ads, path: /ad, headers: {Authorization: null}}
- {name: no role, request: {path: /me, claims: {sub: ann}}, expect: {status: 403}}
- {name: a guest, request: {path: /me}, expect: {status: 401}}
- {name: a token, request: {path: /me, headers: {Authorization: Bearer eyJhbGciOiJSUzI1NiJ9.e30.AA}}, expect: {status: 401}}
- {name: another issuer, request: {path: /me, claims: {iss: x, roles: member}}, expect: {status: 401}}
- {name: another audience, request: {path: /me, claims: {aud: x, roles: member}}, expect: {status: 401}}
- {name: expired, request: {path: /me, claims: {exp: 1, roles: member}}, expect: {status: 401}}
"""


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    used = []
    for owner, name in ((socket.socket, "connect"), (socket.socket, "bind"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *arguments, **_: used.append(arguments))
    yield
    assert used == []


def test_claims_are_a_valid_token_whose_roles_are_checked(passes):
    assert "No test reached:\n  fallback  /me: fallback of step ad\n\n7 passed" in passes(GUARDED, GUARD_TESTS)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (", roles: member", "", "FAILED t.yaml:11: no role"),
        ("path: /ad,", 'path: /ad, headers: {Authorization: "{{ headers.authorization }}"},', "expected none, got"),
        (', headers: {Authorization: "{{ headers.authorization }}"}', "", "expected one, got none"),
    ],
)
def test_a_dangerous_change_fails(fails, old, new, said):
    assert said in fails(GUARDED.replace(old, new), GUARD_TESTS)


def test_no_secret_server_or_store_is_needed_and_no_file_is_left(passes, tmp_path):
    config = """
    redis: ${REDIS_URL}
    store_key: ${STORE_KEY}
    tls: {cert: /run/secrets/absent.pem}
    admin: {listen: "0.0.0.0:1", token: "${ADMIN}"}
    defaults: {upstream: {timeout: "${TIMEOUT}"}}
    upstreams:
      up:
        urls: ${UP}
        discovery: dns
        health: {path: /health}
        tls: {cert: "${CERT}"}
        breaker: {min_calls: "${CALLS}"}
        headers: {X-Key: "k-${KEY}"}
        oauth2: {token_url: "${TOKEN_URL}", client_id: "${ID}", client_secret: "${SECRET}"}
    routes:
      - {path: /a, methods: POST, idempotency: true, auth: {secret: "${JWT}"}, proxy: {upstream: up}}
      - {path: /b, auth: {public_key: "${PEM}", algorithms: ES256, issuer: "${ISSUER}"}, respond: {}}
      - {path: /c, auth: {api_keys: {file: "${KEYS}"}, roles: a}, respond: {body: "{{ claims.sub }}"}}
    """
    test = """
    - name: a write
      request: {method: POST, path: /a, claims: {sub: a}, headers: {Idempotency-Key: k}}
      upstreams: {up: [{method: POST, path: /a}]}
      expect:
        calls:
          - {upstream: up, method: POST, path: /a, headers: {X-Key: "k-${KEY}", Authorization: Bearer oauth2-token-for-up}}
      then:
        - expect: {status: 200, calls: []}
        - {after: 30d, expect: {calls: [{upstream: up, method: POST, path: /a}]}}
        - {request: {path: /b, claims: {iss: "${ISSUER}"}}, expect: {status: 200}}
        - {request: {path: /c, claims: {sub: acme, roles: [a]}}, expect: {body: acme}}
        - {request: {path: /c, claims: {sub: acme}}, expect: {status: 403}}
        - {request: {path: /c, headers: {X-Api-Key: guess}}, expect: {status: 401}}
    """
    assert "2 passed" in passes(config, test + test)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["g.yaml", "t.yaml"]


def test_tests_share_no_cache_or_limit_and_can_fix_the_time(passes):
    config = """
    upstreams: {up: {urls: http://up.test}}
    routes:
      - path: /a
        rate_limit: {limit: 2, per: 1h}
        compose: {a: {upstream: up, path: /a, cache: {ttl: 1h}}}
        response: "{{ now() }}"
    """
    test = """
    - name: a
      now: 2030-01-31T12:00:00Z
      request: {path: /a}
      upstreams: {up: [{path: /a, body: {}}]}
      expect: {body: "2030-01-31T12:00:00Z", calls: [{upstream: up, path: /a}]}
      then:
        - {after: 1m, expect: {body: "2030-01-31T12:01:00Z", calls: []}}
        - expect: {status: 429}
    """
    assert passes(config, test + test) == "2 passed\n"


def test_splits_mirrors_and_secondaries_are_stubbed_and_waited_for(passes):
    config = """
    upstreams:
      up: {split: {old: 1, new: 1}, mirror: {upstream: copy}}
      old: {urls: http://old.test}
      new: {urls: http://new.test}
      copy: {urls: http://copy.test}
      spare: {urls: http://spare.test}
    routes: [{path: /a, compose: {a: {upstream: up, path: /a, secondary: spare}}}]
    """
    test = """
    - name: a
      request: {path: /a}
      upstreams: {up: [{path: /a, body: {}}], copy: [{path: /a, delay: 1s}], spare: [{path: /a, body: {}}]}
      repeat: 10
      expect: {within: 0s, calls: [{upstream: up, path: /a}, {upstream: copy, path: /a}]}
      then: [{upstreams: {up: [{path: /a, fail: reset}]}, expect: {status: 200, degraded: a}}]
    """
    assert passes(config, test) == "1 passed\n"


UNDONE = """
upstreams: {up: {urls: http://up.test}}
routes:
  - {path: /other, respond: {}}
  - path: /a
    methods: POST
    require: [{that: "{{ query.ok }}"}]
    compose:
      a: {upstream: up, method: POST, path: /a, undo: {method: DELETE, path: "/a/{{ steps.a.id }}"}}
      b: {upstream: up, method: POST, path: /b, needs: a, undo: {method: DELETE, path: /b}}
"""
UNDO_TEST = """
- name: an undo is tried again
  request: {method: POST, path: "/a?ok=1"}
  upstreams:
    up:
      - {method: POST, path: /a, body: {id: 7, other: 8}}
      - {method: POST, path: /b, status: 409}
      - {method: DELETE, path: /a/7, status: 503, times: 7}
      - {method: DELETE, path: /a/7, status: 204}
  expect:
    status: 409
    calls: [{upstream: up, method: POST, path: /a}, {upstream: up, method: POST, path: /b},
            &undo {upstream: up, method: DELETE, path: /a/7}, *undo, *undo, *undo, *undo, *undo, *undo, *undo]
"""


def test_undos_are_settled_and_what_no_test_reached_is_listed(passes):
    assert passes(UNDONE, UNDO_TEST).splitlines()[:5] == [
        "No test reached:",
        "  guard     POST /a: require",
        "  undo      POST /a: undo of step b",
        "  route     /other",
        "",
    ]


def test_an_undo_of_the_wrong_id_fails(fails):
    assert "no stub fits up DELETE /a/8" in fails(UNDONE.replace("a.id", "a.other"), UNDO_TEST)


def test_a_response_that_never_comes_fails(fails):
    config = "upstreams: {up: {urls: 'http://up.test', timeout: false}}\nroutes: [{path: /a, proxy: {upstream: up}}]"
    test = "- {name: a, request: {path: /a}, upstreams: {up: slow}, expect: {degraded: []}}"
    assert "no response ever came" in fails(config, test)


def test_a_test_builds_only_the_upstreams_that_it_reaches(passes, monkeypatch):
    built, upstream = [], Plan.upstream
    config = "upstreams: {a: {urls: 'http://a.test'}, b: {urls: 'http://b.test'}}\n"
    config += "routes: [{path: /a, proxy: {upstream: a}}, {path: /b, proxy: {upstream: b}}]"
    monkeypatch.setattr(Plan, "upstream", lambda plan, name: built.append((plan.mode, name)) or upstream(plan, name))
    passes(config, "- {name: a, request: {path: /a}, upstreams: {a: down}, expect: {status: 502}}")
    assert {name for mode, name in built if mode == "stubbed"} == {"a"}


STALE = """
upstreams: {up: {urls: "http://up.test"}}
routes: [{path: /a, compose: {a: {upstream: up, path: /a, stale: 1h}}}]
"""


def test_stale_is_reached_only_when_it_stands_in(passes):
    warm = "- {name: a, request: {path: /a}, upstreams: {up: [{path: /a, body: {}}]}, expect: {degraded: []}%s}"
    assert "fallback  /a: stale of step a" in passes(STALE, warm % "")
    assert "No test reached" not in passes(STALE, warm % ", then: [{upstreams: {up: down}, expect: {degraded: [a]}}]")


def test_an_error_fails_a_test_that_names_no_status(fails):
    test = "- {name: a, request: {path: /a}, upstreams: {up: down}, expect: {degraded: []}}"
    assert "expect.status: expected 200, got 50" in fails(STALE, test)

import ssl

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.config import ConfigError
from tests.features.auth.tokens import SECRET, guarded, token
from tests.virtual import Service, load, virtual
from tests.wire import reply

OTHER = SECRET.upper()
TWO = f"issuers: [{{issuer: us, secret: {SECRET}}}, {{issuer: them, secret: {OTHER}, roles_claim: groups}}]"


async def status(gateway, *key, **claims):
    return (await gateway.get(headers={"authorization": token(*key, aud=None, **claims)})).status


@pytest.mark.parametrize(
    ("settings", "claims", "expected"),
    [
        ("roles: Manager, roles_claim: role", {"role": "Store Manager"}, 403),
        ("roles: Store Manager, roles_claim: role", {"role": "Store Manager"}, 200),
        ("roles: Manager", {"roles": ["Store Manager"]}, 403),
        ("roles: read, roles_claim: scp", {"scp": "write read"}, 200),
        ("roles: read, roles_claim: scp", {"scp": ["write", "read"]}, 200),
        ("roles: read, roles_claim: role || scope", {"scope": "write read"}, 200),
        ("roles: read, roles_claim: role || scope", {"role": "never read", "scope": "a"}, 403),
        ("roles: 5", {"roles": [5]}, 200),
        ("roles: a, roles_claim: '\"cognito:groups\"'", {"cognito:groups": ["a"]}, 200),
        ("claims: {client_id: app1}", {"client_id": "app1"}, 200),
        ("claims: {client_id: app1}", {"client_id": "app1 app2"}, 403),
        ("claims: {client_id: app1}", {}, 403),
        ("claims: {client_id: [app1, app2], token_use: access}", {"client_id": "app2", "token_use": "access"}, 200),
        ("claims: {client_id: [app1, app2], token_use: access}", {"client_id": "app2", "token_use": "id"}, 403),
        ("claims: {verified: true}", {"verified": True}, 200),
        ("claims: {verified: true}", {"verified": 1}, 403),
        ("claims: {ver: 2.0}", {"ver": "2.0"}, 200),
        ("claims: {scope: read}", {"scope": "write read"}, 200),
        ("claims: {org.id: 3}", {"org": {"id": 3}}, 200),
        ("claims: {'https://a.test/plan': pro}", {"https://a.test/plan": ["pro"]}, 200),
        ("issuer: [v1, v2]", {"iss": "v2"}, 200),
        ("issuer: [v1, v2]", {"iss": "v"}, 401),
    ],
)
@virtual
async def test_claims_are_read_as_issuers_write_them(settings, claims, expected):
    assert await status(guarded(f"{{secret: {SECRET}, {settings}}}", Service({})), **claims) == expected


@pytest.mark.parametrize(
    ("key", "claims", "expected"),
    [
        (SECRET, {"iss": "us"}, 200),
        (OTHER, {"iss": "them", "groups": ["admin"]}, 200),
        (OTHER, {"iss": "them"}, 403),
        (SECRET, {"iss": "us", "sub": 8}, 403),
        (OTHER, {"iss": "us"}, 401),
        (SECRET, {"iss": "nobody"}, 401),
        (SECRET, {"iss": None}, 401),
    ],
)
@virtual
async def test_each_issuer_has_its_own_keys_and_roles(key, claims, expected):
    gateway = guarded(f"{{roles: admin, claims: {{sub: 7}}, {TWO}}}", Service({}))
    assert await status(gateway, key, **claims) == expected


@virtual
async def test_the_same_subject_of_two_issuers_has_two_rate_limits():
    gateway = guarded(f"{{{TWO}}}", Service({}), "rate_limit: {limit: 1, per: 1h, key: 'claim:sub'}")
    callers = [(SECRET, "us"), (OTHER, "them"), (SECRET, "us")]
    assert [await status(gateway, key, iss=name) for key, name in callers] == [200, 200, 429]


@virtual
async def test_a_nested_claim_can_key_a_rate_limit():
    gateway = guarded(f"{{secret: {SECRET}}}", Service({}), "rate_limit: {limit: 1, per: 1h, key: 'claim:org.id'}")
    assert [await status(gateway, org={"id": each}) for each in "aba"] == [200, 200, 429]


@virtual
async def test_a_certificate_gives_its_public_key(tmp_path):
    signer = trustme.CA()
    signer.cert_pem.write_to_path(tmp_path / "cert.pem")
    gateway = guarded(f"{{public_key: {tmp_path}/cert.pem, algorithms: ES256}}", Service({}))
    assert await status(gateway, signer.private_key_pem.bytes(), "ES256") == 200
    assert await status(gateway, trustme.CA().private_key_pem.bytes(), "ES256") == 401


async def test_a_key_set_behind_a_private_ca(serve, upstream, authority, tmp_path, caplog):
    key, tls = ec.generate_private_key(ec.SECP256R1()), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issuer = await upstream(reply(200, {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), True)]}), tls=tls)
    auth = f"jwks_url: '{issuer.url}', issuer: us, algorithms: ES256, audience: api"
    gateway = await serve(f"""
        routes:
          - {{path: /private, respond: {{}}, auth: {{{auth}, ca: ca.pem}}}}
          - {{path: /system, respond: {{}}, auth: {{{auth}}}}}
    """)
    authorization = b"Authorization: " + token(key, "ES256").encode()
    assert (await gateway.get("/private", "GET", authorization)).status == 200
    assert (await gateway.get("/system", "GET", authorization)).status == 503
    assert "TLS failed: unable to get local issuer certificate" in caplog.text


async def test_explain_shows_each_issuer_without_its_secrets(cli):
    issuers = f"[{{issuer: us, secret: {SECRET}}}, {{issuer: them, jwks_url: 'https://u:hunter2@id.test'}}]"
    text = f"routes: [{{path: /, respond: {{}}, auth: {{issuers: {issuers}}}}}]"
    shown = (await cli("explain", text, "GET", "/")).stdout
    assert "https://id.test" in shown
    assert "hunter2" not in shown
    assert SECRET not in shown


@pytest.mark.parametrize(
    ("auth", "message"),
    [
        (f"secret: {SECRET}, roles_claim: 'cognito:groups'", "'\"cognito:groups\"'"),
        (f"secret: {SECRET}, roles_claim: 'https://a-b.test/roles'", "'\"https://a-b.test/roles\"'"),
        (f"secret: {SECRET}, audience: []", "cannot be empty"),
        (f"secret: {SECRET}, claims: {{a: []}}", "cannot be empty"),
        (f"secret: {SECRET}, cookie: true", "expected text"),
        (f"secret: {SECRET}, ca: conftest.py", "needs an https `jwks_url`"),
        ("jwks_url: 'https://a', ca: conftest.py", "PEM"),
        ("jwks_url: 'https://a/.well-known/openid-configuration'", "jwks_uri"),
        (f"audience: api, {TWO}", "audience must be set in each"),
        (f"issuers: [{{secret: {SECRET}}}]", "an `issuer` of its own"),
        (TWO.replace("them", "us"), "an `issuer` of its own"),
        ("issuers: [{issuer: us}]", "exactly one of"),
        ("jwks_url: 'https://a'", "write `issuer: any`"),
        ("jwks_url: 'https://a', issuer: ''", "cannot be empty"),
        ("jwks_url: 'https://a', issuer: '*'", "`issuer: any` alone"),
        ("jwks_url: 'https://a', issuer: [any, us]", "`issuer: any` alone"),
        (TWO.replace("them", "any"), "an `issuer` of its own"),
        ("jwks_url: 'http://id.test', issuer: us", "`allow_http: true`"),
        ("jwks_url: 'http://localhost.id.test', issuer: us", "`allow_http: true`"),
        ("jwks_url: 'http://127.0.0.1@id.test', issuer: us", "`allow_http: true`"),
        ("issuers: [{jwks_url: 'http://id.test', issuer: us}]", "`allow_http: true`"),
        (f"secret: {SECRET}, optional: true, roles: admin", "`roles` keeps nobody out"),
        (f"secret: {SECRET}, optional: true, claims: {{a: b}}", "`claims` keeps nobody out"),
        (f"optional: true, issuers: [{{issuer: us, secret: {SECRET}, claims: {{a: b}}}}]", "`claims` keeps nobody out"),
        *((f"secret: {SECRET}, {key}: 'a,b'", "as in [a, b]") for key in ("roles", "issuer", "audience")),
        (f"secret: {SECRET}, claims: {{team: 'a, b'}}", "as in [a, b]"),
        (f"secret: {SECRET}, claims: {{scope: a b}}", "a scope has no spaces"),
        (f"secret: {SECRET}, roles: a b, roles_claim: scp", "a scope has no spaces"),
        (f"secret: {SECRET}, roles: ''", "cannot be empty"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(auth, message):
    with pytest.raises(ConfigError) as refusal:
        load(f"routes: [{{path: /, respond: {{}}, auth: {{{auth}}}}}]")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["'http://localhost:1'", "'http://127.0.0.1:1'", "'http://[::1]:1'", "'http://id.test', allow_http: true"]
)
def test_plain_http_is_for_loopback_or_where_the_file_says_so(url):
    config = load(f"routes: [{{path: /, respond: {{}}, auth: {{issuer: us, jwks_url: {url}}}}}]")
    assert config.routes[0].auth.jwks_url.startswith("http://")


@virtual
async def test_any_issuer_passes_where_that_is_written_out():
    gateway = guarded(f"{{secret: {SECRET}, issuer: any}}", Service({}))
    assert [await status(gateway, iss=name) for name in ("us", "them", None)] == [200] * 3


@virtual
async def test_a_role_with_a_comma_is_written_in_a_list():
    gateway = guarded(f"{{secret: {SECRET}, roles: ['CN=a,OU=b']}}", Service({}))
    assert [await status(gateway, roles=roles) for roles in (["CN=a,OU=b"], ["CN=a", "OU=b"])] == [200, 403]

import asyncio
import base64
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway.config import ConfigError
from tests.features.auth.tokens import SECRET, claims, guarded, token
from tests.virtual import Service, load, virtual
from tests.wire import reply

AUTH = f"{{secret: {SECRET}, issuer: us, audience: api, roles: [admin]}}"


@virtual
async def test_a_good_token_passes_and_its_claims_reach_templates():
    up = Service({})
    assert (await guarded(AUTH, up).get(headers={"authorization": token(), "x-user": "root"})).status == 200
    assert [value for name, value in up.requests[0].headers if name == b"x-user"] == [b"7"]


BAD = {
    "none": (None, 401),
    "basic": ("Basic YTpi", 401),
    "garbage": ("Bearer é.b.c", 401),
    "unsigned": (token(None, "none"), 401),
    "another secret": (token(SECRET + "!"), 401),
    "another algorithm": (token(SECRET * 2, "HS512"), 401),
    "expired": (token(exp=time.time() - 60), 401),
    "endless": (token(exp=None), 401),
    "infinite": (token(exp=float("inf")), 401),
    "early": (token(nbf=time.time() + 3600), 401),
    "another issuer": (token(iss="them"), 401),
    "another audience": (token(aud="web"), 401),
    "no roles": (token(roles=None), 403),
    "a role's prefix": (token(roles="administrator"), 403),
}


@pytest.mark.parametrize("case", BAD)
@virtual
async def test_a_bad_token_reaches_no_upstream_and_gets_no_fallback(case):
    (authorization, status), up = BAD[case], Service({})
    answer = await guarded(AUTH, up, "fallback: {body: 1}").get(
        headers=authorization and {"authorization": authorization}
    )
    assert answer.status == status
    assert up.requests == []
    assert answer.header("www-authenticate").startswith("Bearer")


@virtual
async def test_roles_can_be_nested_or_a_scope_and_a_claim_can_key_a_rate_limit():
    limit = "rate_limit: {limit: 1, per: 1h, key: 'claim:sub'}"
    gateway = guarded(f"{{secret: {SECRET}, roles: read, roles_claim: a.scope}}", Service({}), limit)
    tokens = [token(aud=None, sub=sub, a={"scope": "write read"}) for sub in "aba"]
    assert [(await gateway.get(headers={"authorization": each})).status for each in tokens] == [200, 200, 429]


@virtual
async def test_a_public_key_cannot_be_used_as_a_secret(tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "key.pem").write_bytes(pem)
    gateway = guarded(f"{{public_key: {tmp_path}/key.pem, audience: api}}", Service({}))
    signed = b".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "HS256"}, claims())
    )
    forged = (
        f"Bearer {signed.decode()}.{base64.urlsafe_b64encode(hmac.digest(pem, signed, 'sha256')).decode().rstrip('=')}"
    )
    assert [(await gateway.get(headers={"authorization": each})).status for each in (token(key, "RS256"), forged)] == [
        200,
        401,
    ]


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ("auth: {secret: hunter2}", "32 bytes"),
        (f"auth: {{secret: {SECRET}, algorithms: RS256}}", "HS algorithms"),
        ("auth: {jwks_url: 'http://a', algorithms: [RS256, HS256]}", "HS algorithms"),
        ("auth: {public_key: conftest.py}", "not a key"),
        ("auth: {}", "exactly one"),
        ("auth: null", "exactly one"),
        ("fallback: {body: '{{ claims.sub }}'}", "need `auth`"),
    ],
)
def test_a_weak_setting_is_refused_at_load(route, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        load(f"routes: [{{path: /, respond: {{}}, {route}}}]")
    assert "hunter2" not in str(refusal.value)


async def test_a_key_set_is_followed_as_it_rotates_and_outlives_an_outage(serve, upstream, monkeypatch):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in "abc"}

    def publish(name):
        issuer.behaviour = reply(
            200, {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(keys[name].public_key(), True) | {"kid": name}]}
        )

    async def ask(name):
        return (await gateway.get("/", "GET", b"Authorization: " + token(keys[name], "ES256", name).encode())).status

    issuer, rest = await upstream(reply(500)), "issuer: us, algorithms: ES256, audience: api"
    gateway = await serve(f"routes: [{{path: /, respond: {{}}, auth: {{jwks_url: '{issuer.url}', {rest}}}}}]")
    assert await asyncio.gather(*map(ask, "abcabc")) == [503] * 6
    assert [each["user-agent"] for each in issuer.requests] == ["resilient-gateway"]
    monkeypatch.setattr("gateway.features.auth.keys.MIN_FETCH_INTERVAL", -1)
    publish("a")
    assert [await ask(name) for name in "ab"] == [200, 401]
    publish("b")
    assert [await ask(name) for name in "ba"] == [200, 401]
    issuer.behaviour = reply(200, b"<html>")
    assert [await ask(name) for name in "cb"] == [401, 200]

"""A token whose signature is remembered gets the answer that it would get if it were verified again."""

import asyncio

import jwt
import pytest

from gateway.features.auth import tokens
from gateway.features.auth.access import Access
from gateway.http.errors import ClientError
from gateway.templates.expression import Expression
from tests.features.auth.tokens import SECRET, token
from tests.virtual import Service, Simulated, virtual

OTHER = "another secret of thirty-two bytes or more"
AUTH = f"secret: {SECRET}, issuer: us, audience: api"


def issuer(verified, keys, names=("us",)):
    async def find(key_id, none_fit):
        return keys

    return tokens.Issuer(names, find, ["HS256"], ["api"], 0, Access((), Expression("roles"), ()), verified)


def signed(**changes):
    return token(**changes).removeprefix("Bearer ").encode()


@pytest.mark.parametrize("names", [["us"], ["them", "us"]])
@virtual
async def test_a_signature_is_verified_once_and_each_request_has_its_own_claims(monkeypatch, names):
    verified, sent = tokens.token_cache(), signed()
    issuers = [issuer(verified, [SECRET], [name]) for name in names]
    for _ in range(2):
        claims, _ = await tokens.verify(sent, issuers)
        assert claims["roles"] == ["admin", "x"]
        claims["roles"].append("root")
        monkeypatch.setattr(jwt, "decode", None)


@virtual
async def test_a_remembered_token_expires():
    issuers, sent = [issuer(tokens.token_cache(), [SECRET])], signed()
    await tokens.verify(sent, issuers)
    await asyncio.sleep(601)
    with pytest.raises(ClientError) as refusal:
        await tokens.verify(sent, issuers)
    assert refusal.value.detail == "The token has expired."


@virtual
async def test_a_remembered_token_falls_with_its_key():
    issuers, sent = [issuer(tokens.token_cache(), keys := [SECRET])], signed()
    await tokens.verify(sent, issuers)
    keys[:] = [OTHER]
    with pytest.raises(ClientError):
        await tokens.verify(sent, issuers)


@pytest.mark.parametrize(
    ("other", "status"),
    [
        (AUTH, 200),
        (AUTH.replace(SECRET, OTHER), 401),
        (AUTH.replace("issuer: us", "issuer: them"), 401),
        (AUTH.replace("audience: api", "audience: billing"), 401),
        (AUTH + ", roles: root", 403),
    ],
)
@virtual
async def test_what_one_route_has_verified_does_not_open_another(other, status):
    routes = (
        f"{{path: /{path}, auth: {{{auth}}}, proxy: {{upstream: up}}}}" for path, auth in (("a", AUTH), ("b", other))
    )
    gateway, headers = Simulated(f"routes: [{', '.join(routes)}]", up=Service({})), {"authorization": token()}
    assert [(await gateway.get(path, headers=headers)).status for path in ("/a", "/b")] == [200, status]


@virtual
async def test_the_tokens_that_are_remembered_are_bounded(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_VERIFIED_BYTES", 10_000)
    issuers = [issuer(verified := tokens.token_cache(), [SECRET])]
    for user in range(100):
        await tokens.verify(signed(sub=user), issuers)
    assert 0 < len(verified) < 20

import asyncio

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.features.auth.tokens import guarded, token
from tests.virtual import Service, now, virtual

KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new")}


def jwk(name, kid=None):
    return jwt.algorithms.ECAlgorithm.to_jwk(KEYS[name].public_key(), True) | ({"kid": kid} if kid else {})


class Issuer:
    """Answers each fetch with `document` after `delay`, or raises it. A gateway trusts it."""

    def __init__(self):
        self.document, self.delay, self.fetches = {"keys": [jwk("old", "1")]}, 0.1, 0
        auth = "{jwks_url: 'https://id.test', issuer: us, audience: api, algorithms: ES256}"
        self.gateway = guarded(auth, Service({}))

    async def fetch(self, url, tls):
        self.fetches += 1
        await asyncio.sleep(self.delay)
        if isinstance(self.document, Exception):
            raise self.document
        return self.document

    async def ask(self, name="old", kid="1"):
        return (await self.gateway.get(headers={"authorization": token(KEYS[name], "ES256", kid)})).status

    async def waits(self, count, pause):
        """How long each of a series of good tokens took."""

        async def timed(start):
            await asyncio.sleep(start)
            began = now()
            assert await self.ask() == 200
            return round(now() - began, 3)

        return await asyncio.gather(*(timed(turn * pause) for turn in range(count)))


@pytest.fixture
def issuer(monkeypatch):
    issuer = Issuer()
    monkeypatch.setattr("gateway.features.auth.keys.fetch_json", issuer.fetch)
    return issuer


@pytest.mark.parametrize(
    "keys", [[], [jwk("new", "2")], [jwk("new", "1")], [{"kty": "?"}, 7], [jwk("old", "1") | {"use": "enc"}]]
)
@virtual
async def test_a_withdrawn_key_is_refused_by_the_first_requests_after_a_pause(issuer, keys):
    assert await issuer.ask() == 200
    issuer.document = {"keys": keys}
    await asyncio.sleep(301)
    assert await asyncio.gather(issuer.ask(), issuer.ask()) == [401, 401]
    assert issuer.fetches == 2


@pytest.mark.parametrize("kid", [None, "1"])
@virtual
async def test_a_new_key_is_found_without_a_new_id(issuer, kid):
    assert await issuer.ask("old", kid) == 200
    issuer.document = {"keys": [{"kty": "RSA"}, jwk("new", kid)]}
    await asyncio.sleep(6)
    assert [await issuer.ask(name, kid) for name in ("new", "old")] == [200, 401]


@virtual
async def test_forged_tokens_cause_a_fetch_every_five_seconds_at_most(issuer):
    for _ in range(40):
        assert [await issuer.ask("new", kid) for kid in (None, "1", "2")] == [401] * 3
        await asyncio.sleep(0.5)
    assert issuer.fetches == 4


@virtual
async def test_under_steady_traffic_only_the_first_request_waits(issuer):
    assert await issuer.waits(70, 10) == [0.1] + [0] * 69
    assert issuer.fetches == 3


@pytest.mark.parametrize("answer", [OSError(), {"error": "busy"}, {"keys": None}, []])
@virtual
async def test_an_issuer_that_is_down_locks_nobody_out_and_delays_little(issuer, answer):
    assert await issuer.ask() == 200
    issuer.document, issuer.delay = answer, 3
    await asyncio.sleep(301)
    assert await issuer.waits(1, 0) == [3]
    assert max(await issuer.waits(30, 1)) == 0.5
    issuer.document, issuer.delay = {"keys": []}, 0.1
    await asyncio.sleep(10)
    assert await issuer.ask() == 401


@virtual
async def test_the_last_good_set_lasts_a_day_and_the_issuers_return_ends_the_refusals(issuer):
    assert await issuer.ask() == 200
    good, issuer.document = issuer.document, OSError()
    await asyncio.sleep(24 * 3600 - 10)
    assert await issuer.ask() == 200
    await asyncio.sleep(20)
    assert [await issuer.ask(), await issuer.ask()] == [503, 503]
    issuer.document = good
    await asyncio.sleep(6)
    assert await issuer.ask() == 200

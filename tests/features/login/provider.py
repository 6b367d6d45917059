"""A small OpenID provider that the gateway reaches through httpx with no socket, so that time can be virtual."""

import asyncio
import hashlib
import itertools
from base64 import b64decode, urlsafe_b64encode
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.resilience import clock

ISSUER = "https://id.test"
CLIENT, SECRET = "shop", "a secret: with + signs"
KEY = ec.generate_private_key(ec.SECP256R1())
LOGOUT = {"http://schemas.openid.net/event/backchannel-logout": {}}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Provider:
    """Its refresh tokens are good for one use. `claims` and `answer` change what it gives; None leaves a field out."""

    def __init__(self):
        self.metadata = {
            "issuer": ISSUER,
            **{
                f"{name}_endpoint": f"{ISSUER}/{name}"
                for name in ("authorization", "token", "revocation", "end_session")
            },
            "jwks_uri": f"{ISSUER}/keys",
            "id_token_signing_alg_values_supported": ["ES256", "HS256", "none"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.claims, self.answer, self.key = {}, {}, KEY
        self.is_down, self.delay, self.failure = False, 0, None
        self.codes, self.refresh_tokens = {}, {}
        self.grants, self.revoked, self.issued = [], [], []
        self._numbers = itertools.count(1)

    @property
    def refreshes(self):
        return self.grants.count("refresh_token")

    def authorize(self, url, user="ann", **claims):
        """The target that it sends the browser back to."""
        asked, number = query_of(url), next(self._numbers)
        assert (asked["response_type"], asked["client_id"], asked["code_challenge_method"]) == ("code", CLIENT, "S256")
        self.codes[f"code-{number}"] = asked, {"sub": user, "sid": f"sid-{number}", **claims}
        answer = {"code": f"code-{number}", "state": asked["state"], "iss": ISSUER}
        return f"{urlsplit(asked['redirect_uri']).path}?{urlencode(answer)}"

    def sign(self, claims, **headers):
        now = int(clock.now())
        claims = {"iss": ISSUER, "aud": CLIENT, "iat": now, "exp": now + 300} | claims
        algorithm = "none" if self.key is None else "HS256" if isinstance(self.key, str) else "ES256"
        return jwt.encode(_given(claims), self.key, algorithm, headers)

    def logout_token(self, typ="logout+jwt", **claims):
        return self.sign({"events": LOGOUT, "jti": f"jti-{next(self._numbers)}"} | claims, typ=typ)

    async def __call__(self, request):
        if request.headers["user-agent"] != "resilient-gateway":  # as a firewall in front of a provider does
            return httpx.Response(403)
        assert request.url.host == "id.test"
        if self.is_down:
            raise httpx.ConnectError("down")
        if request.url.path == "/.well-known/openid-configuration":
            return httpx.Response(200, json=_given(self.metadata))
        if request.url.path == "/keys":
            return httpx.Response(200, json={"keys": [jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), True)]})
        form = dict(parse_qsl(request.content.decode()))
        if self._client_in(request, form) != (CLIENT, SECRET):
            return httpx.Response(401, json={"error": "invalid_client"})
        if request.url.path == "/revocation":
            self.revoked.append(form["token"])
            return httpx.Response(200)
        self.grants.append(form["grant_type"])
        response = self.failure or self._grant(form)
        await asyncio.sleep(self.delay)
        return response

    def _client_in(self, request, form):
        if self.metadata.get("token_endpoint_auth_methods_supported") == ["client_secret_post"]:
            return None if "authorization" in request.headers else (form["client_id"], form["client_secret"])
        return tuple(map(unquote_plus, b64decode(request.headers["authorization"][6:]).decode().split(":")))

    def _grant(self, form):
        user, nonce = self.refresh_tokens.pop(form.get("refresh_token"), None), None
        if form.get("code") in self.codes:
            asked, claims = self.codes.pop(form["code"])
            challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
            if (challenge, form["redirect_uri"]) == (asked["code_challenge"], asked["redirect_uri"]):
                user, nonce = claims, asked["nonce"]
        if user is None:
            return httpx.Response(400, json={"error": "invalid_grant"})
        number = next(self._numbers)
        self.refresh_tokens[f"refresh-token-{number}"] = user
        tokens = {
            "access_token": f"access-token-{number}",
            "refresh_token": f"refresh-token-{number}",
            "id_token": self.sign(user | {"nonce": nonce} | self.claims),
        }
        self.issued.append(tokens)
        return httpx.Response(200, json=_given(tokens | {"token_type": "bearer", "expires_in": 300} | self.answer))


def _given(fields):
    return {name: value for name, value in fields.items() if value is not None}

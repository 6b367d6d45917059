"""A proxy behind a login, and one behind a bearer token. The upstream's files stand in for the provider."""

import json
import time
from urllib.parse import parse_qsl, urlsplit

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from loadtests.bench.peers import GATEWAY_CORE
from loadtests.bench.workloads import PROXY
from loadtests.bench.wrk import Run
from loadtests.rig import Rig, Server

_CONFIG = """
login: {{issuer: "{issuer}", client_id: shop, client_secret: unused, url: "http://127.0.0.1:{port}"}}
upstreams: {{restaurants: {{urls: "{backend}"}}}}
routes: [{{path: /restaurants/**, auth: {auth}, proxy: {{upstream: restaurants}}}}]
"""


class Provider:
    def __init__(self, rig: Rig, backend: Server) -> None:
        self._rig, self._backend, self.issuer = rig, backend, f"{backend.url}/parts"
        self._key = rsa.generate_private_key(65537, 2048)
        rig.write("keys", json.dumps({"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(self._key.public_key(), True)]}))
        endpoints = {"authorization_endpoint": f"{backend.url}/unused", "token_endpoint": f"{backend.url}/token"}
        (rig.folder / ".well-known").mkdir()
        metadata = {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys", **endpoints}
        rig.write(".well-known/openid-configuration", json.dumps(metadata))

    def bearer(self) -> Run:
        server = self._gateway(jwks_url=f"{self.issuer}/keys", issuer=self.issuer, audience="shop")
        return Run(self._rig, server, PROXY, headers={"Authorization": f"Bearer {self._token()}"})

    def login(self) -> Run:
        server = self._gateway(login=True)
        return Run(self._rig, server, PROXY, headers={"Cookie": self.log_in(server)})

    def log_in(self, server: Server) -> str:
        """Returns the browser's cookies."""
        with httpx.Client(base_url=server.url, trust_env=False) as browser:
            asked = dict(parse_qsl(urlsplit(browser.get("/auth/login").headers["location"]).query))
            tokens = {"access_token": self._token(), "id_token": self._token(nonce=asked["nonce"]), "expires_in": 86400}
            self._rig.write("tokens", json.dumps(tokens))
            browser.get("/auth/callback", params={"code": "1", "state": asked["state"]})
            return "; ".join(f"{name}={value}" for name, value in browser.cookies.items())

    def _gateway(self, **auth: object) -> Server:
        port = self._rig.port()
        text = _CONFIG.format(issuer=self.issuer, port=port, backend=self._backend.url, auth=json.dumps(auth))
        return self._rig.gateway(text, core=GATEWAY_CORE, port=port)

    def _token(self, **more: str) -> str:
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": "shop", "sub": "ann", "iat": now, "exp": now + 86400}
        return jwt.encode(claims | more, self._key, "RS256")

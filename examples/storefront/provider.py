"""A stand-in OpenID provider. It asks for no password, so it is only for trying things on loopback.

To run it alone: python provider.py ITS_URL CALLBACK_URL
"""

import sys
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from secrets import token_urlsafe
from typing import Annotated
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials

CLIENT = ("storefront", "example-secret")
USER = {"sub": "7", "name": "Ann"}
LIFETIME = 3600
MAX_CODES = 100
FORM = """<!doctype html><title>Stand-in provider</title><link rel="icon" href="data:,">
<h1>Stand-in provider</h1><form method="post"><button>Continue as Ann</button></form>"""


def provider(issuer: str, callback: str) -> FastAPI:
    app, key = FastAPI(), ec.generate_private_key(ec.SECP256R1())
    codes: dict[str, dict[str, str]] = {}

    @app.get("/.well-known/openid-configuration")
    def discovery() -> object:
        urls = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
        metadata = {"issuer": issuer, "id_token_signing_alg_values_supported": ["ES256"]}
        return metadata | {name: issuer + path for name, path in urls.items()}

    @app.get("/keys")
    def keys() -> object:
        return {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}]}

    @app.get("/authorize")
    def ask() -> HTMLResponse:
        return HTMLResponse(FORM)

    @app.post("/authorize")
    async def approve(state: str, nonce: str, code_challenge: str) -> RedirectResponse:
        if len(codes) >= MAX_CODES:
            del codes[next(iter(codes))]
        codes[code := token_urlsafe()] = {"nonce": nonce, "challenge": code_challenge}
        return RedirectResponse(f"{callback}?{urlencode({'code': code, 'state': state})}", 303)

    @app.post("/token")
    async def token(request: Request, client: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> object:
        if (client.username, client.password) != CLIENT:
            return JSONResponse({"error": "invalid_client"}, 401)
        form = dict(parse_qsl((await request.body()).decode()))
        challenge = urlsafe_b64encode(sha256(form.get("code_verifier", "").encode()).digest()).decode().rstrip("=")
        if (asked := codes.pop(form.get("code", ""), None)) is None or asked["challenge"] != challenge:
            return JSONResponse({"error": "invalid_grant"}, 400)
        now = int(time.time())
        claims = USER | {"iss": issuer, "aud": CLIENT[0], "iat": now, "exp": now + LIFETIME, "nonce": asked["nonce"]}
        id_token = jwt.encode(claims, key, "ES256", {"kid": "1"})
        return {"access_token": token_urlsafe(), "token_type": "Bearer", "expires_in": LIFETIME, "id_token": id_token}

    return app


if __name__ == "__main__":
    uvicorn.run(provider(sys.argv[1], sys.argv[2]), port=urlsplit(sys.argv[1]).port or 80)

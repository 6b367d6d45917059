"""Signed tokens, and a route that checks them."""

import jwt

from gateway.resilience import clock
from tests.virtual import Simulated

SECRET = "a secret of at least thirty-two bytes"


def claims(**changes):
    given = {"sub": 7, "iss": "us", "aud": ["api"], "roles": ["admin", "x"], "exp": clock.now() + 600} | changes
    return {name: value for name, value in given.items() if value is not None}


def token(key=SECRET, algorithm="HS256", kid=None, **changes):
    return "Bearer " + jwt.encode(claims(**changes), key, algorithm, kid and {"kid": kid})


def guarded(auth, service, more=""):
    headers = "request_headers: {set: {X-User: '{{ claims.sub }}'}}"
    return Simulated(f"routes: [{{path: /, auth: {auth}, proxy: {{upstream: up, {headers}}}, {more}}}]", up=service)

"""Access control for the admin port."""

import re
from base64 import b64decode
from hmac import compare_digest
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.core.types import is_loopback

MAX_BODY = 4096
_PUBLIC_PATHS = re.compile(r"/|/docs|/openapi\.json|/health/\w+|/static/[\w.-]+")
"""Paths that expose no data and need no token: health probes, the API docs and the dashboard's static files."""


class Access:
    """ASGI middleware that checks the admin token, or Host and Origin if there is none, and limits the body size."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope, Headers(scope=scope)) if scope["type"] == "http" else None
        if refusal is None:
            return await self._app(scope, receive, send)
        status, detail = refusal
        challenge = {"www-authenticate": "Bearer"} if status == 401 else None
        return await JSONResponse({"detail": detail}, status, challenge)(scope, receive, send)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "localhost")
        if self._token is None:
            # Check Host against DNS rebinding, where another site points its own name at 127.0.0.1.
            if not is_loopback(re.sub(r":\d+$", "", host).strip("[]").lower()):
                return 403, "Without a token, the admin port answers only to localhost and loopback addresses."
            origin = headers.get("origin")
            if origin not in (None, f"http://{host}") or (
                headers.get("sec-fetch-site") in ("cross-site", "same-site")
                and not _PUBLIC_PATHS.fullmatch(scope["path"])
            ):
                return 403, "A page on another site cannot use the admin port."
        elif not _PUBLIC_PATHS.fullmatch(scope["path"]) and not compare_digest(_presented_token(headers), self._token):
            return 401, "The admin token is required, as a bearer token."
        if "transfer-encoding" in headers or float(headers.get("content-length", 0)) > MAX_BODY:
            return 413, f"A body needs a Content-Length of at most {MAX_BODY}."
        return None


def add_refusals(document: dict[str, Any], has_token: bool) -> dict[str, Any]:
    """Add to the admin port's OpenAPI document what `Access` asks for and refuses."""

    def refusal(description: str) -> dict[str, Any]:
        schema = {"$ref": "#/components/schemas/Refusal"}
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    if has_token:
        document["components"]["securitySchemes"] = {
            "HTTPBearer": {"type": "http", "scheme": "bearer", "description": "The value of `admin.token`."}
        }
    for path, item in document["paths"].items():
        for method, operation in item.items():
            if not has_token:
                operation["responses"]["403"] = refusal("The Host is not loopback, or another site's page sent this.")
            elif not _PUBLIC_PATHS.fullmatch(path):
                operation["security"] = [{"HTTPBearer": []}]
                operation["responses"]["401"] = refusal("The admin token is missing or wrong.")
            if method != "get":
                operation["responses"]["413"] = refusal(f"The body is chunked, or longer than {MAX_BODY} bytes.")
    return document


def _presented_token(headers: Headers) -> bytes:
    """Return the token from the Authorization header: a bearer token, or the password of Basic credentials.

    Basic is for Hystrix's tools, which support nothing else. It is ignored from browsers, which cache Basic credentials
    and send them automatically.
    """
    scheme, _, value = headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic" and "origin" not in headers and "sec-fetch-site" not in headers:
        try:
            return b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""

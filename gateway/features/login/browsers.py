"""What a browser's request says of itself: whether it loads a page, which site sent it, and where it may return."""

import re
from urllib.parse import quote, unquote_to_bytes

from gateway.features.login.config import LoginConfig
from gateway.http.charsets import wire_bytes
from gateway.http.errors import ClientError
from gateway.http.messages import Request, Response, header
from gateway.http.origins import foreign_origin
from gateway.http.query import query_values
from gateway.http.reasons import FORBIDDEN

MAX_RETURN = 1024
"""Bytes. The path travels in `state`, which providers limit."""
_LEAVES_THE_SITE = re.compile(rb"^(?!/)|^(/\.\.?)*//|[\\\0-\x1f\x7f]")


def is_page_load(request: Request) -> bool:
    if request.websocket:
        return False
    if (mode := header(request.headers, b"sec-fetch-mode")) is not None:
        return mode == b"navigate"
    return b"text/html" in (header(request.headers, b"accept") or b"")


def require_own_site(request: Request, config: LoginConfig, trusted: re.Pattern[bytes] | None) -> None:
    """SameSite lets a sibling host's page through. `trusted` are the origins that `cors` lets send cookies."""
    origin = header(request.headers, b"origin")
    if origin is None:
        is_own = header(request.headers, b"sec-fetch-site") not in (b"cross-site", b"same-site")
    elif origin == config.origin.encode() or (trusted and trusted.fullmatch(origin)):
        is_own = True
    else:
        is_own = foreign_origin(request) is None and not (config.is_secure and origin.startswith(b"http:"))
    if not is_own:
        raise ClientError(FORBIDDEN, "A page on another origin cannot act with the login.")


def return_path(request: Request, config: LoginConfig) -> str:
    return local_path(wire_bytes(query_values(request.query).get("return_to", [""])[0]), config)


def local_path(target: bytes, config: LoginConfig) -> str:
    """The target if it is a path on this site, and otherwise the front page."""
    escaped = quote(target, safe="/?#%:@!$&'()*+,;=[]")
    decoded = unquote_to_bytes(target.partition(b"?")[0])
    if len(escaped) > MAX_RETURN or not target.startswith(b"/") or _LEAVES_THE_SITE.search(decoded):
        return config.base_path + "/"
    return escaped


def redirect(url: str, status: int = 302) -> Response:
    return Response(status, [(b"location", url.encode()), (b"cache-control", b"no-store"), (b"content-length", b"0")])

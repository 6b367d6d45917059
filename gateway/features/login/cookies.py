"""Login's cookies. Each holds a random secret, and nothing else."""

import re
import secrets

from starlette.types import Scope

from gateway.features.login.config import LoginConfig
from gateway.http.context import Slot
from gateway.http.hidden import keep_hidden
from gateway.http.messages import Headers, Request

_STEM = b"gateway-login"
_OURS = re.compile(rb"[\s=]*(__host-)?" + _STEM + rb"(-\d+)?\s*(=|;|$)", re.IGNORECASE)
"""A browser sends a cookie with no name as its value alone, so `=name=value` would set ours too."""
_SECRET = re.compile(rb"[\w-]{43}")
_TAKEN = Slot[dict[bytes, bytes]](is_inherited=True)


def new_secret() -> bytes:
    return secrets.token_urlsafe(32).encode()


def take_cookies(request: Request) -> dict[bytes, bytes]:
    """Login's cookies by name. They leave the request itself, so that no layer can pass them on or record them."""
    if (taken := _TAKEN.get(request.context)) is None:
        _TAKEN.set(request.context, taken := {})
        _move(request.headers, taken)
        if request.context.caller.headers is not request.headers:
            _move(request.context.caller.headers, taken)
    return taken


def hide_cookies(scope: Scope) -> None:
    """From the application's own routes and middleware, which might log a request's headers or pass them on."""
    headers: Headers = list(scope["headers"])
    taken: dict[bytes, bytes] = {}
    _move(headers, taken)
    scope["headers"] = headers
    if taken:
        keep_hidden(scope, b"cookie", b"; ".join(map(b"=".join, taken.items())))


def _move(headers: Headers, taken: dict[bytes, bytes]) -> None:
    for at in reversed([at for at, (name, value) in enumerate(headers) if name == b"cookie" and _STEM in value]):
        others = []
        for pair in headers[at][1].split(b";"):
            if not _OURS.match(pair):
                others.append(pair)
                continue
            name, _, value = pair.strip().partition(b"=")
            if _SECRET.fullmatch(value):
                taken.setdefault(name, value)
        rest = b";".join(others).strip(b"; ")
        headers[at : at + 1] = [(b"cookie", rest)] if rest else []


def without_ours(response: Headers) -> Headers:
    """An upstream that could set one could log the browser in as someone else."""
    return [pair for pair in response if pair[0] != b"set-cookie" or not _OURS.match(pair[1])]


class Cookies:
    """Lax, since a browser sends no Strict cookie on its way back from the provider."""

    def __init__(self, config: LoginConfig) -> None:
        self.name = b"__Host-" + _STEM if config.is_secure else _STEM
        self._attributes = b"Path=/; HttpOnly; SameSite=Lax" + b"; Secure" * config.is_secure

    def login(self, request: Request) -> bytes | None:
        return take_cookies(request).get(self.name)

    def begun(self, request: Request) -> dict[bytes, bytes]:
        """Those that tie begun logins to this browser."""
        return {name: value for name, value in take_cookies(request).items() if name.startswith(self.name + b"-")}

    def set(self, request: Request, name: bytes, value: bytes, seconds: float) -> None:
        request.context.add_header(b"set-cookie", b"%b=%b; Max-Age=%d; %b" % (name, value, seconds, self._attributes))

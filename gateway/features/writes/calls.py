"""A call to an upstream in the form in which it is stored, and which of its parts are a caller's credentials."""

import re
from collections.abc import Callable
from typing import Any, Self

from msgspec import Raw, Struct

from gateway.features.writes.vault import SPELLINGS
from gateway.http.caller import CREDENTIAL
from gateway.http.context import Context
from gateway.http.messages import Headers, Request
from gateway.values import encode
from gateway.values.variables import SHORTEST

MAX_BODY = 2**20
"""A larger write is not stored, so it is sent again only while its request runs."""
_MAX_SHOWN = 2000
_MAX_CREDENTIALS = 64
_SECRET_PARAMETER = re.compile(r"([?&][^=&]*(?:token|key|secret|passw|sig|auth|session)[^=&]*=)[^&]*", re.IGNORECASE)
_PIECES = re.compile(r"[\s;=]+")


def text_of(data: bytes) -> str:
    return data.decode("latin-1")


def texts_of(headers: Headers) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


class Call(Struct, omit_defaults=True):
    """Bytes are kept as Latin-1 text, in which a secret can be found."""

    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: str | None
    timeout: float | None = None
    host: str | None = None
    at_base: bool = False
    claims: Raw = Raw(b"null")
    """Only where the upstream has policies, which may read them."""

    @classmethod
    def of(cls, request: Request, claims: Any) -> Self:
        """Without its body."""
        host = None if request.host is None else text_of(request.host)
        target, headers = (text_of(request.path), text_of(request.query)), texts_of(request.headers)
        return cls(request.method, *target, headers, None, request.timeout, host, request.at_base, Raw(encode(claims)))

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def fields(self) -> Headers:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self.headers]

    def request(self, context: Context, step: str) -> Request:
        return Request(
            method=self.method,
            path=self.path.encode("latin-1"),
            query=self.query.encode("latin-1"),
            headers=self.fields,
            body=None if self.body is None else self.body.encode("latin-1"),
            context=context,
            host=None if self.host is None else self.host.encode("latin-1"),
            timeout=self.timeout,
            step=step,
            at_base=self.at_base,
        )


class Credentials:
    """A caller's, wherever a template has put them."""

    def __init__(self, headers: Headers, secret_headers: frozenset[bytes] = frozenset()) -> None:
        self._secret_headers = secret_headers
        values = [value.decode("latin-1") for name, value in headers if self._is_credential(name)]
        pieces = {piece for value in values for piece in (value, *_PIECES.split(value)) if len(piece) >= SHORTEST}
        self._is_too_many = len(pieces) > _MAX_CREDENTIALS
        self._values = {value for value in values if value}
        spelt = () if self._is_too_many else {spell(piece) for piece in pieces for spell in SPELLINGS}
        self._spelt = sorted(spelt, key=len, reverse=True)

    def _is_credential(self, name: bytes) -> bool:
        return name == b"cookie" or name in self._secret_headers or bool(CREDENTIAL.search(name))

    def in_call(self, call: Call) -> Callable[[str], bool]:
        """The test for JSON that holds this call, once the gateway's own secrets are out of it."""
        named = [value for name, value in call.headers if self._is_credential(name.encode()) or value in self._values]
        quoted = [f'"{SPELLINGS[0](value)}"' for value in named if value]
        return lambda text: self._is_too_many or any(map(text.__contains__, [*quoted, *self._spelt]))

    def hidden_in(self, target: str) -> str:
        for spelt in self._spelt:
            target = target.replace(spelt, "REDACTED")
        return _SECRET_PARAMETER.sub(r"\1REDACTED", target)[:_MAX_SHOWN]

"""A call to an upstream in the form in which it is stored, and which of its parts are a caller's credentials."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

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
_SECRET_NAME = re.compile(rb"authorization|secret|passw|jwt|^(cookie|(access)?token|key|sig|signature|auth|session)$")
_SEPARATORS = re.compile(r'[\s;,="]+')
_UNESCAPED = re.compile(r"[A-Za-z0-9]{16,}")
"""A part that every kind of escaping leaves as it is, and that is too long to be there by chance."""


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


@lru_cache(maxsize=256)
def names_credential(name: str) -> bool:
    """Of a header or a parameter."""
    written = name.lower().encode()
    return bool(CREDENTIAL.search(written) or _SECRET_NAME.search(written))


@lru_cache(maxsize=256)
def _is_named(name: bytes) -> bool:
    return names_credential(text_of(name))


class Credentials:
    """A caller's, wherever a template has put them."""

    def __init__(self, fields: Headers, secret_names: frozenset[bytes] = frozenset()) -> None:
        """`fields` are headers and parameters. `secret_names` hold a credential whatever they are called."""
        self._secret_names = secret_names
        self._values: set[str] = set()
        self._pieces: set[str] = set()
        for name, value in fields:
            if value and (name in secret_names or _is_named(name)):
                self._values.add(text := text_of(value))
                self._pieces |= {piece for piece in _pieces(text_of(name), text) if len(piece) >= SHORTEST}
        self._spelt = _spellings(self._pieces) if self._pieces else []

    @classmethod
    def of(cls, request: Request, secret_names: frozenset[bytes]) -> Self:
        """`auth` takes an API key out of the request's headers, and puts a token from the query into them."""
        parameters = fields_of(parameters_of(text_of(request.query))) if request.query else []
        received, headers = request.context.caller.headers, request.headers
        return cls([*(headers if headers == received else {*received, *headers}), *parameters], secret_names)

    def in_call(self, call: Call) -> Callable[[str], bool]:
        """The test for JSON that holds this call, once the gateway's own secrets are out of it."""
        if len(self._pieces) > _MAX_CREDENTIALS:  # too many to search a large body for
            return lambda text: True
        sought = self._spelt
        for name, value in call.headers:
            if value and (names_credential(name) or value in self._values or name.encode() in self._secret_names):
                sought = [*sought, f'"{SPELLINGS[0](value)}"']
        return (lambda text: any(each in text for each in sought)) if sought else _has_none

    def hidden_in(self, target: str) -> str:
        for spelt in self._spelt:
            target = target.replace(spelt, "REDACTED")
        return (_SECRET_PARAMETER.sub(r"\1REDACTED", target) if "=" in target else target)[:_MAX_SHOWN]


def fields_of(texts: Iterable[tuple[str, str]]) -> Headers:
    return [(name.encode(errors="replace"), value.encode(errors="replace")) for name, value in texts]


def parameters_of(query: str) -> list[tuple[str, str]]:
    return parse_qsl(query) if query else []


def _has_none(text: str) -> bool:
    return False


def _spellings(pieces: set[str]) -> list[str]:
    return sorted({spell(piece) for piece in pieces for spell in SPELLINGS}, key=len, reverse=True)


def _pieces(name: str, value: str) -> set[str]:
    """What a template may take from a credential. A cookie's name is no secret, and could be any field's too."""
    wholes = [pair.split("=", 1)[-1].strip() for pair in value.split(";")] if name == "cookie" else [value]
    wholes += [unquote(each) for each in wholes if "%" in each]
    return {piece for each in wholes for piece in (each, *_SEPARATORS.split(each), *_UNESCAPED.findall(each))}

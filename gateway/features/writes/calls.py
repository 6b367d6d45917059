"""A call to an upstream in the form in which it is stored."""

from typing import Any, Self

from msgspec import Raw, Struct

from gateway.http.context import Context
from gateway.http.messages import Headers, Request
from gateway.values import encode

NO_CLAIMS = Raw(b"null")
MAX_BODY = 2**20
"""A larger write is not stored, so it is sent again only while its request runs."""


def text_of(data: bytes) -> str:
    return data.decode("latin-1")


def texts_of(headers: Headers) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


class Call(Struct, omit_defaults=True):
    """Bytes are kept as Latin-1 text, in which the gateway's own secrets can be found."""

    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: str | None
    timeout: float | None = None
    host: str | None = None
    at_base: bool = False
    claims: Raw = NO_CLAIMS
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

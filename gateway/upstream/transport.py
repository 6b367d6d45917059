"""The transport interface and what transports share. A transport sends requests to one address, unmodified."""

import asyncio
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol, Self
from urllib.parse import quote, urlsplit

from gateway.http.context import Origin
from gateway.http.errors import BadBody, ConnectFailed, ConnectionLost
from gateway.http.messages import IDEMPOTENT, Headers, Request, Response, header
from gateway.http.resources import require_free_file
from gateway.http.streams import Stream
from gateway.resilience.timeout import Countdown

MAX_HEAD = 64 * 1024
"""The most bytes that a response's status line and headers may take."""


@dataclass(frozen=True)
class Address:
    """Where an endpoint is. `ip`, when discovery found one, is dialled in place of `host`."""

    secure: bool
    host: str
    port: int
    prefix: str = ""
    ip: str | None = None

    @classmethod
    @lru_cache(maxsize=4096)  # loading parses each URL several times
    def parse(cls, url: str) -> Self:
        """Parse a base URL. Errors omit the URL, which may contain a password."""
        invalid = ValueError("expected a URL such as http://host:8080 or https://host/base, with no query")
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise invalid from None
        if (
            parts.scheme not in ("http", "https")
            or not re.fullmatch(r"[\w.:%-]+", host)
            or parts.query + parts.fragment
        ):
            raise invalid
        if re.search(r"[,\s]+https?://", url):
            raise ValueError("expected one URL; write several as a list")
        if re.match(r"https?://https?:/", url, re.IGNORECASE):
            raise ValueError("the URL has its scheme twice; a variable in it may already hold one")
        if port == 0:
            raise ValueError("expected a port from 1 to 65535")
        if re.search(r"/\{\w+\}|/\*+$|\$(\d|uri|request_uri)", parts.path):
            raise ValueError("a base path is fixed text, and the request's path is added to it; a route has `rewrite`")
        secure = parts.scheme == "https"
        prefix = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        return cls(secure, host, port or (443 if secure else 80), prefix)

    @cached_property
    def origin(self) -> Origin:
        port = "" if self.port == (443 if self.secure else 80) else f":{self.port}"
        return Origin(
            b"https" if self.secure else b"http", f"{_bracket(self.host)}{port}".encode(), self.prefix.encode()
        )

    @property
    def dialled(self) -> str:
        return f"{self.origin.scheme.decode()}://{_bracket(self.ip or self.host)}:{self.port}"

    def __str__(self) -> str:
        return self.dialled + self.prefix


def _bracket(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class ConnectionOptions:
    """How connections to an upstream are made and kept. Times are in seconds."""

    connect_timeout: float = 2
    idle_timeout: float | None = 300
    """The longest wait for the next bytes of a streamed response."""
    keep_idle: float = 4
    max_age: float = 60
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    http2: bool = False
    max_message: int = 2**20


class Transport(Protocol):
    async def send(self, request: Request) -> Response:
        """Return once the response headers arrive, or raise an UpstreamError that says how far the request got."""

    def close(self) -> None:
        """Close idle connections now, and the others when their responses end."""


async def dial(address: Address, options: ConnectionOptions, protocol: asyncio.Protocol) -> None:
    """Connect `protocol` to the address, through TLS if it is secure."""
    try:
        require_free_file()
        with Countdown(options.connect_timeout):
            await asyncio.get_running_loop().create_connection(
                lambda: protocol,
                address.ip or address.host,
                address.port,
                ssl=(options.tls or True) if address.secure else None,
                server_hostname=(options.server_name or address.host) if address.secure else None,
            )
    except BaseException as error:
        # Cancelled just as the handshake ends, uvloop closes the socket under its TLS layer, which then logs a
        # traceback for its next write. Aborting the TLS transport stops that write.
        if transport := getattr(protocol, "transport", None):
            transport.abort()
        if isinstance(error, OSError):
            raise ConnectFailed from error
        raise


def framed_headers(request: Request, origin: Origin) -> Headers:
    """Return the request's headers plus Host and Content-Length or Transfer-Encoding, which only a transport sets."""
    headers = [(b"host", request.host or origin.authority), *request.headers]
    body = request.body
    if body is not None:
        length = body.length if isinstance(body, Stream) else len(body)
        headers.append((b"transfer-encoding", b"chunked") if length is None else (b"content-length", b"%d" % length))
    return headers


def may_resend(request: Request) -> bool:
    """Whether a request may be resent once after a reused connection closed with no response (RFC 9112, 9.3.1).

    A write that is being recorded is not, since the record must show that the first try may have been carried out.
    """
    is_repeatable = request.is_safe or (request.method in IDEMPOTENT and not request.is_recorded)
    return is_repeatable and request.replayable


@contextmanager
def resending(request: Request) -> Iterator[None]:
    """Around the second try. If it cannot connect, a write was sent all the same."""
    try:
        yield
    except ConnectFailed as error:
        if request.is_safe:
            raise
        raise ConnectionLost from error


def declared_length(headers: Headers) -> int | None:
    length = header(headers, b"content-length")
    return None if length is None else int(length)


def malformed() -> BadBody:
    return BadBody("The upstream's answer is not valid HTTP.")

"""Validates framing, strips hop-by-hop headers, and accepts X-Forwarded-* only from trusted proxies."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import NamedTuple

from starlette.types import Receive, Scope

from gateway.http.context import Origin
from gateway.http.errors import ClientError
from gateway.http.messages import RESERVED, Headers, Request, spellings, tokens, without
from gateway.http.reasons import BAD_REQUEST
from gateway.http.streams import Stream
from gateway.server.limits import Limits
from gateway.server.upload import Upload

_FORWARDED = frozenset(b"x-forwarded-" + name for name in b"for host port proto prefix".split())
_TRUSTED_PROXY_ONLY = frozenset(
    {b"forwarded", b"x-real-ip", b"x-forwarded-ssl", b"x-forwarded-scheme", b"x-forwarded-server"}
)
_INTERCEPTED = RESERVED | frozenset(
    spelling for name in (*_FORWARDED, *_TRUSTED_PROXY_ONLY, b"x-request-id") for spelling in spellings(name)
)
_HOST = re.compile(rb"(?:[\w.~-]{1,255}|\[([0-9a-fA-F:.]{2,45})\])(?::(\d{0,5}))?")
_PREFIX = re.compile(rb"(/[\w.~%!$&'()*+;=:@-]+)*/?")
_REQUEST_ID = re.compile(rb"[\w.:/=+@-]{1,128}")


class _Sender(NamedTuple):
    """The client's address, the origin that it requested, and the forwarding headers to send upstream."""

    client: str
    origin: Origin
    headers: Headers


class RequestSanitizer:
    """Prepares each incoming request for forwarding. `trusted` lists the networks of the trusted proxies."""

    def __init__(self, limits: Limits, trusted: Iterable[IPv4Network | IPv6Network]) -> None:
        self._limits = limits
        self._networks = tuple(trusted)
        self._is_trusted = lru_cache(maxsize=4096)(self._in_trusted_network)

    def admit(self, request: Request, scope: Scope, receive: Receive) -> None:
        """Fill in the request's headers, body and context from the scope."""
        headers, context = request.headers, request.context
        context.caller.headers = headers
        intercepted: dict[bytes, bytes] = {}
        for pair in scope["headers"]:
            name = pair[0]
            if name in _INTERCEPTED:
                intercepted[name] = intercepted[name] + b", " + pair[1] if name in intercepted else pair[1]
            else:
                headers.append(pair)
        if b"x-request-id" in intercepted and _REQUEST_ID.fullmatch(intercepted[b"x-request-id"]):
            context.request_id = intercepted[b"x-request-id"]
        if b"connection" in intercepted and intercepted[b"connection"] != b"keep-alive":
            headers[:] = without(headers, set(tokens(intercepted[b"connection"])))

        host, version = intercepted.get(b"host"), scope.get("http_version", "1.1")
        if host is None and version != "1.1":
            host = _authority(scope)
        secure = scope["scheme"] in ("https", "wss")
        sender = _direct_sender((scope.get("client") or ("",))[0], host, secure)
        if self._networks and self._is_trusted(sender.client):
            sender = self._proxied_sender(sender, intercepted)
        context.caller.address, context.origin, forwarding = sender
        request.host = host
        headers += forwarding
        headers.append((b"x-request-id", context.request_id))

        if not request.websocket and (
            b"content-length" in intercepted or b"transfer-encoding" in intercepted or version > "1.1"
        ):
            request.body = self._body(request, intercepted, version, receive)

    def _body(
        self, request: Request, intercepted: dict[bytes, bytes], version: str, receive: Receive
    ) -> bytes | Stream | None:
        length, coding = intercepted.get(b"content-length"), intercepted.get(b"transfer-encoding")
        if coding is not None and (length is not None or coding.lower() != b"chunked" or version != "1.1"):
            # Close the connection, because the start of the next request is ambiguous too (RFC 9112, section 6.1).
            raise ClientError(BAD_REQUEST, "The body's framing is ambiguous.", headers=[(b"connection", b"close")])
        if length is None and not coding and request.method in ("GET", "HEAD"):
            return None
        size = None if length is None else int(length.lstrip(b"0") or 0)  # `int` refuses thousands of digits
        return b"" if size == 0 else Upload(size, receive, self._limits.body_idle, request.context)

    def _in_trusted_network(self, address: str) -> bool:
        try:
            parsed = ip_address(address)
        except ValueError:
            return False
        return any(parsed in network for network in self._networks)

    def _proxied_sender(self, direct: _Sender, intercepted: dict[bytes, bytes]) -> _Sender:
        """Read a trusted proxy's X-Forwarded-* headers. The client is the last untrusted address in the chain."""

        def first(name: bytes) -> bytes:
            return intercepted.get(b"x-forwarded-" + name, b"").partition(b",")[0].strip()

        chain = [*tokens(intercepted.get(b"x-forwarded-for")), direct.client.encode()]
        for hop in reversed(chain):
            client = _normalize_address(hop.decode("latin-1")[:64])
            if not self._is_trusted(client):
                break
        scheme = {b"https": b"https", b"wss": b"https", b"http": b"http"}.get(first(b"proto").lower())
        origin = Origin(scheme or direct.origin.scheme, first(b"host") or direct.origin.authority, first(b"prefix"))
        host_port = _port(origin)
        port = first(b"port") if first(b"port").isdigit() else host_port
        if not _PREFIX.fullmatch(origin.prefix):
            raise ClientError(BAD_REQUEST, "X-Forwarded-Prefix is not a path.")
        if port != host_port and not re.search(rb":\d*$", origin.authority):
            origin = origin._replace(authority=origin.authority + b":" + port)
        headers = _forwarded_headers(b", ".join(chain), origin, port) + [
            pair for pair in intercepted.items() if pair[0] in _TRUSTED_PROXY_ONLY
        ]
        return _Sender(client, origin._replace(prefix=origin.prefix.rstrip(b"/")), headers)


@lru_cache(maxsize=4096)
def _direct_sender(peer: str, host: bytes | None, secure: bool) -> _Sender:
    client = _normalize_address(peer)
    origin = Origin(b"https" if secure else b"http", host or b"", b"")
    return _Sender(client, origin, _forwarded_headers(client.encode(), origin, _port(origin)))


def _forwarded_headers(chain: bytes, origin: Origin, port: bytes) -> Headers:
    return [
        (b"x-forwarded-for", chain or b"unknown"),
        (b"x-forwarded-host", origin.authority),
        (b"x-forwarded-port", port),
        (b"x-forwarded-proto", origin.scheme),
    ]


def _port(origin: Origin) -> bytes:
    host = _HOST.fullmatch(origin.authority)
    if host is None or int(host[2] or 0) > 65535 or (host[1] and not _is_ipv6(host[1])):
        raise ClientError(BAD_REQUEST, "The request needs exactly one valid Host.")  # RFC 9112, section 3.2
    return host[2] or (b"443" if origin.scheme == b"https" else b"80")


def _is_ipv6(address: bytes) -> bool:
    try:
        return ip_address(address.decode()).version == 6
    except ValueError:
        return False


def _normalize_address(address: str) -> str:
    """Strip the port that some load balancers add, and unwrap an IPv4-mapped IPv6 address."""
    if with_port := re.fullmatch(r"\[(.+)\](?::\d+)?|([\d.]+):\d+", address):
        address = with_port[1] or with_port[2]
    return address.removeprefix("::ffff:") if "." in address else address


def _authority(scope: Scope) -> bytes:
    host, port = scope.get("server") or ("localhost", None)
    return f"{f'[{host}]' if ':' in host else host}:{port}".encode() if port else b"localhost"

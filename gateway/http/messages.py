"""What handlers pass to each other. Headers are byte pairs with lower-case names, and URLs stay as they were sent."""

import re
from collections.abc import Awaitable, Callable, Mapping
from hashlib import blake2b
from itertools import product
from typing import Any, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gateway.http.context import Context, Origin
from gateway.http.streams import Stream
from gateway.resilience.policy import Closeable

Headers: TypeAlias = list[tuple[bytes, bytes]]

Handler: TypeAlias = Callable[["Request"], Awaitable["Response"]]


SAFE = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"})  # RFC 9110, section 9.2.1

IDEMPOTENT = SAFE | {"PUT", "DELETE"}  # section 9.2.2

TRANSIENT = frozenset({408, 429})
"""The 4xx statuses that say "not now", and nothing about the resource."""

HOP_BY_HOP = frozenset(  # RFC 9110, section 7.6.1, and those that only a proxy of the client's may read
    b"connection keep-alive proxy-connection te trailer transfer-encoding upgrade "
    b"proxy-authenticate proxy-authorization".split()
)

FRAMING = frozenset({b"content-length", b"transfer-encoding"})

RESERVED = HOP_BY_HOP | {b"host", b"content-length", b"expect"}
"""Fields that only the gateway may write."""

TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"  # RFC 9110, section 5.6.2

TRACING = frozenset(
    b"x-request-id traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags".split()
)
"""Fields that differ on every request, and do not say who is asking."""

ALWAYS_FORWARDED = TRACING | frozenset(
    b"accept-language baggage x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto".split()
)
"""The client's fields that every step sends."""

ANONYMOUS = TRACING | frozenset(
    b"user-agent referer cache-control pragma if-none-match if-modified-since via forwarded x-forwarded-for x-real-ip "
    b"priority dnt upgrade-insecure-requests sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-gpc "
    b"sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform x-amzn-trace-id x-cloud-trace-context cf-ray baggage sentry-trace "
    b"x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-tags newrelic uber-trace-id "
    b"x-correlation-id x-request-start x-amz-cf-id x-azure-ref x-envoy-expected-rq-timeout-ms".split()
)
"""Headers that are known not to say who is asking. Any other may be a credential, so it is part of the key."""

CLIENT_LEFT = 499
"""The status in logs and metrics of a request whose client left before the response began."""

USER_AGENT = "resilient-gateway"
"""On the requests that the gateway makes itself. It has no version, which would change the keys of shared caches."""


def header(headers: Headers, name: bytes) -> bytes | None:
    """The field's value, with repeated lines joined as RFC 9110, section 5.3 allows."""
    found = None
    for key, value in headers:
        if key == name:
            if found is not None:
                return _joined(headers, name)
            found = value
    return found


def _joined(headers: Headers, name: bytes) -> bytes:
    return b", ".join([value for key, value in headers if key == name])


def tokens(value: bytes | None) -> list[bytes]:
    """The members of a comma-separated field, in lower case."""
    return [member for part in (value or b"").lower().split(b",") if (member := part.strip())]


def without(headers: Headers, names: frozenset[bytes] | set[bytes]) -> Headers:
    return [pair for pair in headers if pair[0] not in names]


def spellings(name: bytes) -> set[bytes]:
    """A field's name with each mix of `-` and `_`, which CGI and WSGI servers take for the same."""
    first, *rest = name.replace(b"_", b"-").split(b"-", 8)
    return {first + b"".join(mix) for mix in product(*((b"-" + word, b"_" + word) for word in rest))} | {name}


def digest(*parts: object) -> bytes:
    """A key of fixed size that holds no credential."""
    return blake2b(repr(parts).encode(), digest_size=32).digest()


def with_fields(headers: Headers, fields: Mapping[str, str | None]) -> Headers:
    """The headers with these replaced, or for None removed. Raises ValueError for one that cannot be sent."""
    for name, value in fields.items():
        if not re.fullmatch(TOKEN, name) or name.lower().encode() in RESERVED or re.search(r"[\0\r\n]", value or ""):
            raise ValueError(
                f"the header {name!r} cannot be sent: its name is reserved or invalid, or its value has a line break"
            )
    replaced = {twin for name in fields for twin in spellings(name.lower().encode())}
    added = [(name.lower().encode(), value.encode()) for name, value in fields.items() if value is not None]
    return without(headers, replaced) + added


class Request(Struct):
    """A request without its framing: `headers` has no Host, Content-Length or hop-by-hop field.

    A policy may read `method`, `path`, `query`, `target`, `headers`, `claims` and `request_id`. It must not change the
    request, which retries and fallbacks share; `with_headers` makes a copy. The other attributes are internal.
    """

    method: str
    path: bytes
    """As sent, with its percent-escapes."""
    query: bytes
    """As sent, without the `?`."""
    headers: Headers
    """A list of `(name, value)` in bytes, with names in lower case."""
    body: bytes | Stream | None
    context: Context
    host: bytes | None = None
    """Toward an upstream, None means the endpoint's own name."""
    websocket: bool = False
    timeout: float | None = None
    """Replaces the upstream's timeout."""
    reader: Callable[["Response"], Awaitable[None]] | None = None
    """Reads the response as part of the attempt, so that a slow or bad body fails the attempt."""
    tried: list[object] = []
    """Endpoints that had an attempt. The next attempt prefers another. Copies of the request share the list."""
    step: str = ""
    """The step that makes this call."""
    at_base: bool = False
    """Whether the path is `/` only because nothing was left of it once its prefix was stripped."""
    only_reads: bool = False
    """Whether its step says that it changes nothing, as for a POST with `safe: true`."""
    is_recorded: bool = False
    """Whether the outcome of each try is noted, so that a transport may not make one of its own."""

    @property
    def is_safe(self) -> bool:
        return self.only_reads or self.method in SAFE

    @property
    def target(self) -> bytes:
        """The path and the query, as sent."""
        return self.path + b"?" + self.query if self.query else self.path

    def target_below(self, base: bytes) -> bytes:
        """The target to send to an endpoint with this base path."""
        path = base if self.at_base and base else base + self.path
        return path + b"?" + self.query if self.query else path

    @property
    def claims(self) -> dict[str, Any] | None:
        """The claims of the client's token or API key, on a route with `auth`."""
        return self.context.caller.claims

    @property
    def request_id(self) -> str:
        """The value of X-Request-Id."""
        return self.context.request_id.decode()

    def header(self, name: str) -> str | None:
        """A header's value, with repeated lines joined by commas."""
        return _text_of(self.headers, name)

    def with_headers(self, fields: Mapping[str, str | None]) -> Self:
        """A copy with these headers set, or for None removed."""
        return replace(self, headers=with_fields(self.headers, fields))

    @property
    def replayable(self) -> bool:
        """Whether the body can still be sent from its start."""
        return not isinstance(self.body, Stream) or not self.body.started


class Response(Struct, Closeable):
    """A response. Its body may still be streaming, so whoever does not pass one on must `close` it.

    A policy may read `status` and `headers`, and make its own as `Response(status, [], body)`.
    """

    status: int
    headers: Headers
    """A list of `(name, value)` in bytes, with names in lower case."""
    body: bytes | Stream = b""
    origin: Origin | None = None
    """The endpoint that sent it."""
    value: Any = None
    """What the request's reader made of the body."""
    context: Context | None = None
    """That of the request that an upstream sent it for."""
    is_stored: bool = False
    """Whether it came from a step's `cache` or `stale`, and not from the upstream."""
    unredacted: "Response | None" = None
    """As it came, if it repeated the gateway's credentials. A link to the next page may need them."""

    def header(self, name: str) -> str | None:
        """A header's value, with repeated lines joined by commas."""
        return _text_of(self.headers, name)

    def with_headers(self, fields: Mapping[str, str | None]) -> Self:
        """A copy with these headers set, or for None removed. It takes over the body."""
        return replace(self, headers=with_fields(self.headers, fields))

    def close(self) -> None:
        """Release the connection and the permit that a streaming body holds."""
        if not isinstance(self.body, bytes):
            self.body.close()

    def when_closed(self, callback: Callable[[], None]) -> None:
        if isinstance(self.body, bytes):
            callback()
        else:
            self.body.when_closed(callback)


def _text_of(headers: Headers, name: str) -> str | None:
    value = header(headers, name.lower().encode())
    return None if value is None else value.decode("latin-1")


def whole(status: int, body: bytes, content_type: bytes = b"application/json") -> Response:
    """A response that the gateway makes itself."""
    if status in (204, 304):
        return Response(status, [])
    return Response(status, [(b"content-type", content_type), (b"content-length", b"%d" % len(body))], body)

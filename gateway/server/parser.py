"""Parses a client's bytes into request heads and body chunks with llhttp, and enforces the URL and header limits."""

import re
from typing import Protocol

import httptools

from gateway.http.errors import ClientError
from gateway.http.messages import FRAMING, TOKEN, Headers, header, tokens
from gateway.http.reasons import BAD_REQUEST, TOO_LARGE
from gateway.server.limits import Limits

MAX_FIELDS = 200
_METHOD = re.compile(rf"(?=.{{1,32}} [/h]){TOKEN}(?= )".encode())
_ABSOLUTE = re.compile(rb"https?://([^/?#@]+)([/?].*)?", re.IGNORECASE)
_FRAGMENT, _SLASH = b"#/"  # as numbers, which are much quicker to look for than bytes


class ParserCallbacks(Protocol):
    """Receives the parser's events for each request."""

    def begin(
        self, method: str, path: bytes, query: bytes, version: str, headers: Headers, keep_alive: bool
    ) -> None: ...
    def body(self, chunk: bytes) -> None: ...
    def end(self) -> None: ...
    def upgrade(self, head: bytes) -> None: ...


class RequestParser:
    """Parses one connection's requests. `feed` raises ClientError on a bad one. llhttp calls the `on_` methods."""

    def __init__(self, callbacks: ParserCallbacks, limits: Limits) -> None:
        self._callbacks = callbacks
        self._limits = limits
        self._parser = self._new_parser()
        self._target = b""
        self._headers: Headers = []
        self._method: bytes | None = None
        self._overhead = 0  # bytes fed since the last head or body chunk ended
        self._head_size_bound = 0  # at least the size of the head being read
        self._heads = 0
        self._replaying = False
        self.in_head = False
        self.in_body = False

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # Ignore data after a request with `Connection: close`, so that the request itself still gets a response.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def feed(self, data: bytes) -> None:
        # Loop instead of recursing. Inside an `except` block, a callback's error would be lost from `__context__`.
        while data:
            data = self._parse(data)

    def close(self) -> None:
        """Break the reference cycle with llhttp's parser, so that both are freed without the garbage collector."""
        del self._parser

    def _parse(self, data: bytes) -> bytes:
        """Feed `data` to llhttp. If the parser had to be replaced, returns the bytes to feed to the new one."""
        heads = None if self.in_head or self.in_body else self._heads
        self._overhead += len(data)
        self._head_size_bound = self._overhead
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._after_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None
        except httptools.HttpParserError as error:
            method = _METHOD.match(data)
            if not (isinstance(error, httptools.HttpParserInvalidMethodError) and method and heads == self._heads):
                raise ClientError(BAD_REQUEST, f"The request is not valid HTTP/1.1: {error}.") from None
            # llhttp accepts only a fixed list of methods. Parse any other as POST, and restore it afterwards.
            self._parser, self._method, self._overhead = self._new_parser(), method[0], 0
            return b"POST" + data[method.end() :]
        if self._overhead > self._limits.url + self._limits.headers + 1024:
            raise _headers_too_large()
        return b""

    def _after_upgrade(self, rest: bytes) -> bytes:
        if self._wants_websocket():
            fields = b"".join([b"%b: %b\r\n" % pair for pair in self._headers])
            self._callbacks.upgrade(b"GET %b HTTP/1.1\r\n%b\r\n" % (self._target, fields))
            return b""
        # Any other upgrade, such as h2c, is declined. llhttp has skipped the body, so a new parser is given a head
        # with only the framing, and reads on from there.
        framing = b"".join([b"%b: %b\r\n" % pair for pair in self._headers if pair[0] in FRAMING])
        self._parser, self._replaying = self._new_parser(), True
        return b"POST / HTTP/1.1\r\n%b\r\n%b" % (framing, rest)

    def _wants_websocket(self) -> bool:
        return self._parser.get_method() == b"GET" and tokens(header(self._headers, b"upgrade")) == [b"websocket"]

    def on_message_begin(self) -> None:
        self.in_head, self.in_body = True, False
        self._target = b""
        self._headers = []

    def on_url(self, part: bytes) -> None:
        self._target += part
        if len(self._target) > self._limits.url:
            raise ClientError(TOO_LARGE, f"The URL is longer than {self._limits.url} bytes.", status=414)

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.in_head:  # trailers are dropped
            self._headers.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        self._heads += 1
        self._overhead = 0
        if self._replaying:
            self.in_head, self.in_body, self._replaying = False, True, False
            return
        limit = self._limits.headers
        if len(headers) > MAX_FIELDS or (
            self._head_size_bound > limit and sum(len(n) + len(v) + 4 for n, v in headers) > limit
        ):
            raise _headers_too_large()
        method, self._method = self._method or parser.get_method(), None
        version, target = parser.get_http_version(), self._target
        if version not in ("1.1", "1.0") or method == b"CONNECT" or _FRAGMENT in target or not target.isascii():
            raise ClientError(BAD_REQUEST, "The request line is not one that the gateway takes.")
        if target[0] != _SLASH and (absolute := _ABSOLUTE.fullmatch(target)):  # RFC 9112, section 3.2.2
            headers[:] = [(b"host", absolute[1]), *(pair for pair in headers if pair[0] != b"host")]
            target = self._target = b"/" + (absolute[2] or b"").removeprefix(b"/")
        self.in_head, self.in_body = False, True
        if parser.should_upgrade() and self._wants_websocket():
            return
        path, _, query = target.partition(b"?")
        self._callbacks.begin(method.decode(), path, query, version, headers, parser.should_keep_alive())

    def on_body(self, chunk: bytes) -> None:
        self._overhead = 0
        self._callbacks.body(chunk)

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            self.in_body = False
            self._callbacks.end()


def _headers_too_large() -> ClientError:
    return ClientError(TOO_LARGE, "The request's headers are too large or too many.", status=431)

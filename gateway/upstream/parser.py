"""Parses an endpoint's bytes into a response's head and body with llhttp, and says whether they ended cleanly."""

import httptools

from gateway.http.messages import FRAMING, Headers
from gateway.upstream.transport import MAX_HEAD


class _Unexpected(Exception):
    """Stops the parser at a head that the gateway does not take, or at bytes beyond the response."""


class ResponseParser:
    """Parses one connection's responses, one at a time. llhttp calls the `on_` methods."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self.expect(True)

    def expect(self, has_body: bool) -> None:
        """Begin a response. The last one must have been complete and reusable. One to HEAD has no body."""
        self._has_body = has_body
        self.headers: Headers = []
        self.status = self._overhead = 0
        self.length: int | None = None
        self.is_chunked = self.is_complete = self.is_reusable = False

    def close(self) -> None:
        """Break the reference cycle with llhttp's parser, so that both are freed without the garbage collector."""
        self._parser = None

    def feed(self, data: bytes) -> bytes | None:
        """Returns what `data` holds of the body, or None if the response is malformed."""
        assert self._parser is not None
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.is_reusable = False
            if not self.is_complete:
                return None
        if not self._chunks:
            return None if self._overhead > MAX_HEAD and not self.is_complete else b""
        body, self._overhead = b"".join(self._chunks), 0
        self._chunks.clear()
        return body if self._has_body else b""

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise _Unexpected

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:  # a trailer, which is dropped
            return
        name = name.lower()
        self.headers.append((name, value.rstrip()))
        if name in FRAMING:
            if name == b"content-length":
                self.length = int(value)
            elif value.rstrip().lower() != b"chunked" or self.is_chunked:  # we offered no other coding
                raise _Unexpected
            else:
                self.is_chunked = True

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        if self._overhead > MAX_HEAD and sum(len(n) + len(v) + 4 for n, v in self.headers) > MAX_HEAD:
            raise _Unexpected
        if status < 200:  # an interim response, which is dropped
            if status < 100 or status == 101:
                raise _Unexpected
            self.headers, self.length, self.is_chunked = [], None, False
            return
        self.status = status
        self._overhead = 0
        self.is_reusable = self._parser.should_keep_alive()
        if not self._has_body or status in (204, 304):
            # A broken server sends the body that it announced, perhaps after the next request has been written.
            if self.length or self.is_chunked or (not self._has_body and self.length is None):
                self.is_reusable = False
            self._has_body, self.is_complete = False, True

    def on_message_complete(self) -> None:
        self.is_complete = self.status != 0

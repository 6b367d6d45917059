"""Conditional requests: those that clients send to the cache, and those that it sends (RFC 9111, section 4.3)."""

import re

from gateway.http.dates import http_date
from gateway.http.messages import Headers, Request, Response, header, without

_CONDITIONS = {b"etag": b"if-none-match", b"last-modified": b"if-modified-since"}
_DESCRIBES_THE_BODY = frozenset(b"content-length content-encoding content-range content-md5 content-digest".split())


def has_validator(headers: Headers) -> bool:
    return any(name in _CONDITIONS for name, _ in headers)


def conditional_headers(request: Headers, stored: Headers) -> Headers:
    """The request's headers, asking whether the stored response is still current in place of the client's question."""
    conditions = [(_CONDITIONS[name], value) for name, value in stored if name in _CONDITIONS]
    return without(request, set(_CONDITIONS.values())) + conditions


def updated_headers(stored: Headers, not_modified: Headers) -> Headers | None:
    """The stored headers with those of a 304, or None if that is about another version (sections 3.2 and 4.3.4)."""
    if header(not_modified, b"etag") is not None and _opaque_tag(not_modified) != _opaque_tag(stored):
        return None
    new = without(not_modified, _DESCRIBES_THE_BODY)
    return without(stored, {b"date", *(name for name, _ in new)}) + new


def unless_unmodified(request: Request, response: Response) -> Response:
    """The response, or a 304 if the client already has it (RFC 9110, sections 13.1.2 and 13.1.3)."""
    if not 200 <= response.status < 300 or not _is_unmodified(request, response.headers):
        return response
    response.close()
    return Response(304, without(response.headers, _DESCRIBES_THE_BODY))


def _is_unmodified(request: Request, headers: Headers) -> bool:
    if (wanted := header(request.headers, b"if-none-match")) is not None:
        return wanted == b"*" or _opaque_tag(headers) in re.findall(rb'"[^"]*"', wanted)
    since = http_date(header(request.headers, b"if-modified-since"))
    return since is not None and (http_date(header(headers, b"last-modified")) or since + 1) <= since


def _opaque_tag(headers: Headers) -> bytes:
    return (header(headers, b"etag") or b"").removeprefix(b"W/")

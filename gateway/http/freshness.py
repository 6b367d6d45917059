"""How old a response is, and how long it stays fresh (RFC 9111, section 4.2)."""

import re
from typing import TypeAlias

from gateway.http.dates import http_date
from gateway.http.messages import Headers, header
from gateway.resilience import clock

Directives: TypeAlias = dict[bytes, bytes]

_DIRECTIVE = re.compile(rb'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_LONGEST = 2**31  # section 1.2.2


def directives(headers: Headers, name: bytes = b"cache-control") -> Directives:
    """Of two with one name, the first counts."""
    found = _DIRECTIVE.findall(header(headers, name) or b"")
    return {name.lower(): quoted or plain for name, quoted, plain in reversed(found)}


def members(headers: Headers, name: bytes) -> dict[bytes, bytes]:
    """Each directive as it is written, by its name."""
    return {found[1].lower(): found[0] for found in _DIRECTIVE.finditer(header(headers, name) or b"")}


def seconds(value: bytes | None) -> float:
    """0 for what is not a whole number, so an invalid lifetime means stale (section 4.2.1)."""
    return min(float(value), _LONGEST) if value and value.isdigit() else 0


def stated_age(headers: Headers) -> float:
    """The first member of Age. An invalid one is ignored (section 5.1)."""
    return seconds((header(headers, b"age") or b"").partition(b",")[0].strip())


def initial_age(headers: Headers, delay: float) -> float:
    """The age of a response that has just arrived, `delay` seconds after its request was sent (section 4.2.3)."""
    date = http_date(header(headers, b"date"))
    apparent_age = 0 if date is None else int(clock.now()) - date
    return max(apparent_age, stated_age(headers) + delay)


def max_age(said: Directives) -> float | None:
    return next((seconds(said[name]) for name in (b"s-maxage", b"max-age") if name in said), None)


def time_to_expiry(headers: Headers) -> float | None:
    """From Date to Expires. An invalid Expires is in the past (section 5.3)."""
    if (expires := header(headers, b"expires")) is None:
        return None
    return max(0, (http_date(expires) or 0) - (http_date(header(headers, b"date")) or clock.now()))

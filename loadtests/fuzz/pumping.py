"""Turns a short input into an exchange that is as large as the default limits allow, by repeating parts of it.

An input is a request, a zero byte, and the response that the upstream gives. Each is a first line, header lines, an
empty line and a body, with `\\n` between lines. What stands between two 0xFE bytes is repeated, and a 0xFD byte in it
becomes the number of the repetition.
"""

import gzip
import re
import zlib
from typing import NamedTuple

from gateway.http.messages import RESERVED, TOKEN, Headers

WIRE = 64 * 1024
INFLATED = (10_000_000, 1_000_000, 120_000, 60_000)
"""Sizes for a compressed request. The largest may be refused before the work that a smaller one reaches."""
_MARK, _NUMBER = b"\xfe", b"\xfd"
_URL, _HEADERS = 8000, 31_000
_FIELD = re.compile(rf"^({TOKEN}): *+([^\0-\x1f\x7f]*+)$".encode(), re.MULTILINE)


class Exchange(NamedTuple):
    request: bytes
    status: int
    headers: Headers
    body: bytes


def marked(data: bytes) -> bytes:
    """With one more short piece marked, which depends only on the input."""
    draw = zlib.crc32(data)
    start = (draw >> 3) % (len(data) + 1)
    end = start + 1 + draw % 6
    return data[:start] + _MARK + data[start:end] + _MARK + data[end:]


def pumped(text: bytes, size: int) -> bytes:
    """Every marked piece is repeated as often as the others, so brackets stay balanced."""
    pieces = text.split(_MARK)
    repeated = sum(len(piece) + 5 * piece.count(_NUMBER) for piece in pieces[1::2])
    count = max(1, (size - len(text)) // repeated) if repeated else 1
    for at in range(1, len(pieces), 2):
        piece = pieces[at]
        numbered = (piece.replace(_NUMBER, b"%06d" % n) for n in range(count))
        pieces[at] = b"".join(numbered) if _NUMBER in piece else piece * count
    return b"".join(pieces)


def exchange(data: bytes, scale: float = 1, inflated: tuple[int, ...] = INFLATED) -> Exchange:
    """`scale` multiplies each size. At 0 nothing is repeated."""
    request, _, response = data.partition(b"\0")
    line, headers, body = _message(request, scale)
    fields = b"".join(b"%b: %b\r\n" % pair for pair in headers)
    head = b"%b HTTP/1.1\r\nhost: a\r\n%b" % (line, fields)
    body = _body(body, headers, scale, inflated, int(WIRE * scale) - len(head) - 30)
    length = b"content-length: %d\r\n" % len(body) if body else b""
    status, headers, answer = _message(response, scale)
    return Exchange(
        head + length + b"\r\n" + body,
        int(status) if re.fullmatch(rb"[2-5]\d\d", status) else 200,
        headers,
        _body(answer, headers, scale, (WIRE,), int(WIRE * scale)),
    )


def _message(text: bytes, scale: float) -> tuple[bytes, Headers, bytes]:
    head, _, body = text.partition(b"\n\n")
    line, _, fields = head.partition(b"\n")
    pairs = _FIELD.findall(pumped(fields, int(_HEADERS * scale)))
    headers = [(name.lower(), value.rstrip()) for name, value in pairs if name.lower() not in RESERVED]
    return pumped(line, int(_URL * scale)), headers, body


def _body(text: bytes, headers: Headers, scale: float, inflated: tuple[int, ...], room: int) -> bytes:
    """A compressed body has the first of the `inflated` sizes that fits the room."""
    if (b"content-encoding", b"gzip") not in headers:
        return pumped(text, room)
    for size in inflated:
        if len(body := gzip.compress(pumped(text, int(size * scale)), 4, mtime=0)) <= room:
            break
    return body

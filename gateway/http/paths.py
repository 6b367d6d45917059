"""Detects paths that an upstream may interpret differently from the gateway.

Servers differ in whether they resolve dot segments, merge slashes, decode %2F, treat a backslash as a slash, and drop
`;parameters` before or after decoding.
"""

import re
from collections.abc import Iterator
from itertools import product
from unicodedata import decimal, normalize
from urllib.parse import unquote_to_bytes

_DOT_SEGMENT = re.compile(rb"(^|[/\\])\.\.?($|[/\\;])")
_AMBIGUOUS = re.compile(rb"[;\\]|//|%(2f|5c|3b)", re.IGNORECASE)
_PARAMETERS = re.compile(rb";[^/]*")
_SPACE = bytes(range(33))
BLANK = _SPACE + b"."
"""What some servers trim from the end of a segment."""
_DASHES = bytes(byte if bytes([byte]).isalnum() else ord("-") for byte in range(256))


def field_name(name: bytes) -> bytes:
    """One spelling for a header's name in lower case. CGI, WSGI and PHP take X_User or X.User for X-User."""
    return name.translate(_DASHES)


def has_dot_segment(decoded: bytes) -> bool:
    """Whether the path has a `.` or `..` segment. Pass it decoded, since many servers decode before they resolve."""
    return _DOT_SEGMENT.search(decoded) is not None


def interpretations(path: bytes) -> Iterator[list[bytes]]:
    """Yield each list of decoded segments that a server might see. Yields nothing for an unambiguous path."""
    if not _AMBIGUOUS.search(path):
        return
    found = {path}
    for change in (_without_parameters, _with_slashes_decoded, _with_backslashes_as_slashes, _without_parameters):
        found |= {change(each) for each in found}
    for each, merges in product(sorted(found), (False, True)):
        yield [
            unquote_to_bytes(segment) for segment in (re.sub(rb"//+", b"/", each) if merges else each)[1:].split(b"/")
        ]


def _without_parameters(path: bytes) -> bytes:
    return _PARAMETERS.sub(b"", path)


def _with_slashes_decoded(path: bytes) -> bytes:
    return re.sub(rb"(?i)%(2f|5c|3b)", lambda found: unquote_to_bytes(found[0]), path)


def _with_backslashes_as_slashes(path: bytes) -> bytes:
    return path.replace(b"\\", b"/")


def fold(segment: bytes) -> bytes:
    """One spelling for all the decoded segments that some server takes for the same."""
    if segment.isalpha():
        return segment.lower()
    segment = unquote_to_bytes(segment).partition(b"\0")[0]  # a second proxy may decode it again
    if not segment.isascii():
        # Letter by letter, since normalizing a run of combining marks takes quadratic time.
        text = "".join([str(decimal(letter, normalize("NFKD", letter))) for letter in segment.decode(errors="replace")])
        segment = text.upper().casefold().replace("i\u0307", "i").strip().encode()  # Java takes both Turkish i for i
    segment = segment.lower().lstrip(_SPACE).rstrip(BLANK)
    digits = segment.removeprefix(b"+")
    return (digits.lstrip(b"0") or b"0") if digits.isdigit() else segment

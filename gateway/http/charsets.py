"""Text on the wire. No character is ever replaced: text arrives as it was, or there is an error."""

import re
from collections.abc import Callable
from encodings import normalize_encoding
from encodings.aliases import aliases

from gateway.http.messages import Headers, header

_PARAMETER = re.compile(rb';\s*+([^\s;="]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s;,]*+))')
_CODECS = {name for name in aliases.values() if not name.endswith("_codec")} - {"rot_13", "mbcs", "utf_7"} | {
    *("cp720", "cp737", "cp856", "cp874", "cp875", "koi8_t", "koi8_u", "iso8859_1", "mac_arabic", "utf_8_sig")
}
"""Python's character sets. Its other codecs are escapes and transforms, and `punycode` takes quadratic time."""
_NO_CODEC = "undefined"
"""The codec that refuses all text."""


def client_text(raw: bytes) -> str:
    """A client's bytes that are not UTF-8 pass unchanged into a URL or a header, and are an error only in JSON."""
    return raw.decode(errors="surrogateescape")


def wire_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def header_texts(headers: Headers, decode: Callable[[bytes], str] = client_text) -> dict[str, str]:
    """Each field by its name, with repeated lines joined (RFC 9110, section 5.3, and RFC 9113, section 8.2.3)."""
    fields: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("latin-1"), decode(raw_value)
        fields[name] = f"{fields[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in fields else value
    return fields


def charset_of(headers: Headers) -> str | None:
    """The codec for the charset that Content-Type declares. If that is not a character set, decoding fails."""
    content_type = (header(headers, b"content-type") or b"").lower()
    if b"charset" not in content_type:
        return None
    if content_type.endswith(b"charset=utf-8"):
        return "utf-8"
    for name, quoted, bare in _PARAMETER.findall(content_type):
        if name == b"charset":
            # Python is not asked, since it remembers every name that it did not find.
            written = normalize_encoding((quoted or bare).decode("latin-1"))
            codec = aliases.get(written, written)
            return "utf-8" if codec == "utf_8" else codec if codec in _CODECS else _NO_CODEC
    return None


def as_utf8(body: bytes, headers: Headers) -> bytes:
    """Raises ValueError if the body is not in the charset that it declares."""
    charset = charset_of(headers)
    if charset in (None, "utf-8"):
        return body
    try:
        return body.decode(charset).encode()
    except (LookupError, ValueError):
        raise ValueError("it is not in the charset that it declares") from None

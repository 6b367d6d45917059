"""Text on the wire. No character is ever replaced: text arrives as it was, or there is an error."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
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
_OTHER_NAMES = {
    **dict.fromkeys(("windows_31j", "cswindows31j"), "cp932"),
    **dict.fromkeys(("unicode", "ucs_2", "iso_10646_ucs_2", "csunicode"), "utf_16"),
    **dict.fromkeys(("ucs_4", "iso_10646_ucs_4"), "utf_32"),
    **dict.fromkeys(("iso_8859_8_i", "iso_8859_8_e"), "iso8859_8"),
    **dict.fromkeys(("iso_8859_6_i", "iso_8859_6_e"), "iso8859_6"),
    **dict.fromkeys(("gb_2312", "gb_2312_80", "csgb2312"), "gb2312"),
    **dict.fromkeys(("ks_c_5601_1989", "ksc_5601", "cseuckr", "csksc56011987"), "euc_kr"),
    "cseucpkdfmtjapanese": "euc_jp",
    "cn_big5": "big5",
    "latin_9": "iso8859_15",
    "mac": "mac_roman",
    "koi8": "koi8_r",
    "mac_ce": "mac_latin2",
    "unicodefffe": "utf_16_be",
}
"""Names in IANA's registry or on the web that Python lacks."""
_CODE_PAGE = re.compile(r"\A(?:windows|ibm|cp|ms|dos|ccsid)_?0*(?=\d{3,4}\Z)")
_SUPERSETS = {"shift_jis": "cp932", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949", "big5": "cp950"} | {
    "euc_jp": "euc_jis_2004",
    "iso2022_jp": "iso2022_jp_ext",
    "tis_620": "cp874",
}
"""What servers often mean by these names. Each is tried only for text that the named set does not have."""
_MARKS = {
    codecs.BOM_UTF8: "utf_8_sig",
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf_32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf_16"),
}
_WIDE_XML = {"<?".encode(codec)[:4]: codec for codec in ("utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be")}
_JSON_OR_EMPTY = (b"{", b"[", b"")
_UTF8_JSON = frozenset(
    b"application/json" + rest for rest in (b"", b";charset=UTF-8", b"; charset=utf-8", b"; charset=UTF-8")
)
_EBCDIC_XML = "<?xm".encode("cp037")
_XML_ENCODING = re.compile(rb"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.:-]+)""")


def client_text(raw: bytes) -> str:
    """A client's bytes that are not UTF-8 pass unchanged into a URL or a header, and are an error only in JSON."""
    return raw.decode("utf-8", "surrogateescape")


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
            return _codec(quoted or bare)
    return None


def _codec(name: bytes) -> str:
    """Python is not asked, since it remembers every name that it did not find."""
    written = normalize_encoding(name.decode("latin-1").lower()).removeprefix("x_")
    codec = aliases.get(written) or _OTHER_NAMES.get(written) or _CODE_PAGE.sub("cp", written)
    codec = aliases.get(codec, codec)
    return "utf-8" if codec == "utf_8" else codec if codec in _CODECS else _NO_CODEC


def _xml_charset(start: bytes) -> str | None:
    """What an XML document says of itself (XML 1.0, appendix F)."""
    if wide := _WIDE_XML.get(start[:4]):
        return wide
    found = _XML_ENCODING.match(start.decode("cp037").encode() if start.startswith(_EBCDIC_XML) else start)
    if found is None:
        return None
    # It was just read as ASCII, so it is not UTF-16, though .NET says so of each document that was once a string.
    return "utf-8" if (codec := _codec(found[1])).startswith(("utf_16", "utf_32")) else codec


def is_plain_json(body: bytes, headers: Headers) -> bool:
    """A quick look for the usual body, which needs neither decompressing nor `as_utf8`. It misses some such bodies."""
    for name, value in headers:
        if name in {b"content-type", b"content-encoding"} and (value not in _UTF8_JSON or name != b"content-type"):
            return False
    return body[:1] in _JSON_OR_EMPTY


def as_utf8(body: bytes, headers: Headers) -> bytes:
    """A byte order mark decides, then Content-Type, then XML's declaration (RFC 7303, section 3.2).

    Raises ValueError if the body is not in that charset.
    """
    charset = charset_of(headers)
    if body[:1] not in _JSON_OR_EMPTY:
        marked = (codec for mark, codec in _MARKS.items() if body.startswith(mark))
        if charset in ("utf_16", "utf_32"):
            charset += "_be" if body[0] == 0 else "_le"
        charset = next(marked, charset) or _xml_charset(body[:300])
    if charset is None or charset == "utf-8":
        return body
    for codec in _with_superset(charset):
        with suppress(LookupError, ValueError):
            return body.decode(codec).encode()
    raise ValueError("it is not in the charset that it declares")


def declared_bytes(text: str, headers: Headers, errors: str = "strict") -> bytes:
    """The text in the charset that `as_utf8` would read it in. Raises ValueError if that lacks a character."""
    charset = charset_of(headers) or _xml_charset(wire_bytes(text[:300]))
    if charset is None or charset in ("utf-8", _NO_CODEC):
        return wire_bytes(text)
    for codec in _with_superset(charset):
        with suppress(ValueError):
            return text.encode(codec)
    return text.encode(charset, errors)


def _with_superset(codec: str) -> tuple[str, ...]:
    return (codec, _SUPERSETS[codec]) if codec in _SUPERSETS else (codec,)

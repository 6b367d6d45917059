"""Reading and removing a request's cookies."""

from collections.abc import Collection, Iterator

from gateway.http.charsets import client_text
from gateway.http.messages import Headers


def cookie(headers: Headers, name: str) -> bytes:
    """The first value of the cookie, or an empty one."""
    return next(iter(cookie_values(headers, name)), b"")


def cookie_values(headers: Headers, name: str) -> list[bytes]:
    wanted = name.encode()
    return [value for key, value in _pairs(headers) if key == wanted]


def cookie_texts(headers: Headers) -> dict[str, str]:
    """Of two with one name it gives the first, which a browser holds for the longer path."""
    found: dict[str, str] = {}
    for name, value in _pairs(headers):
        found.setdefault(client_text(name), client_text(value))
    return found


def _pairs(headers: Headers) -> Iterator[tuple[bytes, bytes]]:
    pairs = (pair.partition(b"=") for key, value in headers if key == b"cookie" for pair in value.split(b";"))
    return ((key.strip(), value.strip().strip(b'"')) for key, equals, value in pairs if equals)


def without_cookies(headers: Headers, names: Collection[bytes]) -> Headers:
    """The headers without any cookie of these names. The other cookies stay as they were written."""
    kept = []
    for key, value in headers:
        if key != b"cookie":
            kept.append((key, value))
        elif rest := b";".join(pair for pair in value.split(b";") if _cookie_name(pair) not in names).strip(b"; "):
            kept.append((key, rest))
    return kept


def _cookie_name(pair: bytes) -> bytes:
    return pair.partition(b"=")[0].strip()

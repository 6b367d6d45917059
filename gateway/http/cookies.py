"""Reading and removing a request's cookies."""

from collections.abc import Collection

from gateway.http.messages import Headers


def cookie(headers: Headers, name: str) -> bytes:
    """The first value of the cookie, or an empty one."""
    return next(iter(cookie_values(headers, name)), b"")


def cookie_values(headers: Headers, name: str) -> list[bytes]:
    wanted = name.encode()
    pairs = (pair.partition(b"=") for key, value in headers if key == b"cookie" for pair in value.split(b";"))
    return [value.strip().strip(b'"') for key, equals, value in pairs if equals and key.strip() == wanted]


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

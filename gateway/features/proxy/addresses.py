"""The path as an upstream sees it, and the addresses in its response headers, which must lead back to the gateway.

An upstream may write a path as it sees it (`/login`), or may already have put X-Forwarded-Prefix in front of it
(`/app/login`). Nothing in the response says which, so the longest known prefix of the path decides.
"""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urljoin

from gateway.http.context import Origin
from gateway.http.links import links
from gateway.http.messages import Request, header
from gateway.templates.expression import Scope
from gateway.templates.url import merge_query, path_template

_URL = re.compile(rb"(?:(https?:)?//([^/?#]*))?([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_RELATIVE = re.compile(rb"[^/:]+(/.*)?", re.DOTALL)
_REFRESH = re.compile(rb"""([\d.]+[\s;,]+(?:url\s*=\s*)?(['"]?))(.*?)(\2)""", re.IGNORECASE)
_DEFAULT_PORTS = {b"http": b":80", b"https": b":443"}
_PATH_CHARACTERS = "/%:@!$&'()*+,;="


class Prefixes(NamedTuple):
    """The prefix that was taken off a path, and the one put in its place."""

    old: bytes = b""
    new: bytes = b""
    stripped: bytes = b""
    """What gives the old path when put in front of the new one, if anything does."""


UNCHANGED = Prefixes()


class Rewrite:
    """A new path. A final `/**` in it stands for what the route's own `**` matched."""

    def __init__(self, path: str) -> None:
        self._wildcard = path.endswith("/**")
        if self._wildcard and "?" in path:
            raise ValueError("a path that ends in /** cannot have a query")
        self._url = path_template(path.removesuffix("**") if self._wildcard else path)
        self.reads = self._url.reads

    def apply(self, request: Request, scope: Scope) -> Prefixes:
        """Change the request's path and query."""
        path, query = self._url.render(scope)
        request.query = merge_query(query, request.query)
        if not self._wildcard:
            request.path = path
            return UNCHANGED
        rest = request.context.rest
        old, new = request.path.removesuffix(rest), path.removesuffix(b"/")
        request.path, request.at_base = new + rest or b"/", not (new or rest)
        return Prefixes(old, new, old.removesuffix(new) if old.endswith(new) else b"")


class Addresses:
    """The addresses of one response. `call` is the request as it went to the endpoint."""

    def __init__(self, call: Request, endpoint: Origin, prefixes: Prefixes) -> None:
        self._call = call
        self._endpoint = endpoint
        self._public = call.context.origin
        self._inner = endpoint.prefix + prefixes.new
        # The client chose part of this prefix, so it must not be able to end the URL that it is put in.
        self._outer = quote(self._public.prefix + prefixes.old, _PATH_CHARACTERS).encode()
        self._stripped = self._public.prefix + prefixes.stripped
        self._is_at_prefix = bool(prefixes.old) and not call.context.tail

    def url(self, url: bytes) -> bytes:
        """Point a URL of the upstream's at the gateway. Any other URL is left alone."""
        parsed = _URL.fullmatch(url)
        assert parsed is not None
        scheme, authority, path, tail = parsed.groups()
        if authority is not None:
            return self._absolute(scheme and scheme[:-1].lower(), authority.lower(), path or b"/", tail) or url
        if self._is_at_prefix and _RELATIVE.fullmatch(path):  # from /app, the client would resolve `login` to /login
            path = urljoin(self._sent_path.decode("latin-1"), path.decode("latin-1")).encode("latin-1")
        if not path.startswith(b"/"):
            return url
        path = self._path(path)
        return url if path.startswith((b"//", b"/\\")) else path + tail  # "//" would turn a path into a host

    def link(self, value: bytes) -> bytes:
        """Rewrite each member's target and anchor (RFC 8288), and nothing inside another quoted string."""
        pieces, at = [], 0
        for target, parameters in links(value):
            for span in filter(None, (target, parameters.get(b"anchor"))):
                pieces += [value[at : span.start], self.url(value[span])]
                at = span.stop
        return b"".join([*pieces, value[at:]])

    def refresh(self, value: bytes) -> bytes:
        found = _REFRESH.fullmatch(value)
        return found[1] + self.url(found[3]) + found[4] if found else value

    def cookie(self, value: bytes) -> bytes:
        """Rewrite Path, and drop a Domain that is only the endpoint's, for which a browser would refuse the cookie."""
        first, *attributes = value.split(b";")
        kept = [first]
        for attribute in attributes:
            name, _, given = attribute.partition(b"=")
            key, given = name.strip().lower(), given.strip()
            if key == b"path" and given.startswith(b"/"):
                kept.append(name + b"=" + self._cookie_path(given).replace(b";", b"%3B"))
            elif key != b"domain" or _in_domain(self._public, given) or not _in_domain(self._endpoint, given):
                kept.append(attribute)
        return b";".join(kept)

    @property
    def _sent_path(self) -> bytes:
        return self._call.target_below(self._endpoint.prefix).partition(b"?")[0]

    def _absolute(self, scheme: bytes | None, authority: bytes, path: bytes, tail: bytes) -> bytes | None:
        endpoint, public = self._endpoint, self._public
        port = _DEFAULT_PORTS[scheme or endpoint.scheme]

        def names(host: bytes | None) -> bool:
            return host is not None and host.lower().removesuffix(port) == authority.removesuffix(port)

        if names(endpoint.authority) and scheme in (None, endpoint.scheme, public.scheme):
            scheme, authority = public[:2]
        elif names(self._call.host):
            if scheme != b"https" or public.scheme == b"https":  # a redirect from HTTP to HTTPS must stay one
                scheme, authority = public[:2]
        elif not (names(public.authority) and self._inner):
            return None  # with no base path to recognize, a URL on the gateway's host may well mean another route
        return b"%b//%b%b%b" % (scheme + b":" if scheme else b"", authority, self._path(path), tail)

    def _path(self, path: bytes) -> bytes:
        replacements = {self._inner: self._outer}
        if told := (header(self._call.headers, b"x-forwarded-prefix") or b"").rstrip(b"/"):
            # After /orders/orders was sent as /orders, one /orders is the upstream's own and only two are public.
            public = told * 2 if _is_below(self._sent_path, told) else told
            replacements = {public: public} | replacements
            if self._inner and told == self._stripped:
                replacements[told + self._inner] = self._outer
        prefix = max((each for each in replacements if _is_below(path, each)), key=len, default=None)
        return path if prefix is None else replacements[prefix] + path[len(prefix) :] or b"/"

    def _cookie_path(self, path: bytes) -> bytes:
        if _is_below(self._outer, path.rstrip(b"/")):  # it comes back as it is, and other routes may rely on it
            return path
        if path.rstrip(b"/") != self._inner and _is_below(self._inner, path.rstrip(b"/")):
            return self._outer or b"/"
        return self._path(path)


REWRITERS: dict[bytes, Callable[[Addresses, bytes], bytes]] = {
    b"location": Addresses.url,
    b"content-location": Addresses.url,
    b"link": Addresses.link,
    b"refresh": Addresses.refresh,
    b"set-cookie": Addresses.cookie,
}
"""The response headers that hold addresses."""


def _is_below(path: bytes, prefix: bytes) -> bool:
    return path == prefix or path.startswith(prefix + b"/")


def _in_domain(origin: Origin, domain: bytes) -> bool:
    """Whether a cookie's Domain covers the origin's host (RFC 6265, section 5.1.3)."""
    host = re.sub(rb":\d*$", b"", origin.authority.lower())
    return (b"." + host).endswith(b"." + domain.lower().removeprefix(b"."))

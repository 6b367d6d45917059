"""The URL of one Redis, of its sentinels, or of a cluster. An error never quotes it, since it may hold a password."""

import importlib.util
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

Address = tuple[str, int]

_FORMS = {
    "": "redis://host:6379/0",
    "sentinel": "redis+sentinel://host:26379,host:26379/NAME/0, where NAME is what the sentinels monitor",
    "cluster": "redis+cluster://host:6379,host:6379, which has only database 0",
}
_PATHS = {"": r"(?P<db>/\d+)?/?", "sentinel": r"/(?P<name>[^/]+)(?P<db>/\d+)?/?", "cluster": r"(?P<db>/0)?/?"}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS = (*_FILES, "ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version", "ssl_ciphers")
_SENTINELS_OWN = ("sentinel_username", "sentinel_password")
_PARAMETERS = {"sentinel": (*_SENTINELS_OWN, "db", "client_name", *_TLS), "cluster": ("client_name", *_TLS)}


@dataclass(frozen=True)
class RedisUrl:
    kind: str
    """`sentinel`, `cluster`, or empty for one server."""
    options: dict[str, Any] = field(repr=False)
    """The library's arguments for a connection to a server that holds data."""
    seeds: tuple[Address, ...] = ()
    name: str = ""
    sentinel_login: dict[str, str] = field(default_factory=dict, repr=False)
    _contexts: dict[object, Any] = field(default_factory=dict, repr=False)
    """The one for the certificates' files as they are."""

    @property
    def tls(self) -> dict[str, Any]:
        """The same as a client's arguments."""
        options = {name: value for name, value in self.options.items() if name.startswith("ssl_")}
        return {"ssl": True, **options} if options else {}

    def connector(self, address: Address | None = None) -> Callable[[], Any]:
        """Makes connections, which have yet to connect."""
        from redis.asyncio import ConnectionPool  # an optional dependency, and slow to import

        where: dict[str, Any] = {"host": address[0], "port": address[1]} if address else {}
        pool: Any = ConnectionPool(**self.options | where)
        return lambda: self._sharing_tls(pool.make_connection())

    def _sharing_tls(self, connection: Any) -> Any:
        """The library makes a context for each connection, and loading the system's CAs stops the event loop."""
        if hasattr(connection, "ssl_context"):
            version = tuple(_changed_at(self.options[name]) for name in _FILES if name in self.options)
            if version not in self._contexts:
                self._contexts.clear()
            connection.ssl_context = self._contexts.setdefault(version, connection.ssl_context)
        return connection

    def hide(self, text: str) -> str:
        """A server that does not know a command quotes its arguments."""
        for password in filter(None, (self.options.get("password"), self.sentinel_login.get("password"))):
            text = text.replace(password, "***")
        return text


def _changed_at(path: str) -> int | None:
    try:
        return Path(path).stat().st_mtime_ns
    except OSError:  # connecting will say so
        return None


def parse(url: str) -> RedisUrl:
    """Raises ValueError with the remedy."""
    if url.lower().startswith("unix://"):
        return RedisUrl("", _options(url))
    form = re.fullmatch(r"(?i:(rediss?)(?:\+(sentinel|cluster))?)://([^/?#]*@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?", url)
    if form is None and "#" not in url:
        raise ValueError(
            f"expected a URL such as {_FORMS['']}, or with redis+sentinel:// or redis+cluster://; for TLS, write rediss"
        )
    if form is None or "@" in form[5] or re.search(r"(^|&)[^=]*@", form[6] or ""):
        raise ValueError("in a user name or a password, write / as %2F, ? as %3F and # as %23")
    scheme, kind, login, hosts, path, query = form.groups("")
    scheme, kind = scheme.lower(), kind.lower()
    if not kind and "," in hosts:
        raise ValueError("expected one host; for several, write redis+sentinel:// or redis+cluster://")
    if (parts := re.fullmatch(_PATHS[kind], path)) is None:
        raise ValueError(f"expected a URL such as {_FORMS[kind]}")
    if not kind:
        return RedisUrl("", _options(url))
    pairs = {pair.partition("=")[0]: pair for pair in query.split("&") if pair}
    if pairs.keys() - _PARAMETERS[kind]:
        raise ValueError(f"its parameters can be {', '.join(_PARAMETERS[kind])}; for TLS, write rediss+{kind}")
    own = {name: unquote(pairs.pop(name).partition("=")[2]) for name in _SENTINELS_OWN if name in pairs}
    return RedisUrl(
        kind,
        _options(f"{scheme}://{login}{parts['db'] or ''}?{'&'.join(pairs.values())}"),
        tuple(_address(host, kind) for host in hosts.split(",")),
        unquote(parts.groupdict().get("name", "")),
        {name.removeprefix("sentinel_"): value for name, value in own.items()},
    )


def _address(text: str, kind: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and " " not in text and parts.port != 0:
            return parts.hostname, parts.port or (26379 if kind == "sentinel" else 6379)
    except ValueError:
        pass
    raise ValueError(f"expected a URL such as {_FORMS[kind]}")


def _options(url: str) -> dict[str, Any]:
    from redis.asyncio.connection import parse_url

    try:
        options = dict(parse_url(url))
    except ValueError:
        raise ValueError(f"expected a URL such as {_FORMS['']}, with values that its parameters can take") from None
    options.pop("timeout", None)  # of a pool that blocks, which this is not
    # Accept a CA with no key usage, as upstreams do.
    tls = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]} if url.lower().startswith("rediss:") else {}
    # With a timeout of its own the library sends through `wait_for`, which on Python 3.11 can lose a cancellation.
    return {"socket_timeout": None, **tls, **options}


def check(url: str) -> None:
    """Raises ValueError with the remedy. It connects to nothing."""
    if importlib.util.find_spec("redis") is None:
        raise ValueError("this needs the package's `redis` extra")
    from redis import RedisError

    parsed = parse(url)
    try:
        connection = parsed.connector()()  # it gets each query parameter as an argument
    except (TypeError, AttributeError, ValueError, RedisError):
        raise ValueError(
            "the Redis client does not take one of the URL's parameters; for TLS, write rediss://"
        ) from None
    if files := [name for name in _FILES if name in parsed.options]:
        try:
            connection.ssl_context.get()
        except (OSError, TypeError) as error:
            problem = getattr(error, "strerror", None) or "a key needs its ssl_certfile"
            raise ValueError(f"{', '.join(files)}: expected the path of a PEM file ({problem})") from None

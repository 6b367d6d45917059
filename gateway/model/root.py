"""The schema of the file's top level."""

import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails

from gateway.core.types import (
    Address,
    Count,
    Duration,
    File,
    Many,
    Merged,
    Name,
    Off,
    Secret,
    Section,
    Size,
    Switch,
    Wait,
    checked,
    default,
    extensible,
    folder_of,
    is_loopback,
)
from gateway.features.compress.config import CompressConfig
from gateway.features.cors.config import CorsConfig
from gateway.features.login.config import LoginConfig
from gateway.features.pool.config import require_tls
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig
from gateway.store import redis_url
from gateway.telemetry import tracing
from gateway.values.variables import Variables


def _at_least_a_second(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("must be at least 1s, or healthy workers would be replaced")
    return seconds


class LimitsConfig(Section):
    """Bounds on what a client or an upstream can make the gateway hold."""

    url: Size = default("8KiB")
    """The path and query. Past it the response is 414."""
    headers: Size = default("32KiB")
    """All of a request's headers, of which there may be 200. Past it the response is 431."""
    body: Off[Size] = default("100MiB")
    """A request's body. Past it the response is 413."""
    header_timeout: Duration = default("10s")
    """The time for a request's headers to arrive. Past it the response is 408."""
    body_idle: Duration = default("1m")
    """The longest that a client may pause while it sends a body (408) or reads one."""
    keep_alive: Duration = default("75s")
    """How long a client's unused connection stays open. Keep it above your load balancer's."""
    connections: Count = 10_000
    """Open client connections in one process. Past it the response is 503. It is lowered to fit the file limit."""
    queue_delay: Off[Duration] = default("250ms")
    """How long a request may wait for an overloaded process to start it. Past it the response is 503."""
    websocket_message: Size = default("1MiB")
    """One WebSocket message. Past it the socket closes with 1009."""
    part: Size = default("10MiB")
    """A step's response, or a body that a composition reads, after decompression. A form's files do not count."""
    form_parts: Count = 1000
    """The fields and files of a form that the gateway reads. Past it the response is 413."""
    file: Off[Size] = default(False)
    """One file of such a form. Past it the response is 413. By default only the body's limit bounds it."""
    spool: Size = default("1GiB")
    """All the uploads that one process keeps on disk for requests in flight. Past it the response is 503. Unless it is
    set, it is at least 4 times `body`, and 4 times any route's `body_limit`."""
    response: Size = default("64MiB")
    """One composed response. Past it the response is 502. Unless it is set, it is at least 4 times `part`."""
    buffers: Size = default("256MiB")
    """All the bodies that one process holds for requests in flight. Past it the response is 503. Unless it is set, it
    is at least 4 times `response`."""
    stale: Size = default("32MiB")
    """All the responses that one process keeps for `stale`."""
    cache: Size = default("64MiB")
    """All the responses that one process keeps for `cache`. One response may take an eighth of it."""
    shared_cache: Off[Size] = default("64MiB")
    """All that the cache keeps in Redis. It takes at most a quarter of `maxmemory`, or half of a `cache_redis`'s."""
    drain_delay: Wait = default("0s")
    """How long to go on taking connections after SIGTERM, while `/health/ready` already says no."""
    drain: Wait = default("30s")
    """How long requests may take to finish after SIGTERM."""
    worker_timeout: Off[Annotated[Duration, AfterValidator(_at_least_a_second)]] = default("10s")
    """With `--workers`, how long a worker's event loop may stand still before the worker is replaced. At least 1s."""

    @property
    def compared(self) -> dict[str, object]:
        return {"response": self.response_size, "buffers": self.buffers_size}

    @property
    def response_size(self) -> int:
        return self.response if "response" in self.model_fields_set else max(self.response, 4 * self.part)

    @property
    def buffers_size(self) -> int:
        return self.buffers if "buffers" in self.model_fields_set else max(self.buffers, 4 * self.response_size)


class ServerTlsConfig(Section):
    """TLS on the public port."""

    cert: File
    """The certificate and its chain, in PEM."""
    key: File | None = None
    """Its private key, if it is not in the same file."""

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.cert, self.key, password="")
        context.set_alpn_protocols(["http/1.1"])
        return context

    @model_validator(mode="after")
    def _loads(self) -> Self:
        require_tls(self.context)
        return self


def _token(token: SecretStr) -> None:
    if not re.fullmatch(r"[!-~]{16,}", token.get_secret_value()):
        raise ValueError("a token needs 16 or more ASCII characters, with no space")


class AdminConfig(Section):
    """The port for operators: dashboard, metrics, health and steering."""

    listen: Address = default("127.0.0.1:9990")
    """`GATEWAY_ADMIN__LISTEN` overrides it."""
    token: Annotated[Secret, checked(_token)] | None = None
    """The bearer token. Any address but loopback needs one. `GATEWAY_ADMIN__TOKEN` overrides it."""
    slow_request: Duration = default("500ms")
    """A request whose response takes this long to begin is recorded for `/requests`."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.token is None and not is_loopback(self.listen.host):
            raise ValueError(f"{self.listen} is not loopback, so it needs a `token`, or GATEWAY_ADMIN__TOKEN")
        return self


def _redis(url: SecretStr) -> None:
    redis_url.check(url.get_secret_value())


def _url_or_none(url: object) -> object:
    return None if url in ("", False, "false") else url


def _tracing(wanted: bool) -> None:
    if wanted and not tracing.is_installed():
        raise ValueError("this needs the package's `tracing` extra")


class DefaultsConfig(Section):
    """Keys for the upstreams and routes of this file and of those that it includes. One's own key wins whole."""

    upstream: dict[str, Any] = default({})
    """Any keys of an upstream but its address. An upstream with `split` takes none."""
    route: dict[str, Any] = default({})
    """Any keys of a route but its path and its handler. A composition's keys reach only compositions."""


class Config(Section):
    """A gateway's configuration."""

    model_config = extensible()

    version: Literal[1]
    """The version of this format."""
    include: Merged[Many[str]] = ()
    """Files or globs. Each file may hold `upstreams`, `steps`, `routes`, `defaults` and `include`."""
    defaults: Merged[DefaultsConfig | None] = None
    steps: Merged[dict[Name, dict[str, Any]]] = default({})
    """Steps, or parts of steps, for compositions in any file to `use`."""
    listen: Address = default("127.0.0.1:9999")
    """The public port. `GATEWAY_LISTEN` overrides it."""
    tls: ServerTlsConfig | None = None
    admin: Switch[AdminConfig] = default(False)
    upstreams: dict[Name, UpstreamConfig] = default({})
    """Services by name."""
    routes: tuple[RouteConfig, ...] = ()
    """The most specific path wins, whatever the order."""
    login: LoginConfig | None = None
    cors: Switch[CorsConfig] = default(False)
    compress: Switch[CompressConfig] = default(False)
    limits: LimitsConfig = default({})
    trusted_proxies: Many[IPvAnyNetwork] = ()
    """Addresses or networks whose X-Forwarded headers are believed."""
    redis: Annotated[Annotated[SecretStr, checked(_redis)] | None, BeforeValidator(_url_or_none)] = None
    """A [Redis URL](redis.md), or `false`. Through it, replicas share limits, writes, admin commands and metrics."""
    cache_redis: Annotated[Annotated[SecretStr, checked(_redis)] | None, BeforeValidator(_url_or_none)] = None
    """A Redis for the cache and its purges, in place of `redis`. It may evict keys."""
    redis_may_evict: bool = False
    """Records writes even in a Redis that evicts keys when it is full. An evicted write can run again."""
    store: Annotated[Path, AfterValidator(lambda path, info: (folder_of(info) / path.expanduser()).absolute())] = (
        default("state/gateway.sqlite3")
    )
    """The SQLite file that records writes, made when a route needs it. Logins and incidents have files beside it. With
    `redis`, all are kept there."""
    store_key: Many[Annotated[SecretStr, Field(min_length=16)]] = ()
    """A random secret that seals the calls and responses in the store. In a list, the first seals and any opens."""
    tracing: Annotated[bool, checked(_tracing)] | None = None
    """Sends OpenTelemetry spans. By default it is on when the `OTEL_*` variables name a collector."""
    access_log: bool = True
    """Writes one line for each request."""
    openapi: bool = False
    """Serves `/openapi.json` and `/docs` on the public port."""
    server_timing: bool = False
    """Adds each step's time to a composition's response, and to its errors, as Server-Timing."""

    _is_partial: bool = False
    _variables: Variables = Variables()
    _route_defaults: dict[str, Any] = PrivateAttr(default_factory=dict)
    """The first file's `defaults.route`, as written, for the guards of routes that are added in Python."""
    _folder: Path = Path()

    @classmethod
    def of_routes(cls, routes: tuple[RouteConfig, ...]) -> "Config":
        """For a file that has mistakes, so that its valid routes can still be checked."""
        config = cls.model_construct(version=1, routes=routes)
        config._is_partial = True
        return config

    @property
    def is_partial(self) -> bool:
        """If so, a section that is missing here may be in the file."""
        return self._is_partial

    @property
    def variables(self) -> Variables:
        """Those that the loader substituted, so that their values can be kept out of what is shown."""
        return self._variables

    @model_validator(mode="wrap")
    @classmethod
    def _redis_is_meant(cls, keys: Any, validate: Callable[[Any], Self]) -> Self:
        config = validate(keys)
        is_empty = isinstance(keys, dict) and keys.get("redis", False) in ("", None)
        purges = not config.cache_redis and any(route.purge for route in config.routes)
        if is_empty and (
            purges or config.login or any(route.guards_writes or route.rate_limits for route in config.routes)
        ):
            message = "it is empty, so each replica would have its own keys and limits; give a URL, or false for none"
            error: InitErrorDetails = {
                "type": "value_error",
                "loc": ("redis",),
                "input": None,
                "ctx": {"error": message},
            }
            raise ValidationError.from_exception_data("redis", [error])
        return config

    def sides(self, name: str) -> list[str]:
        """The upstreams that serve this one's calls: itself, or its sides that have a share, the largest first."""
        split = self.upstreams[name].split
        return sorted(filter(split.get, split), key=split.__getitem__, reverse=True) if split else [name]

    def side_configs(self, name: str) -> list[UpstreamConfig]:
        return [self.upstreams[side] for side in self.sides(name)]

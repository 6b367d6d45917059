"""The schema of an upstream."""

import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, ValidationError, WithJsonSchema, model_validator

from gateway.core.caller_keys import CallerKey
from gateway.core.documents import Document
from gateway.core.types import (
    Count,
    Duration,
    File,
    Many,
    Number,
    Off,
    Section,
    Switch,
    UpstreamName,
    checked,
    default,
    extensible,
    one_or_many,
)
from gateway.features.breaker.config import BreakerConfig
from gateway.features.bulkhead.config import BulkheadConfig
from gateway.features.credentials.config import OAuth2Config, UpstreamHeaders
from gateway.features.fault.config import FaultConfig
from gateway.features.policies.config import PolicyConfig
from gateway.features.pool.config import ClientTlsConfig, DiscoveryConfig, EjectionConfig, HealthConfig, KeepAliveConfig
from gateway.features.releases.config import MirrorConfig
from gateway.features.retry.config import BudgetConfig, HedgeConfig, RetryConfig
from gateway.http.messages import Headers
from gateway.openapi.files import read_file
from gateway.upstream.transport import Address


class UrlConfig(Section):
    """An endpoint. A plain URL is short for this."""

    url: Annotated[str, checked(Address.parse)] = Field(repr=False)
    """`http://host:port` or `https://host`, with a base path if the service has one."""
    weight: Annotated[Count, Field(le=1000)] = 1
    """Its share of the calls, relative to the others."""
    default_scheme: Literal["http", "https"] | None = None
    """Lets `url` be a bare `host:port` too, for a variable that may hold either form."""

    @model_validator(mode="before")
    @classmethod
    def _with_scheme(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("default_scheme") in ("http", "https"):
            url = keys.get("url")
            if isinstance(url, str) and "://" not in url:
                return keys | {"url": f"{keys['default_scheme']}://{url}"}
        return keys


def _short_for(key: str, written: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, written)


def _listed(urls: Any) -> Any:
    """Splits each entry that holds several URLs. A comma with no URL after it belongs to a base path."""

    def split(entry: Any) -> list[Any]:
        if isinstance(entry, dict) and isinstance(entry.get("url"), str):
            return [entry | {"url": url} for url in split(entry["url"])]
        if not isinstance(entry, str):
            return [entry]
        return re.split(r"[,\s]+(?=https?://|[\w.-]+:\d)", entry.strip().removesuffix(","))

    entries = one_or_many(urls)
    return [each for entry in entries for each in split(entry)] if isinstance(entries, list | tuple) else urls


def _saved_drill(path: Path) -> None:
    root = read_file(path).root
    recordings = root.get("recordings") if isinstance(root, dict) else None
    if not isinstance(recordings, list) or not all(
        isinstance(each, dict) and {"upstream", "path"} <= each.keys() for each in recordings
    ):
        raise ValueError(f"{path} is not a saved drill; write one with `gateway drill --save`")


Weight = Annotated[Number, Field(ge=0, le=10**6)]
_SPLIT_KEYS = {"split", "sticky", "mirror"}


class UpstreamConfig(Section):
    """A service. Its policies and their state are shared by every route that calls it."""

    model_config = extensible({"if": {"required": ["split"]}, "else": {"required": ["urls"]}})

    urls: Annotated[
        Many[Annotated[UrlConfig, _short_for("url", str | UrlConfig)]], Field(min_length=1), BeforeValidator(_listed)
    ] = Field((), validate_default=False)
    """Its endpoints. One text, such as a variable, may hold several, with commas or spaces between them."""
    split: Annotated[dict[UpstreamName, Weight], Field(min_length=1, max_length=16)] | None = None
    """In place of `urls`: other upstreams, each with its weight, which may be 0. They have the policies."""
    sticky: CallerKey | None = None
    """With `split`, keeps a caller on one side: `client`, `header:NAME`, `cookie:NAME` or `claim:NAME`."""
    mirror: Switch[MirrorConfig] = default(False)
    timeout: Off[Duration] = default("5s")
    """One attempt: to the headers on a proxy, and to the end of the body on a step."""
    connect_timeout: Duration = default("2s")
    """To connect, with TLS. With several endpoints it is at most half of `timeout`, so that the next can be tried."""
    idle_timeout: Off[Duration] = default("5m")
    """The longest silence within a streamed response."""
    openapi: Document | None = None
    """Its OpenAPI 3 or Swagger 2.0 file, which gives steps types. `package:NAME/FILE` is in a Python package."""
    mock: Annotated[bool, WithJsonSchema({"type": ["boolean", "string"], "pattern": r"\$\{"})] = False
    """Responds from the `openapi` file's examples and schemas, and never connects to the service."""
    samples: Annotated[File, checked(_saved_drill)] | None = None
    """A saved drill, whose recordings give the types of calls that no document or `schema` covers."""
    headers: UpstreamHeaders = default({})
    """Fixed headers for every call and health check, in place of any others of these names. One may be Host."""
    oauth2: Switch[OAuth2Config] = default(False)
    policies: tuple[PolicyConfig, ...] = ()
    """Your own policies, the first outermost. They are outside the retry, so they see each call once."""
    deduplicates: bool = False
    """It runs a write once for each Idempotency-Key, and repeats its answer. A write in doubt is then sent again."""
    breaker: Switch[BreakerConfig] = default(True)
    bulkhead: Switch[BulkheadConfig] = default(True)
    retry: Switch[RetryConfig] = default(False)
    hedge: Switch[HedgeConfig] = default(False)
    budget: Switch[BudgetConfig] = default(True)
    fault: Switch[FaultConfig] = default(False)
    balance: Literal["round_robin", "least_in_flight"] = "round_robin"
    """How an endpoint is chosen."""
    eject: Switch[EjectionConfig] = default(True)
    health: Switch[HealthConfig] = default(False)
    discovery: Annotated[DiscoveryConfig, _short_for("type", Literal["dns", "eureka"] | DiscoveryConfig)] | None = None
    transport: Literal["native", "httpx"] = "native"
    """`native` is the gateway's own HTTP/1.1 pool. `httpx` is slower, and speaks HTTP/2."""
    http2: bool = False
    """With `transport: httpx`, offers HTTP/2 to https endpoints and assumes it of http ones."""
    keep_alive: KeepAliveConfig = default({})
    tls: ClientTlsConfig = default({})

    @property
    def compared(self) -> dict[str, object]:
        urls = (UrlConfig.model_construct(url=each.url.removesuffix("/"), weight=each.weight) for each in self.urls)
        return {"urls": tuple(sorted(urls, key=lambda each: each.url)) or None}

    @property
    def has_several_endpoints(self) -> bool:
        return len(self.urls) > 1 or self.discovery is not None

    @property
    def time_to_connect(self) -> float:
        leaves_time = self.has_several_endpoints and self.timeout
        return min(self.connect_timeout, leaves_time / 2) if leaves_time else self.connect_timeout

    @property
    def data_source(self) -> object:
        """What decides whose data it returns. Cached and stale responses are dropped when a reload changes this."""
        service = self.discovery and (self.discovery.type, self.discovery.service)
        return (
            {entry.url for entry in self.urls},
            service,
            self.tls.server_name,
            self.tls.cert,
            self.policies,
            self.headers,
            self.oauth2 and self.oauth2.model_copy(update={"timeout": None}),
            self.mock and self.openapi,
        )

    def fixed_headers(self) -> tuple[bytes | None, Headers]:
        """The Host that `headers` sets, if any, and the rest of them."""
        named = {
            name.lower().encode(): value.get_secret_value().strip().encode() for name, value in self.headers.items()
        }
        return named.pop(b"host", None), list(named.items())

    @property
    def base_path(self) -> str:
        return "" if self.registry else Address.parse(self.urls[0].url).prefix

    @property
    def registry(self) -> bool:
        """Whether `urls` name a registry, and not endpoints."""
        return self.discovery is not None and self.discovery.type == "eureka"

    @model_validator(mode="wrap")
    @classmethod
    def _has_urls_or_split(cls, keys: Any, validate: Callable[[Any], Self]) -> Self:
        """Gives `urls` the error of any required key, which is reported along with the other keys' errors."""
        if not isinstance(keys, dict) or "urls" in keys or "split" in keys:
            return validate(keys)
        errors: list[Any] = [{"type": "missing", "loc": ("urls",), "input": keys}]
        try:
            validate(keys)
        except ValidationError as others:
            errors += others.errors()
        raise ValidationError.from_exception_data(cls.__name__, errors)

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.split is None and "split" in self.model_fields_set and not self.urls:
            raise ValueError("`split` needs upstreams with their weights, as in {orders_v1: 95, orders_v2: 5}")
        if self.split and (stray := sorted(self.model_fields_set - _SPLIT_KEYS)):
            raise ValueError(f"with `split`, each side has its own {', '.join(stray)}; set it there")
        if self.split and not any(self.split.values()):
            raise ValueError("at least one side of `split` needs a weight above 0")
        if self.sticky and self.urls:
            raise ValueError("`sticky` chooses between the sides of a `split`, and not between endpoints")
        if self.mock and self.openapi is None:
            raise ValueError("`mock` responds from the service's document; name that file in `openapi`")
        if self.oauth2 and "authorization" in map(str.lower, self.headers):
            raise ValueError("`oauth2` writes the Authorization header, so `headers` cannot")
        if self.http2 and self.transport != "httpx":
            raise ValueError("http2 needs `transport: httpx`")
        if self.http2 and importlib.util.find_spec("h2") is None:
            raise ValueError("http2 needs the package's `http2` extra")
        if not self.registry and any("@" in urlsplit(entry.url).netloc for entry in self.urls):
            raise ValueError("a URL cannot hold credentials; put an Authorization header in `headers`")
        return self

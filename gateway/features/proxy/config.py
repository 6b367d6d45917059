"""The settings of proxy."""

from typing import Annotated, Self

from pydantic import model_validator

from gateway.core.types import (
    Duration,
    FieldName,
    HeaderLines,
    HeaderName,
    HeaderValue,
    Many,
    Section,
    UpstreamName,
    checked,
    default,
)
from gateway.features.proxy.addresses import Rewrite


class HeaderRulesConfig(Section):
    """Changes to the headers that pass through."""

    set: dict[HeaderName, HeaderValue] = default({})
    """Headers that replace any of the same name. One whose value is missing is removed."""
    remove: Many[FieldName] = ()
    """Headers to drop."""


class ResponseHeaderRulesConfig(Section):
    """Changes to the headers of the upstream's response."""

    set: dict[HeaderName, HeaderLines] = default({})
    """Headers that replace any of the same name. A list gives a line for each item, and a missing value none."""
    remove: Many[FieldName] = ()
    """Headers to drop."""


class ProxyConfig(Section):
    """Forwards the request to one upstream."""

    upstream: UpstreamName
    """The upstream to call."""
    strip_prefix: bool = False
    """Sends only what the path's `**` matched. It is short for `rewrite: /**`."""
    rewrite: Annotated[str, checked(Rewrite)] | None = None
    """The path to send, with templates. A final `/**` stands for what the route's `**` matched."""
    preserve_host: bool = False
    """Sends the client's Host in place of the endpoint's."""
    rewrite_urls: bool = True
    """Points the upstream's Location, Content-Location, Link, Refresh and cookies at the gateway."""
    timeout: Duration | None = None
    """Replaces the upstream's timeout."""
    request_headers: HeaderRulesConfig | None = None
    response_headers: ResponseHeaderRulesConfig | None = None

    @property
    def compared(self) -> dict[str, object]:
        rules = {
            "request_headers": self.request_headers or HeaderRulesConfig(),
            "response_headers": self.response_headers or ResponseHeaderRulesConfig(),
        }
        return {"strip_prefix": None, "rewrite": self.new_path, **rules}

    @property
    def new_path(self) -> str | None:
        return "/**" if self.strip_prefix else self.rewrite

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.strip_prefix and self.rewrite:
            raise ValueError("use either strip_prefix or rewrite")
        return self

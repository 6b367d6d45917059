"""The settings of pool."""

import re
import ssl
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gateway.core.types import Count, Duration, File, Many, Section, Status, checked, default
from gateway.upstream.fetch import client_tls


class KeepAliveConfig(Section):
    """How long connections to an endpoint are reused."""

    idle: Duration = default("4s")
    """An unused connection is closed after this. Keep it below the upstream's own limit."""
    max_age: Duration = default("1m")
    """An older connection is not reused, so traffic follows a name that has moved."""


class ClientTlsConfig(Section):
    """TLS toward https endpoints."""

    ca: File | None = None
    """Certificates to trust, in PEM, in place of the system's."""
    cert: File | None = None
    """A client certificate, in PEM."""
    key: File | None = None
    """Its private key, if it is not in the same file."""
    server_name: str | None = None
    """The name to ask for and verify, in place of the URL's host."""
    verify: bool = True
    """`false` accepts any certificate, and so any impostor."""

    def context(self) -> ssl.SSLContext:
        context = client_tls(self.ca)
        if self.cert is not None:
            context.load_cert_chain(self.cert, self.key, password="")
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    @model_validator(mode="after")
    def _loads(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("a key needs a cert")
        if self.ca or self.cert:
            require_tls(self.context)
        return self


def require_tls(load: Any) -> None:
    try:
        load()
    except OSError as error:
        raise ValueError(f"expected matching PEM files and a key with no password: {error}") from None


class EjectionConfig(Section):
    """Takes one of several endpoints out of rotation while it keeps failing."""

    consecutive_failures: Count = 5
    """Failures in a row that eject it."""
    cooldown: Duration = default("5s")
    """An ejected endpoint gets one call this often, and is back when one succeeds."""


def _plain_path(path: str) -> None:
    if not re.fullmatch(r"/[!-~]*", path):
        raise ValueError("expected a path, such as /health")


class HealthConfig(Section):
    """Checks each endpoint in the background."""

    path: Annotated[str, checked(_plain_path)] = "/health"
    """What to GET, below the URL's base path."""
    port: Annotated[Count, Field(le=65535)] | None = None
    """Another port of the endpoint's host to ask, such as a management port. The base path does not apply there."""
    statuses: Annotated[Many[Status], Field(min_length=1)] | None = None
    """The statuses that are healthy. By default every 2xx is. A redirect is not followed."""
    interval: Duration = default("5s")
    """The time between checks."""
    timeout: Duration = default("1s")
    """The longest that a check may take."""
    unhealthy_after: Count = 2
    """Failed checks in a row that take an endpoint out."""
    healthy_after: Count = 1
    """Good checks in a row that bring it back."""


class DiscoveryConfig(Section):
    """Finds the endpoints while the gateway runs. `discovery: dns` and `discovery: eureka` are short for this."""

    type: Literal["dns", "eureka"]
    """With `dns`, every address of each name in `urls` is an endpoint. With `eureka`, `urls` are the registry's."""
    interval: Duration = default("10s")
    """The time between lookups."""
    service: str | None = None
    """The application's name in Eureka, or else its instances' VIP address. By default it is the upstream's name."""
    prefer_ip: bool = False
    """Connects to a Eureka instance's `ipAddr`. The Host header and TLS still use its `hostName`."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.prefer_ip and self.type != "eureka":
            raise ValueError("prefer_ip is for `type: eureka`; remove it, since DNS always gives IP addresses")
        return self

"""The settings of cors."""

import re
from typing import Annotated, Self

from pydantic import model_validator

from gateway.core.types import FieldNameOrAny, Many, MethodOrAny, Section, Wait, checked, default
from gateway.http.wildcards import wildcard_pattern


def _origin(origin: str) -> None:
    if not re.fullmatch(r"\*|[a-z][\w+.-]*://[\w*.:\[\]-]+", origin, re.ASCII):
        raise ValueError("expected * or an origin with no path, such as https://app.test or https://*.app.test")


class CorsConfig(Section):
    """Lets pages on other origins call the gateway."""

    origins: Many[Annotated[str, checked(_origin)]] = ("*",)
    """The origins that may."""
    methods: Many[MethodOrAny] | None = None
    """The methods that they may use. By default, and with `*`, any."""
    headers: Many[FieldNameOrAny] | None = None
    """The headers that they may send. By default, and with `*`, any."""
    expose: Many[FieldNameOrAny] = ()
    """Headers that they may read, beside Gateway-Degraded, X-Request-Id, Retry-After, Location and the RateLimit
    headers. `*` is all."""
    credentials: bool = False
    """Whether they may send cookies."""
    max_age: Wait = default("10m")
    """How long a browser may cache the response to a preflight."""

    @property
    def compared(self) -> dict[str, object]:
        return {key: ("*",) for key in ("methods", "headers") if getattr(self, key) is None}

    def origin_pattern(self) -> re.Pattern[bytes]:
        """Matches the listed origins as a browser writes them, which is without a default port."""
        origins = (re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each.lower()) for each in self.origins)
        return re.compile("|".join(wildcard_pattern(each.split("*"), r"[\w.-]") for each in origins).encode())

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.credentials and "*" in self.origins:
            raise ValueError("with credentials, list the origins: * would let any site act as the user")
        return self

"""The settings of fallback."""

from typing import Self

from pydantic import model_validator

from gateway.core.types import Many, Method, UpstreamName
from gateway.features.respond.config import RespondConfig


class FallbackConfig(RespondConfig):
    """What a route answers when it fails: a fixed response, or on a proxy another upstream's."""

    upstream: UpstreamName | None = None
    """Gets the same request: a read, or a write that was never sent."""
    methods: Many[Method] = ()
    """Writes that it covers too, even if they may have been carried out."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.upstream is not None and self.model_fields_set - {"upstream", "methods"}:
            raise ValueError("a fallback is either an upstream, or a status, headers and body")
        return self

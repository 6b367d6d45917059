"""The settings of fault."""

from typing import Self

from pydantic import model_validator

from gateway.core.types import Duration, ErrorStatus, Section, Share


class FaultConfig(Section):
    """Makes calls slow or fail on purpose, under all of the upstream's policies."""

    delay: Duration | None = None
    """Waits this long first."""
    status: ErrorStatus | None = None
    """Answers with this status, and does not call the upstream."""
    drop: bool = False
    """Fails as a lost connection, and does not call the upstream."""
    rate: Share = 1
    """The share of the calls that it affects."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if not (self.delay or self.status or self.drop) or (self.status and self.drop):
            raise ValueError("a fault needs a delay, or one of status and drop, or both")
        return self

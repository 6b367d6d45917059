"""The settings of cache."""

from typing import Self

from pydantic import model_validator

from gateway.core.types import Duration, FieldName, Many, Section, Wait, default


class CacheConfig(Section):
    """Keeps responses to GET in each process's memory."""

    ttl: Duration | None = None
    """The longest that a response is fresh; its own headers can shorten that. Without it, only they decide."""
    stale_if_error: Wait = default("0s")
    """How much longer it may stand in for a failure, unless its own Cache-Control says."""
    per_user: bool = False
    """Also keeps private responses and responses to Authorization, each only for the same credentials."""
    ignore_headers: Many[FieldName] = ()
    """Request headers that do not change the response, and so are left out of the key."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        ignored = {name.lower() for name in self.ignore_headers}
        if "authorization" in ignored or (self.per_user and "cookie" in ignored):
            raise ValueError("ignoring credentials would give one user's response to another")
        return self


class StepCacheConfig(Section):
    """Keeps the step's responses in each process's memory, by all that the call sends. A batch's are kept by key."""

    ttl: Duration
    """The longest that a response is reused. Its own headers can shorten or forbid that."""

"""The settings of cache."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gateway.core.types import Duration, FieldName, Many, Section, Wait, checked, default
from gateway.templates.template import Template

Tag = Annotated[str, Field(min_length=1), checked(Template)]


class CacheConfig(Section):
    """Keeps responses to GET in each process's memory, and with `redis` there too."""

    ttl: Duration | None = None
    """The longest that a response is fresh; its own headers can shorten that. Without it, only they decide."""
    stale_if_error: Wait = default("0s")
    """How much longer it may stand in for a failure, unless its own Cache-Control says."""
    per_user: bool = False
    """Also keeps private responses and responses to Authorization, each only for the same credentials."""
    ignore_headers: Many[FieldName] = ()
    """Request headers that do not change the response, and so are left out of the key."""
    tags: Many[Tag] = ()
    """Names by which a route's `purge` or an operator drops the response. Templates in them can read the request."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        ignored = {name.lower() for name in self.ignore_headers}
        if "authorization" in ignored or (self.per_user and "cookie" in ignored):
            raise ValueError("ignoring credentials would give one user's response to another")
        return self


class StepCacheConfig(Section):
    """Keeps the step's responses as a route's are kept, by all that the call sends. A batch's are kept by key."""

    ttl: Duration
    """The longest that a response is reused. Its own headers can shorten or forbid that."""
    tags: Many[Tag] = ()
    """Names by which the response is purged, with the route's that is made from it. A batch's can read `key`."""

"""The settings of releases."""

from typing import Annotated

from pydantic import Field

from gateway.core.types import Count, Many, Method, Number, Section, UpstreamName


class MirrorConfig(Section):
    """Sends copies of calls to another upstream, after they have ended. The client never waits for a copy."""

    upstream: UpstreamName
    """The upstream that gets the copies."""
    rate: Annotated[Number, Field(ge=0, le=1)] = 1
    """The share of the calls to copy."""
    methods: Annotated[Many[Method], Field(min_length=1)] = ("GET", "HEAD", "OPTIONS", "QUERY")
    """The methods to copy. A write is copied only if it is listed."""
    max_concurrent: Count = 32
    """The most copies in flight in one process. Past it a copy is dropped."""
    ignore: Many[str] = ()
    """Names of JSON fields, at any depth, that are not compared, such as a timestamp."""

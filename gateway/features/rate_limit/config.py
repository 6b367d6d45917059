"""The settings of rate limit."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, TypeAdapter, WrapValidator, model_validator

from gateway.core.caller_keys import FORMS
from gateway.core.types import Count, Duration, Name, Section, checked, default
from gateway.templates.url import whole_expression

as_count = TypeAdapter[int](Count).validate_python


def _rate_key(key: str) -> None:
    if not re.fullmatch(rf"global|{FORMS}", key):
        raise ValueError("expected global, client, header:NAME, cookie:NAME or claim:NAME")


def _limit(value: object) -> int | str:
    if not (isinstance(value, str) and ("{{" in value or "claim" in value)):
        return as_count(value)
    if "{{" not in value or {read[:1] for read in whole_expression(value).reads} != {("claims",)}:
        raise ValueError('expected a number, or a template that reads only claims, such as "{{ claims.quota }}"')
    return value


class RateLimitConfig(Section):
    """Caps how often the route is called. Past it the response is 429."""

    limit: Annotated[int | str, PlainValidator(_limit, json_schema_input_type=Count | str)]
    """Requests in each `per`, or a template over `claims`. If that gives no count, the response is 403."""
    per: Duration = default("1s")
    """The period."""
    burst: Count | None = None
    """Requests that may come at once after a pause. By default it is `limit`."""
    key: Annotated[str, checked(_rate_key)] = "global"
    """Who shares a limit: `global`, `client`, `header:NAME`, `cookie:NAME` or `claim:NAME`. With no such value, it is
    the client."""
    name: Name | None = None
    """Routes whose limits have one name share that limit. Clients see the name in the RateLimit headers."""

    @property
    def implied(self) -> dict[str, Any]:
        return {"burst": self.burst or self.limit}

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if isinstance(self.limit, str) and not self.key.startswith("claim:"):
            raise ValueError('a limit from a claim is for each caller; say who that is, as in key: "claim:sub"')
        return self


_Several = Annotated[tuple[RateLimitConfig, ...], Field(min_length=1, max_length=10)]
_several = TypeAdapter[tuple[RateLimitConfig, ...]](_Several).validate_python


def _one_or_several(value: object, _: object) -> RateLimitConfig | tuple[RateLimitConfig, ...]:
    """Picks the form by the value's type, so that an error is reported for that form only."""
    if not isinstance(value, list | tuple):
        return RateLimitConfig.model_validate(value)
    limits = _several(value)
    names = [limit.name for limit in limits if limit.name]
    if len(set(names)) < len(names):
        raise ValueError("each of a route's limits needs a name of its own")
    return limits


RateLimits = Annotated[RateLimitConfig | _Several, WrapValidator(_one_or_several)]

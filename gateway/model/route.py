"""The schema of a route."""

from typing import Annotated, Self

from pydantic import Field, PlainValidator, model_validator

from gateway.core.types import (
    Duration,
    HeaderLines,
    HeaderName,
    Host,
    Many,
    Method,
    Name,
    Off,
    Section,
    Size,
    Switch,
    checked,
    default,
    extensible,
)
from gateway.features.auth.config import AuthConfig
from gateway.features.cache.config import CacheConfig, Tag
from gateway.features.errors.config import ErrorRules, reads_error
from gateway.features.fallback.config import FallbackConfig
from gateway.features.match.config import MatchConfig
from gateway.features.policies.config import PolicyConfig
from gateway.features.proxy.config import ProxyConfig
from gateway.features.python.config import PythonConfig
from gateway.features.rate_limit.config import RateLimitConfig, RateLimits
from gateway.features.request.config import RequestConfig, needs_body
from gateway.features.require.config import RequirementConfig
from gateway.features.respond.config import RespondConfig
from gateway.features.writes.config import IdempotencyConfig
from gateway.http.messages import SAFE
from gateway.http.routing import pattern
from gateway.model.step import Built, StepConfig
from gateway.server.admission import Priority
from gateway.templates.url import whole_expression


def _status(value: object) -> int | str:
    if isinstance(value, str) and not value.isdigit():
        whole_expression(value)
        return value
    if not isinstance(value, int | str) or not 200 <= int(value) <= 599:
        raise ValueError("expected a status from 200 to 599, or a template")
    return int(value)


COMPOSE_KEYS = ("response", "status", "headers", "forward_headers")


class RouteConfig(Section):
    """A path, and one of `proxy`, `compose` or `respond`."""

    model_config = extensible()

    path: Annotated[str, checked(pattern)]
    """Literal segments, `{name}` or `{name:int}` with any text around it, and a final `**`."""
    methods: Annotated[Many[Method], Field(min_length=1)] | None = None
    """GET brings HEAD with it. By default a composition takes those two, and other routes take every method."""
    host: Host | None = None
    """The Host that it serves, such as `api.test` or `*.api.test`. By default it serves any."""
    match: MatchConfig | None = None
    summary: str | None = None
    """A line about it for the OpenAPI document."""
    accept: Many[str] = ()
    """Findings of `gateway check` that are intended here: a code, or `code:name` for one field or parameter."""
    priority: Priority = "normal"
    """An overloaded gateway sheds `low` routes first and `critical` ones last."""
    proxy: ProxyConfig | None = None
    respond: RespondConfig | None = None
    compose: Annotated[dict[Name, StepConfig], Field(min_length=1, max_length=100)] | None = None
    """Steps by name."""
    response: Built = None
    """The composition's body, as a template or `{python: module:function}`, in place of the merge."""
    status: Annotated[int | str, PlainValidator(_status, json_schema_input_type=int | str)] = 200
    """The composition's status."""
    headers: dict[HeaderName, HeaderLines] = default({})
    """The headers of the composition's response. A list gives a line for each item."""
    forward_headers: Many[HeaderName] = ()
    """The client's headers that every step sends, such as Authorization."""
    body_limit: Size | None = None
    """Replaces `limits.body`. A body that is read, other than a form's files, is also held to `limits.part`."""
    deadline: Duration | None = None
    """The time for the whole request, retries included, until the response begins."""
    fallback: Off[FallbackConfig] = default(False)
    errors: ErrorRules = ()
    """Rules that reshape its errors, the upstreams' and the gateway's. The first that fits applies."""
    auth: Switch[AuthConfig] = default(False)
    rate_limit: Switch[RateLimits] = default(False)
    """Caps how often the route is called. Past it the response is 429. Of a list, a request must fit every limit."""
    request: Off[RequestConfig] = default(False)
    require: tuple[RequirementConfig, ...] = ()
    """Conditions that a request must meet. The first that it does not meet refuses it."""
    policies: tuple[PolicyConfig, ...] = ()
    """Your own policies, the first outermost. They run after auth and the rate limit, and before the cache."""
    idempotency: Switch[IdempotencyConfig] = default(False)
    etag: bool = False
    """Gives a composition or a fixed response an ETag, and answers 304 to a client that has it."""
    cache: Switch[CacheConfig] = default(False)
    purge: Many[Tag] = ()
    """The cache's tags that its writes make out of date. Those entries are dropped before the response leaves."""

    @property
    def cache_tags(self) -> list[str]:
        """Its own and its steps'."""
        of_steps = (tag for step in (self.compose or {}).values() if step.cache for tag in step.cache.tags)
        return [*(self.cache.tags if self.cache else ()), *of_steps]

    @property
    def compared(self) -> dict[str, object]:
        return {"rate_limit": tuple(sorted(self.rate_limits, key=repr)), "accept": None}

    @property
    def name(self) -> str:
        """How logs, metrics and the dashboard call it."""
        return f"{','.join(self.methods or ())} {self.host or ''}{self.path}{self._match_label}".strip()

    @property
    def _match_label(self) -> str:
        return f" [{self.match.label}]" if self.match else ""

    @property
    def reach(self) -> tuple[object, ...]:
        """The requests that it takes, methods aside. It is equal for routes that differ only in parameters' names."""
        return pattern(self.path).shape, self.host, self._match_label

    @property
    def part(self) -> str:
        """How Gateway-Degraded calls its response as a whole."""
        return self.proxy.upstream if self.proxy else "route"

    @property
    def allowed(self) -> frozenset[str] | None:
        methods = self.methods or (("GET",) if self.compose else None)
        return (methods and frozenset({*methods, "HEAD"} if "GET" in methods else methods)) or None

    @property
    def rate_limits(self) -> tuple[RateLimitConfig, ...]:
        return (self.rate_limit,) if isinstance(self.rate_limit, RateLimitConfig) else self.rate_limit or ()

    def reads_error(self, field: str) -> bool:
        """Whether a rule in `errors` reads this field of `error`."""
        return any(reads_error(rule.reads, field) for rule in self.errors)

    @property
    def merges(self) -> bool:
        return "response" not in self.model_fields_set

    @property
    def uses_python(self) -> bool:
        steps = (self.compose or {}).values()
        return isinstance(self.response, PythonConfig) or any(
            s.python or isinstance(s.fallback, PythonConfig) for s in steps
        )

    @property
    def has_undo(self) -> bool:
        return any(step.undo for step in (self.compose or {}).values())

    @property
    def only_reads(self) -> bool:
        """Whether it is a composition that is known to change nothing, whatever its method."""
        return bool(self.compose and not self.uses_python and not any(step.writes for step in self.compose.values()))

    @property
    def has_sequence(self) -> bool:
        """Whether a failure can leave its writes half done, so that each request must be recorded."""
        steps, methods = self.compose or {}, self.allowed or SAFE
        writes = {name: step for name, step in steps.items() if step.writes}
        if self.has_undo or len(writes) > 1 or any(step.each for step in writes.values()):
            return self.has_undo or not methods <= SAFE
        # A POST is taken for a read on a route that takes GET.
        return not methods & SAFE and any(
            not step.may_stay and (step.optional or self.steps_not_before(name)) for name, step in writes.items()
        )

    def steps_not_before(self, name: str) -> list[str]:
        """The other steps that can still fail once this one has begun."""
        steps, waited_for = self.compose or {}, [name]
        for each in waited_for:
            waited_for += [other for other in steps[each].inputs if other in steps and other not in waited_for]
        return [each for each in steps if each not in waited_for]

    @property
    def guards_writes(self) -> bool:
        return self.idempotency is not None or self.has_sequence

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if sum(kind is not None for kind in (self.proxy, self.compose, self.respond)) != 1:
            raise ValueError("a route needs exactly one of proxy, compose or respond")
        if self.compose is None and (stray := [key for key in COMPOSE_KEYS if key in self.model_fields_set]):
            raise ValueError(f"{', '.join(stray)} can only be used with `compose`")
        if any(limit.key.startswith("claim:") for limit in self.rate_limits) and not self.auth:
            raise ValueError("a rate limit by claim needs `auth` on the route")
        headers = {name.lower() for name in (self.respond.headers if self.respond else self.headers)}
        if self.cache and not (self.cache.ttl or self.proxy or headers & {"cache-control", "expires"}):
            raise ValueError("nothing here says how long to cache; give `cache` a `ttl`, or set a Cache-Control header")
        if self.has_undo and SAFE & (self.allowed or SAFE):
            raise ValueError("a route with `undo` writes, so it cannot take GET; give it `methods: POST`")
        if self.idempotency and (self.respond or (self.allowed and self.allowed <= SAFE)):
            raise ValueError("`idempotency` is for a proxy or a composition that takes writes; give it `methods: POST`")
        if (
            self.request
            and (self.request.body or self.request.takes_form)
            and not any(needs_body(m, self.allowed) for m in self.allowed or ["POST"])
        ):
            key = "body" if self.request.body else "form" if self.request.form else "files"
            raise ValueError(f"`request.{key}` needs a method that has a body; set `methods`, such as POST")
        if self.fallback and self.fallback.upstream and not self.proxy:
            raise ValueError("only a proxy falls back to an upstream; a step has `secondary` for that")
        if self.proxy and (self.proxy.new_path or "").endswith("/**") and not self.path.endswith("/**"):
            raise ValueError("strip_prefix, and a rewrite that ends in /**, need a path that ends in /**")
        return self

    @model_validator(mode="after")
    def _can_be_tagged(self) -> Self:
        if self.etag and self.proxy:
            raise ValueError("a proxy passes on its upstream's ETag and 304; remove `etag`, or use `compose`")
        if self.etag and "HEAD" not in (self.allowed or SAFE):
            raise ValueError("`etag` is for GET and HEAD; add GET to `methods`, or remove `etag`")
        return self

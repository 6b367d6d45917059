"""`mirror`: copies a share of an upstream's calls to another, and counts how often the responses differ."""

from typing import Annotated

from pydantic import Field

from gateway.http.messages import Handler
from gateway.layers.context import BuildContext
from gateway.layers.layer import DrillPhase, UpstreamLayer
from gateway.layers.upstream.credentials import has_credentials
from gateway.layers.worst_case import Case, WorstCase
from gateway.schema.types import Count, Many, Method, Number, Section, UpstreamName
from gateway.upstream.mirror import Copies, Mirror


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


class MirrorLayer(UpstreamLayer[MirrorConfig]):
    key = "mirror"

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        config, name = self.settings, self.place.name
        count = build.counter(config.upstream)
        return Mirror(
            inner,
            build.handler(config.upstream),
            build.state.get((self.key, name), Copies),
            lambda result: count(f"mirror {name} {result}"),
            hides_clients=any(map(has_credentials, build.config.side_configs(name))),
            **config.model_dump(exclude={"upstream"}),
        ).send

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        config = self.settings
        if case.method not in config.methods or not config.rate:
            return inner
        return inner._replace(calls=inner.calls + self.plan.upstream(config.upstream).worst_case(case).calls)

    def in_drill(self, phase: DrillPhase) -> None:
        """A copy changes nothing that a client gets."""

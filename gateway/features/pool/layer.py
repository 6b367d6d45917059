"""The pool: picks an endpoint for each attempt. `gateway.upstream` has balancing, health checks and discovery."""

import math
from typing import Self

from gateway.core.build import Build
from gateway.core.layer import Mode, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.http.messages import Handler, Request
from gateway.http.reasons import NO_ENDPOINT
from gateway.model.plan import UpstreamLayer


class PoolLayer(UpstreamLayer[str]):
    key = "balance"
    is_innermost = True
    reasons = (NO_ENDPOINT,)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        upstream, name, plan = self.live(build), self.place.name, self.plan
        build.on_commit(lambda: upstream.use_layers(lambda spec, send: plan.endpoint(name, spec).build(build, send)))
        return upstream.pool.attempt

    def describe(self, parent: Node, request: Request) -> None:
        upstream, node = self.upstream, parent.add("pool", {"balance": self.settings})
        eject = upstream.eject if upstream.has_several_endpoints else None
        for key, section in (("discovery", upstream.discovery), ("health", upstream.health), ("eject", eject)):
            if section is not None and not upstream.mock:
                node.add_section(key, section)
        self.plan.endpoint(self.place.name, upstream).describe(parent, request)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """An attempt that cannot connect moves on to the next endpoint, within the same timeout."""
        name, one = self.place.name, self.plan.endpoint(self.place.name, self.upstream).worst_case(case)
        endpoints = math.inf if self.upstream.discovery else len(self.upstream.urls)
        unsent_seconds = min(one.seconds, one.unsent_seconds * endpoints)
        return one._replace(unsent_seconds=unsent_seconds, upstreams=(name,), requires=(name,))

    def in_mode(self, mode: Mode) -> Self | None:
        return self

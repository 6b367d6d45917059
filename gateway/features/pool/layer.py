"""The pool picks an endpoint for each attempt. `gateway.upstream` has balancing, health checks and discovery."""

import math
from collections.abc import Iterator

from gateway.core.build import Build
from gateway.core.layer import Node, Problem
from gateway.core.worst_case import Case, WorstCase
from gateway.features.pool.changes import pool_changes
from gateway.http.messages import Handler, Request
from gateway.http.reasons import BAD_BODY, BAD_STATUS, CONNECT_FAILED, CONNECTION_LOST, NO_ENDPOINT
from gateway.model.plan import Place, UpstreamLayer
from gateway.upstream.transport import Address


class PoolLayer(UpstreamLayer[str]):
    key = "balance"
    off_in = ()
    is_innermost = True
    reasons = (NO_ENDPOINT,)
    changes = staticmethod(pool_changes)

    def ignored(self) -> Iterator[Problem]:
        if (discovery := self.upstream.discovery) and discovery.type == "dns" and discovery.service:
            yield ("discovery", "service"), "DNS discovery looks up the hosts in `urls`; put the name there"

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


class TransportLayer(UpstreamLayer[str]):
    """The connections to one endpoint. The pool creates them, and this layer describes them."""

    key = "transport"
    is_innermost = True
    reasons = (CONNECT_FAILED, CONNECTION_LOST, BAD_STATUS, BAD_BODY)

    @classmethod
    def read(cls, place: Place) -> str | None:
        return None if place.section.mock else super().read(place)

    def describe(self, parent: Node, request: Request) -> None:
        node = parent.add("transport", {"kind": self.settings})
        if self.upstream.registry:
            node.add(f"{request.method} (an instance from the registry){request.target.decode()}")
            return
        for entry in self.upstream.urls:
            scheme, authority, base = Address.parse(entry.url).origin
            node.add(f"{request.method} {scheme.decode()}://{authority.decode()}{request.target_below(base).decode()}")

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return WorstCase(seconds=math.inf, calls=1, unsent_seconds=self.upstream.time_to_connect)

"""The transport: the connections to one endpoint. The pool creates it, and this layer describes it."""

import math

from gateway.core.layer import Node
from gateway.core.worst_case import Case, WorstCase
from gateway.http.messages import Request
from gateway.http.reasons import BAD_BODY, BAD_STATUS, CONNECT_FAILED, CONNECTION_LOST
from gateway.model.plan import Place, UpstreamLayer
from gateway.upstream.transport import Address


class TransportLayer(UpstreamLayer[str]):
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

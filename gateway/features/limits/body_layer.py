"""A route's `body_limit`. The router applies it, as it does `limits.body`, and this layer describes it."""

from gateway.core.layer import Node
from gateway.http.messages import Request
from gateway.http.reasons import TOO_LARGE
from gateway.model.plan import RouteLayer


class BodyLimitLayer(RouteLayer[int]):
    key = "body_limit"
    reasons = (TOO_LARGE,)

    def describe(self, parent: Node, request: Request) -> None:
        parent.add(self.key, {"size": self.route.model_dump(mode="json", include={self.key})[self.key]})

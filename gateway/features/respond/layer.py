"""`respond`: a fixed response."""

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.features.respond.config import RespondConfig
from gateway.http.messages import Handler, Request
from gateway.model.plan import RouteLayer


class RespondLayer(RouteLayer[RespondConfig]):
    key = "respond"
    is_innermost = True

    def facts(self) -> Facts:
        # A last `/**` that answers 404 only words what no route would answer.
        hides_a_path = self.settings.status >= 400 and self.route.name != "/**"
        return Facts(self.settings.templates(self.key), {self.key: True} if hides_a_path else {})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return self.settings.handler()

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("respond", {"status": self.settings.status, "body": self.settings.body})

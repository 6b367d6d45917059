"""`respond`: a fixed response."""

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.parts import read_content
from gateway.features.respond.config import RespondConfig
from gateway.http.messages import Handler, Request
from gateway.http.reasons import TOO_LARGE, UNSUPPORTED_MEDIA_TYPE
from gateway.model.plan import RouteLayer
from gateway.templates.scope import reads_content
from gateway.templates.template import HeaderTemplates, Template
from gateway.values.needs import KEPT, OPENED
from gateway.values.partial import LazyDecoder


class RespondLayer(RouteLayer[RespondConfig]):
    key = "respond"
    is_innermost = True

    def facts(self) -> Facts:
        # A last `/**` that answers 404 only words what no route would answer.
        hides_a_path = self.settings.status >= 400 and self.route.name != "/**"
        return Facts(self.settings.templates(self.key), {self.key: True} if hides_a_path else {})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        if not self._reads_body:
            return self.settings.handler()
        needs = Template(self.settings.body).needs(KEPT | OPENED) | HeaderTemplates(self.settings.headers).needs()
        decoder, limit = LazyDecoder(lambda: needs.field("body")), self.config.limits.part
        return self.settings.handler(lambda request: read_content(request, limit, decoder))

    @property
    def _reads_body(self) -> bool:
        return reads_content(self.facts().reads)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        worst = super().worst_case(inner, case)
        return worst.failing_with(TOO_LARGE, UNSUPPORTED_MEDIA_TYPE) if self._reads_body else worst

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("respond", {"status": self.settings.status, "body": self.settings.body})

"""The settings of respond."""

from gateway.core.types import HeaderName, HeaderValue, JsonTemplate, Section, Status, default
from gateway.features.respond.fixed import Fixed
from gateway.http.messages import Handler
from gateway.templates.expression import Read
from gateway.templates.template import HeaderTemplates, Template


class RespondConfig(Section):
    """A fixed response."""

    status: Status = 200
    """The status."""
    headers: dict[HeaderName, HeaderValue] = default({})
    """The headers."""
    body: JsonTemplate = None
    """A string is sent as text, and any other value as JSON."""

    def handler(self) -> Handler:
        return Fixed(self.status, self.headers, self.body).respond

    def templates(self, key: str) -> dict[tuple[str, ...], set[Read]]:
        return {(key, "body"): Template(self.body).reads, (key, "headers"): HeaderTemplates(self.headers).reads}

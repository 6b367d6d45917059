"""The settings of respond."""

from collections.abc import Awaitable, Callable
from typing import Any

from gateway.core.types import HeaderLines, HeaderName, JsonTemplate, Section, Status, default
from gateway.http.messages import Handler, Request, Response, whole, without
from gateway.templates.needs import Read
from gateway.templates.scope import scope_builder
from gateway.templates.template import HeaderTemplates, Template
from gateway.values import encode


class RespondConfig(Section):
    """A fixed response."""

    status: Status = 200
    """The status."""
    headers: dict[HeaderName, HeaderLines] = default({})
    """The headers. A list gives a line for each item."""
    body: JsonTemplate = None
    """A string is sent as text, and any other value as JSON."""

    def handler(self, read_content: Callable[[Request], Awaitable[dict[str, Any]]] | None = None) -> Handler:
        status, headers, template = self.status, HeaderTemplates(self.headers), Template(self.body)
        scope_of = scope_builder(headers.reads | template.reads)

        async def respond(request: Request) -> Response:
            scope = scope_of(request)
            if read_content is not None:
                scope |= await read_content(request)
            body = template.render(scope)
            if body is None or isinstance(body, str):
                response = whole(status, (body or "").encode(), b"text/plain; charset=utf-8")
            else:
                response = whole(status, encode(body))
            response.headers = without(response.headers, headers.names) + headers.render(scope)
            return response

        return respond

    def templates(self, key: str) -> dict[tuple[str, ...], set[Read]]:
        return {(key, "body"): Template(self.body).reads, (key, "headers"): HeaderTemplates(self.headers).reads}

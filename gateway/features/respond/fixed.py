"""A fixed response."""

from collections.abc import Mapping
from typing import Any

from gateway.http.messages import Request, Response, whole, without
from gateway.templates.scope import scope_builder
from gateway.templates.template import HeaderTemplates, Template
from gateway.values import encode


class Fixed:
    """A string body is sent as text, and any other as JSON."""

    def __init__(self, status: int, headers: Mapping[str, str], body: Any) -> None:
        self._status = status
        self._headers = HeaderTemplates(headers)
        self._body = Template(body)
        self._scope = scope_builder(self._headers.reads | self._body.reads)

    async def respond(self, request: Request) -> Response:
        scope = self._scope(request)
        body = self._body.render(scope)
        if body is None or isinstance(body, str):
            response = whole(self._status, (body or "").encode(), b"text/plain; charset=utf-8")
        else:
            response = whole(self._status, encode(body))
        response.headers = without(response.headers, self._headers.names) + self._headers.render(scope)
        return response

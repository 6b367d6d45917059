"""Keeps variables' values out of the admin port's answers, as in an endpoint's URL or a route's path."""

from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.admin.node import ClusterNode
from gateway.values import decode, encode


class WithoutVariables:
    def __init__(self, app: ASGIApp, node: ClusterNode) -> None:
        self._app = app
        self._node = node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        variables = self._node.gateway.config.variables.compared
        if scope["type"] != "http" or not variables.uses:
            await self._app(scope, receive, send)
            return
        start: Message = {}

        async def hiding(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
                return
            headers = MutableHeaders(scope=start)
            kind, body = headers.get("content-type", ""), message.get("body", b"")
            if body and kind.startswith("application/json"):
                body = encode(variables.hide(decode(body)))
            elif kind.startswith(("text/plain", "text/event-stream")):
                body = variables.hide(body.decode()).encode()
            if body != message.get("body", b"") and "content-length" in headers:
                headers["content-length"] = str(len(body))
            if "type" in start:
                await send({**start})
                del start["type"]
            await send({**message, "body": body})

        # A filter names a route as it was shown.
        query = variables.restore(scope["query_string"].decode("latin-1"), escape=quote).encode("latin-1")
        await self._app({**scope, "query_string": query}, receive, hiding)

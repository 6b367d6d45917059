"""`etag`: tags a response that the gateway built with a hash of its body, and answers 304 to a client that has it."""

import asyncio
from hashlib import sha256

from gateway.core.build import Build
from gateway.core.document import OperationDocument
from gateway.core.layer import DRILL, Facts, Node
from gateway.features.cache.validation import unless_unmodified
from gateway.http.messages import Handler, Request, Response, header
from gateway.model.plan import RouteLayer
from gateway.telemetry.counters import Counter

TAGGED = Counter("gateway_etag_responses", "Responses with an ETag, by whether the body was sent.", ("route", "result"))
_HASHED_IN_A_THREAD = 512 * 1024


class EtagLayer(RouteLayer[bool]):
    key = "etag"
    off_in = DRILL  # a drill compares whole responses
    metrics = (TAGGED,)

    def facts(self) -> Facts:
        return Facts(exposed_headers=["ETag"])

    def wrap(self, inner: Handler, build: Build) -> Handler:
        count = build.counter(TAGGED, self.route.name)

        async def tagged(request: Request) -> Response:
            response = await inner(request)
            if request.method not in ("GET", "HEAD") or request.context.outcome.degraded:
                return response
            if 200 <= response.status < 300 and response.status != 204 and isinstance(body := response.body, bytes):
                if header(response.headers, b"etag") is None:
                    tag = _tag(body) if len(body) < _HASHED_IN_A_THREAD else await asyncio.to_thread(_tag, body)
                    response.headers = [*response.headers, (b"etag", tag)]
                response = unless_unmodified(request, response)
            elif response.status != 304:  # the cache answers by itself for a tag that the route's `headers` set
                return response
            count("not_modified" if response.status == 304 else "sent")
            return response

        return tagged

    def describe(self, parent: Node, request: Request) -> None:
        if request.method in ("GET", "HEAD"):
            parent.add(self.key)

    def document(self, operation: OperationDocument) -> None:
        if operation.method in ("GET", "HEAD"):
            operation.json["responses"].setdefault(
                "304", {"description": "The body is the one that If-None-Match names."}
            )
            operation.set_parameter("header", "If-None-Match", description="An earlier ETag.")
            operation.add_header("ETag", _is_tagged, description="Names this body. A degraded response has none.")


def _tag(body: bytes) -> bytes:
    return b'"%b"' % sha256(body).hexdigest()[:32].encode()


def _is_tagged(status: str) -> bool:
    return status in ("304", "default") or (status[0] == "2" and status != "204")

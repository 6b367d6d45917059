"""An error on its way to the client, and what templates read of it as `error`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gateway.features.credentials.screening import READS_FAILURES, OwnCredentials, is_credential
from gateway.http.bodies import decompress
from gateway.http.causes import Cause, take_cause
from gateway.http.charsets import as_utf8, header_texts
from gateway.http.context import Context
from gateway.http.errors import BadStatus, GatewayError, cause_of, error_response
from gateway.http.messages import Handler, Headers, Request, Response, header
from gateway.http.reasons import BAD_STATUS, Reason
from gateway.http.streams import buffer
from gateway.values import decode

UPSTREAM_REFUSED = Reason("upstream_refused", 400, "The upstream refused the request.")
FIELDS = ("status", "reason", "detail", "step", "upstream", "headers", "body")
MAX_BODY = 256 * 1024
BODY_TIMEOUT = 1
"""`error.body` is null for a body that is larger than `MAX_BODY`, or takes more seconds than this."""


def upstreams_cause(status: int, upstream: str | None, step: str | None = None) -> Cause:
    kind = UPSTREAM_REFUSED if status < 500 else BAD_STATUS
    return Cause(kind.name, kind.detail, step, upstream)


def readable_headers(headers: Headers) -> dict[str, str]:
    """A session or a key that an upstream sends with its error is not for a template."""
    return header_texts([pair for pair in headers if pair[0] == b"www-authenticate" or not is_credential(pair[0])])


def reading_failures(upstream: Handler, own: OwnCredentials) -> Handler:
    """For a step, which would otherwise discard a 5xx unread."""

    async def call(request: Request) -> Response:
        READS_FAILURES.set(request.context, True)
        try:
            return await upstream(request)
        except BadStatus as error:
            response = error.response
            with suppress(GatewayError):
                response.body = await buffer(response.body, MAX_BODY, BODY_TIMEOUT, request.context.reserve)
                await own.screen(response, request.headers, request.context)
                body = response.body if isinstance(response.body, bytes) and len(response.body) <= MAX_BODY else b""
                error.screened = readable_headers(response.headers), body
            raise

    return call


@dataclass
class Failure:
    response: Response
    """What the client gets if no rule fits."""
    cause: Cause
    is_broken: bool = False
    """Whether the response's body was lost while it was read."""

    @classmethod
    def of(cls, error: Exception, context: Context) -> "Failure":
        response = error_response(error, context)
        if isinstance(error, BadStatus) and error.relayed:
            return cls.marked(response) or cls(response, upstreams_cause(response.status, context.outcome.upstream))
        return cls(response, cause_of(error, context))

    @classmethod
    def marked(cls, response: Response) -> "Failure | None":
        return None if (cause := take_cause(response)) is None else cls(response, cause)

    def values(self) -> dict[str, Any]:
        cause = self.cause
        return {
            "status": self.response.status,
            "reason": cause.reason,
            "detail": cause.detail,
            "step": cause.step,
            "upstream": cause.upstream,
            "headers": cause.headers | (readable_headers(self.response.headers) if cause.body is None else {}),
        }

    async def body(self, context: Context) -> Any:
        """JSON as its value, and other text as it is. The response keeps its body as it was sent."""
        source, cause = self.response, self.cause
        if cause.body is not None:
            fields = [(name.encode(), value.encode()) for name, value in cause.headers.items()]
            source = Response(source.status, fields, cause.body)
        else:
            try:
                source.body = await buffer(source.body, MAX_BODY, BODY_TIMEOUT, context.reserve)
            except GatewayError:
                self.is_broken = True
        if not isinstance(source.body, bytes) or not 0 < len(source.body) <= MAX_BODY:
            return None
        try:
            data = as_utf8(decompress(source.body, source.headers, MAX_BODY), source.headers)
            with suppress(ValueError):
                return decode(data)
            return None if b"json" in (header(source.headers, b"content-type") or b"") else data.decode("utf-8-sig")
        except ValueError:
            return None

"""Every way that a request can fail, and the one table from failure to status."""

import logging
import math
import os
import socket
import ssl
import time
from collections.abc import Callable, Collection
from http import HTTPStatus

import msgspec

from gateway.http.dates import http_date
from gateway.http.messages import Context, Headers, Request, Response, header, whole
from gateway.resilience import BulkheadFull, CircuitOpen, DeadlineExceeded, RateLimited, Rejected, TimedOut
from gateway.resilience.policy import Closeable

log = logging.getLogger("gateway.server")

_PHRASES = {status.value: status.phrase for status in HTTPStatus}

REASONS: dict[str, tuple[int, str]] = {
    "timeout": (504, "The upstream timed out."),
    "deadline": (504, "The request ran past its deadline."),
    "circuit_open": (503, "The call was short-circuited: the upstream's breaker is open."),
    "bulkhead_full": (503, "The upstream has too many calls in flight."),
    "no_endpoint": (503, "The upstream has no healthy endpoint."),
    "rejected": (503, "A policy refused the call."),
    "overloaded": (503, "The gateway is overloaded."),
    "connect_failed": (502, "The upstream could not be reached."),
    "connection_lost": (502, "The connection to the upstream was lost."),
    "bad_status": (502, "The upstream answered with an error."),
    "bad_body": (502, "The upstream's answer could not be read."),
    "rate_limited": (429, "Too many requests."),
    "unauthorized": (401, "A valid bearer token is required."),
    "forbidden": (403, "The token does not grant access to this route."),
    "keys_unavailable": (503, "The issuer's keys could not be fetched, so no token can be checked."),
    "idempotency_conflict": (409, "A request with this key is still being handled."),
    "store_unavailable": (503, "The write was not made, because the gateway could not record it."),
    "refused": (400, "The request was refused."),
    "no_route": (404, "No route matches this path."),
    "method_not_allowed": (405, "The route does not take this method."),
    "bad_request": (400, "The request is malformed."),
    "invalid_request": (422, "The request does not fit the route's schema."),
    "unsupported_media_type": (415, "The body must be JSON, sent as application/json."),
    "request_timeout": (408, "The request arrived too slowly."),
    "too_large": (413, "The request is too large."),
    "internal": (500, "The gateway failed. Its log has the cause under this request's id."),
}


class GatewayError(Exception):
    """A failure with a reason from the table. `detail` goes to the client, so it names no address and no secret."""

    reason = "internal"
    note = ""
    """More for the log, which the client is not told."""

    def __init__(self, detail: str = "", *, status: int | None = None, headers: Headers | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.headers = headers or []


class ClientError(GatewayError):
    """The request is at fault. No policy counts it, retries it or falls back from it."""

    def __init__(self, reason: str, detail: str = "", *, status: int | None = None, headers: Headers | None = None):
        super().__init__(detail, status=status, headers=headers)
        self.reason = reason


class InvalidRequest(ClientError):
    """The request does not fit the route's schemas. The problem document lists the `errors`."""

    def __init__(self, errors: list[dict[str, str]]) -> None:
        super().__init__("invalid_request")
        self.errors = errors


def refusal(status: int, detail: str = "", headers: Headers | None = None) -> ClientError:
    """A refusal that the configuration, or the user's Python, has asked for."""
    reason = {401: "unauthorized", 403: "forbidden"}.get(status, "refused")
    return ClientError(reason, detail or REASONS["refused"][1], status=status, headers=headers)


class Overloaded(GatewayError):
    """The gateway itself has no room for the request. No upstream is blamed for it."""

    reason = "overloaded"

    def __init__(self, detail: str = "") -> None:
        super().__init__(detail, headers=[(b"retry-after", b"1")])


class LocalFailure(Overloaded):
    """A call to an upstream failed through the gateway's own fault. Fallbacks cover it as they do an upstream's."""


class CannotConnect(LocalFailure, Rejected):
    """The gateway had no file, memory or port for a connection, so nothing was sent."""


class ClientLeft(Exception):
    """The client closed its connection before its request had arrived."""


class UpstreamError(GatewayError):
    """A call to an upstream failed. `reason` says how, and for `bad_status` the error has the `response`."""

    isolated = False
    """Only this endpoint is at fault: another has answered well lately."""


class UpstreamTimeout(UpstreamError):
    reason = "timeout"


class ConnectFailed(UpstreamError):
    """Nothing was sent, so a request of any method may be tried again."""

    reason = "connect_failed"
    time_left = math.inf
    """What remains of the attempt's timeout, for the next endpoint."""


class ConnectionLost(UpstreamError):
    """The upstream may have acted on the request."""

    reason = "connection_lost"


class BadBody(UpstreamError):
    reason = "bad_body"


class BadStatus(UpstreamError, Closeable):
    """A response that policies treat as a failure. Unless one of them discards it, a proxy's client still gets it."""

    reason = "bad_status"

    def __init__(self, response: Response, relayed: bool = False) -> None:
        super().__init__(f"The upstream answered {response.status}.")
        self.response = response
        self.relayed = relayed

    @property
    def retry_after(self) -> float | None:
        """RFC 9110, section 10.2.3: seconds, or a date."""
        value = header(self.response.headers, b"retry-after") or b""
        if value.isdigit():
            return float(value)
        return (date := http_date(value)) and date - time.time()

    def close(self) -> None:
        self.response.close()

    def when_closed(self, callback: Callable[[], None]) -> None:
        self.response.when_closed(callback)


class NoEndpoint(GatewayError, Rejected):
    reason = "no_endpoint"


FAILURES = (UpstreamError, Rejected, TimedOut, LocalFailure)
"""What a fallback covers."""
FAILURE_REASONS = (
    *("timeout", "deadline", "circuit_open", "bulkhead_full", "no_endpoint", "rejected"),
    *("connect_failed", "connection_lost", "bad_status", "bad_body"),
)

_OTHER_REASONS: dict[type[BaseException], str] = {
    CircuitOpen: "circuit_open",
    BulkheadFull: "bulkhead_full",
    DeadlineExceeded: "deadline",
    RateLimited: "rate_limited",
    Rejected: "rejected",
    TimedOut: "timeout",
    UnicodeEncodeError: "bad_request",  # a client's text that is not UTF-8 was put in JSON
}
"""A subclass comes before its base."""


def may_repeat(error: Exception, request: Request, methods: Collection[str] = ()) -> bool:
    """Whether the request may go again after `error`: it was never sent, it is safe, or it has one of `methods`."""
    return request.replayable and (was_never_sent(error) or request.is_safe or request.method in methods)


def was_never_sent(error: BaseException) -> bool:
    return isinstance(error, ConnectFailed | Rejected)


def may_have_run(outcome: Response | BaseException) -> bool:
    """Whether the upstream may have carried out an attempt that ended in this way.

    A service can commit and then answer 500, and a proxy in front of it sends a bare 503 when it loses the service in
    the middle of a request. Only a 503 with Retry-After is a refusal. A 307 or 308 asks for the request elsewhere.
    """
    response = outcome.response if isinstance(outcome, BadStatus) else outcome
    if not isinstance(response, Response):
        return not was_never_sent(response)
    if response.status == 503:
        return header(response.headers, b"retry-after") is None
    return not (400 <= response.status < 500 or response.status in (307, 308))


def reason_of(error: BaseException) -> str:
    if isinstance(error, GatewayError):
        return error.reason
    return next((reason for kind, reason in _OTHER_REASONS.items() if isinstance(error, kind)), "internal")


def cause_in_words(error: Exception) -> str:
    """Why a call failed, for an operator. The system's own error, such as "connection refused", comes first."""
    cause = error.__cause__
    while cause is not None:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'verify_message', None) or cause.reason or cause.strerror}"
        if isinstance(cause, socket.gaierror):
            return "its name could not be resolved"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    sentence = (error.detail if isinstance(error, GatewayError) else "") or REASONS[reason_of(error)][1]
    return sentence[0].lower() + sentence[1:].removesuffix(".")


def phrase_of(status: int) -> str:
    return _PHRASES.get(status, "Error")


def status_of(error: Exception) -> int:
    return (error.status if isinstance(error, GatewayError) else None) or REASONS[reason_of(error)][0]


def error_response(error: Exception, context: Context) -> Response:
    """What the client gets: the upstream's own response if it is relayed, or else a problem document (RFC 9457)."""
    context.reason = reason = reason_of(error)
    if reason == "internal":
        log.error("request %s failed", context.request_id.decode(), exc_info=error)
    elif isinstance(error, GatewayError) and error.note and reason != "bad_request":
        log.warning("%s failed: %s", f"step {context.step}" if context.step else context.route, error.note)
    if isinstance(error, BadStatus):
        if error.relayed:
            error.response.headers = error.response.headers + (context.error_headers or [])
            return error.response
        error.close()
    status, detail = status_of(error), REASONS[reason][1]
    headers = [(b"cache-control", b"no-store"), *(context.error_headers or ())]
    if isinstance(error, GatewayError):
        detail = error.detail or detail
        headers += error.headers
    if isinstance(error, Rejected) and error.retry_after is not None:
        headers.append((b"retry-after", b"%d" % max(1, math.ceil(error.retry_after))))
    problem = {"title": phrase_of(status), "status": status, "detail": detail, "reason": reason}
    if context.upstream is not None and isinstance(error, FAILURES) and reason != Overloaded.reason:
        problem["upstream"] = context.upstream
    if context.step is not None:
        problem["step"] = context.step
    if isinstance(error, InvalidRequest):
        problem["errors"] = error.errors
    problem["request_id"] = context.request_id.decode()
    response = whole(status, msgspec.json.encode({"type": "about:blank", **problem}), b"application/problem+json")
    response.headers += headers
    return response

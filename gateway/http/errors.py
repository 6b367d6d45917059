"""Every way that a request can fail."""

import logging
import math
import os
import socket
import ssl
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus

import msgspec

from gateway.http import reasons
from gateway.http.causes import Cause
from gateway.http.context import Context
from gateway.http.dates import http_date
from gateway.http.messages import Headers, Request, Response, header, whole
from gateway.http.reasons import Reason
from gateway.resilience import BulkheadFull, CircuitOpen, DeadlineExceeded, RateLimited, Rejected, TimedOut, clock
from gateway.resilience.policy import Closeable

log = logging.getLogger("gateway.server")

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class GatewayError(Exception):
    """A failure of a declared `kind`. `detail` goes to the client, so it names no address and no secret."""

    kind = reasons.INTERNAL
    note = ""
    """More for the log, which the client is not told."""

    def __init__(self, detail: str = "", *, status: int | None = None, headers: Headers | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.headers = headers or []
        self.fields: dict[str, object] = {}
        """More members of the problem document."""

    @property
    def reason(self) -> str:
        return self.kind.name


class ClientError(GatewayError):
    """The request is at fault. No policy counts it, retries it or falls back from it."""

    def __init__(self, kind: Reason, detail: str = "", *, status: int | None = None, headers: Headers | None = None):
        super().__init__(detail, status=status, headers=headers)
        self.kind = kind


def refusal(status: int, detail: str = "", headers: Headers | None = None) -> ClientError:
    """A refusal that the configuration, or the user's Python, has asked for."""
    kind = {401: reasons.UNAUTHORIZED, 403: reasons.FORBIDDEN}.get(status, reasons.REFUSED)
    return ClientError(kind, detail or reasons.REFUSED.detail, status=status, headers=headers)


class Overloaded(GatewayError):
    """The gateway itself has no room for the request. No upstream is blamed for it."""

    kind = reasons.OVERLOADED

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
    kind = reasons.TIMED_OUT


class ConnectFailed(UpstreamError):
    """Nothing was sent, so a request of any method may be tried again."""

    kind = reasons.CONNECT_FAILED
    time_left = math.inf
    """What remains of the attempt's timeout, for the next endpoint."""


class ConnectionLost(UpstreamError):
    """The upstream may have acted on the request."""

    kind = reasons.CONNECTION_LOST


class BadBody(UpstreamError):
    kind = reasons.BAD_BODY


class BadStatus(UpstreamError, Closeable):
    """A response that policies treat as a failure. Unless one of them discards it, a proxy's client still gets it."""

    kind = reasons.BAD_STATUS
    screened: tuple[dict[str, str], bytes] | None = None
    """The response's headers and body without credentials, if a step has read them for `errors`."""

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
        return (date := http_date(value)) and date - clock.now()

    def close(self) -> None:
        self.response.close()

    def when_closed(self, callback: Callable[[], None]) -> None:
        self.response.when_closed(callback)


class NoEndpoint(GatewayError, Rejected):
    kind = reasons.NO_ENDPOINT


FAILURES = (UpstreamError, Rejected, TimedOut, LocalFailure)
"""What a fallback covers."""

_OTHER_REASONS: dict[type[BaseException], Reason] = {
    CircuitOpen: reasons.CIRCUIT_OPEN,
    BulkheadFull: reasons.BULKHEAD_FULL,
    DeadlineExceeded: reasons.DEADLINE,
    RateLimited: reasons.RATE_LIMITED,
    Rejected: reasons.REJECTED,
    TimedOut: reasons.TIMED_OUT,
    UnicodeEncodeError: reasons.BAD_REQUEST,  # a client's text that is not UTF-8 was put in JSON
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


def kind_of(error: BaseException) -> Reason:
    if isinstance(error, GatewayError):
        return error.kind
    return next((reason for kind, reason in _OTHER_REASONS.items() if isinstance(error, kind)), reasons.INTERNAL)


def reason_of(error: BaseException) -> str:
    return kind_of(error).name


def status_of(error: BaseException) -> int:
    return (error.status if isinstance(error, GatewayError) else None) or kind_of(error).status


def detail_of(error: BaseException) -> str:
    return (error.detail if isinstance(error, GatewayError) else "") or kind_of(error).detail


def system_cause(error: Exception) -> str | None:
    """The TLS or system error behind a failed call, such as "connection refused"."""
    cause = error.__cause__
    while cause is not None:
        if isinstance(
            cause, ssl.SSLWantReadError
        ):  # not a failure: a handshake was waiting when something else ended it
            return None
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'verify_message', None) or cause.reason or cause.strerror}"
        if isinstance(cause, socket.gaierror):
            return "its name could not be resolved"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return None


def cause_in_words(error: Exception) -> str:
    """Why a call failed, for an operator."""
    sentence = detail_of(error)
    return system_cause(error) or sentence[0].lower() + sentence[1:].removesuffix(".")


def phrase_of(status: int) -> str:
    return _PHRASES.get(status, "Error")


def error_response(error: Exception, context: Context) -> Response:
    """What the client gets: the upstream's own response if it is relayed, or else a problem document (RFC 9457)."""
    kind, outcome = kind_of(error), context.outcome
    outcome.reason, outcome.is_failure = kind.name, kind.is_failure
    if kind is reasons.INTERNAL:
        log.error("request %s failed", context.request_id.decode(), exc_info=error)
    elif isinstance(error, GatewayError) and error.note and kind is not reasons.BAD_REQUEST:
        log.warning("%s failed: %s", f"step {outcome.step}" if outcome.step else context.route, error.note)
    drop_tracebacks(error)
    if isinstance(error, BadStatus):
        if error.relayed:
            return error.response
        error.close()
    return problem_response(error, context)


def drop_tracebacks(error: BaseException | None) -> None:
    """Call this where an error ends. A frame that keeps an error which it raised makes a cycle with its traceback."""
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__


def problem_response(error: Exception, context: Context) -> Response:
    fields = error.fields if isinstance(error, GatewayError) else {}
    response = problem_document(status_of(error), cause_of(error, context), context.request_id, fields)
    response.headers.append((b"cache-control", b"no-store"))
    if isinstance(error, GatewayError):
        response.headers += error.headers
    if isinstance(error, Rejected) and error.retry_after is not None:
        response.headers.append((b"retry-after", b"%d" % max(1, math.ceil(error.retry_after))))
    return response


def cause_of(error: Exception, context: Context) -> Cause:
    kind, outcome = kind_of(error), context.outcome
    is_upstreams = isinstance(error, FAILURES) and kind is not reasons.OVERLOADED
    upstream = outcome.upstream if is_upstreams else None
    cause = Cause(kind.name, detail_of(error), outcome.step, upstream, is_problem=True)
    if isinstance(error, BadStatus) and error.screened:
        cause.headers, cause.body = error.screened
    return cause


def problem_document(status: int, cause: Cause, request_id: bytes, fields: Mapping[str, object] = {}) -> Response:
    problem = {"title": phrase_of(status), "status": status, "detail": cause.detail, "reason": cause.reason}
    if cause.upstream is not None:
        problem["upstream"] = cause.upstream
    if cause.step is not None:
        problem["step"] = cause.step
    document = {"type": "about:blank", **problem, **fields, "request_id": request_id.decode()}
    return whole(status, msgspec.json.encode(document), b"application/problem+json")

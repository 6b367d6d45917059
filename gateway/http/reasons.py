"""Why a request fails. These reasons can come from any route. A feature declares its own on its layer."""

from typing import NamedTuple


class Reason(NamedTuple):
    name: str
    status: int
    detail: str
    is_failure: bool = False
    """Whether it is an upstream's failure, which a fallback covers."""


TIMED_OUT = Reason("timeout", 504, "The upstream timed out.", True)
DEADLINE = Reason("deadline", 504, "The request ran past its deadline.", True)
CIRCUIT_OPEN = Reason("circuit_open", 503, "The call was short-circuited: the upstream's breaker is open.", True)
BULKHEAD_FULL = Reason("bulkhead_full", 503, "The upstream has too many calls in flight.", True)
NO_ENDPOINT = Reason("no_endpoint", 503, "The upstream has no healthy endpoint.", True)
REJECTED = Reason("rejected", 503, "A policy refused the call.", True)
OVERLOADED = Reason("overloaded", 503, "The gateway is overloaded.")
CONNECT_FAILED = Reason("connect_failed", 502, "The upstream could not be reached.", True)
CONNECTION_LOST = Reason("connection_lost", 502, "The connection to the upstream was lost.", True)
BAD_STATUS = Reason("bad_status", 502, "The upstream answered with an error.", True)
BAD_BODY = Reason("bad_body", 502, "The upstream's answer could not be read.", True)
RATE_LIMITED = Reason("rate_limited", 429, "Too many requests.")
UNAUTHORIZED = Reason("unauthorized", 401, "A valid bearer token is required.")
FORBIDDEN = Reason("forbidden", 403, "The token does not grant access to this route.")
REFUSED = Reason("refused", 400, "The request was refused.")
NO_ROUTE = Reason("no_route", 404, "No route matches this path.")
METHOD_NOT_ALLOWED = Reason("method_not_allowed", 405, "The route does not take this method.")
BAD_REQUEST = Reason("bad_request", 400, "The request is malformed.")
UNSUPPORTED_MEDIA_TYPE = Reason("unsupported_media_type", 415, "The body must be JSON, sent as application/json.")
REQUEST_TIMEOUT = Reason("request_timeout", 408, "The request arrived too slowly.")
TOO_LARGE = Reason("too_large", 413, "The request is too large.")
INTERNAL = Reason("internal", 500, "The gateway failed. Its log has the cause under this request's id.")

GENERAL_REASONS = tuple(each for each in list(globals().values()) if isinstance(each, Reason))
FAILURE_REASONS = tuple(each for each in GENERAL_REASONS if each.is_failure)

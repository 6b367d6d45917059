"""Which failures say that an upstream is in trouble, and not only that one record or one client is."""

import asyncio
import math

from gateway.http.errors import BadBody, BadStatus, UpstreamTimeout
from gateway.http.messages import Handler, Request, Response
from gateway.resilience.deadline import ran_out_on

FAIR_SHARE = 1 / 3
"""The share of a deadline that a call must have had, for the upstream to be blamed when it ends."""
MEMORY = 10
"""Seconds for which a success is evidence."""

_ABOUT_THE_REQUEST = frozenset({500, 501, 505})
"""The other 5xx statuses are about the service, whatever was asked."""


class Unreadable(BadBody):
    """The upstream answered, but the step cannot use the body. One record is enough to cause that."""


def failure_behind(cancellation: BaseException) -> UpstreamTimeout | None:
    """The timeout that a cancellation stands for, if the deadline ended a call that hung."""
    cause = cancellation.args[0] if isinstance(cancellation, asyncio.CancelledError) and cancellation.args else None
    return cause if isinstance(cause, UpstreamTimeout) else None


class Pace:
    """An endpoint's slowest recent response. It tells a call that hung from one that was given too little time."""

    __slots__ = ("_answered_at", "_slowest", "_until")

    def __init__(self) -> None:
        self._slowest, self._until, self._answered_at = 0.0, -math.inf, -math.inf

    def answered(self, began: float, now: float) -> None:
        self._answered_at = now
        if now - began >= self._slowest or now > self._until:
            self._slowest, self._until = now - began, now + MEMORY

    def has_hung(self, began: float, now: float) -> bool:
        """For a call that is being cancelled. Lag may starve one call, but a hung endpoint answers no other either."""
        ran_out = ran_out_on(began, FAIR_SHARE, unless_late=self._answered_at > began)
        return ran_out and (now > self._until or now - began > self._slowest)


class _Suspect:
    """The request, or the client, that the latest errors have in common."""

    __slots__ = ("_others_fine_until", "who")

    def __init__(self) -> None:
        self.who: object = None
        self._others_fine_until = -math.inf

    def failed(self, who: object, now: float) -> bool:
        """Whether it fails alone: another has succeeded since its first error, and none has failed."""
        if who != self.who:
            self.who, self._others_fine_until = who, -math.inf
        return now < self._others_fine_until

    def succeeded(self, who: object, now: float) -> None:
        if who == self.who:
            self.who = None
        else:
            self._others_fine_until = now + MEMORY


def isolating_errors(inner: Handler) -> Handler:
    """Marks an error as `isolated` if only one request, or only one client, gets it while others succeed."""
    same_request, same_client = _Suspect(), _Suspect()

    async def isolating(request: Request) -> Response:
        try:
            response = await inner(request)
        except BadStatus as error:
            if error.response.status in _ABOUT_THE_REQUEST:
                now = asyncio.get_running_loop().time()
                error.isolated |= same_request.failed(_identity(request), now)
                error.isolated |= same_client.failed(request.context.caller.address, now)
            raise
        if same_request.who is not None or same_client.who is not None:
            now = asyncio.get_running_loop().time()
            same_request.succeeded(_identity(request), now)
            same_client.succeeded(request.context.caller.address, now)
        return response

    return isolating


def _identity(request: Request) -> int:
    return hash((request.method, request.path, request.query, request.body if type(request.body) is bytes else None))

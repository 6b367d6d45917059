"""`policies`: the user's own policies, on a route or an upstream."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import Facts, Node
from gateway.core.python import reference_to
from gateway.core.worst_case import Case, WorstCase
from gateway.features.fallback.layer import RouteFallbackLayer
from gateway.features.policies.changes import policy_changes
from gateway.features.policies.config import PolicyConfig
from gateway.features.python.functions import contained
from gateway.http.errors import FAILURES, BadStatus, UpstreamTimeout, reason_of
from gateway.http.messages import Handler, Request, Response, without
from gateway.http.reasons import REJECTED, TIMED_OUT
from gateway.http.streams import Stream
from gateway.model.plan import PlacedLayer, RouteLayer
from gateway.resilience import Policy, Rejected, TimedOut
from gateway.resilience.timeout import Countdown
from gateway.telemetry.metrics import REJECTIONS


class _PoliciesLayer(PlacedLayer[tuple[PolicyConfig, ...], Handler]):
    key = "policies"
    changes = staticmethod(policy_changes)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return _guarded(self._chain(inner, build))

    def _chain(self, inner: Handler, build: Build) -> Handler:
        """A policy keeps its instance across reloads while its `python` and `with` stay, wherever it is in the list."""
        seen: Counter[Hashable] = Counter()
        inner = _noting_outcomes(inner)
        for config in reversed(self.settings):
            key = (type(self).__name__, self.place.name, config.python, repr(sorted(config.arguments.items())))
            seen[key] += 1
            inner = _timed(build.keep((key, seen[key]), config.create), inner, config.timeout)
        return inner

    def describe(self, parent: Node, request: Request) -> None:
        for config in self.settings:  # the arguments' values may be secrets
            parent.add("policy", {"python": reference_to(config.python), "with": list(config.arguments)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner._replace(runs_python=True)


class _OwnTime(Countdown):
    """Stops while a policy waits for the handler that it wraps, which has limits of its own, and then starts anew."""

    calls = 0


def _timed(policy: Policy, inner: Handler, seconds: float) -> Handler:
    own_time: ContextVar[_OwnTime] = ContextVar("a policy's own time")

    async def uncounted(request: Request) -> Response:
        if (countdown := own_time.get(None)) is None:  # a call from a task of the policy's own
            return await inner(request)
        countdown.calls += 1
        countdown.pause()
        try:
            return await inner(request)
        finally:
            countdown.calls -= 1
            if not countdown.calls:
                countdown.resume()

    handler = policy.wrap(uncounted)

    async def timed(request: Request) -> Response:
        with _OwnTime(seconds, lambda: UpstreamTimeout("A policy timed out.")) as countdown:
            token = own_time.set(countdown)
            try:
                return await handler(request)
            finally:
                own_time.reset(token)

    return timed


@dataclass(slots=True)
class _Outcomes:
    """What became of the calls that a list of policies let through, for one request."""

    responses: list[Response] = field(default_factory=list)
    was_cancelled: bool = False


_outcomes: ContextVar[_Outcomes] = ContextVar("outcomes given to policies")


def _noting_outcomes(handler: Handler) -> Handler:
    async def noted(request: Request) -> Response:
        outcomes = _outcomes.get(None) or _Outcomes()
        try:
            outcomes.responses.append(response := await handler(request))
        except BadStatus as error:
            outcomes.responses.append(error.response)
            raise
        except asyncio.CancelledError:
            outcomes.was_cancelled = True
            raise
        return response

    return noted


def _guarded(handler: Handler) -> Handler:
    """Closes each response that the policies were given and did not pass on, so that a bug in one leaks no permit."""

    async def guarded(request: Request) -> Response:
        outcomes = _Outcomes()
        token, passed_on = _outcomes.set(outcomes), None
        try:
            with contained():
                passed_on = _checked_copy(await handler(request), request)
            return passed_on
        except BadStatus as error:
            passed_on = error.response
            raise
        finally:
            _outcomes.reset(token)
            for response in outcomes.responses:
                if passed_on is None or response.body is not passed_on.body:
                    response.close()

    return guarded


def _checked_copy(response: object, request: Request) -> Response:
    """A copy, since outer layers add headers in place, and a policy may return one response to many requests."""
    if not isinstance(response, Response) or not isinstance(response.body, bytes | Stream):
        raise TypeError("a policy must return a gateway.Response whose body is bytes")
    is_whole = isinstance(response.body, bytes) and request.method != "HEAD" and response.status != 304
    return replace(response, headers=without(response.headers, {b"content-length"} if is_whole else set()))


class _Uncovered(Exception):
    """Carries a failure past the route's fallback."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class RoutePoliciesLayer(_PoliciesLayer, RouteLayer[tuple[PolicyConfig, ...]]):
    """The route's fallback is inside this layer, so it is applied here once more, for a call that a policy timed out.

    It covers no other failure of a policy. One may be a guard, and the fallback would serve a caller it had not passed.
    """

    def facts(self) -> Facts:
        return Facts(guards={self.key: self.settings})

    def wrap(self, inner: Handler, build: Build) -> Handler:
        if self._fallback is None:
            return super().wrap(inner, build)
        chain = self._chain(inner, build)

        async def sorting_failures(request: Request) -> Response:
            try:
                return await chain(request)
            except FAILURES as error:
                if isinstance(error, BadStatus) and error.response in _outcomes.get().responses:  # from inside
                    raise
                if isinstance(error, TimedOut) and _outcomes.get().was_cancelled:
                    raise
                raise _Uncovered(error) from None

        covered = self._fallback.wrap(_guarded(sorting_failures), build)

        async def call(request: Request) -> Response:
            try:
                return await covered(request)
            except _Uncovered as carrier:
                raise carrier.error from carrier.error.__cause__

        return call

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return super().worst_case(inner.failing_with(REJECTED, TIMED_OUT), case)

    @property
    def _fallback(self) -> RouteFallbackLayer | None:
        return RouteFallbackLayer(self.place, self.route.fallback) if self.route.fallback else None


class UpstreamPoliciesLayer(_PoliciesLayer):
    reasons = (REJECTED, TIMED_OUT)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        handler, count = super().wrap(inner, build), build.counter(REJECTIONS, self.place.name)

        async def call(request: Request) -> Response:
            try:
                response = await handler(request)
            except Rejected as error:
                if reason_of(error) == "rejected":
                    count("rejected")
                raise
            if response.status >= 500:
                raise BadStatus(response)
            if request.reader is not None and response.origin is None:  # the policy made this response itself
                response.context = request.context
                await request.reader(response)
            return response

        return call

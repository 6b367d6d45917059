"""`errors`: rules that give one shape to a route's errors, its upstreams' and the gateway's own.

The rules apply outside everything that stores a response or counts a failure, so those see the error as it was.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.document import ErrorShape
from gateway.core.layer import Branch, Node, Problem
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.features.compose.call import Answered
from gateway.features.credentials.screening import with_readable_codings
from gateway.features.errors.changes import errors_changes
from gateway.features.errors.config import ErrorRuleConfig
from gateway.features.errors.failure import (
    BODY_TIMEOUT,
    FIELDS,
    UPSTREAM_REFUSED,
    Failure,
    readable_headers,
    upstreams_cause,
)
from gateway.features.errors.rules import FITTED, Rules
from gateway.features.errors.types import shape_of, type_of
from gateway.http.causes import NOTES_CAUSES, drop_cause
from gateway.http.context import Slot
from gateway.http.errors import ClientLeft
from gateway.http.messages import Handler, Headers, Request, Response, header, without
from gateway.http.reasons import Reason
from gateway.http.routing import pattern
from gateway.model.plan import EdgeLayer, Place, RouteLayer, StepLayer
from gateway.model.route import RouteConfig
from gateway.templates.functions.times import NOW
from gateway.templates.needs import Read
from gateway.values.spelling import suggestion

_NAMES = ("error", "path", "query", "headers", "cookies", "claims")
_REFUSED_WITH = Slot[dict[str, Headers]]()
"""By step, all the headers of its upstream's 4xx."""


class ErrorsLayer(RouteLayer[tuple[ErrorRuleConfig, ...]]):
    """Its templates are not among the route's facts: they shape nothing that is stored, so no key depends on them."""

    key = "errors"
    reasons = (UPSTREAM_REFUSED,)
    changes = staticmethod(errors_changes)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        rules, route = Rules(self.settings), self.route
        lacks_body_on_head = route.proxy is not None and route.reads_error("body")

        async def shaped(request: Request) -> Response:
            NOTES_CAUSES.set(request.context, True)
            try:
                response = await inner(request)
            except ClientLeft:
                raise
            except Exception as error:
                failure = Failure.of(error, request.context)
            else:
                if response.status < 400:  # a function's redirect may be marked, or what a policy made of an error
                    drop_cause(response)
                    return response
                if (found := _failure_in(response, route, request)) is None:
                    return response
                failure = found
            is_guess = lacks_body_on_head and request.method == "HEAD" and not failure.cause.is_problem
            response = await rules.response(failure, request)
            if is_guess and FITTED.get(request.context) is not None:  # the length would not be that of a GET
                response.headers = without(response.headers, {b"content-length"})
            return response

        return shaped

    def problems(self) -> Iterator[Problem]:
        for index, rule in enumerate(self.settings):
            for key, expressions in rule.expressions.items():
                for each in expressions:
                    problems = [*filter(None, map(_read_problem, sorted(each.reads)))]
                    try:
                        each.refuse_unclear(_NAMES)
                    except ValueError as error:
                        problems.append(str(error))
                    yield from (((self.key, index, key), problem) for problem in problems)

    def ignored(self) -> Iterator[Problem]:
        """A default may name a step, a parameter or claims that only some of its routes have."""
        route = self.route
        params = [param.name for _, param in pattern(route.path).params]
        for index, rule in enumerate(self.settings):
            for read in sorted(rule.reads):
                if read[:1] == ("claims",) and route.auth is None:
                    yield (self.key, index), "claims need `auth` on the route"
                elif read[:1] == ("path",) and read[1:] and read[1] not in params:
                    hint = suggestion(read[1], params)
                    yield (self.key, index), f"the route's path has no parameter {read[1]!r}{hint}"

    def findings(self) -> list[Finding]:
        found = []

        def report(code: str, subject: str, message: str, remedy: str, *below: str | int) -> None:
            found.append(Finding(code, (self.key, *below), message, remedy, subject, is_note=code != "wrong_type"))

        type_of(
            [rule.model_dump(include={"when", "headers", "body"}) for rule in self.settings], self.route.path, report
        )
        return found

    def branches(self) -> list[Branch]:
        def of(index: int) -> Branch:
            return Branch("error", f"errors[{index}]", lambda request: FITTED.get(request.context) == index)

        return [*map(of, range(len(self.settings)))]

    def describe(self, parent: Node, request: Request) -> None:
        for rule in self.settings:
            parent.add(self.key, rule.model_dump(mode="json", exclude_unset=True))

    def error_shapes(self) -> list[ErrorShape]:
        return [shape_of(rule, self.route.path) for rule in self.settings]

    def fails_with(self, case: Case) -> tuple[Reason, ...]:
        """Its reason only names an upstream's own refusal."""
        return ()

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        if not (self.route.proxy and self.route.reads_error("body")):
            return inner
        return inner._replace(
            seconds=inner.seconds + BODY_TIMEOUT, overrun_seconds=inner.overrun_seconds + BODY_TIMEOUT
        )


def _failure_in(response: Response, route: RouteConfig, request: Request) -> Failure | None:
    """None for a status that the file or the user's Python chose, as in `respond` or `fallback`."""
    if (failure := Failure.marked(response)) is not None or route.proxy is None:
        return failure
    outcome = request.context.outcome
    is_stored = route.cache is not None or header(response.headers, b"idempotent-replayed") is not None
    if any(mark.source == "fallback" for mark in outcome.degraded) or not (outcome.upstream or is_stored):
        return None
    return Failure(response, upstreams_cause(response.status, outcome.upstream or route.proxy.upstream))


def _read_problem(read: Read) -> str | None:
    if read in ((), (NOW,)):
        return None
    if read[0] in ("body", "status", "reason", "detail", "step", "upstream"):
        return f"a rule cannot read {read[0]!r}; write error.{read[0]} for the error's"
    if read[0] not in _NAMES:
        return f"a rule cannot read {read[0]!r}{suggestion(read[0], _NAMES)} (text goes in 'single quotes')"
    fields = read[1:] if read[0] == "error" else read
    if read[0] == "error" and fields and fields[0] not in FIELDS:
        return f"error has no {fields[0]!r}{suggestion(fields[0], FIELDS)}"
    if fields[:1] == ("headers",) and fields[1:] and fields[1] != fields[1].lower():
        return f"header names are in lower case here: {fields[1].lower()!r}"
    return None


class EarlyErrorsLayer(EdgeLayer[list[RouteConfig]]):
    """Applies a route's rules to a request that is refused before it enters the route: it is too large, or is shed."""

    key = "errors"

    @classmethod
    def read(cls, place: Place) -> list[RouteConfig] | None:
        return [route for route in place.section.routes if route.errors] or None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        by_route = {route.name: Rules(route.errors) for route in self.settings}

        async def shaped(request: Request) -> Response:
            try:
                return await inner(request)
            except ClientLeft:
                raise
            except Exception as error:
                if (rules := by_route.get(request.context.route)) is None:
                    raise
                return await rules.response(Failure.of(error, request.context), request)

        return shaped


class CauseLayer(RouteLayer[bool]):
    """Next to the proxy or the composition, it keeps what the rules will need of an upstream's error."""

    key = "errors"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        route = place.section
        return bool(route.errors and (route.compose or (route.proxy and route.reads_error("body")))) or None

    def wrap(self, inner: Handler, build: Build) -> Handler:
        if self.route.proxy:
            return lambda request: inner(replace(request, headers=with_readable_codings(request.headers)))

        async def marked(request: Request) -> Response:
            refused_with: dict[str, Headers] = {}
            _REFUSED_WITH.set(request.context, refused_with)
            response, outcome = await inner(request), request.context.outcome
            if outcome.step is not None and response.status >= 400:
                cause = upstreams_cause(response.status, outcome.upstream, outcome.step)
                cause.headers = readable_headers(refused_with.get(outcome.step, []))
                cause.mark(response)
            return response

        return marked


class StepCauseLayer(StepLayer[bool]):
    """A composition relays few of a refusal's headers, and a rule may ask for the others."""

    key = "errors"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return bool(place.route and place.route.reads_error("headers")) or None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        async def noted(call: StepCall) -> Any:
            try:
                return await inner(call)
            except Answered as refusal:
                if (refused_with := _REFUSED_WITH.get(call.state.request.context)) is not None:
                    refused_with[call.step] = refusal.response.headers
                raise

        return noted

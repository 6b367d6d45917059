"""A route's `deadline`. Its clock starts before the other layers, and it cancels only what is inside the fallbacks."""

from typing import Any, Self

from gateway.core.build import Build
from gateway.core.layer import Mode, Node
from gateway.core.steps import StepHandler
from gateway.core.types import duration_text
from gateway.core.worst_case import Case, WorstCase
from gateway.http.messages import Handler, Request
from gateway.http.reasons import DEADLINE
from gateway.model.plan import Place, PlacedLayer, RouteLayer, StepLayer
from gateway.resilience.deadline import enforce_deadline, start_deadline


class _DeadlineLayer(PlacedLayer[float, Any]):
    key = "deadline"

    def in_mode(self, mode: Mode) -> Self | None:
        """A slow moment must not spoil a recording."""
        return None if mode in ("record", "fetch") else self


class StartDeadlineLayer(_DeadlineLayer):
    """Starts the clock, so that time spent on keys, Redis or another client's cache miss counts too."""

    def wrap(self, inner: Handler, build: Build) -> Handler:
        return start_deadline(inner, self.settings)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        return inner.limited_to(max(self.settings, inner.uncut_seconds) + inner.overrun_seconds)


class RouteDeadlineLayer(_DeadlineLayer, RouteLayer[float]):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        """A composition is not cancelled as a whole. Its steps are, so that the optional ones can fall back."""
        return inner if self.route.compose else enforce_deadline(inner)

    def describe(self, parent: Node, request: Request) -> None:
        parent.add("deadline", {"after": duration_text(self.settings)})

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        limited = inner.limited_to(self.settings)
        return limited if self.route.compose and not inner.runs_python else limited.failing_with(DEADLINE)


class StepDeadlineLayer(_DeadlineLayer, StepLayer[float]):
    reasons = (DEADLINE,)

    @classmethod
    def read(cls, place: Place) -> float | None:
        return place.route.deadline if place.route else None

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return enforce_deadline(inner)

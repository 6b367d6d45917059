"""What a composition reads of each response and of the request's body, so that nothing else is decoded."""

from dataclasses import dataclass
from typing import NamedTuple

from gateway.values.needs import UNUSED, Needs


class StepNeeds(NamedTuple):
    scope: Needs = UNUSED
    """What the step's templates and functions need of `steps`, `body` and the other names."""
    response: Needs = UNUSED
    """What it needs of its upstream's response."""
    value: Needs = UNUSED
    """What is needed of a value that it has stored."""
    whole_lists: frozenset[tuple[str, ...]] = frozenset()
    """The places in the response that the route takes for all of a list."""

    def reading(self, scope: Needs) -> "StepNeeds":
        """With a template that needs this of the scope, where `response.body` is the response."""
        body = scope.field("response").field("body")
        return self._replace(scope=self.scope | scope.without("response"), response=self.response | body)


@dataclass(frozen=True)
class CompositionNeeds:
    body: Needs
    steps: dict[str, StepNeeds]

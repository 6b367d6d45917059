"""What the layers of a composition's steps pass to each other."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from msgspec import Struct

from gateway.http.context import Degraded
from gateway.http.errors import BadBody
from gateway.http.messages import Handler, Headers, Request, Response
from gateway.templates.expression import Scope


class CompositionState(Struct):
    """The state of one client request's composition."""

    request: Request
    scope: dict[str, Any]
    forwarded: Headers
    """The client's headers that every step sends."""
    degraded: set[Degraded] = set()
    incomplete: set[str] = set()
    """The steps whose value lacks a part of a list, and those that were given such a value. No write may use one."""
    waits: dict[str, float] = {}
    """When each step's `wait` ends, on the event loop's clock."""
    repeats: int = 1
    """The most times that the `each` steps so far can have repeated any one value."""

    def refusal_to_write(self, inputs: Iterable[str]) -> BadBody | None:
        """The failure of a write with these inputs, if one of them is incomplete."""
        if not (cut := self.incomplete.intersection(inputs)):
            return None
        refusal = BadBody("The write was not made, because it depends on a list that is incomplete.")
        refusal.note = f"the value of {', '.join(sorted(cut))} lacks a part of a list, or comes from one that does"
        return refusal

    def guarding_writes(self, upstreams: Callable[[str], Handler], inputs: Iterable[str]) -> Callable[[str], Handler]:
        """The upstreams for a Python function with these inputs, whose writes are known only as it makes them."""
        if (refusal := self.refusal_to_write(inputs)) is None:
            return upstreams

        async def only_reading(name: str, request: Request) -> Response:
            if not request.is_safe:
                raise refusal
            return await upstreams(name)(request)

        return lambda name: partial(only_reading, name)


class StepCall(Struct):
    """One run of a step, or with `each` or `pages` one of its calls."""

    state: CompositionState
    scope: Scope
    step: str = ""
    request: Request | None = None
    """The request to the upstream, once it has been rendered."""
    response: Response | None = None
    """With `pages`, the first page's, or the one that ended the step."""
    later_pages: Sequence[Response] = ()
    keys: dict[str, Any] | None = None
    """A batch's keys that are still to be fetched, by their text."""
    known: dict[str, Any] = {}
    """A batch's records that came from a store, and are no longer among `keys`."""
    is_truncated: bool = False
    """Whether the upstream has more than this call got. A stored value keeps this."""
    on_give_up: Callable[[], None] | None = None
    """To be called if the step goes on without this call, and leaves it running."""

    def degrade(self, reason: str, source: str) -> None:
        self.state.degraded.add(Degraded(self.step, reason, source))

    def incomplete(self, reason: str, source: str = "partial") -> None:
        """The one way to say that the value lacks a part: the client is told, and no write runs on it."""
        self.state.incomplete.add(self.step)
        self.degrade(reason, source)

    def truncate(self) -> None:
        self.is_truncated = True
        self.incomplete("truncated")


StepHandler: TypeAlias = Callable[[StepCall], Awaitable[Any]]
"""Returns the step's value."""

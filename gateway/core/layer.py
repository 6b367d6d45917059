"""What a layer is: one feature's settings at one place in the configuration, and all that follows from them."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

from pydantic import BaseModel

from gateway.core.build import Build
from gateway.core.changes import Change, Edit
from gateway.core.document import ErrorShape, OperationDocument
from gateway.core.needs import StepNeeds
from gateway.core.worst_case import Case, Finding, WorstCase
from gateway.http.conditions import Conditions
from gateway.http.context import Slot
from gateway.http.messages import Request
from gateway.http.reasons import Reason
from gateway.telemetry.counters import Counter, Gauge
from gateway.templates.needs import Read
from gateway.values.needs import Needs

S = TypeVar("S")
H = TypeVar("H")
P = TypeVar("P")

Mode: TypeAlias = Literal["live", "test", "trace", "record", "fetch", "replay", "stubbed"]
"""Only a live gateway shares anything with others, or checks health. A drill records a healthy run, for which it
fetches from the real upstreams, and then replays outages. `gateway test` runs `stubbed`, and contacts nothing."""
DRILL: tuple[Mode, ...] = ("record", "fetch", "replay")
FAILING_STEP = Slot[str | None]()
FAILING_UPSTREAMS = Slot[Container[str]](is_inherited=True)
"""What a replay makes fail."""
GIVEN_CLAIMS = Slot[dict[str, Any] | None]()
"""When `stubbed`, what the caller's token or key is taken to hold."""

Problem: TypeAlias = tuple[tuple[str | int, ...], str]
"""The keys below a layer's place at which a file is refused, and a message with the remedy."""


class Facts(NamedTuple):
    """What other features and the tools must know of a layer."""

    templates: Mapping[tuple[str, ...], set[Read]] = {}
    """What each of its templates reads, by the keys that lead to it."""
    guards: Mapping[str, object] = {}
    """By key, the settings with which it refuses clients. No other route may lead past them."""
    upstreams: Collection[str] = ()
    secret_headers: Collection[str] = ()
    """The headers whose values no tool shows or saves."""
    secrets: Collection[str] = ()
    """Values that no tool shows or saves, wherever they appear."""
    supplied: Collection[tuple[str, str]] = ()
    """The parameters that it sets or removes on the way to an upstream, as `header` or `query` and a name."""
    exposed_headers: Collection[str] = ()
    """The response headers that a page on another origin may read."""
    unique_headers: Collection[str] = ()
    """The request headers that a client gives a new value for each request. A drill makes them up."""
    conditions: Collection[Conditions] = ()
    """What a request must have, besides its path, to take the route. A route has one at most."""
    requires_caller: Collection[str] = ()
    """The guards that refuse whoever does not prove who they are."""

    @classmethod
    def of_all(cls, parts: Sequence["Facts"]) -> "Facts":
        if len(parts) == 1:
            return parts[0]
        templates = {keys: reads for part in parts for keys, reads in part.templates.items()}
        guards = {key: guard for part in parts for key, guard in part.guards.items()}
        columns = list(zip(*parts, strict=True))[2:]
        lists = (tuple(dict.fromkeys(chain(*column))) if any(column) else () for column in columns)
        return cls(templates, guards, *lists)

    @property
    def reads(self) -> set[Read]:
        return set().union(*self.templates.values())


class Branch(NamedTuple):
    """Something that a layer does for only some requests. `gateway test` reports those that no test reached.

    A guard is reached when its layer refuses by itself, a fallback when its layer gives a result though the inner
    handler failed, an undo by a call to an upstream, and an error's rule by a request that it has answered.
    """

    kind: Literal["guard", "fallback", "undo", "error"]
    name: str
    when: Callable[[Any], bool] = lambda _: True
    """Whether this refusal, failure or call is the branch's."""


@dataclass
class Node:
    """A line of `gateway explain`. The children are in order, the outermost first."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)

    def add(self, name: str, values: dict[str, Any] | None = None) -> "Node":
        self.children.append(child := Node(name, values or {}))
        return child

    def add_section(self, name: str, section: BaseModel) -> "Node":
        """A section's `implied` property gives the values in force for keys that were left out."""
        return self.add(name, section.model_dump(mode="json", exclude_none=True) | getattr(section, "implied", {}))


class Layer(Generic[S, H, P]):
    """The types are those of its settings, the handlers that it wraps, and its place. Override only what applies."""

    key: ClassVar[str]
    """Its key in the configuration, and its name in `explain`."""
    reasons: ClassVar[tuple[Reason, ...]] = ()
    metrics: ClassVar[tuple[Counter | Gauge, ...]] = ()
    is_innermost: ClassVar[bool] = False
    """Whether it responds by itself, so that nothing can be listed after it."""
    off_in: ClassVar[tuple[Mode, ...]] = ("fetch",)
    """The modes in which it is left out. A fetch is a bare call, so it has no policies."""

    def __init__(self, place: P, settings: S) -> None:
        self.place = place
        self.settings = settings

    def facts(self) -> Facts:
        """They are gathered first, so the `read` of a layer that has facts cannot ask for any."""
        return Facts()

    def problems(self) -> Iterable[Problem]:
        """What is wrong with its settings in view of the whole file."""
        return ()

    def ignored(self) -> Iterable[Problem]:
        """Its settings that would do nothing. A default is refused only if it does nothing wherever it applies."""
        return ()

    def findings(self) -> Iterable[Finding]:
        """A route's warnings and notes for `check`. One that depends on the layers inside goes in `worst_case`."""
        return ()

    def prepare(self) -> Iterable[tuple[int, str]]:
        """Runs once, before `gateway run` binds its ports, and may raise OSError. Gives lines to log, with levels."""
        return ()

    def wrap(self, inner: H, build: Build) -> H:
        """The handler that applies this feature around `inner`. The last layer of a stack ignores `inner`."""
        return inner

    def describe(self, parent: Node, request: Request) -> Request | None:
        """Add what `explain` shows of it. If the layers inside would see another request, return that."""
        if isinstance(self.settings, BaseModel):
            parent.add_section(self.key, self.settings)
        return None

    def document(self, operation: OperationDocument) -> None:
        """Add its part to the OpenAPI operation of each route that passes through it."""

    def error_shapes(self) -> Iterable[ErrorShape]:
        """For a route's layer that rewrites errors, so that the OpenAPI document has them as they are sent."""
        return ()

    def fails_with(self, case: Case) -> Iterable[Reason]:
        return self.reasons

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """The worst case with this layer, given that of the layers inside it. Its reasons are added afterwards."""
        return inner

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        """For a step's layer: what must be decoded, given what is `wanted` of its value. The rest stays as bytes."""
        return inner(wanted)

    def branches(self) -> Iterable[Branch]:
        """For a route's or a step's layer. By default it has one if it is a guard."""
        return [Branch("guard", self.key)] if self.facts().guards and not self.is_innermost else []

    @staticmethod
    def changes(edit: Edit) -> Iterable[Change]:
        """What an edit at its level means, for `gateway diff`. It is asked also where it is off."""
        return ()

    def compared(self) -> Mapping[str, object]:
        """For `gateway diff`, its settings that follow from the rest of the file."""
        return {}

    def before_drill(self, request: Request) -> None:
        """A drill saves claims, not credentials. Take a credential out of the request, and set the caller's claims."""

    def in_mode(self, mode: Mode) -> Self | None:
        """The layer to use, or None to leave it out."""
        return None if mode in self.off_in else self

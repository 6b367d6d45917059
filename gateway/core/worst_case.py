"""What `check` knows of a stack without running it. Each layer derives its own from that of the layers inside it.

Time runs from a request that has arrived to the start of its response. A call is an attempt that reaches an upstream.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self, TypeVar

from gateway.http.messages import SAFE
from gateway.http.reasons import Reason

T = TypeVar("T")


class Finding(NamedTuple):
    """A setting that is valid, but will not do what its author expects."""

    code: str
    keys: tuple[str | int, ...]
    message: str
    remedy: str
    subject: str = ""
    """The field or parameter that it is about, by which a route can accept this one finding."""
    is_note: bool = False
    """A note does not fail `check --strict`, since the file may work as it is."""

    @property
    def name(self) -> str:
        return f"{self.code}:{self.subject}" if self.subject else self.code


class Case(NamedTuple):
    """The request that a worst case is worked out for."""

    method: str
    methods: Collection[str]
    """Every method that this route or step sends."""
    retry_after: bool = False
    """Whether upstreams stretch each wait as far as Retry-After can."""
    deadline: float = math.inf
    timeout: float | None = None
    """The route's or the step's own timeout, which replaces the upstream's."""
    keys: tuple[str, ...] = ()
    """Where in the route the call is configured."""
    only_reads: bool = False

    @property
    def is_safe(self) -> bool:
        return self.only_reads or self.method in SAFE


class WorstCase(NamedTuple):
    seconds: float = 0
    calls: int = 0
    unsent_seconds: float = 0
    """The longest time to a failure whose last attempt was never sent, after which even a write may be repeated."""
    unsent_calls: int = 0
    uncut_seconds: float = 0
    """The part of `seconds` that counts toward the route's deadline, but is not cancelled by it."""
    overrun_seconds: float = 0
    """The part of `seconds` that may come after the route's deadline."""
    step_seconds: float = math.inf
    """A limit on a whole step, however many calls it makes."""
    critical_path: tuple[str, ...] = ()
    reasons: frozenset[Reason] = frozenset()
    """The reasons that it can fail with."""
    refusals: frozenset[int] = frozenset()
    """The statuses that the configuration itself refuses requests with."""
    upstreams: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    """The upstreams whose outage alone makes it fail. Stale data is not counted on, since there may be none."""
    secondaries: tuple[tuple[str, str], ...] = ()
    """Pairs of a secondary upstream and the primary that it stands in for."""
    may_degrade: bool = False
    stale_after: float | None = None
    """Seconds after a good response from which stale data may be served, if any is kept."""
    runs_python: bool = False
    findings: tuple[Finding, ...] = ()

    def delayed(self, seconds: float) -> Self:
        """After a wait of up to `seconds`."""
        return self._replace(
            seconds=self.seconds + seconds,
            unsent_seconds=self.unsent_seconds + seconds,
            uncut_seconds=self.uncut_seconds + seconds,
        )

    def limited_to(self, seconds: float) -> Self:
        """Cancelled after `seconds`."""
        return self._replace(
            seconds=min(self.seconds, seconds), unsent_seconds=min(self.unsent_seconds, seconds), uncut_seconds=0
        )

    def failing_with(self, *reasons: Reason) -> Self:
        return self._replace(reasons=self.reasons.union(reasons)) if reasons else self

    def warning(self, code: str, keys: tuple[str, ...], message: str, remedy: str) -> Self:
        return self._replace(findings=(*self.findings, Finding(code, keys, message, remedy)))

    def covered(self) -> Self:
        """With a fallback for every failure of an upstream."""
        return self._replace(
            reasons=frozenset(each for each in self.reasons if not each.is_failure), requires=(), may_degrade=True
        )

    def or_else(self, secondary: "WorstCase", is_repeated: bool) -> "WorstCase":
        """With the same request sent to a secondary upstream on failure. A write goes there only if it was not sent."""
        if is_repeated:
            both = combined([self.covered(), secondary.covered()._replace(reasons=secondary.reasons)])
            seconds, calls = self.seconds + secondary.seconds, self.calls + secondary.calls
        else:
            both = combined([self, secondary._replace(requires=())])
            seconds = max(self.seconds, self.unsent_seconds + secondary.seconds)
            calls = max(self.calls, self.unsent_calls + secondary.calls)
        pair = (secondary.upstreams[0], self.upstreams[0])
        return both._replace(seconds=seconds, calls=calls, may_degrade=True, secondaries=(*both.secondaries, pair))


def combined(parts: Collection[WorstCase]) -> WorstCase:
    """The worst of several alternatives. For parts that all run, the caller replaces `seconds` and `calls`."""
    slowest = max(parts, key=lambda part: part.seconds)
    return slowest._replace(
        calls=max(part.calls for part in parts),
        reasons=frozenset().union(*(part.reasons for part in parts)),
        refusals=frozenset().union(*(part.refusals for part in parts)),
        upstreams=_distinct(part.upstreams for part in parts),
        requires=_distinct(part.requires for part in parts),
        secondaries=_distinct(part.secondaries for part in parts),
        may_degrade=any(part.may_degrade for part in parts),
        stale_after=max((part.stale_after for part in parts if part.stale_after is not None), default=None),
        runs_python=any(part.runs_python for part in parts),
        findings=_distinct(part.findings for part in parts),
    )


def _distinct(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))

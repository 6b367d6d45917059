"""`split` and `sticky`: an upstream that gives shares of its calls to other upstreams, its sides."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from hashlib import blake2b
from random import randbytes
from typing import Self, cast

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.caller_keys import caller_key
from gateway.core.layer import DRILL, FAILING_UPSTREAMS, Facts, Mode, Node, Problem
from gateway.core.worst_case import Case, WorstCase, combined
from gateway.http.context import Slot
from gateway.http.messages import Handler, Request, Response
from gateway.model.live import live_upstream
from gateway.model.plan import Plan, UpstreamLayer
from gateway.resilience import CircuitOpen
from gateway.resilience.breaker import would_admit
from gateway.telemetry.counters import Counter

DIVERTED = Counter(
    "gateway_split_diverted",
    "Calls that another side took because this one's breaker was open.",
    ("upstream",),
    "diverted",
)


def sticky_sides(plan: Plan, upstreams: Iterable[str]) -> Callable[[Request], list[str]] | None:
    """The function gives the caller's side of each of these upstreams that has `sticky`. None if none has."""
    splits = [
        (layer.weights, layer.key_function())
        for name in upstreams
        if plan.config.upstreams[name].sticky
        for layer in plan.upstream(name).layers
        if isinstance(layer, SplitLayer)
    ]
    return (lambda request: [ranked(weights, key_of(request))[0] for weights, key_of in splits]) if splits else None


_DRAW = Slot[bytes](is_inherited=True)


def ranked(weights: Mapping[str, float], key: bytes) -> list[str]:
    """The sides in the order in which this caller prefers them, by weighted rendezvous hashing.

    A side's score depends only on the key, its name and its weight. So every process agrees, a side whose share grows
    loses no caller, and the callers of a side that is skipped spread over the others in proportion.
    """

    def score(side: str) -> float:
        drawn = int.from_bytes(blake2b(key + side.encode(), digest_size=6).digest())
        return math.log((drawn + 1) / 2**48) / weights[side]

    return sorted(weights, key=score, reverse=True)


class SplitLayer(UpstreamLayer[dict[str, float]]):
    key = "split"
    metrics = (DIVERTED,)
    is_innermost = True

    @property
    def weights(self) -> dict[str, float]:
        """Of the sides that get calls."""
        return {side: weight for side, weight in self.settings.items() if weight}

    def facts(self) -> Facts:
        return Facts(upstreams=list(self.settings))

    def wrap(self, inner: Handler, build: Build) -> Handler:
        weights, key_of = self.weights, self.key_function()
        handlers = {side: build.handler(side) for side in weights}
        breakers = {side: live_upstream(build, side).breaker for side in weights}
        count = build.counter(DIVERTED)

        async def split(request: Request) -> Response:
            sides = ranked(weights, key_of(request))
            for side in sides:
                if (breaker := breakers[side]) is None or would_admit(breaker):
                    if side != sides[0]:
                        count(sides[0])
                    try:
                        return await handlers[side](request)
                    except CircuitOpen:  # another call became the probe meanwhile
                        if request.tried:
                            raise
            return await handlers[sides[0]](request)

        return split

    def key_function(self) -> Callable[[Request], bytes]:
        """A request with no caller's key draws one. All its calls share that, so its pages and steps meet one side."""
        sticky, salt = self.upstream.sticky, self.place.name.encode()
        caller = caller_key(sticky) if sticky else None

        def key_of(request: Request) -> bytes:
            context = request.context
            if caller is not None and (key := caller(replace(request, headers=context.caller.headers))) is not None:
                return b"%b %b " % (salt, key.encode())
            _DRAW.set(context, drawn := _DRAW.get(context) or randbytes(8))
            return salt + drawn

        return key_of

    def describe(self, parent: Node, request: Request) -> None:
        node = parent.add(self.key, {"sticky": self.upstream.sticky} if self.upstream.sticky else {})
        for side, weight in self.settings.items():
            share = f"{100 * weight / sum(self.settings.values()):.3g}%"
            self.plan.upstream(side).describe(node.add(f"upstream {side}", {"share": share}), request)

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        """A side's outage fails its share of the calls until its breaker opens, so each side counts as required."""
        worst = combined([self.plan.upstream(side).worst_case(case) for side in self.weights])
        for side in self.weights if len(self.weights) > 1 else ():
            if self.plan.config.upstreams[side].breaker is None:
                message = f"{side} has no breaker, so it keeps its share of {self.place.name} while it fails"
                worst = worst.warning("no_rollback", case.keys, message, "turn its `breaker` on")
        return worst

    def in_mode(self, mode: Mode) -> Self:
        return cast(Self, _DrilledSplit(self.place, self.settings)) if mode in DRILL else self

    def ignored(self) -> Iterator[Problem]:
        calls = self.plan.callers(self.place.name)
        if (self.upstream.sticky or "").startswith("claim:") and calls and not any(route.auth for route, _ in calls):
            yield ("sticky",), "no route that calls this has claims; give one `auth`, or use cookie:NAME"

    def problems(self) -> Iterator[Problem]:
        for side in self.settings:
            if self.config.upstreams[side].split:
                yield ("split", side), "a side cannot be split again; list its sides here"


class _DrilledSplit(SplitLayer):
    """A drill's caller is on the side that fails, if one does, and otherwise on the largest."""

    def wrap(self, inner: Handler, build: Build) -> Handler:
        sides = self.plan.config.sides(self.place.name)

        def split(request: Request) -> Awaitable[Response]:
            failing = (side for side in sides if side in (FAILING_UPSTREAMS.get(request.context) or ()))
            return build.handler(next(failing, sides[0]))(request)

        return split

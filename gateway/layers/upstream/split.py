"""`split` and `sticky`: an upstream that gives shares of its calls to other upstreams, its sides."""

import math
from collections.abc import Awaitable, Callable, Mapping
from hashlib import blake2b
from random import randbytes
from typing import Self

from msgspec.structs import replace

from gateway.http.messages import Handler, Request, Response
from gateway.layers.caller import caller_key
from gateway.layers.context import BuildContext
from gateway.layers.layer import DrillPhase, Node, UpstreamLayer
from gateway.layers.worst_case import Case, WorstCase, combined
from gateway.resilience import CircuitOpen
from gateway.resilience.breaker import would_admit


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
    is_innermost = True

    @property
    def weights(self) -> dict[str, float]:
        """Of the sides that get calls."""
        return {side: weight for side, weight in self.settings.items() if weight}

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        weights, key_of = self.weights, self.key_function()
        handlers = {side: build.handler(side) for side in weights}
        breakers = {side: build.upstreams[side].breaker for side in weights}
        counters = {side: build.counter(side) for side in weights}

        async def split(request: Request) -> Response:
            sides = ranked(weights, key_of(request))
            for side in sides:
                if (breaker := breakers[side]) is None or would_admit(breaker):
                    if side != sides[0]:
                        counters[sides[0]]("diverted")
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
            if caller is not None and (key := caller(replace(request, headers=context.headers))) is not None:
                return b"%b %b " % (salt, key.encode())
            context.draw = context.draw or randbytes(8)
            return salt + context.draw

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

    def in_drill(self, phase: DrillPhase) -> Self:
        return _DrilledSplit(self.place, self.settings)  # type: ignore[return-value]


class _DrilledSplit(SplitLayer):
    """A drill's caller is on the side that fails, if one does, and otherwise on the largest."""

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        sides = self.plan.config.sides(self.place.name)

        def split(request: Request) -> Awaitable[Response]:
            failing = (side for side in sides if side in request.context.failing_upstreams)
            return build.handler(next(failing, sides[0]))(request)

        return split

"""A `sticky` caller stays on one side of a split, so a store must not give it the other side's response."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from gateway.http.messages import Request
from gateway.layers.upstream.split import SplitLayer, ranked

if TYPE_CHECKING:
    from gateway.wiring.plan import Plan


def sticky_sides(plan: "Plan", upstreams: Iterable[str]) -> Callable[[Request], list[str]] | None:
    """The function gives the caller's side of each of these upstreams that has `sticky`. None if none has."""
    splits = [
        (layer.weights, layer.key_function())
        for name in upstreams
        if plan.config.upstreams[name].sticky
        for layer in plan.upstream(name).layers
        if isinstance(layer, SplitLayer)
    ]
    return (lambda request: [ranked(weights, key_of(request))[0] for weights, key_of in splits]) if splits else None

"""Converts Zuul's "first match wins" routing to the gateway's "most specific wins".

A path shape belongs to the first rule that covers it. If a later rule's shape is more specific than an earlier rule's
and they overlap, the overlap is added as a new shape, which is more specific than both. When no such pair remains, the
router picks the same rule as Zuul for every path.
"""

from collections.abc import Sequence

from gateway.tools.zuul.rules import Rule
from gateway.tools.zuul.shapes import PathShape

MAX_OVERLAPS = 1000


def assign(rules: Sequence[Rule]) -> dict[PathShape, Rule]:
    """Map each shape to write to its rule, in Zuul's order. A rule shadowed by an earlier one gets no shape."""
    written = [(shape, at) for at, rule in enumerate(rules) for shape in rule.pattern.shapes]

    def owner(shape: PathShape) -> int:
        return next(at for earlier, at in written if earlier.covers(shape))

    owners = {shape: at for shape, at in written if owner(shape) == at}
    reachable = list(owners.items())
    waiting = list(owners)
    while waiting:
        shape = waiting.pop()
        for earlier, at in reachable:
            if at >= owners[shape] or rules[owners[shape]].ignores:  # only ignored patterns precede an ignored one
                break
            overlap = earlier.intersect(shape)
            if overlap is not None and shape.rank < earlier.rank and overlap not in owners:
                owners[overlap] = owner(overlap)
                waiting.append(overlap)
            if len(owners) > len(written) + MAX_OVERLAPS:
                raise rules[at].entry.error(f"the patterns overlap in more than {MAX_OVERLAPS} ways")
    return {shape: rules[at] for shape, at in sorted(owners.items(), key=lambda pair: pair[1])}

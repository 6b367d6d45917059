"""The limit on one evaluation's work, which is counted in steps. A step is about what it takes to read one field.

A loop pays for all its items before it starts, and a function for the size of what it takes and gives. That is enough
unless a value can be in the result many times, as `$.body` in a projection. Then each copy costs its size too.
"""

import math
from typing import Any

from msgspec import Struct

from gateway.templates.comparing import Unusable
from gateway.templates.tree import Node
from gateway.values import Number, encode

MAX_STEPS = 3_000_000
BYTES_PER_STEP = 16
COMPARED_BYTES_PER_STEP = 256
COMPARING = 32
"""How much more it costs to compare a list or an object than to copy it."""
_WEIGHING = 6
_MAX_FREE_COPIES = 256
_STEPS = {"compare": 6, "projection": 4, "flatten": 6}


class TooMuchWork(Unusable):
    def __init__(self) -> None:
        super().__init__(f"needs over {MAX_STEPS:,} steps, which is the limit of one evaluation")


def steps_of(tree: Node) -> int:
    return sum(node.value.steps if node.kind == "call" else _STEPS.get(node.kind, 1) for node in tree.walk())


def weigh(value: Any, sizes: dict[int, tuple[int, Any]]) -> int:
    """`sizes` holds each value that it has measured, so that its id stays its own."""
    if type(value) is Number:
        value = value.spelling
    if type(value) is int:
        return _WEIGHING + value.bit_length() // 8
    if not isinstance(value, list | dict | Struct):
        return _WEIGHING + (len(value) // BYTES_PER_STEP if hasattr(value, "__len__") else 0)
    if id(value) not in sizes:
        sizes[id(value)] = _WEIGHING + len(encode(value)) // BYTES_PER_STEP, value
    return sizes[id(value)][0]


def may_repeat(tree: Node) -> bool:
    return _copies(tree, {}, is_in_loop=False) > _MAX_FREE_COPIES


def _copies(node: Node, variables: dict[str, float], *, is_in_loop: bool) -> float:
    """At most how many times the node handles one value of the input."""

    def of(*children: Node, is_in_loop: bool = is_in_loop, known: dict[str, float] = variables) -> list[float]:
        return [_copies(child, known, is_in_loop=is_in_loop) for child in children]

    match node.kind:
        case "root" | "variable":
            return math.inf if is_in_loop else variables.get(node.value, 1)
        case "chain":
            return math.prod(of(*node.children))
        case "projection":
            return of(node.children[0])[0] * sum(of(*node.children[1:], is_in_loop=True))
        case "call" if any(child.kind == "key" for child in node.children):
            return math.prod(of(*node.children))
        case "key":
            return of(*node.children, is_in_loop=True)[0]
        case "let":
            bound = dict(zip(node.value, of(*node.children[:-1]), strict=True))
            return max(*bound.values(), *of(node.children[-1], known=variables | bound))
    return sum(of(*node.children)) or 1

"""How one answer differs from another, by the names of its fields. `orders[].id` is that field of any order."""

from collections.abc import Iterator
from typing import Any

WHOLE = "(the body)"


def compare(healthy: Any, other: Any, has_failed: bool) -> tuple[list[str], list[str], list[str]]:
    """The fields that are lost, changed and added. A request that failed has lost them all."""
    if has_failed:
        return list(healthy) if isinstance(healthy, dict) else [WHOLE], [], []
    found = list(dict.fromkeys(_differences(healthy, other, "")))
    lost, changed, added = (
        [path or WHOLE for kind, path in found if kind == wanted] for wanted in ("lost", "changed", "added")
    )
    return lost, changed, added


def _differences(healthy: Any, other: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(healthy, dict) and isinstance(other, dict):
        for key in healthy | other:
            below = f"{path}.{key}" if path else key
            if key in healthy and key in other:
                yield from _differences(healthy[key], other[key], below)
            else:
                yield "lost" if key in healthy else "added", below
    elif isinstance(healthy, list) and isinstance(other, list) and len(healthy) == len(other):
        for before, after in zip(healthy, other, strict=True):
            yield from _differences(before, after, path + "[]")
    elif healthy != other or isinstance(healthy, bool) != isinstance(other, bool):
        yield "lost" if other in (None, []) else "changed", path

"""Rewrites schemas that combine each other, so that no reader goes round in a circle on one value.

JSON Schema gives such schemas no meaning, but their authors do. A subtype that includes the base which lists it has the
base's own fields. Choices that name each other allow what any of them allows by itself.
"""

from collections.abc import Collection, Iterator
from typing import Any

from gateway.openapi.normal import (
    CHOICES,
    NULL,
    PREFIX,
    Definitions,
    Json,
    certain,
    certain_parts,
    closure,
    name_in,
    tested,
    unless_null,
)

MAX_COMBINED = 64
_NOTES = frozenset({"title", "description", "example", "examples", "discriminator"})


def untangle(names: list[str], definitions: Definitions) -> Iterator[tuple[str, str]]:
    """Gives each definition that cannot be mended, with the reason. The caller must replace it."""
    named, count = definitions.schemas, len(definitions.schemas)
    for circle in _groups(names, named):
        if _is_circle(circle, named):
            _include_bases(circle, definitions)
    names = [*names, *(list(named)[count:] if len(named) > count else ())]
    heights: dict[str, int] = {}
    for group in _groups(names, named):
        if _is_circle(group, named) and not _flatten(group, definitions):
            yield from ((name, "it refers to itself; put the reference inside a field or an item") for name in group)
        for name in group:
            if _height({"$ref": name}, named, heights) > MAX_COMBINED:
                heights[name] = 0
                yield name, f"it combines schemas over {MAX_COMBINED} levels deep; write it with fewer"


def _height(schema: Any, named: Json, heights: dict[str, int]) -> int:
    if not isinstance(schema, dict):
        return 0
    if (name := name_in(schema)) and name not in heights:
        heights[name] = _height(named[name], named, heights)
    return 1 + max(heights.get(name or "", 0), *(_height(each, named, heights) for each in tested(schema, {})))


def _referring(schema: Any, names: Collection[str], step: Any = tested) -> list[Json]:
    """The parts of it that apply one of these definitions to its own value."""
    return [part for part in closure([schema], {}, step).values() if name_in(part) in names]


def _is_circle(group: dict[str, None], named: Json) -> bool:
    return len(group) > 1 or any(_referring(named[name], group) for name in group)


def _groups(names: list[str], named: Json) -> list[dict[str, None]]:
    """The strongly connected components, each after those that it refers to (Kosaraju's algorithm)."""
    users: dict[str, list[str]] = {name: [] for name in names}
    uses = {name: [name_in(part) or "" for part in _referring(named[name], users)] for name in names}
    for name in names:
        for used in uses[name]:
            users[used].append(name)
    order, seen, stack = [], set(), [("", iter(names))]
    while stack:
        if (following := next((each for each in stack[-1][1] if each not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(users[following])))
    groups = []
    for name in reversed(order):
        if name in seen:
            seen.remove(name)
            for member in (group := [name]):
                group += (found := [each for each in dict.fromkeys(uses[member]) if each in seen])
                seen.difference_update(found)
            groups.append(dict.fromkeys(sorted(group)))
    return groups


def _own(schema: Any, circle: Collection[str], *, as_base: bool = False) -> Any:
    """What it says apart from the circle. A base keeps what it includes, and loses its whole list of subtypes."""
    if not isinstance(schema, dict):
        return schema
    own = dict(schema)
    if name_in(schema) in circle and not as_base:
        del own["$ref"]
    own["allOf"] = [_own(each, circle, as_base=as_base) for each in schema.get("allOf", ())]
    for key in schema.keys() & CHOICES:
        if key == "anyOf" and (inner := unless_null(schema)) is not None:
            inner = _own(inner, circle, as_base=as_base)
            own[key] = [inner, NULL] if _says_something(inner) else [] if as_base else [NULL]
        elif len(others := [each for each in schema[key] if not _referring(each, circle)]) < len(schema[key]):
            own[key] = [] if as_base else others
            own.pop("discriminator", None)
    return {key: each for key, each in own.items() if each or key not in ("allOf", *CHOICES)}


def _says_something(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return not schema
    return bool(schema.keys() - _NOTES - {"allOf"}) or any(map(_says_something, schema.get("allOf", ())))


def _derived(name: str, suffix: str, definitions: Definitions) -> str:
    title, origin = name.partition(".")[0] + suffix, (definitions.origins[name], suffix)
    return definitions.new(title, origin, definitions.places[name])


def _include_bases(circle: dict[str, None], definitions: Definitions) -> None:
    named = definitions.schemas
    choosing = {
        name for name in circle if len(_referring(named[name], circle)) > len(_referring(named[name], circle, certain))
    }
    bases: dict[str, str] = {}
    tagged = {name for name in choosing if any("discriminator" in part for part in certain_parts(named[name], {}))}
    for name in circle:
        is_more = _says_something(_own(named[name], circle))  # or else only its tag can tell it from its base
        for part in _referring(named[name], choosing if is_more else tagged, certain):
            if (base := name_in(part) or "") not in bases:
                bases[base] = _derived(base, "Base", definitions)
            part["$ref"] = PREFIX + bases[base]
    for base, name in bases.items():
        named[name] = _own(named[base], circle, as_base=True)


def _flatten(circle: dict[str, None], definitions: Definitions) -> bool:
    """Points each reference of the circle at what all its members say by themselves, if they say anything."""
    named = definitions.schemas
    own = {name: each for name in circle if _says_something(each := _own(named[name], circle))}
    if not own or any(_referring(each, circle) for each in own.values()):  # the circle goes through a condition
        return False
    parts = [part for name in circle for part in _referring(named[name], circle)]
    is_choice = len(parts) > sum(len(_referring(named[name], circle, certain)) for name in circle)
    whole = _derived(next(iter(circle)), "Group", definitions)
    named[whole] = {"anyOf" if is_choice else "allOf": list(own.values())}
    for name in circle:
        for part in closure([named[name]], {}).values():
            if _referring({"oneOf": part.get("oneOf", ())}, circle):  # its options are about to overlap
                part["allOf"] = [*part.get("allOf", ()), {"anyOf": part.pop("oneOf")}]
    for part in parts:
        part["$ref"] = PREFIX + whole
    return True

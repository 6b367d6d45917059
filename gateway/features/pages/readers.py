"""What a route's templates do with a list, and which names are about its pages."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import zip_longest

from gateway.templates.expression import Expression
from gateway.templates.tree import Node

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_PAGING = "page|paging|pagination|limit|offset|cursor|continuation|after|before|start|skip|size|count|total|max|top"
_PAGING += "|first|last|rows|take|next|more"
_FILLER = "per|token|number|num|index|at|id|ing|end|has|is|s|result|item|record|element|entries|hit|value"
_TOTALS = ("sum", "avg", "length")


def is_of_paging(name: str, lists: Collection[str] = ()) -> bool:
    """As `per_page` and `orderCount` are, and `country` and `max_price` are not."""
    words = [word.lower() for word in _WORD.findall(name)]
    if "page" in words or words[-1:] in (["limit"], ["offset"], ["cursor"]):
        return True
    filler = "|".join([_FILLER, *(re.escape(each.lower().removesuffix("s")) for each in lists if len(each) > 1)])
    return bool(re.fullmatch(f"(?:{filler})*(?:{_PAGING})(?:{_PAGING}|{filler})*", "".join(words)))


def takes_only_the_first(readers: Iterable[Expression], lists: Collection[str]) -> bool:
    """As `items[0]` and `items[:3]` do. The first of a sorted or filtered list may be on any page."""
    selects = False
    for reader in readers:
        if reader.tree.path and reader.tree.path[0] != "steps":  # a `pick` that only gives the list a name
            continue
        for links in _chains(reader.tree):
            for link, after in zip_longest(links, links[1:]):
                if link.kind == "field" and after and _is_from_the_start(after):
                    selects = True
                elif link.kind == "field" and link.value in lists:
                    return False
    return selects


def makes_a_total(readers: Iterable[Expression]) -> bool:
    """`length(items) > 0` makes none, since any page answers it."""
    links = [link for reader in readers for chain in _chains(reader.tree) for link in chain]
    tests = {id(side) for link in links if _compares_with_zero(link) for side in link.children}
    return any(link.kind == "call" and link.value.name in _TOTALS and id(link) not in tests for link in links)


def _compares_with_zero(link: Node) -> bool:
    return link.kind == "compare" and any(side.kind == "literal" and side.value == 0 for side in link.children)


def _is_from_the_start(link: Node) -> bool:
    if link.kind == "slice":
        start, stop, step = link.value.start, link.value.stop, link.value.step
        return stop is not None and min(start or 0, stop, step or 0) >= 0
    return link.kind == "index" and link.value >= 0


def _chains(node: Node) -> Iterator[list[Node]]:
    """Each run of operations on a value, without a step's name, and without what is done to each item."""
    links = list(_links(node))
    yield links[2:] if links and links[0].path == ("steps",) else links
    for link in links:
        for child in () if link.kind in ("projection", "key") else link.children:
            yield from _chains(child)


def _links(node: Node) -> Iterator[Node]:
    """Without those that keep each item in its place."""
    if node.kind == "chain":
        for child in node.children:
            yield from _links(child)
    elif node.kind == "projection":
        source, _, *condition = node.children
        yield from (*_links(source), *[node] * len(condition))
    elif node.kind not in ("current", "root", "flatten"):
        yield node

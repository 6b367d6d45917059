"""A step without `pages` whose body says that its list goes on, on a route that hides this from its client.

A body has no standard sign of a next page, and a mark stops caching and writes. So whatever is unclear gets none.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gateway.features.pages.following import NEXT_IN_BODY, body_has_next
from gateway.templates.expression import Expression
from gateway.values import encode
from gateway.values.needs import Needs

_LISTS = frozenset({"items", "results", "data", "value", "records", "entries", "content", "hits"})
_OF_PAGING = re.compile(
    r"page|limit|offset|cursor|token|after|before|start|skip|size|count|total|max|top|first|last|rows|take", re.I
)
_SIGNS = frozenset(name for name, _ in NEXT_IN_BODY.fields)


def lists_taken_as_whole(
    path: str, query: Mapping[str, Any] | str, needs: Needs, readers: Iterable[Expression]
) -> frozenset[str]:
    """The fields of a GET's response that its route takes for all of a list, given what reads the response."""
    if needs.decoded or needs.kept or needs.values:
        return frozenset()
    names = _LISTS | {_last_segment(path)}
    lists = frozenset(key for key, each in needs.fields if key in names and (each.decoded or each.kept or each.items))
    others = {key for key, _ in needs.fields} - lists
    sees_paging = any(key in _SIGNS or _OF_PAGING.search(key) for key in others)
    if not lists or sees_paging or _asks_for_a_page(path, query) or any(map(_selects, readers)):
        return frozenset()
    return lists


def is_cut_short(body: Any, lists: Collection[str], raw_path: bytes) -> bool:
    if not body_has_next(body):
        return False
    if not (found := [name for name in lists if encode(body.get(name)).lstrip().startswith(b"[")]):
        return False
    path = raw_path.decode("latin-1")
    return body_has_next(_without_other_links(body, path, is_collection=_last_segment(path) in found))


def _without_other_links(holder: dict[str, Any], path: str, is_collection: bool) -> dict[str, Any]:
    """A record's `next` may be the next record, or the next stage of a form."""
    kept: dict[str, Any] = {}
    for name, value in holder.items():
        target = value.get("href") if type(value) is dict else value
        if name in _SIGNS and type(value) is dict and name != "next":
            kept[name] = _without_other_links(value, path, is_collection)
        elif type(target) is str and target.startswith(("/", "?", "http://", "https://")):
            before, _, query = target.partition("?")
            kept[name] = bool(query) and (not before or before.rstrip("/").endswith(path.rstrip("/")))
        elif name != "next" or is_collection:
            kept[name] = value
    return kept


def _last_segment(path: str) -> str:
    return path.partition("?")[0].rstrip("/").rpartition("/")[2]


def _asks_for_a_page(path: str, query: Mapping[str, Any] | str) -> bool:
    """As with `limit=5`. A query that is one template may hold any parameter."""
    if isinstance(query, str):
        return True
    written = (pair.partition("=")[0] for pair in path.partition("?")[2].split("&"))
    return any(_OF_PAGING.search(key) or "{{" in key for key in (*query, *written))


def _selects(expression: Expression) -> bool:
    """Whether it may take only some of the items, as `items[0]` and `items[:3]` do."""
    return any(node.kind in ("index", "slice") for node in expression.tree.walk())

"""A step without `pages` whose body says that its list goes on, on a route that hides this from its client.

A body has no standard sign of a next page, and a mark stops caching and writes. So whatever is unclear gets none.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Raw

from gateway.features.pages.following import NEXT_IN_BODY, SIGNS, body_has_next
from gateway.features.pages.readers import is_of_paging, makes_a_total, takes_only_the_first
from gateway.templates.expression import Expression
from gateway.values.needs import KEPT, Needs, of_field, union

_LISTS = frozenset({"items", "results", "data", "value", "records", "entries", "content", "hits"})
_WRAPPERS = frozenset({"data", "result", "response", "_embedded"})
_PLURAL = re.compile(r"[^su]s$")
_COLLECTION = re.compile(r"[^su]s(\.json)?$|(\b|_)(search|list|query)(\b|_)")
_AS_MANY_AS_ALLOWED = 50
"""A total over a page of this size or more is meant to be over the whole list."""


def lists_taken_as_whole(
    path: str, sent: Iterable[Any], needs: Needs, readers: Collection[Expression]
) -> frozenset[tuple[str, ...]]:
    """The places in a read's response that its route takes for all of a list. `sent` are its query and its body."""
    if needs.decoded or needs.kept or needs.values:
        return frozenset()
    last, fields = _last_segment(path), dict(_fields(needs))
    is_collection, is_totalled = "{{" not in last and _COLLECTION.search(last), makes_a_total(readers)
    lists = frozenset(
        at
        for at, each in fields.items()
        if (at[-1] in _LISTS or at[-1] == last or (is_collection and _PLURAL.search(at[-1])))
        and (each.decoded or each.kept or each.items or (each.values and is_totalled))
    )
    nouns = {last, *(at[-1] for at in lists)}
    if not lists or any(at[-1] in SIGNS or is_of_paging(at[-1], nouns) for at in fields if at[-1] not in _LISTS):
        return frozenset()
    if _asks_for_a_page(path, sent, is_totalled) or takes_only_the_first(readers, {at[-1] for at in lists}):
        return frozenset()
    return lists


def needs_to_judge(lists: Collection[tuple[str, ...]], path: str) -> Needs:
    """What `is_cut_short` needs of a response."""
    usual = _LISTS | {_last_segment(path)}
    rivals = (of_field(name, KEPT) for name in usual if any(len(at) == 1 and at[0] not in usual for at in lists))
    return union(NEXT_IN_BODY, *rivals, *(of_field(at[0], NEXT_IN_BODY) for at in lists if len(at) > 1))


def is_cut_short(body: Any, lists: Collection[tuple[str, ...]], raw_path: bytes) -> bool:
    if type(body) is not dict:
        return False
    for at in lists:
        holder = body.get(at[0]) if len(at) > 1 else body
        for signs in (body,) if holder is body else (body, holder):
            if body_has_next(signs) and _is_its_next(signs, holder, at[-1], raw_path.decode("latin-1")):
                return True
    return False


def _is_its_next(signs: Any, holder: Any, name: str, path: str) -> bool:
    """A list with an unusual name is the page only if there is none with a usual one."""
    last = _last_segment(path)
    if type(holder) is not dict or not _is_list(holder.get(name)):
        return False
    if name not in (usual := _LISTS | {last}) and any(_is_list(holder.get(each)) for each in usual):
        return False
    return body_has_next(_without_other_links(signs, path, name == last or bool(_COLLECTION.search(last))))


def _is_list(value: Any) -> bool:
    return type(value) is list or (type(value) is Raw and bytes(value).lstrip().startswith(b"["))


def _fields(needs: Needs) -> Iterator[tuple[tuple[str, ...], Needs]]:
    for name, each in needs.fields:
        yield (name,), each
        if name in _WRAPPERS and not (each.decoded or each.kept or each.values):
            yield from (((name, inner), its_needs) for inner, its_needs in each.fields)


def _without_other_links(holder: dict[str, Any], path: str, is_collection: bool) -> dict[str, Any]:
    """A record's `next` may be the next record, or the next stage of a form."""
    kept: dict[str, Any] = {}
    for name, value in holder.items():
        target = value.get("href") if type(value) is dict else value
        if name in SIGNS and type(value) is dict and name != "next":
            kept[name] = _without_other_links(value, path, is_collection)
        elif type(target) is str and target.startswith(("/", "?", "http://", "https://")):
            before, _, query = target.partition("?")
            is_same = not before or before.rstrip("/").endswith(path.rstrip("/"))
            kept[name] = (is_same and bool(query)) or f"{path.rstrip('/')}/page/" in before
        elif name != "next" or is_collection:
            kept[name] = value
    return kept


def _last_segment(path: str) -> str:
    return path.partition("?")[0].rstrip("/").rpartition("/")[2]


def _asks_for_a_page(path: str, sent: Iterable[Any], is_totalled: bool) -> bool:
    """As with `limit=5`. A query or a body that is one template may hold any parameter."""
    pairs: list[tuple[str, Any]] = [*parse_qsl(path.partition("?")[2], keep_blank_values=True)]
    for each in filter(None, sent):
        if not isinstance(each, Mapping):
            return True
        pairs += each.items()
    asked = ["{{" if "{{" in name else str(value) for name, value in pairs if "{{" in name or is_of_paging(name)]
    asks_for_all = any(each.isdecimal() and int(each) >= _AS_MANY_AS_ALLOWED for each in asked)
    return bool(asked) and not (asks_for_all and "{{" not in "".join(asked) and is_totalled)

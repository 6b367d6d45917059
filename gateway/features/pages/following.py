"""The signs that a response holds only a part of a list, or a part that came before."""

import re
from typing import Any

from gateway.http.links import next_link
from gateway.http.messages import Response, header
from gateway.templates.comparing import is_true
from gateway.values import encode
from gateway.values.needs import DECODED, KEPT, OPENED, of_field, union

_RANGE = re.compile(rb"(?:\w++[ =])?\d{1,18}-(\d{1,18})/(\d{1,18})")
_NEXT = (
    *("next", "next_page", "nextPage", "next_cursor", "nextCursor", "next_page_token", "nextPageToken"),
    *("next_token", "nextToken", "NextToken", "nextLink", "@odata.nextLink", "has_more", "hasMore"),
    *("hasNextPage", "has_next_page", "has_next", "hasNext", "next_link", "next_url", "next_page_url"),
)
_HOLDERS = ("links", "_links", "meta", "metadata", "response_metadata", "paging", "pagination", "pageInfo", "page_info")
SIGNS = frozenset(_NEXT + _HOLDERS)
_NEXT_NEEDS = union(*(of_field(name, DECODED) for name in _NEXT))

NEXT_IN_BODY = union(_NEXT_NEEDS, *(of_field(name, _NEXT_NEEDS) for name in _HOLDERS))
"""What `body_has_next` needs."""


class Repeats:
    """Finds what earlier pages gave. Equal items with no `id` may be meant, unless a whole varied page recurs."""

    ITEM = KEPT | OPENED
    """What it needs of each item."""

    def __init__(self) -> None:
        self._pages: set[tuple[bytes, ...]] = set()
        self._records: set[bytes] = set()

    def new_in(self, items: list[Any]) -> list[Any]:
        """The items of the next page, without those that it repeats."""
        page = tuple(map(encode, items))
        if page in self._pages and len(set(page)) > 1:
            return []
        self._pages.add(page)
        pairs = list(zip(items, page, strict=True))
        new = [item for item, text in pairs if text not in self._records]
        self._records.update(text for item, text in pairs if type(item) is dict and "id" in item)
        return new


def next_page(response: Response) -> bytes | None:
    value = header(response.headers, b"link")
    return None if value is None else next_link(value)


def has_more(response: Response) -> bool:
    """Whether its status or its Link says that this is not all."""
    return response.status == 206 or next_page(response) is not None


def ends_early(response: Response) -> bool:
    """Whether it is a 206 whose Content-Range does not reach the end."""
    if response.status != 206:
        return False
    found = _RANGE.fullmatch(header(response.headers, b"content-range") or b"")
    return found is None or int(found[1]) + 1 < int(found[2])


def body_has_next(body: Any) -> bool:
    """Whether the object around a list of records names a next page, in one of the usual ways."""
    if type(body) is not dict or SIGNS.isdisjoint(body):
        return False
    holders = [holder for holder in (body, *map(body.get, _HOLDERS)) if type(holder) is dict]
    return any(name in _NEXT and is_true(value) for holder in holders for name, value in holder.items())

"""The settings of pages."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gateway.core.types import Count, Many, Section, WholeTemplate, default
from gateway.templates.url import whole_expression

_FIRST = {"page": 1, "offset": 0}
_OF_COUNTING = ("start", "size", "total", "total_pages", "end_status")


class PagesConfig(Section):
    """Follows a list's pages. The step's value is all of their items, in one list."""

    next: str = "link"
    """`link` for the Link header, `page` or `offset` to count, or a template that gives a URL or a cursor."""
    param: str | None = None
    """The query parameter for a cursor or a count, by default `page` or `offset`. Or the call reads `cursor`."""
    items: WholeTemplate = default("{{ response.body }}")
    """Where a page's items are."""
    max: Annotated[Count, Field(le=1000)] = 10
    """The most pages. A list that this cuts short is marked degraded."""
    start: Annotated[int, Field(ge=0, le=1)] | None = None
    """What the count starts from. By default 1 for `page`, and 0 for `offset`."""
    size: Count | None = None
    """The items on a full page, so that a shorter one ends a count. It is not sent."""
    total: WholeTemplate | None = None
    """The number of items in the whole list, which ends a count."""
    total_pages: WholeTemplate | None = None
    """The number of pages, which ends a count."""
    end_status: Many[Annotated[int, Field(ge=400, le=499)]] = ()
    """What the upstream answers when a count goes past its last page, such as 404."""

    @property
    def first(self) -> int | None:
        """What asks for the first page, if pages are counted."""
        return _FIRST.get(self.next) if self.start is None else self.start

    @property
    def templates(self) -> list[str]:
        return [each for each in (self.next, self.items, self.total, self.total_pages) if each and "{{" in each]

    def parameter(self, reads_cursor: bool) -> str | None:
        return self.param or (self.next if self.next in _FIRST and not reads_cursor else None)

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.next in _FIRST:
            if self.total and self.total_pages:
                raise ValueError("give only one of `total` and `total_pages`")
        elif stray := [key for key in _OF_COUNTING if getattr(self, key) not in (None, ())]:
            raise ValueError(f"{', '.join(stray)} can only be used with `next: page` or `next: offset`")
        elif self.next == "link":
            if self.param is not None:
                raise ValueError("`param` needs `next: page`, `next: offset`, or a template in `next` for a cursor")
        elif "{{" not in self.next:
            raise ValueError('`next` is `link`, `page`, `offset`, or a template such as "{{ response.body.next }}"')
        else:
            whole_expression(self.next)
        return self
